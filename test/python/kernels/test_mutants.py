"""The strict checker must report every mutant of the GEMM and of attention but those listed here.

A survivor is either a fault that the checker misses, or an instruction that this kernel can do
without. Each is listed under the reason why it is the second, by a piece of its source line.
"""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from mutants import mutate
from reading import replace_ptx
from truchet.kernels import attention, gemm

BF16 = ml_dtypes.bfloat16


class Survivors(NamedTuple):
    """The mutants of `instruction` with `change`, on the lines that hold the text `source`."""

    source: str
    instruction: str
    change: str = "dropped"
    only: int | None = None
    """How many of them survive, unless all do."""

    def covers(self, mutant):
        is_alike = (mutant.instruction, mutant.change) == (self.instruction, self.change)
        return is_alike and self.source in mutant.source


def on(sources, instruction, *changes):
    return [
        Survivors(source, instruction, change)
        for source in sources
        for change in changes or ["dropped"]
    ]


ARRIVE = "mbarrier.arrive"
CLUSTER_FENCE = "fence.release.sync_restrict::shared::cta.cluster"
WAIT = "mbarrier.try_wait"
CLUSTER_WAIT = "mbarrier.try_wait.acquire.cluster"
SYNC_WARP = "bar.warp.sync"
STORE_WAIT = "cp.async.bulk.wait_group"
FENCE_BEFORE = "tcgen05.fence::before_thread_sync"
FENCE_AFTER = "tcgen05.fence::after_thread_sync"

ANY_REGISTERS = "PTX names any number of registers: without this, ptxas would spill"
ONE_LANE_ACTS = (
    "the lane that arrives is the only one that touched the stage; the others only waited, and "
    "lanes that wait at one instruction count as one"
)
ONLY_COPIES_FILL = "the producer makes no ordinary store: its copies publish their own bytes"
DISJOINT_TILES = "the stores of two tiles never overlap, which the compiler does not prove"
WHOLE_WARP_WAITED = "tcgen05.wait has already waited for the accesses of the whole warp"
FENCES_HAND_OVER = (
    "the tcgen05 fences hand tensor memory over through any synchronization, even relaxed"
)
ANOTHER_RING_ORDERS = "another ring gives the same order before the stage is used again"


def of_allocation(source, *, other_roles):
    """The allocation of tensor memory has the line of its first buffer."""
    return {
        "it only lets another CTA of the SM allocate sooner": [
            Survivors(source, "tcgen05.relinquish_alloc_permit")
        ],
        "these fences order asynchronous operations, and only alloc, dealloc or the role's end "
        "is on their other side": [
            Survivors(source, FENCE_BEFORE),
            Survivors(source, FENCE_AFTER),
        ],
        "it gathers the warp for an aligned dealloc, and the emulator's warp has not diverged": [
            Survivors(source, SYNC_WARP)
        ],
        "only tensor memory is handed over for dealloc, and the tcgen05 fences do that": [
            Survivors(source, "barrier.cluster.arrive", "relaxed")
        ],
        "the role that deallocates waits too, which holds back dealloc and the CTA's exit": [
            Survivors(source, "barrier.cluster.wait", only=other_roles)
        ],
    }


GEMM_ON_HOPPER = {
    ANY_REGISTERS: on(['tr.role("math"'], "setmaxnreg.inc.u32"),
    "a relaxed arrival orders MMAs, already waited for, before the next copy": on(
        ["ring.consume("], ARRIVE, "relaxed"
    ),
    ONLY_COPIES_FILL: on(["ring.produce()"], ARRIVE, "relaxed"),
    ONE_LANE_ACTS: on(["ring.produce()"], SYNC_WARP),
    "the last wait only keeps the CTA alive for its peer's arrivals; no access follows": on(
        ["ring = tr.ring("], WAIT, "relaxed"
    ),
}

GEMM_ON_BLACKWELL = of_allocation("sums = tr.ring(", other_roles=2) | {
    ONLY_COPIES_FILL: on(["ring.produce()", "for job in"], ARRIVE, "relaxed"),
    ONE_LANE_ACTS: [
        *on(["ring.produce()", "ring.consume()", "sums.produce()"], SYNC_WARP),
        Survivors("for job in", SYNC_WARP, only=1),
    ],
    "each strip's load has its own wait and fences, but the first and last serve all four": [
        Survivors("tr.load(strip)", instruction, only=3)
        for instruction in (FENCE_AFTER, "tcgen05.wait::ld", FENCE_BEFORE)
    ],
    WHOLE_WARP_WAITED: on(["sums.consume()"], SYNC_WARP),
    FENCES_HAND_OVER: [
        Survivors("sums.consume()", WAIT, "relaxed"),
        Survivors("sums.consume()", CLUSTER_FENCE),
        Survivors("sums.produce()", CLUSTER_WAIT, "relaxed"),
    ],
    "the ring of stolen work is as deep as that of sums, and gives the same order at "
    "cluster scope": [
        Survivors("sums.produce()", CLUSTER_WAIT, "CTA scope"),
    ],
    "draining a ring keeps a CTA alive for its peer, as the barrier before dealloc does too": [
        *on(["ring = tr.ring("], WAIT, "dropped", "no loop", "relaxed"),
        *on(["sums = tr.ring(", "tr.persistent("], CLUSTER_WAIT, "dropped", "no loop"),
        *on(["sums = tr.ring(", "tr.persistent("], CLUSTER_WAIT, "relaxed", "CTA scope"),
    ],
}

ATTENTION_ON_HOPPER = {
    ANY_REGISTERS: on(['tr.role("math"'], "setmaxnreg.inc.u32"),
    ONLY_COPIES_FILL: on([".produce("], ARRIVE, "relaxed"),
    ONE_LANE_ACTS: on([".produce("], SYNC_WARP),
    "turns only schedule the warpgroups, which hand each other no data": [
        Survivors("with turn()", "bar.sync", "no waiting")
    ],
    "the turn that is left over at the end is taken only to leave no barrier half full": on(
        ['tr.role("math"'], "bar.sync", "dropped", "no waiting", "warp only"
    ),
    "it orders nothing: it keeps ptxas from moving the wait for PV above the softmax": on(
        ["value.release()", "with rings.values.consume()"], SYNC_WARP
    ),
    ANOTHER_RING_ORDERS: [
        Survivors("with rings.values.consume()", ARRIVE, "relaxed"),
        Survivors("ring.produce(", WAIT, "relaxed", only=1),
    ],
    "in the loop, P and O were last written before the fence of QK": [
        Survivors("tr.mma(p,", "wgmma.fence", only=1)
    ],
}

LOADS = ["self.queries[t].produce()", ".produce(lag=lag)", "operands.values.produce()"]
TAKES_S_OR_P = [".consume(visit=", "select_weights(t).consume()"]
HANDS_ON_TENSOR_MEMORY = [
    "(visit=0).release()",
    "(visit=1).release()",
    "stage.release()",
    "with stage:",
    "acc.release()",
]
ATTENTION_ON_BLACKWELL = of_allocation("scores = tr.ring(", other_roles=5) | {
    ANY_REGISTERS: on(['tr.role("softmax"'], "setmaxnreg.inc.u32"),
    "the barrier after alloc also follows the mbarriers' initialization": on(
        ["row_scales = tr.ring("], "bar.sync", "dropped", "warp only"
    ),
    ONLY_COPIES_FILL: on(LOADS, ARRIVE, "relaxed"),
    ONE_LANE_ACTS: [
        *on(LOADS, SYNC_WARP),
        *on(["query[t].release()", "key.release()", "value.release()"], SYNC_WARP),
        *on(["operands.values.consume()", "accumulators[t].produce()"], SYNC_WARP),
        *on(["scores[t].produce()", "scores[0].produce()", "scores[tiles - 1]."], SYNC_WARP),
    ],
    WHOLE_WARP_WAITED: on([*HANDS_ON_TENSOR_MEMORY, "accumulators[t].consume()"], SYNC_WARP),
    DISJOINT_TILES: [
        Survivors("self.select_queries(o)", STORE_WAIT, "reads only"),
        *on(["self.select_rows(lse)"], "bar.sync", "dropped", "no waiting", "warp only"),
    ],
    FENCES_HAND_OVER: [
        *on([*HANDS_ON_TENSOR_MEMORY, "accumulators[t].consume()"], ARRIVE, "relaxed"),
        *on([*TAKES_S_OR_P, "accumulators[t]."], WAIT, "relaxed"),
    ],
    ANOTHER_RING_ORDERS: [
        Survivors("self.queries[t].produce()", WAIT, "relaxed"),
        Survivors("ring.produce(lag", WAIT, "relaxed", only=1),
    ],
    "the first stage of a ring is free from the start": on(
        ["operands.values.produce()"], WAIT, "dropped", "no loop", "relaxed"
    ),
    "this ring only says when to fetch the next job, and hands over no data": [
        *on(["_nearly_loaded."], SYNC_WARP),
        *on(["_nearly_loaded."], WAIT, "relaxed"),
        *on(["_nearly_loaded."], ARRIVE, "relaxed"),
    ],
    "only a job with more blocks than these sizes have signals that ring from within its loop": [
        Survivors("_nearly_loaded.produce()", WAIT, only=1),
        Survivors("_nearly_loaded.produce()", WAIT, "no loop", only=1),
        Survivors("_nearly_loaded.produce()", ARRIVE, only=1),
    ],
    "these wait for the last MMAs, as the role that reads O does before dealloc": on(
        ["queries = tr.ring(", "keys = tr.ring(", "values = tr.ring(", "scores = tr.ring("],
        WAIT,
        *("dropped", "no loop", "relaxed"),
    ),
    "the wait for O comes next, and its fence serves both": [
        Survivors("select_weights(t).consume()", FENCE_AFTER, only=8)
    ],
    "the fences of another strip of the tile serve this one too": [
        Survivors("strip = tr.load(", fence, only=1) for fence in (FENCE_AFTER, FENCE_BEFORE)
    ],
    "the wait for the last strip of a tile serves all four": [
        Survivors("strip = tr.load(", "tcgen05.wait::ld", only=6)
    ],
}


def gemm_operands(m, n, k):
    """Rows are padded, so that TMA can address them even with no K."""
    a, b = (np.zeros((rows, k + 8), BF16)[:, :k] for rows in (m, n))
    return a, b, np.zeros((m, n), BF16)


def attention_operands(queries, keys, heads):
    """Blocks are taken last first. Each has larger scores, so that O is rescaled."""
    q = np.ones((1, queries, heads, 64), BF16)
    k = np.empty((1, keys, 1, 64), BF16)
    k[0, :, 0] = np.arange(keys, 0, -1)[:, None] / 128
    return q, k, k, np.zeros_like(q), np.zeros((1, heads, queries), np.float32), 1.0


def compile_attention(**options):
    return attention.compile(**dict.fromkeys("qkvo", "bf16[1,128,1,64]"), **options)


class Subject(NamedTuple):
    compile: Callable
    make_operands: Callable
    sizes: list
    """Each is run with its own seed, until the mutant is reported."""
    sms: int
    """One cluster takes every tile, so that each ring goes round more than once."""
    survivors: dict


GEMM_SIZES = [(256, 1280, 192), (256, 768, 448), (256, 256, 0)]
SUBJECTS = {
    ("gemm", "sm_90a"): Subject(gemm.compile, gemm_operands, GEMM_SIZES, 2, GEMM_ON_HOPPER),
    ("gemm", "sm_100a"): Subject(gemm.compile, gemm_operands, GEMM_SIZES, 2, GEMM_ON_BLACKWELL),
    ("attention", "sm_90a"): Subject(
        lambda: compile_attention(bm=128),
        attention_operands,
        sizes=[(128, 640, 2), (128, 128, 3)],
        sms=1,
        survivors=ATTENTION_ON_HOPPER,
    ),
    ("attention", "sm_100a"): Subject(
        lambda: compile_attention(stages=2),
        attention_operands,
        sizes=[(256, 384, 2), (256, 128, 3)],
        sms=1,
        survivors=ATTENTION_ON_BLACKWELL,
    ),
}


def is_reported(kernel, subject):
    """A mutant that the emulator cannot read or judge raises, and so fails the test."""
    for seed, size in enumerate(subject.sizes):
        try:
            with tr.emulate(kernel.arch, sms=subject.sms, seed=seed, strict=True):
                kernel(*subject.make_operands(*size))
        except tr.CheckError:
            return True
    return False


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("gemm", "sm_90a"),
        ("gemm", "sm_100a"),
        ("attention", "sm_90a"),
        pytest.param("attention", "sm_100a", marks=pytest.mark.slow),
    ],
)
def test_mutants_are_reported(name, arch, tmp_path):
    subject = SUBJECTS[name, arch]
    with tr.emulate(arch):
        original = subject.compile()
    path = tmp_path / "mutant.bundle"
    original.save(path)
    bundle = path.read_bytes()
    assert not is_reported(replace_ptx(bundle, original.ptx, path), subject)

    mutants = list(mutate(original.ptx))
    alive = [x for x in mutants if not is_reported(replace_ptx(bundle, x.ptx, path), subject)]
    listed = [(entry, why) for why, entries in subject.survivors.items() for entry in entries]
    problems = [
        f"{mutant}: the checker misses this, or it is needless"
        for mutant in alive
        if not any(entry.covers(mutant) for entry, _ in listed)
    ]
    for entry, why in listed:
        made = sum(map(entry.covers, mutants))
        survived = sum(map(entry.covers, alive))
        if survived == 0 or survived != (entry.only or made):
            problems.append(f"{entry}: {survived} of {made} survive, for the reason that {why}")
    assert not problems, "\n".join(problems)
