"""Chooses a product's tile, split and reduction, by the cost model of docs/split-k.md.

Times are in cycles of one SM. The GPUs' constants are those of the timing model.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from truchet._errors import CompileError
from truchet._kernel import Kernel
from truchet._language import dtypes, targets
from truchet._language.functions import cdiv
from truchet._native import compiler, profile
from truchet._signature import ScalarSpec, TensorSpec
from truchet.kernels._matmul.gemm import gemm
from truchet.kernels._matmul.product import Kind
from truchet.kernels._matmul.scaled import scaled_gemm
from truchet.kernels._matmul.schedules import BM, Config, Format
from truchet.kernels._matmul.split_k import split_k as split_k_kernel
from truchet.kernels._sizes import ceil_power_of_two

MAX_CLUSTER = 8
_SPLITS = (1, 2, 3, 4, 6, 8, 16)
_MAX_STAGES = 8
_SUM_BYTES = 4
_RESULT_BYTES = 2
_STRIP_COLUMNS = 64
"""Those of a 16-bit result that the epilogue handles at a time."""
_OVERLAP = 4
"""Limits combine by this norm: the greatest nearly decides, but a close second still costs."""
_STREAMING_SHARE = 0.4
"""An SM's port has been timed with L2 behind it. From DRAM, this much of it is counted on."""
_SPLIT_MARGIN = 1.03
"""A plan with a workspace, or whose cluster exchanges several strips, must win clearly."""
_NARROW_MARGIN = 1.08
"""So must several waves of narrow tiles, which read shared memory more often for each FLOP."""
_FULL_SHARE = 64
_SMALL_SHARE_RATE = 0.87
"""The part of L2's rate that a cluster gets if each CTA loads under a full share of b's rows."""


class Rates(NamedTuple):
    """How fast a typical GPU of one generation is. Emulator/GpuRates.h describes the fields."""

    flops: float
    throttling: float
    in_bytes: float
    out_bytes: float
    remote_bytes: float
    l2_read_bytes: float
    l2_write_bytes: float
    dram_bytes: float
    l2_latency: float
    atomic_latency: float
    cluster_hand_over: float
    global_hand_over: float
    launch: float


@functools.cache
def _get_rates(mma: str) -> Rates:
    rates = Rates(**profile.get_rates("b200" if mma == "tcgen05" else "h100"))
    # The model has no GPU with mma.sync alone. These are an RTX 5090's, from its data sheet.
    return rates._replace(flops=1024, throttling=1, dram_bytes=4) if mma == "mma.sync" else rates


class Gpu(NamedTuple):
    """What the model needs to know of a target, and of the GEMM's configuration for it."""

    rates: Rates
    multicast: bool
    config: Config
    step_bytes: int
    """Of a row of the wider operand."""
    a_share: float
    b_share: float
    """The bytes of a row of each operand, as a part of the wider one's."""


class Recipe(NamedTuple):
    """How `scaled_gemm` is to read its operands."""

    format: type[Format]
    a: Kind
    b: Kind
    swizzled_a: bool = False
    swizzled_b: bool = False
    fast_accum: bool = False

    def get_constants(self) -> dict[str, object]:
        constants = {
            "block_a": self.a.block and tuple(self.a.block),
            "block_b": self.b.block and tuple(self.b.block),
            "swizzled_a": self.swizzled_a,
            "swizzled_b": self.swizzled_b,
            "fast_accum": self.fast_accum,
        }
        return {name: value for name, value in constants.items() if value}


_PLAIN = Recipe(Format, Kind(dtypes.bf16), Kind(dtypes.bf16))
"""A step has the same bytes, and takes the same time, whatever the operands' type."""


class Plan(NamedTuple):
    reduction: str | None
    """None leaves K whole."""
    splits: int
    bn: int
    swap: bool

    def get_constants(self) -> dict[str, object]:
        """The compile-time parameters that make its kernel follow it."""
        return self._asdict() if self.reduction else {"bn": self.bn}


class Launch(NamedTuple):
    kernel: Kernel
    constants: dict[str, object]
    """Its compile-time parameters."""


def get_target(arch: str) -> targets.Target:
    """What the kernels are compiled for on a GPU of this architecture."""
    return targets.BY_NAME[gemm._choose_arch(arch)]


def _count_ctas(plan: Plan, gpu: Gpu) -> int:
    """How many neighbours along M share their columns."""
    shares = plan.reduction is None or (plan.reduction == "stream" and plan.bn == 256)
    return 2 if shares and gpu.multicast else 1


def _estimate_cluster_exchange(plan: Plan, rates: Rates) -> float:
    """Each strip is handed over and back, and a part reads its pieces from all the others."""
    if plan.splits == 1:
        return 0
    # A tile is halved until every part can have a piece.
    pieces = ceil_power_of_two(plan.splits)
    remote = BM * plan.bn * _SUM_BYTES * cdiv(pieces, plan.splits) / pieces * (plan.splits - 1)
    strips = cdiv(plan.bn, _STRIP_COLUMNS)
    return 2 * strips * rates.cluster_hand_over + remote / rates.remote_bytes


def _estimate_streaming(ctas: int, wave: int, rates: Rates, sms: int) -> float:
    """The bytes a cycle that these CTAs get from DRAM, if `wave` of them run at a time."""

    def count_cycles(count: int) -> float:
        """For a byte to each."""
        return max(count / (rates.dram_bytes * sms), 1 / (rates.in_bytes * _STREAMING_SHARE))

    waves, rest = divmod(ctas, wave)
    return ctas / (waves * count_cycles(wave) + (count_cycles(rest) if rest else 0))


def _estimate(
    plan: Plan, m: int, n: int, k_bytes: int, batches: int, gpu: Gpu, resident: tuple[int, ...]
) -> float:
    reduction, splits, bn, swap = plan
    rates, sms = gpu.rates, resident[0]
    ctas = _count_ctas(plan, gpu)
    cluster = splits if reduction == "cluster" else ctas
    wave = resident[cluster - 1]
    # An emulator runs one cluster even if it has too few SMs.
    if wave < 1 or cluster > sms:
        return float("inf")

    rows, columns = (n, m) if swap else (m, n)
    row_share, column_share = (gpu.b_share, gpu.a_share) if swap else (gpu.a_share, gpu.b_share)
    row_tiles, column_tiles = cdiv(rows, BM * ctas), cdiv(columns, bn)
    tiles, steps = batches * row_tiles * column_tiles, cdiv(k_bytes, gpu.step_bytes)
    # Two FLOPs for each two bytes of K. Eight-bit types have twice the elements at twice the rate.
    multiplying = BM * bn * gpu.step_bytes / rates.flops
    loading = (BM * row_share + bn * column_share / ctas) * gpu.step_bytes / rates.in_bytes
    dequantizing = BM * gpu.config.bk * gpu.config.dequantizing
    step = max(multiplying + gpu.config.promoting, loading, dequantizing)
    at_work = min(max(tiles, 1) * ctas * splits, sms)
    storing = BM * bn / min(rates.out_bytes, rates.l2_write_bytes * sms / at_work)
    epilogue = rates.l2_latency + storing * _RESULT_BYTES
    # One part's sums, on their way into a workspace and out of it.
    writing = storing * _SUM_BYTES
    reading = BM * bn * _SUM_BYTES / rates.in_bytes + cdiv(bn, _STRIP_COLUMNS) * rates.l2_latency

    # Clearing a workspace's counters takes a launch of its own.
    if reduction == "stream":
        waves, rest = divmod(tiles, wave)
        share = max(cdiv(rest * steps, wave), cdiv(steps, splits), 1)
        own_steps = waves * steps + (share if rest else 0)
        waves += rest > 0
        exchange = rates.launch + writing + rates.global_hand_over + reading * cdiv(steps, share)
    elif reduction in (None, "cluster"):
        waves = cdiv(tiles, wave)
        own_steps = waves * cdiv(steps, splits)
        exchange = waves * _estimate_cluster_exchange(plan, rates)
    else:
        waves = cdiv(tiles * splits, wave)
        own_steps = waves * cdiv(steps, splits)
        turns = (splits - 1) * (writing + rates.global_hand_over + reading)
        exchange = rates.launch + rates.atomic_latency + turns

    # The clock falls with the tensor cores' work, whichever SMs do it.
    throttled = tiles * ctas * steps * multiplying / sms * (rates.throttling - 1)
    # Stream-K spreads its last wave over all the SMs.
    launched = at_work if reduction == "stream" else max(tiles, 1) * ctas * splits
    streaming = _estimate_streaming(launched, wave * cluster, rates, sms)
    row_bytes = batches * rows * row_share * k_bytes
    column_bytes = batches * columns * column_share * k_bytes
    has_small_shares = ctas > 1 and bn < ctas * _FULL_SHARE
    l2_bytes = rates.l2_read_bytes * (_SMALL_SHARE_RATE if has_small_shares else 1)
    # The stores of all tiles but the last drain under the next main loop.
    limits = (
        own_steps * step + waves * rates.l2_latency + throttled,
        (row_bytes * column_tiles + column_bytes * row_tiles) / (l2_bytes * sms),
        (row_bytes + column_bytes) / streaming,
    )
    main_loops: float = sum(limit**_OVERLAP for limit in limits) ** (1 / _OVERLAP)
    is_simple = reduction in (None, "cluster") and (splits == 1 or bn <= _STRIP_COLUMNS)
    margin = 1 if is_simple else _SPLIT_MARGIN
    if waves > 1 and bn < gpu.config.bn:
        margin *= _NARROW_MARGIN
    return margin * (main_loops + exchange + epilogue)


def _list_tiles(m: int, config: Config) -> list[tuple[int, bool]]:
    """Each is a `bn`, and whether the operands are swapped."""
    covering = [bn for bn in config.swapped_widths if m <= bn][:1]
    if covering:
        return [(covering[0], True)]
    return [(bn, config.swap) for bn in config.widths if bn <= config.bn]


def _list_plans(m: int, gpu: Gpu, split_k: int | None, reduction: str | None) -> Iterator[Plan]:
    """Simplest first, since the first of equals wins."""
    tiles = _list_tiles(m, gpu.config)
    for splits in _SPLITS if split_k is None else (split_k,):
        kinds: list[str | None] = ["cluster", "serial"] if splits > 1 else [None, "cluster"]
        # Stream-K only bounds the number of parts.
        kinds += ["stream"] * (split_k is None and splits > 1 and gpu.config.has_stream_k)
        for kind in [reduction] if reduction else kinds:
            if kind != "cluster" or splits <= MAX_CLUSTER:
                plans = (Plan(kind, splits, bn, swap) for bn, swap in tiles)
                # Without a reduction, the format alone says whether to swap.
                yield from (plan for plan in plans if kind or plan.swap == gpu.config.swap)


@functools.lru_cache(maxsize=4096)
def choose(
    m: int,
    n: int,
    k_bytes: int,
    arch: str,
    resident: tuple[int, ...],
    split_k: int | None,
    reduction: str | None,
    batches: int = 1,
    recipe: Recipe | None = None,
) -> Plan:
    """`resident` is the answer of `_devices.count_resident_clusters`."""
    target = get_target(arch)
    format, a, b, *_ = recipe or _PLAIN
    config = format.configure(a, b, target)
    bits = max(a.bits, b.bits)
    shares = a.bits / bits, b.bits / bits
    gpu = Gpu(_get_rates(target.mma), target.multicast, config, config.bk * bits // 8, *shares)
    return min(
        _list_plans(m, gpu, split_k, reduction),
        key=lambda plan: _estimate(plan, m, n, k_bytes, batches, gpu, resident),
    )


@functools.cache
def _count_fitting_stages(
    kernel: Kernel,
    constants: tuple[tuple[str, object], ...],
    specs: tuple[TensorSpec | ScalarSpec | None, ...],
    arch: str,
) -> int:
    """The compiler says what the kernel takes with two stages and with three.

    Every further stage takes as much as the third.
    """
    target = get_target(arch)

    def count_bytes(stages: int) -> int:
        bytecode = kernel._trace(specs, dict(constants, stages=stages), target.name)
        return compiler.count_shared_bytes(bytecode, target.name)

    with_two = count_bytes(2)
    try:
        with_three = count_bytes(3)
    except CompileError:
        # The compiler refuses a kernel that does not fit.
        return 2
    further = (target.shared_bytes - with_three) // (with_three - with_two)
    return min(3 + further, _MAX_STAGES)


def add_stages(
    launch: Launch, arguments: tuple[object, ...], arch: str, most: int | None
) -> Launch:
    """As many as fit with these arguments, up to `most`."""
    kernel, constants = launch
    _, specs = kernel._get_launcher(constants).specify(arguments)
    stages = _count_fitting_stages(kernel, tuple(constants.items()), tuple(specs), arch)
    return Launch(kernel, constants | {"stages": min(stages, most or stages)})


def plan_launch(
    plan: Plan, recipe: Recipe | None, tma_store: bool, arguments: tuple[object, ...], arch: str
) -> Launch:
    """Follows the plan with as many stages as fit, for these arguments."""
    constants = plan.get_constants() | ({} if tma_store else {"tma_store": False})
    if recipe is None:
        launch = Launch(split_k_kernel if plan.reduction else gemm, constants)
    else:
        launch = Launch(scaled_gemm, constants | recipe.get_constants())
    format, a, b, *_ = recipe or _PLAIN
    most = format.configure(a, b, get_target(arch)).override(bn=plan.bn).most_stages
    return add_stages(launch, arguments, arch, most)
