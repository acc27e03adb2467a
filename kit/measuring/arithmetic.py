"""How running MMAs slow the arithmetic of other warps on their SM, and the reverse."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import truchet as tr
from truchet import raw

from measuring import products, stamps
from measuring.measurement import Machine, Measurement, WrongError, check
from measuring.stamps import START, STOP

WARPS = 4
"""That step the chains: one for each scheduler."""
LANES = 32
THREADS = WARPS * LANES
CHAINS = 16
"""Independent values in each thread, enough to hide any of these instructions' latency."""
STEPS = 32
"""Along each chain in one trip, enough to make the loop's own instructions negligible."""
DEPTH = 64
MMAS_A_TRIP = DEPTH // products.INSTRUCTION_DEPTH
ROWS = {"wgmma": 64, "tcgen05": 128}
MMA_WARPS = {"wgmma": 4, "tcgen05": 1}
"""One thread issues tcgen05.mma. Any more warps would only take issue slots from the chains."""
SOURCES_OF_A = {"wgmma": ("shared", "registers"), "tcgen05": ("shared",)}
LEAST_COVER = 0.98
"""The part of a timed loop during which the other role's loop must be running."""
BOTH_READY, BOTH_DONE = 1, 2

THREAD = torch.arange(THREADS, dtype=torch.int32)
LANE = THREAD % LANES
INTEGERS = torch.arange(CHAINS, dtype=torch.int32)[:, None] + THREAD
"""A chain's first value in each thread. bf16 holds them exactly."""
ROTATED_LANES = LANES - 1
"""No whole number of trips under 31 brings a rotation of so many lanes back to its start."""
BF16_ONE = 0x3F80
EXP2_FIXED_POINT = 0.641185744504986
"""The x that equals 2 ** -x."""


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    """As in SASS."""
    forms: tuple[str, ...]
    """The PTX of one step, from $1 to $0 with the operands $2 and $3. Steps take these in turn."""
    first: torch.Tensor
    operands: tuple[torch.Tensor | float, torch.Tensor | float]
    predict: Callable[[int], torch.Tensor]
    """The chains' values after so many steps."""
    tolerance: float = 0


def rotate(steps: int) -> torch.Tensor:
    """The thread whose value each thread has after so many shuffles."""
    return torch.where(LANE < ROTATED_LANES, THREAD - LANE + (LANE + steps) % ROTATED_LANES, THREAD)


INSTRUCTIONS = (
    Instruction(
        "FFMA",
        ("fma.rn.f32 $0, $1, $2, $3;",),
        INTEGERS.float(),
        (1, 2),
        lambda steps: INTEGERS + 2 * steps,
    ),
    Instruction(
        "IMAD",
        ("mad.lo.s32 $0, $1, $2, $3;",),
        INTEGERS,
        (1, 2),
        lambda steps: INTEGERS + 2 * steps,
    ),
    # Two maxima in a row would become one FMNMX3 on Blackwell.
    Instruction(
        "FMNMX",
        ("max.f32 $0, $1, $2;", "min.f32 $0, $1, $3;"),
        INTEGERS.float(),
        (20, 100),
        lambda steps: INTEGERS.clamp(20, 100),
    ),
    Instruction(
        "F2FP",
        ("cvt.rn.bf16x2.f32 $0, $1, $2;",),
        INTEGERS.float(),
        (1, 0),
        lambda steps: (INTEGERS.float().view(torch.int32) | BF16_ONE).view(torch.float32),
    ),
    Instruction(
        "MUFU.EX2",
        ("{ .reg .f32 negated; neg.f32 negated, $1; ex2.approx.ftz.f32 $0, negated; }",),
        INTEGERS.float(),
        (0, 0),
        lambda steps: torch.tensor(EXP2_FIXED_POINT),
        tolerance=1e-6,
    ),
    Instruction(
        "SHFL",
        ("shfl.sync.idx.b32 $0, $1, $2, 31, 0xffffffff;",),
        INTEGERS,
        (rotate(1) % LANES, 0),
        lambda steps: INTEGERS[:, rotate(steps)],
    ),
)


@tr.kernel
def contend(
    values: tr.Tensor,
    operands: tr.Tensor,
    a: tr.Tensor,
    b: tr.Tensor,
    product: tr.Tensor,
    chain_stamps: tr.Tensor,
    mma_stamps: tr.Tensor,
    chain_trips: int,
    mma_trips: int,
    *,
    forms: tuple[str, ...],
    a_in: str,
) -> None:
    """One role steps the chains in `values`, while another adds up a @ b.T."""
    rows, mma_warps = ROWS[tr.target().mma], MMA_WARPS[tr.target().mma]
    all_threads = THREADS + mma_warps * LANES
    a, b = a[:rows, :DEPTH], b[: products.COLUMNS, :DEPTH]
    a_shared, b_shared = (tr.shared(tr.tile(x.dtype, *x.shape)) for x in (a, b))
    # One warp cannot read all of tensor memory, so it hands the sums to the other role.
    handed = None
    if tr.target().mma == "tcgen05":
        handed = tr.ring(1, sums=tr.tile(tr.f32, rows, products.COLUMNS).in_tensor_memory())

    with tr.role("chains", warps=WARPS):
        thread = raw.thread_id()
        chains = [tr.load(values[chain, thread]).item() for chain in range(CHAINS)]
        # Each thread loads its own, so that they are in registers as a real kernel's would be.
        x, y = tr.load(operands[0, thread]).item(), tr.load(operands[1, thread]).item()
        raw.named_barrier(BOTH_READY, all_threads)
        stamps.stamp(chain_stamps, START)
        for _ in range(chain_trips):
            for form in forms * (STEPS // len(forms)):
                chains = [raw.ptx(form, value, x, y, results=tr.i32) for value in chains]
        stamps.stamp(chain_stamps, STOP)
        raw.named_barrier(BOTH_DONE, all_threads)
        for chain, value in enumerate(chains):
            raw.store(value, values[chain, thread])
        if handed is not None:
            with handed.consume() as finished:
                products.store(finished.sums, product)

    with tr.role("mma", warps=mma_warps):
        tr.copy(a, a_shared)
        tr.copy(b, b_shared)
        left = tr.load(a_shared) if a_in == "registers" else a_shared
        stage = None if handed is None else handed.produce()
        sums = tr.accumulator(tr.f32, (rows, products.COLUMNS)) if stage is None else stage.sums
        # This first product takes the wait for the operands out of the timed loop.
        products.restart(left, b_shared, sums)
        raw.wait("mma")
        raw.named_barrier(BOTH_READY, all_threads)
        stamps.stamp(mma_stamps, START)
        for _ in range(mma_trips):
            tr.mma(left, b_shared.T, sums)
        raw.wait("mma")
        stamps.stamp(mma_stamps, STOP)
        raw.named_barrier(BOTH_DONE, all_threads)
        if stage is None:
            products.store(sums, product)
        else:
            stage.release()


@dataclass(frozen=True)
class Loop:
    """When a role's loop ran, in cycles."""

    start: float
    stop: float

    @property
    def cycles(self) -> float:
        return self.stop - self.start

    def check_covered_by(self, other: "Loop") -> None:
        cover = (min(self.stop, other.stop) - max(self.start, other.start)) / self.cycles
        if cover < LEAST_COVER:
            raise WrongError(f"the other role ran for only {cover:.0%} of the timed loop")


def run(
    machine: Machine, instruction: Instruction, a_in: str, chain_trips: int, mma_trips: int
) -> tuple[Loop, Loop]:
    """Launches and checks the kernel, and returns the loops of the chains and of the MMAs."""
    dtype, rows = instruction.first.dtype, ROWS[machine.target.mma]
    values = instruction.first.view(torch.int32).to(machine.device, copy=True)
    operands = torch.stack(
        [torch.as_tensor(x, dtype=dtype).expand(THREADS) for x in instruction.operands]
    )
    # Sums of these stay exact in f32.
    random = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-1, 2, (n, DEPTH), generator=random) for n in (rows, products.COLUMNS))
    product = torch.full((rows, products.COLUMNS), torch.nan, device=machine.device)
    warps = [WARPS, MMA_WARPS[machine.target.mma]]
    all_stamps = stamps.allocate(machine, sum(warps), 2)
    contend(
        values,
        operands.view(torch.int32).to(machine.device),
        a.bfloat16().to(machine.device),
        b.bfloat16().to(machine.device),
        product,
        all_stamps[:WARPS],
        all_stamps[WARPS:],
        chain_trips,
        mma_trips,
        forms=instruction.forms,
        a_in=a_in,
    )
    expected = instruction.predict(chain_trips * STEPS) if chain_trips else instruction.first
    check(f"the chains of {instruction.name}", values.view(dtype), expected, instruction.tolerance)
    check("the product", product, (mma_trips + 1) * (a @ b.T))
    roles = torch.split(stamps.read(all_stamps).cycles, warps)
    chains, mmas = (Loop(*role.mean(0).tolist()) for role in roles)
    return chains, mmas


def measure(instruction: Instruction, machine: Machine) -> dict[str, float]:
    name = instruction.name
    chain_trips, mma_trips = (1, 2) if machine.emulated else (512, 1024)
    # The role that is not timed makes so many times its trips, to outlast the one that is.
    excess = 2 if machine.emulated else 32
    steps, mmas = chain_trips * STEPS * CHAINS, mma_trips * MMAS_A_TRIP
    figures: dict[str, float] = {}

    def check_overlap(timed: Loop, other: Loop) -> None:
        # The emulator runs one warp at a time.
        if not machine.emulated:
            timed.check_covered_by(other)

    for a_in in SOURCES_OF_A[machine.target.mma]:
        launch = functools.partial(run, machine, instruction, a_in)
        mma = f"MMA with A in {a_in}"
        launch(1, 1)  # Fills the instruction caches.

        if not figures:
            alone, _ = launch(chain_trips, 0)
            figures[f"{name} alone"] = alone.cycles / steps
        timed, other = launch(chain_trips, excess * mma_trips)
        check_overlap(timed, other)
        figures[f"{name} under {mma}"] = timed.cycles / steps

        _, alone = launch(0, mma_trips)
        figures[f"{mma} alone"] = alone.cycles / mmas
        other, timed = launch(excess * chain_trips, mma_trips)
        check_overlap(timed, other)
        figures[f"{mma} under {name}"] = timed.cycles / mmas
    return figures


def get_measurements(machine: Machine) -> Iterator[Measurement]:
    if machine.has_asynchronous_mma:
        for instruction in INSTRUCTIONS:
            name = f"{instruction.name} under {machine.target.mma}"
            yield Measurement(
                name, "cycles an instruction", functools.partial(measure, instruction)
            )
