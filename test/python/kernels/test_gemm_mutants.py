"""Each wait, fence and barrier in the GEMM's PTX is dropped or weakened in turn.

The strict checker must report every such mutant, except exactly those in SURVIVORS.
"""

import collections
import re

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from reading import replace_ptx
from truchet.kernels import gemm

SYNCHRONIZES = re.compile(
    r"\s*(?:@\S+\s+)?((?:bar\.|barrier\.|mbarrier\.|fence\.|membar|setmaxnreg|wgmma\.(?!mma)"
    r"|cp\.async[.a-z]*_group|tcgen05\.(?:fence|wait|commit|dealloc|relinquish))[^\s;]*)"
)
WEAKENINGS = [
    ("one more in flight", r"(wait_group\S*\s+)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}"),
    ("reads only", r"(bulk\.wait_group)\s", r"\1.read "),
    ("relaxed", r"(try_wait\.parity|mbarrier\.arrive)(?=\.shared)", r"\1.relaxed.cta"),
    ("relaxed", r"(mbarrier\.\S*)\.(?:acquire|release)\b", r"\1.relaxed"),
    ("relaxed", r"(cluster\.arrive)(?!\.relaxed)", r"\1.relaxed"),
    ("CTA scope", r"(mbarrier\.\S*\.(?:acquire|release))\.cluster", r"\1.cta"),
    ("no waiting", r"bar\.sync", "bar.arrive"),
    ("warp only", r"bar\.sync.*;", "bar.warp.sync -1;"),
    ("global only", r"(fence\.proxy\.async)\.shared::cta", r"\1.global"),
]
# M, N, K and the seed. One cluster takes every tile, so that each ring goes round more than once.
RUNS = [(256, 1280, 192, 0), (256, 768, 448, 1), (256, 256, 0, 2)]


def each(instruction, places, *changes):
    return [f"{instruction} #{place}: {change}" for place in places for change in changes]


ONE_LANE_ACTS = (
    "the lane that arrives is the only one that touched the stage; the others only waited, and "
    "lanes that wait at one instruction count as one"
)
ONLY_COPIES_FILL = "the producer makes no ordinary store: its copies publish their own bytes"
DISJOINT_TILES = "the stores of two tiles never overlap, which the compiler does not prove"
SURVIVORS = {
    "sm_90a": {
        "PTX names any number of registers: without these, ptxas would spill": [
            "setmaxnreg.inc.u32 #1: dropped"
        ],
        "a relaxed arrival orders MMAs, already waited for, before the next copy": each(
            "mbarrier.arrive", [1, 2], "relaxed"
        ),
        ONLY_COPIES_FILL: ["mbarrier.arrive #3: relaxed"],
        ONE_LANE_ACTS: ["bar.warp.sync #1: dropped"],
        DISJOINT_TILES: ["cp.async.bulk.wait_group #1: reads only"],
        "the last wait only keeps the CTA alive for its peer's arrivals; no access follows": [
            "mbarrier.try_wait #3: relaxed"
        ],
    },
    "sm_100a": {
        ONLY_COPIES_FILL: each("mbarrier.arrive", [1, 2], "relaxed"),
        ONE_LANE_ACTS: each("bar.warp.sync", [3, 4, 7, 8], "dropped"),
        DISJOINT_TILES: ["cp.async.bulk.wait_group #1: reads only"],
        "it only lets another CTA of the SM allocate sooner": [
            "tcgen05.relinquish_alloc_permit #1: dropped"
        ],
        "these fences order asynchronous operations, and alloc and dealloc are not such": [
            *each("tcgen05.fence::before_thread_sync", [1, 6, 7, 8], "dropped"),
            *each("tcgen05.fence::after_thread_sync", [1, 6, 8], "dropped"),
        ],
        "each strip's load has its own wait and fences, but the first and last serve all four": [
            *each("tcgen05.fence::after_thread_sync", [3, 4, 5], "dropped"),
            *each("tcgen05.wait::ld", [1, 2, 3], "dropped"),
            *each("tcgen05.fence::before_thread_sync", [2, 3, 4], "dropped"),
        ],
        "tcgen05.wait::ld has already waited for the loads of the whole warp": [
            "bar.warp.sync #1: dropped"
        ],
        "it gathers the warp for an aligned dealloc, and the emulator's warp has not diverged": [
            "bar.warp.sync #6: dropped"
        ],
        "the tcgen05 fences hand tensor memory over through any synchronization, even relaxed": [
            "mbarrier.try_wait #1: relaxed",
            "mbarrier.arrive.release.cluster #1: relaxed",
            "mbarrier.try_wait.acquire.cluster #2: relaxed",
            *each("barrier.cluster.arrive", [1, 2, 3], "relaxed"),
        ],
        "the ring of stolen work is as deep as that of sums, and gives the same order at "
        "cluster scope": [
            "mbarrier.arrive.release.cluster #1: CTA scope",
            "mbarrier.try_wait.acquire.cluster #2: CTA scope",
        ],
        "the MMA warp runs in the first CTA of the pair, where this mbarrier is": [
            "mbarrier.arrive.release.cluster #4: CTA scope"
        ],
        "draining a ring keeps a CTA alive for its peer, as the barrier before dealloc does too": [
            *each("mbarrier.try_wait.acquire.cluster", [3, 4], "dropped", "no loop"),
            *each("mbarrier.try_wait.acquire.cluster", [3, 4], "relaxed", "CTA scope"),
            *each("mbarrier.try_wait", [7], "dropped", "no loop", "relaxed"),
        ],
        "the epilogue's warps wait too, which holds back dealloc and the CTA's exit": each(
            "barrier.cluster.wait", [2, 3], "dropped"
        ),
    },
}


def mutate(ptx):
    """Yields the name and the text of each mutant.

    A name has the instruction, its place among those like it, and the change.
    """
    lines, seen = ptx.splitlines(keepends=True), collections.Counter()
    for index, line in enumerate(lines):
        if not (match := SYNCHRONIZES.match(line)):
            continue
        opcode = re.sub(r"\.(sync\.aligned|shared\S*|cta_group\S*|parity)", "", match[1])
        seen[opcode] += 1
        changes = {"dropped": (index, "\n")}
        if wait := re.search(r"try_wait\S*\s+(%\w+)", line):
            branch = next(i for i in range(index, len(lines)) if " bra " in lines[i])
            changes["dropped"] = index, f"setp.eq.u32 {wait[1]}, 0, 0;\n"
            changes["no loop"] = branch, "\n"
        for change, pattern, replacement in WEAKENINGS:
            if re.search(pattern, line):
                changes[change] = index, re.sub(pattern, replacement, line)
        for change, (place, text) in changes.items():
            name = f"{opcode} #{seen[opcode]}: {change}"
            yield name, "".join([*lines[:place], text, *lines[place + 1 :]])


def operands(m, n, k):
    """Rows are padded, so that TMA can address them even with no K."""
    a, b = (np.zeros((rows, k + 8), ml_dtypes.bfloat16)[:, :k] for rows in (m, n))
    return a, b, np.zeros((m, n), ml_dtypes.bfloat16)


def is_reported(kernel):
    """A mutant that the emulator cannot read or judge raises, and so fails the test."""
    for *sizes, seed in RUNS:
        try:
            with tr.emulate(kernel.arch, sms=2, seed=seed, strict=True):
                kernel(*operands(*sizes))
        except tr.CheckError:
            return True
    return False


@pytest.mark.parametrize("arch", SURVIVORS)
def test_mutants_are_reported(arch, tmp_path):
    path = tmp_path / "gemm.bundle"
    with tr.emulate(arch):
        original = gemm.compile()
    original.save(path)
    bundle = path.read_bytes()
    assert not is_reported(replace_ptx(bundle, original.ptx, path))

    survivors = {
        name
        for name, ptx in mutate(original.ptx)
        if not is_reported(replace_ptx(bundle, ptx, path))
    }
    listed = {name for names in SURVIVORS[arch].values() for name in names}
    assert sorted(survivors - listed) == [], "the checker misses these, or they are needless"
    assert sorted(listed - survivors) == [], "these no longer survive"
