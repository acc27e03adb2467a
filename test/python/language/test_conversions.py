"""Tiles that change their layout, the scratch memory that this takes, and replicated atomics."""

import math
import random
import re

import numpy as np
import pytest
import truchet as tr
from truchet import raw
from truchet.layout import Layout

ROWS = "((8,16),(8,4)):((512,1),(64,16))"
COLUMNS = "((8,16),(8,4)):((8,64),(1,1024))"
ACCUMULATOR = "((4,8,4),(2,2,8)):((128,1,16),(64,8,512))"


def numbered(shape, dtype=np.float32):
    return np.random.default_rng(0).permutation(math.prod(shape)).reshape(shape).astype(dtype)


def converter(before, after, warps=4, taken=0, manual=False):
    """`taken` bytes of shared memory are the kernel's own."""

    @tr.kernel(static={"x": [0, 1], "out": [0, 1]})
    def convert(x, out):
        own = tr.shared(tr.tile(tr.i8, taken)) if taken else None
        with tr.role("main", warps=warps, manual=manual):
            if taken:
                own[0] = 1
            tr.copy(tr.convert(tr.load(x, layout=before), after), out)

    return convert


def run(kernel, x):
    """Checks that the kernel copies `x`, and returns its report and its PTX."""
    out = np.zeros_like(x)
    kernel(x, out)
    np.testing.assert_array_equal(out, x)
    return kernel.report(x, out), kernel.compile(x, out).ptx


def get_remarks(report):
    return [each["message"] for each in report["remarks"] if each["kind"] == "conversion"]


def count_conflicts(report):
    return sum(line["bank_conflicts"] for line in report["launches"][0]["lines"])


def count_moves(ptx, instruction="shfl"):
    """Leaves out the shuffle by which a warp learns its index from lane 0."""
    return len(re.findall(rf"{instruction}\.sync(?!.*, 0, 31, -1;)", ptx))


def count_barriers(ptx):
    return len(re.findall(r"\bbar(?:rier)?\.(?:cta\.)?sync", ptx))


def count_shared_bytes(report):
    return report["ptxas"]["entries"][0]["shared_bytes"]


def random_layout(rng, factors, warps, top=None):
    """Deals the factors of a tile's index out to threads and values. The warps take `top`."""
    leaves = [(extent, math.prod(factors[:place])) for place, extent in enumerate(factors)]
    leaves = [leaf for leaf in leaves if leaf != top]
    rng.shuffle(leaves)
    threads = []
    for extent in [2] * 5 + ([] if top else [n for n in (2, 3) if warps % n == 0]):
        leaf = next((leaf for leaf in leaves if leaf[0] == extent), None)
        if leaf and rng.random() < 0.85:
            leaves.remove(leaf)
            threads.append(leaf)
        else:
            threads.append((extent, 0))
    modes = [*threads, *[top] * bool(top)], leaves or [(1, 0)]
    shape, stride = (tuple(tuple(leaf[i] for leaf in mode) for mode in modes) for i in (0, 1))
    return Layout(shape, stride)


@pytest.mark.parametrize("seed", range(10))
def test_any_layout_becomes_any_other(seed):
    """Replicas, conditions and threads that count in threes included."""
    rng = random.Random(seed)
    dtype = [np.float32, np.float16, np.int8, np.float64, np.float16][seed % 5]
    warps = rng.choice([1, 2, 3, 6])
    rows = [2, 2, 2, 3] if warps % 3 == 0 else [2, 2, 2, 2]
    top = (2, 16 * 8) if warps == 2 else None
    layouts = [random_layout(rng, rng.sample(rows, 4) + [2] * 4, warps, top=top) for _ in range(6)]

    @tr.kernel(static={"x": [0, 1], "out": [0, 1]})
    def chain(x, out):
        with tr.role("main", warps=warps):
            tile = tr.load(x, layout=layouts[0])
            positive = tile > 0
            for layout in layouts[1:]:
                tile, positive = tr.convert(tile, layout), tr.convert(positive, layout)
            tr.copy(tr.where(positive, tile, 1), out)

    x = (numbered((math.prod(rows), 16)) % 251 - 125).astype(dtype)
    out = np.zeros_like(x)
    chain(x, out)
    np.testing.assert_array_equal(out, np.where(x > 0, x, 1))


@pytest.mark.parametrize(
    ("before", "after", "dtype", "way", "instruction", "count"),
    [
        ("(32,64):(0,1)", "(32,2):(2,1)", np.float32, "registers", "shfl", 0),
        ("(32,2):(2,1)", "(32,2):(1,32)", np.float32, "shuffles", "shfl", 2),
        ("(32,2):(2,1)", "((16,2),2):((4,2),1)", np.float16, "shuffles", "shfl", 1),
        ("((4,8),2):((2,8),1)", "((4,8),2):((16,1),8)", np.float16, "shuffles", "movmatrix", 1),
    ],
)
def test_what_stays_in_a_warp_takes_no_memory(before, after, dtype, way, instruction, count):
    report, ptx = run(converter(before, after, warps=1), numbered((8, 8), dtype))
    (remark,) = get_remarks(report)
    assert way in remark
    assert count_moves(ptx, instruction) == count
    assert "st.shared" not in ptx


@pytest.mark.parametrize(
    ("before", "after", "dtype", "instructions"),
    [
        (ROWS, COLUMNS, np.float32, ["shared.v4"]),
        (ROWS, COLUMNS, np.int8, []),
        (ACCUMULATOR, ROWS, np.float16, ["stmatrix", "ld.shared.v4"]),
        (ACCUMULATOR, COLUMNS, np.float16, [r"stmatrix\S*\.trans", "ld.shared.v4"]),
        (ROWS, ACCUMULATOR, np.float32, [r"ld.shared.v[24]"]),
    ],
)
def test_shared_memory_takes_one_barrier_and_no_conflict(before, after, dtype, instructions):
    report, ptx = run(converter(before, after), numbered((64, 64), dtype))
    assert "shared memory" in get_remarks(report)[0]
    assert count_conflicts(report) == 0
    assert count_barriers(ptx) == 1
    assert [text for text in instructions if not re.search(text, ptx)] == []


@pytest.mark.parametrize(("before", "after"), [(ROWS, COLUMNS), ("(128,32):(1,128)", ROWS)])
def test_a_tile_goes_in_rounds_where_room_is_short(before, after):
    report, _ = run(converter(before, after, taken=222 * 1024), numbered((64, 64)))
    assert re.search(r"in \d+ rounds", get_remarks(report)[0])


def test_a_manual_role_gets_the_barriers_of_a_conversion():
    run(converter(ROWS, COLUMNS, manual=True), numbered((64, 64)))


def test_each_copy_and_each_warp_has_its_own_scratch():
    @tr.kernel(static={"x": [0, 1], "out": [0, 1]})
    def twice(x, out):
        with tr.role("main", warps=4, copies=2) as me:
            mine = out.tiled(64, 64)[me, 0]
            for _ in range(x.shape[0] // 64):
                tile = tr.convert(tr.load(x.tiled(64, 64)[me, 0], layout=ROWS), COLUMNS)
                tr.copy(tr.convert(tile.to(tr.f64), ACCUMULATOR).to(tr.f32), mine)
            with tr.each_warp() as w:
                part = mine.tiled(12, 64)[w, 0]
                tile = tr.load(part, layout="((4,8),(3,8)):((3,12),(1,96))")
                tr.copy(tr.convert(tile, "((4,8),(3,8)):((1,12),(4,96))"), part)

    report, _ = run(twice, numbered((128, 64)))
    assert sum("shared memory" in remark for remark in get_remarks(report)) == 3


def test_a_written_conversion_fills_the_sectors_of_a_store():
    """Eight f32 are more than a thread can store at once."""
    report, _ = run(converter(ROWS, None), numbered((64, 64)))
    assert len(get_remarks(report)) == 1


def test_a_conversion_that_is_not_needed_costs_nothing():
    report, ptx = run(converter(ROWS, None), numbered((64, 64), np.int16))
    assert get_remarks(report) == []
    assert count_moves(ptx) == 0
    assert "st.shared" not in ptx


def test_reductions_take_turns_in_one_arena():
    @tr.kernel(static={"x": [0, 1], "out": [0]})
    def sums(x, out, *, count):
        with tr.role("main", warps=4):
            for row in range(count):
                out[row] = tr.load(x[row]).sum()

    x, out = numbered((8, 2048)) % 9, np.zeros(8, np.float32)
    sums(x, out, count=8)
    np.testing.assert_array_equal(out, x.sum(1))
    few, many = (sums.report(x, out, count=count) for count in (2, 8))
    assert count_shared_bytes(few) == count_shared_bytes(many) > 0
    ptx = sums.compile(x, out, count=8).ptx
    assert count_barriers(ptx) == 8


@pytest.mark.parametrize("count", [2, 3])
def test_reductions_in_a_loop_take_one_barrier_each(count):
    @tr.kernel(static={"x": [1]})
    def sums(x, out):
        with tr.role("main", warps=4):
            for row in range(x.shape[0]):
                tile = tr.load(x[row])
                for _ in range(count):
                    tile = tile.max() - 2 * tile
                out[row, :2048] = tile

    expected = x = numbered((3, 2048))
    for _ in range(count):
        expected = expected.max(1, keepdims=True) - 2 * expected
    out = np.zeros_like(x)
    sums(x, out)
    np.testing.assert_array_equal(out, expected)
    reasons = [str(each) for each in sums.report(x, out)["insertions"]]
    assert sum("writes 'reduction.parts'" in reason for reason in reasons) == count
    assert not any("reads 'reduction.parts'" in reason for reason in reasons)


@pytest.mark.parametrize(
    ("layout", "through_memory"),
    [("((4,32),1):((0,1),0)", False), ("((16,8),2):((1,0),16)", True)],
)
def test_one_replica_makes_an_atomic_and_all_get_the_old_value(layout, through_memory):
    @tr.kernel(static={"counts": [0], "out": [0, 1]})
    def ranks(counts, out):
        with tr.role("main", warps=4):
            old = tr.atomic("add", counts, tr.arange(32).with_layout(layout))
            tr.copy(old[:, None] + tr.arange(64)[None, :], out)

    before = numbered((32,), np.int32)
    counts, out = before.copy(), np.zeros((32, 64), np.int32)
    ranks(counts, out)
    np.testing.assert_array_equal(counts, before + np.arange(32))
    np.testing.assert_array_equal(out, before[:, None] + np.arange(64))
    assert ("st.shared" in ranks.compile(counts, out).ptx) == through_memory


def test_warps_that_have_parted_cannot_trade_elements():
    @tr.kernel(example={"x": "f32[64,64]"})
    def parted(x):
        with tr.role("main", warps=4):
            if raw.warp_id() == 0:
                x[:64, :64] = tr.convert(tr.load(x[:64, :64], layout=ROWS), COLUMNS)

    with pytest.raises(tr.CompileError, match="all the threads that share the tile must reach it"):
        parted.compile()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x[:64, :64],), "changes the layout of a tile, not of"),
        (lambda x: (tr.load(x[:64, :64]), tr.f16), "to change its type, write .to"),
        (lambda x: (tr.load(x[:64, :64]), "(32,128):(1,32)"), "is for 32 threads"),
    ],
)
def test_misuse_is_one_message(arguments, message):
    @tr.kernel(example={"x": "f32[64,64]"})
    def misused(x):
        with tr.role("main", warps=4):
            x[:64, :64] = tr.convert(*arguments(x))

    with pytest.raises(tr.CompileError, match=message):
        misused.compile()
