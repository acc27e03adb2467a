"""Chooses a product's tile, split and reduction, by the cost model of docs/split-k.md.

Times are in clocks of one SM. The constants come from data sheets and rules of thumb.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from truchet._language import targets
from truchet._native import compiler
from truchet._signature import TensorSpec
from truchet.kernels._matmul.gemm import CONFIGS, gemm
from truchet.kernels._matmul.split_k import split_k as split_k_kernel

MAX_CLUSTER = 8
_SPLITS = (1, 2, 3, 4, 6, 8, 16)
_MAX_STAGES = 8
_LOAD_BYTES = 40
"""That one SM takes from L2 in a clock."""
_ZEROING = 3000
"""To clear a workspace before the launch."""
_ROUND_TRIP = 700
"""To L2 or round a cluster."""


class Rates(NamedTuple):
    """How fast a typical GPU of one generation is."""

    columns_per_clock: float
    """Of a 128-row step along K."""
    memory_bytes: float
    """From DRAM in a clock, for each SM."""


_RATES = {
    "wgmma": Rates(columns_per_clock=0.25, memory_bytes=12),
    "tcgen05": Rates(columns_per_clock=0.5, memory_bytes=26),
    "mma.sync": Rates(columns_per_clock=0.125, memory_bytes=4),
}


class Gpu(NamedTuple):
    """What the model needs to know of a target, and of the GEMM's configuration for it."""

    rates: Rates
    multicast: bool
    step_bytes: int
    widest: int


class Plan(NamedTuple):
    reduction: str | None
    """None is the kernel `gemm`."""
    splits: int
    bn: int
    swap: bool

    def get_constants(self) -> dict[str, object]:
        """The compile-time parameters that make its kernel follow it."""
        return self._asdict() if self.reduction else {"bn": self.bn}


def _cdiv(a: int, b: int) -> int:
    return -(-a // b)


def _get_target(arch: str) -> targets.Target:
    """What the kernels are compiled for on a GPU of this architecture."""
    return targets.BY_NAME[gemm._choose_arch(arch)]


def _count_ctas(plan: Plan, gpu: Gpu) -> int:
    """How many neighbours along M share their columns."""
    shares = plan.reduction is None or (plan.reduction == "stream" and plan.bn == 256)
    return 2 if shares and gpu.multicast else 1


def _estimate(
    plan: Plan, m: int, n: int, k_bytes: int, gpu: Gpu, resident: tuple[int, ...]
) -> float:
    reduction, splits, bn, swap = plan
    sms = resident[0]
    rows, columns = (n, m) if swap else (m, n)
    ctas = _count_ctas(plan, gpu)
    tiles, steps = _cdiv(rows, 128 * ctas) * _cdiv(columns, bn), _cdiv(k_bytes, gpu.step_bytes)
    step = max(bn / gpu.rates.columns_per_clock, (128 + bn / ctas) * gpu.step_bytes / _LOAD_BYTES)
    epilogue, exchange = _ROUND_TRIP + 6 * bn, 2 * _ROUND_TRIP + 8 * bn
    cluster = splits if reduction == "cluster" else ctas
    wave = resident[cluster - 1]
    # An emulator runs one cluster even if it has too few SMs.
    if wave < 1 or cluster > sms:
        return float("inf")
    if reduction == "stream":
        waves, rest = divmod(tiles, wave)
        share = max(_cdiv(rest * steps, wave), _cdiv(steps, splits), 1)
        busy = waves * (steps * step + epilogue) + (share * step + epilogue if rest else 0)
        extra = _ZEROING + exchange + 8 * bn * _cdiv(steps, share)
    else:
        waves = _cdiv(tiles if reduction == "cluster" else tiles * splits, wave)
        busy, extra = waves * (_cdiv(steps, splits) * step + epilogue), 0
        if reduction == "cluster":
            extra = waves * _cdiv(bn, 64) * _ROUND_TRIP
        elif reduction is not None:
            extra = _ZEROING + (splits - 1) * exchange
    # A plan with a workspace must win clearly.
    margin = 1 if reduction in (None, "cluster") else 1.03
    return margin * (math.hypot(busy, (m + n) * k_bytes / (gpu.rates.memory_bytes * sms)) + extra)


def _list_plans(m: int, gpu: Gpu, split_k: int | None, reduction: str | None) -> Iterator[Plan]:
    """Simplest first, since the first of equals wins."""
    widths = [bn for bn in (256, 128, 64) if bn <= gpu.widest]
    tiles = [(bn, True) for bn in (16, 32, 64) if m <= bn][:1] or [(bn, False) for bn in widths]
    for splits in _SPLITS if split_k is None else (split_k,):
        kinds: list[str | None] = ["cluster", "serial"] if splits > 1 else [None, "cluster"]
        # Stream-K only bounds the number of parts.
        kinds += ["stream"] * (split_k is None and splits > 1)
        for kind in [reduction] if reduction else kinds:
            if kind != "cluster" or splits <= MAX_CLUSTER:
                yield from (Plan(kind, splits, bn, swap) for bn, swap in tiles if kind or not swap)


@functools.lru_cache(maxsize=4096)
def choose(
    m: int,
    n: int,
    k_bytes: int,
    arch: str,
    resident: tuple[int, ...],
    split_k: int | None,
    reduction: str | None,
) -> Plan:
    """`resident` is the answer of `_devices.count_resident_clusters`."""
    target = _get_target(arch)
    config = CONFIGS[target.mma]
    gpu = Gpu(
        _RATES[target.mma], target.multicast, step_bytes=config.bk_bits // 8, widest=config.bn
    )
    return min(
        _list_plans(m, gpu, split_k, reduction),
        key=lambda plan: _estimate(plan, m, n, k_bytes, gpu, resident),
    )


def count_stages(plan: Plan, arch: str, operands: str, result: str, tma_store: bool) -> int:
    """The most stages that fit in shared memory, given the dtypes of the operands and the result.

    The compiler says what the kernel takes with two stages and with three. Every further stage
    takes as much as the third.
    """
    target = _get_target(arch)
    kernel = split_k_kernel if plan.reduction else gemm
    a, b, c = (
        TensorSpec(dtype, shape=(None, None), unit_stride=1, alignment=16)
        for dtype in (operands, operands, result)
    )

    def count_bytes(stages: int) -> int:
        constants = plan.get_constants() | {"stages": stages, "tma_store": tma_store}
        bytecode = kernel._trace((a, b, c, None), constants, target.name)
        return compiler.count_shared_bytes(bytecode, target.name)

    with_two, with_three = count_bytes(2), count_bytes(3)
    further = (target.shared_bytes - with_three) // (with_three - with_two)
    return min(3 + further, _MAX_STAGES)
