"""Chooses a product's tile, split and reduction, by the cost model of docs/split-k.md.

Times are in clocks of one SM. The constants come from data sheets and rules of thumb.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

MAX_CLUSTER = 8
_SPLITS = (1, 2, 3, 4, 6, 8, 16)
_LOAD_BYTES = 40
"""That one SM takes from L2 in a clock."""
_ZEROING = 3000
"""To clear a workspace before the launch."""
_ROUND_TRIP = 700
"""To L2 or round a cluster."""


class Gpu(NamedTuple):
    step_bytes: int
    widest: int
    columns_per_clock: float
    """Of a 128-row step along K."""
    memory_bytes: float
    """From DRAM in a clock, for each SM."""
    shared_bytes: int
    multicast: bool


_HOPPER = Gpu(128, 256, 0.25, 12, 227 << 10, True)
_BLACKWELL = Gpu(128, 256, 0.5, 26, 227 << 10, True)
_CONSUMER = Gpu(64, 128, 0.125, 4, 99 << 10, False)


class Plan(NamedTuple):
    reduction: str | None
    """None is the kernel `gemm`."""
    splits: int
    bn: int
    swap: bool
    stages: int = 0


def _cdiv(a: int, b: int) -> int:
    return -(-a // b)


def _count_ctas(plan: Plan, gpu: Gpu) -> int:
    """How many neighbours along M share their columns."""
    shares = plan.reduction is None or (plan.reduction == "stream" and plan.bn == 256)
    return 2 if shares and gpu.multicast else 1


def _estimate(
    plan: Plan, m: int, n: int, k_bytes: int, gpu: Gpu, resident: tuple[int, ...]
) -> float:
    reduction, splits, bn, swap, _ = plan
    sms = resident[0]
    rows, columns = (n, m) if swap else (m, n)
    ctas = _count_ctas(plan, gpu)
    tiles, steps = _cdiv(rows, 128 * ctas) * _cdiv(columns, bn), _cdiv(k_bytes, gpu.step_bytes)
    step = max(bn / gpu.columns_per_clock, (128 + bn / ctas) * gpu.step_bytes / _LOAD_BYTES)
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
    return margin * (math.hypot(busy, (m + n) * k_bytes / (gpu.memory_bytes * sms)) + extra)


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
    gpu = (
        _HOPPER
        if arch.startswith("sm_9")
        else _CONSUMER
        if arch.startswith("sm_12")
        else _BLACKWELL
    )
    plan = min(
        _list_plans(m, gpu, split_k, reduction),
        key=lambda plan: _estimate(plan, m, n, k_bytes, gpu, resident),
    )
    # A Blackwell pair keeps half the columns in each CTA.
    columns = plan.bn // (_count_ctas(plan, gpu) if gpu is _BLACKWELL else 1)
    reserved = (38 if plan.reduction in ("cluster", "unswizzled") else 33) << 10
    return plan._replace(
        stages=min((gpu.shared_bytes - reserved) // ((128 + columns) * gpu.step_bytes), 8)
    )
