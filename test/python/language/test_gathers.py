"""Views that a tile indexes: loads, stores, atomics and cp.async."""

import numpy as np
import pytest
import truchet as tr

WILD = [-1, 40, 2**31 - 1, -(2**31), 10**6]


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def draw_rows(count):
    """Into 40 rows, with some that are outside."""
    rows = np.random.default_rng(count).integers(0, 40, count).astype(np.int32)
    rows[3:8] = WILD
    return rows, (rows >= 0) & (rows < 40)


@pytest.mark.parametrize("space", ["global", "slice", "shared"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_are_gathered_and_added_back(space, dtype):
    @tr.kernel
    def kernel(x, rows, y, count):
        buffer = tr.shared(tr.tile(x.dtype, 40, 64))
        with tr.role("all"):
            view = {"global": x[:, :64], "slice": x[5 : 5 + count, :64], "shared": buffer}[space]
            if space == "shared":
                buffer[:] = tr.load(x[:40, :64])
            y[:32, :64] = tr.load(view[tr.load(rows[:32])])
            tr.atomic("add", view[tr.load(rows[:32])], 1)
            if space == "shared":
                x[:40, :64] = tr.load(buffer)

    (rows, valid), y = draw_rows(32), np.ones((32, 64), dtype)
    x = integers(50 if space == "slice" else 40, 64, dtype=dtype)
    expected = x.copy()
    part = expected[5:45] if space == "slice" else expected
    gathered = np.where(valid[:, None], part[rows * valid], 0)
    np.add.at(part, rows[valid], 1)
    kernel(x, rows, y, 40)
    np.testing.assert_array_equal(y, gathered)
    np.testing.assert_array_equal(x, expected)


def test_a_histogram_gives_each_element_a_place():
    @tr.kernel
    def sort_into_bins(digits, bins):
        counts = tr.shared(tr.tile(tr.i32, 40))
        with tr.role("all"):
            counts[:] = 0
            digit = tr.load(digits[:8, :64])
            place = tr.atomic("add", counts[digit], 1)
            i, j = tr.coords(digit)
            bins[tr.where((digit >= 0) & (digit < 40), digit * 64 + place, -1)] = 64 * i + j

    (digits, valid), bins = draw_rows(512), np.full(40 * 64, -1, np.int32)
    sort_into_bins(digits.reshape(8, 64), bins)
    for digit, members in enumerate(bins.reshape(40, 64)):
        assert sorted(members[members >= 0]) == list(np.flatnonzero(digits == digit))
    assert (bins >= 0).sum() == valid.sum()


@tr.kernel(static={"k": [1]})
def gathered_product(q, k, rows, out, *, lag, warps=4):
    """out = the sum over blocks of k[rows] @ q.T"""
    keys, queries = tr.ring(3, k=tr.tile(k.dtype, 64, 64)), tr.shared(tr.tile(q.dtype, 64, 64))
    blocks = rows.tiled(64)
    with tr.role("gather", warps=warps):
        for n in range(blocks.grid[0]):
            with keys.produce(lag=lag) as stage:
                tr.copy(k[tr.load(blocks[n])], stage.k)
    with tr.role("math"):
        tr.copy(q[:64, :64], queries)
        acc = tr.accumulator(tr.f32, (64, 64))
        for _ in range(blocks.grid[0]):
            with keys.consume() as stage:
                tr.mma(stage.k, queries.T, acc)
        out[:64, :64] = acc


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(("lag", "warps"), [(0, 1), (2, 4)])
def test_a_ring_is_filled_by_cp_async(arch, lag, warps):
    q, k = integers(64, 64, dtype=np.float16), integers(40, 64, dtype=np.float16)
    for blocks in 1, 7:
        (rows, valid), out = draw_rows(64 * blocks), np.ones((64, 64), np.float32)
        with tr.emulate(arch, strict=True, seed=blocks):
            gathered_product(q, k, rows, out, lag=lag, warps=warps)
        keys = np.where(valid[:, None], k[rows * valid], 0).reshape(blocks, 64, 64).sum(0)
        np.testing.assert_array_equal(out, keys.astype(np.float32) @ q.T.astype(np.float32))
    ptx = " ".join(gathered_product.compile(q, k, rows, out, lag=lag, warps=warps).ptx.split())
    assert "cp.async.cg.shared.global" in ptx and f"cp.async.wait_group {lag};" in ptx


def test_a_gather_orients_its_buffer_even_if_an_mma_is_written_first():
    @tr.kernel(static={"v": [1]})
    def weigh(p, v, rows, out):
        ring = tr.ring(1, v=tr.tile(v.dtype, 32, 128))
        with tr.role("math"), ring.consume() as stage:
            out[:64, :128] = tr.mma(tr.load(p[:64, :32]), stage.v)
        with tr.role("load", warps=2):
            ring.send(v[tr.load(rows[:32])])

    p, v = integers(64, 32, dtype=np.float16), integers(40, 128, dtype=np.float16)
    (rows, exists), out = draw_rows(32), np.empty((64, 128), np.float32)
    with tr.emulate(strict=True):
        weigh(p, v, rows, out)
    assert (out == p[:, exists].astype(np.float32) @ v[rows[exists]]).all()


def test_a_role_waits_for_its_own_gather():
    @tr.kernel(static={"x": [1]})
    def transpose(x, rows, y):
        buffer = tr.shared(tr.tile(tr.f32, 32, 32))
        with tr.role("all"):
            for n in tr.range(2):
                tr.copy(x[tr.load(rows.tiled(32)[n])], buffer)
                y[n, :32, :32] = tr.load(buffer.T)

    x, (rows, valid), y = integers(40, 32, dtype="f4"), draw_rows(64), np.ones((2, 32, 32), "f4")
    transpose(x, rows, y)
    expected = np.where(valid[:, None], x[rows * valid], 0).reshape(2, 32, 32)
    np.testing.assert_array_equal(y, expected.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x, s, i: x[:, i], "before any mode that is sliced"),
        (lambda x, s, i: x[i, i], "one tile can index a view"),
        (lambda x, s, i: x[i.to(tr.f32)], "indices must be i32, not f32"),
        (lambda x, s, i: tr.load(x[i, :64][:8]), "has no parts"),
        (lambda x, s, i: tr.copy(x.T[i, :64], s), "'x' are not contiguous"),
        (lambda x, s, i: tr.mma(s[i], s), "is indexed by a tile, so only loads"),
    ],
)
def test_misuse_is_an_error_at_its_line(act, message):
    @tr.kernel
    def kernel(x):
        buffer = tr.shared(tr.tile(tr.f16, 64, 64))
        with tr.role("all"):
            act(x, buffer, tr.arange(64))

    with pytest.raises(tr.CompileError, match=f"py:{act.__code__.co_firstlineno}:.*{message}"):
        kernel.compile("f16[64,64]")
