"""The SMs' clock against how long all their tensor cores have worked on random data."""

import functools
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import truchet as tr
from numpy.typing import NDArray

from measuring import products, stamps
from measuring.measurement import Machine, Measurement, check
from measuring.products import COLUMNS

ROWS, DEPTH = 128, 256
"""The operands take 192 KiB, so no two CTAs share an SM."""
WARPS = {"wgmma": 8, "tcgen05": 4}
REPEATS = 16
"""The products in a sum. It then starts again, as that of a GEMM with a K of 4096 would."""
SUMS = {"wgmma": 64_000, "tcgen05": 128_000}
"""Enough for 2 s at the highest clock."""
ROUND_GROWTH = 1.2
EDGES_MS = (0, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 2000)
REST_SECONDS = 0.5
TOLERANCE = 0.5
"""Of sums near 256 that reach 1200. Each of 256 MMAs may lose some ulps of 2 ** -13."""


@tr.kernel
def sustain(
    a: tr.Tensor,
    b: tr.Tensor,
    lengths: tr.Tensor,
    product: tr.Tensor,
    cta_stamps: tr.Tensor,
    repeats: int,
) -> None:
    """In round i, each CTA makes the sum of `repeats` times a @ b.T, lengths[i] times over."""
    cta = tr.grid(product.shape[0])
    a, b = a[:ROWS, :DEPTH], b[:COLUMNS, :DEPTH]
    a_shared, b_shared = (tr.shared(tr.tile(x.dtype, *x.shape)) for x in (a, b))
    tensor_sums = None
    if tr.target().mma == "tcgen05":
        tensor_sums = tr.tensor_memory(tr.tile(tr.f32, ROWS, COLUMNS))

    with tr.role("mma", warps=WARPS[tr.target().mma]):
        tr.copy(a, a_shared)
        tr.copy(b, b_shared)
        sums = tr.accumulator(tr.f32, (ROWS, COLUMNS)) if tensor_sums is None else tensor_sums
        # This first product takes the wait for the operands out of the timed loops.
        products.restart(a_shared, b_shared, sums)
        tr.raw.wait("mma")
        stamps.stamp(cta_stamps[cta], 0)
        for number in range(lengths.shape[0]):
            for _ in range(tr.load(lengths[number]).item()):
                products.restart(a_shared, b_shared, sums)
                for _ in range(repeats - 1):
                    tr.mma(a_shared, b_shared.T, sums)
            tr.raw.wait("mma")
            # Otherwise one warpgroup could run rounds ahead of the other.
            tr.raw.sync()
            stamps.stamp(cta_stamps[cta], number + 1)
        products.store(sums, product[cta])


@dataclass(frozen=True)
class History:
    """The mean SM's totals, at its start and after each round."""

    milliseconds: NDArray[np.float64]
    cycles: NDArray[np.float64]
    flops: NDArray[np.float64]

    def get_rates(self, totals: NDArray[np.float64]) -> dict[str, float]:
        """The growth of a total in a second, over each interval that the run has reached."""
        rates = {}
        for start, stop in itertools.pairwise(EDGES_MS):
            reached = min(stop, self.milliseconds[-1])
            if reached > start:
                before, after = np.interp([start, reached], self.milliseconds, totals)
                rates[f"{start} to {stop} ms"] = float(1000 * (after - before) / (reached - start))
        return rates


def plan_rounds(total: int) -> list[int]:
    """Lengths that grow with the time gone by, so that stamps are dense only at the start."""
    ends = [0]
    while ends[-1] < total:
        ends.append(min(total, int(ends[-1] * ROUND_GROWTH) + 1))
    return [stop - start for start, stop in itertools.pairwise(ends)]


def run(machine: Machine, lengths: list[int], repeats: int) -> History:
    random = torch.Generator().manual_seed(0)
    a, b = (torch.randn(n, DEPTH, generator=random).bfloat16() for n in (ROWS, COLUMNS))
    product = torch.full((machine.sms, ROWS, COLUMNS), torch.nan, device=machine.device)
    cta_stamps = stamps.allocate(machine, machine.sms, WARPS[machine.target.mma], len(lengths) + 1)
    inputs = (x.to(machine.device) for x in (a, b, torch.tensor(lengths, dtype=torch.int32)))
    sustain(*inputs, product, cta_stamps, repeats)
    check("the product", product, repeats * (a.double() @ b.double().T), TOLERANCE)

    readings = stamps.read(cta_stamps)
    cycles, nanoseconds = (
        (x - x[..., :1]).mean((0, 1)).numpy() for x in (readings.cycles, readings.nanoseconds)
    )
    flops = np.cumsum([0.0, *lengths]) * repeats * 2 * ROWS * COLUMNS * DEPTH
    return History(nanoseconds / 1e6, cycles, flops)


@functools.cache
def run_from_rest(machine: Machine) -> History:
    if machine.emulated:
        return run(machine, [1, 1], repeats=2)
    time.sleep(REST_SECONDS)
    return run(machine, plan_rounds(SUMS[machine.target.mma]), REPEATS)


def measure_clock(machine: Machine) -> dict[str, float]:
    history = run_from_rest(machine)
    return history.get_rates(history.cycles / 1e6)


def measure_throughput(machine: Machine) -> dict[str, float]:
    history = run_from_rest(machine)
    return history.get_rates(history.flops * machine.sms / 1e12)


def get_measurements(machine: Machine) -> Iterator[Measurement]:
    if machine.has_asynchronous_mma:
        yield Measurement("clock against duration", "MHz", measure_clock)
        yield Measurement("MMA throughput against duration", "TFLOP/s", measure_throughput)
