"""Scans, votes, indices and joins of tiles: their values, and what they cost."""

import re

import numpy as np
import pytest
import truchet as tr
from truchet.kernels._attention.exp2 import polynomial_exp2
from truchet.testing import assert_clean

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-9, 10, (16, 32)).astype(np.float32)
LAYOUTS = {
    "free": None,
    "accumulator": "((4,8),(2,2,4)):((32,1),(16,8,128))",
    "a column a lane": "(32,16):(16,1)",
    "replicated rows": "((2,16),32):((0,1),16)",
    "lanes out of order": "((2,4,4),(4,4)):((256,4,16),(1,64))",
}


def applied(function, x, like, warps=1, layout=None):
    """The result of a function of one tile, and the PTX."""

    @tr.kernel(static={"a": list(range(x.ndim)), "out": list(range(max(like.ndim, 1)))})
    def apply(a, out):
        with tr.role("main", warps=warps):
            result = function(tr.load(a, layout=layout))
            assert result.shape == like.shape
            tr.copy(result.to(out.dtype), out)

    out = np.zeros(like.shape or 1, np.float64)
    apply(x, out)
    return out.reshape(like.shape), apply.compile(x, out).ptx


def everything(x):
    return (
        x.cumsum(0)
        + 3 * x.cumsum(1)
        + 5 * x[11] * x[:, -3, None]
        + 7 * x[9, 21]
        + 1000 * (x > 7).any(0) * (x > -9).all(1, keepdims=True)
        + 10000 * (x > 8).any() * ((x > 0).all() + 2)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scans_indices_and_votes_follow_from_any_layout(layout):
    def function(x):
        def number(condition):
            return condition.to(tr.f32)

        votes = number((x > 7).any(0)) * number((x > -9).all(1, keepdims=True))
        whole = number((x > 8).any()) * (number((x > 0).all()) + 2)
        scans = x.cumsum(0) + 3 * x.cumsum(1)
        return scans + 5 * x[11] * x[:, -3, None] + 7 * x[9, 21] + 1000 * votes + 10000 * whole

    result, _ = applied(function, X, X, layout=LAYOUTS[layout])
    np.testing.assert_array_equal(result, everything(X))


@pytest.mark.parametrize(
    ("shape", "warps", "layout"),
    [
        ((2, 1536), 3, None),
        ((16, 32), 4, "((16,8),4):((1,16),128)"),
        ((16, 32), 8, "((32,2,2,2),4):((16,8,0,1),2)"),
        ((3, 64), 3, "((3,32),2):((1,3),96)"),
    ],
    ids=["free", "warps along a row", "warps apart and repeated", "rows astride warps"],
)
def test_a_reduction_crosses_warps(shape, warps, layout):
    def function(x, number):
        sums = x + x.sum(1)[:, None] + 3 * x.max(0) + 5 * x.sum() + 7 * x.min()
        return sums + 1000 * number((x > 8).any(1))[:, None] + 2000 * number((x > -9).all(0))

    x = RANDOM.integers(-9, 10, shape).astype(np.int32)
    result, ptx = applied(lambda x: function(x, tr.i32), x, x, warps, layout)
    np.testing.assert_array_equal(result, function(x, np.int32))
    assert "st.shared" in ptx


@pytest.mark.slow
@pytest.mark.parametrize("warps", [4, 8])
@pytest.mark.parametrize("dtype", [tr.f16, tr.f32])
def test_warps_exchange_their_parts_without_bank_conflicts(warps, dtype):
    @tr.kernel
    def column_maxima(a, out):
        buffer = tr.shared(tr.tile(tr.f16, 128, 64))
        with tr.role("main", warps=warps):
            tr.copy(a[:128, :64], buffer)
            out[:128] = tr.mma(buffer, buffer.T).to(dtype).max(0).to(tr.f32)

    a, out = RANDOM.integers(-3, 4, (128, 64)).astype(np.float16), np.zeros(128, np.float32)
    assert_clean(column_maxima, [], full_tiles={"a": "f16[128,64]", "out": "f32[128]"})
    column_maxima(a, out)
    np.testing.assert_array_equal(out, (a @ a.T).max(0))


def test_reductions_that_need_nothing_of_one_another_share_a_barrier():
    def function(x):
        spread = x.max() - x.min() + (x * x).sum()
        return x + (x + spread).max()

    x = RANDOM.integers(-9, 10, 4096).astype(np.float32)
    result, ptx = applied(function, x, x, warps=4)
    np.testing.assert_array_equal(result, function(x))
    assert len(re.findall(r"\bbar(rier)?(\.cta)?\.sync", ptx)) == 2


def test_copies_of_a_role_reduce_across_their_own_warps_in_a_loop():
    @tr.kernel
    def norms(x, out):
        with tr.role("main", warps=2, copies=2) as me:
            for row in range(me, x.shape[0], 2):
                out[row] = tr.load(x[row, :512]).sum()

    x, out = RANDOM.integers(-9, 10, (7, 512)).astype(np.float32), np.zeros(7, np.float32)
    norms(x, out)
    np.testing.assert_array_equal(out, x.sum(1))


def test_a_warp_that_branches_alone_keeps_a_reduction_to_itself():
    @tr.kernel
    def total(x, out):
        with tr.role("main", warps=2):
            tile = tr.load(x[:512])
            if tr.warp_any(tile > -10):
                out[:512] = tile + tile.sum()

    x, out = RANDOM.integers(-9, 10, 512).astype(np.float32), np.zeros(512, np.float32)
    total(x, out)
    np.testing.assert_array_equal(out, x + x.sum())


@pytest.mark.parametrize("dtype", [np.int64, np.float16, np.int32])
def test_a_scan_of_other_types_and_of_an_odd_length(dtype):
    x = RANDOM.integers(-9, 10, (4, 80)).astype(dtype)
    result, _ = applied(lambda x: x.cumsum(1) + x.sum(1)[:, None], x, x, warps=4)
    np.testing.assert_array_equal(result, x.cumsum(1) + x.sum(1)[:, None])


def test_a_scan_keeps_infinities_and_minus_zero():
    x = np.float32([-0.0] * 40 + [1, -np.inf] + [2] * 86)
    result, _ = applied(lambda x: x.cumsum(0), x, x)
    np.testing.assert_array_equal(result, x.cumsum())
    assert np.signbit(result[:40]).all()


def test_a_free_tile_is_scanned_down_its_columns_without_shuffles():
    x = RANDOM.integers(-9, 10, (64, 128)).astype(np.float32)
    result, ptx = applied(lambda x: x.cumsum(0), x, x, warps=4)
    np.testing.assert_array_equal(result, x.cumsum(0))
    assert "shfl.sync.bfly" not in ptx
    assert len(re.findall(r"add(\.rn)?\.f32", ptx)) == 63


def test_a_free_tile_suits_what_is_done_to_tiles_derived_from_it():
    result, _ = applied(lambda x: x.T.cumsum(1).max(0).sum(), X, X.max(), warps=4)
    assert result == X.cumsum(0).max(1).sum()


def test_a_count_over_a_warp_is_one_instruction():
    x = RANDOM.integers(0, 9, 32).astype(np.int32)
    result, ptx = applied(lambda x: (x.cumsum(0) <= 50).sum(0), x, x.max())
    assert result == (x.cumsum() <= 50).sum()
    assert (ptx.count("shfl.sync.bfly"), ptx.count("redux.sync")) == (5, 1)


MOVES = {
    "halves swapped": lambda m, x: m.concat([x[:, 16:], -x[:, :16]], 1),
    "unequal parts": lambda m, x: m.concat([x[:, :8] * 2, x[:, 8:], x[:, 8:16]], -1),
    "rows": lambda m, x: m.concat([x[8:], x, x[:8]], 0),
    "steps": lambda m, x: x[:, 0::2] - 2 * x[:, 1::2],
    "interleaved": lambda m, x: m.concat([-x[:, 1::2, None], x[:, ::2, None]], 2).reshape(16, 32),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("layout", ["free", "accumulator"])
def test_slices_and_joins_move_nothing(name, layout):
    expected = MOVES[name](np, X)
    result, ptx = applied(lambda x: MOVES[name](tr, x), X, expected, layout=LAYOUTS[layout])
    np.testing.assert_array_equal(result, expected)
    assert ptx.count("shfl") <= 1  # That of the warp's index.


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_a_carried_row_sum_shuffles_only_after_its_loop(arch):
    @tr.kernel(static={"a": [0, 1], "out": [0]})
    def total(a, out, trips):
        s = tr.shared(tr.tile(a.dtype, 64, 64))
        with tr.role("main", warps=4):
            tr.copy(a, s)
            parts = tr.zeros((64, 4))
            for _ in range(trips):
                p = tr.mma(s, s.T)
                parts = parts * 2 + p.reshape(64, -1, 4, 2).sum((1, 3))
            tr.copy(parts.sum(1), out)

    a, out = RANDOM.integers(-3, 4, (64, 64)).astype(np.float16), np.zeros(64, np.float32)
    with tr.emulate(arch, strict=True):
        total(a, out, 3)
        # Two rows in each thread, and four lanes to a row.
        assert total.compile(a, out, 3).ptx.count("shfl.sync.bfly") == 4
    np.testing.assert_array_equal(out, 7 * (np.float32(a) @ np.float32(a).T).sum(1))


def test_exp2_by_a_polynomial_and_floor():
    x = np.append(np.linspace(-120, 8, 1022, dtype=np.float32), np.float32([-np.inf, -200]))
    result, _ = applied(polynomial_exp2, x, x)
    np.testing.assert_allclose(result, np.exp2(x), rtol=1.1e-4)
    np.testing.assert_array_equal(applied(tr.floor, x, x)[0], np.floor(x))


@tr.kernel(static={"x": [0, 1], "alpha": [0], "y": [0, 1]})
def lazy_rescale(x, alpha, y):
    acc = tr.tensor_memory(tr.tile(tr.f32, 128, 64))
    with tr.role("correct", warps=4):
        tr.copy(tr.load(x), acc)
        factor = tr.load(alpha)
        if tr.warp_any(factor < 1):
            for c in range(0, 64, 16):
                tr.copy(tr.load(acc[:, c : c + 16]) * factor[:, None], acc[:, c : c + 16])
        tr.copy(acc, y)


def test_some_warps_write_an_accumulator_before_its_first_wgmma():
    @tr.kernel
    def raised(a, steps, out):
        operand = tr.shared(tr.tile(tr.f16, 64, 64))
        with tr.role("main", warps=4):
            tr.copy(a[:64, :64], operand)
            acc, step = tr.accumulator(tr.f32, (64, 64)), tr.load(steps[:64])
            if tr.warp_any(step != 0):
                acc += step[:, None]
            out[:64, :64] = tr.mma(operand, operand.T, acc)

    a = RANDOM.integers(-2, 3, (64, 64)).astype(np.float16)
    steps, out = np.zeros(64, np.float32), np.empty((64, 64), np.float32)
    steps[37] = 5
    with tr.emulate("sm_90a", strict=True):
        raised(a, steps, out)
    np.testing.assert_array_equal(out, a @ a.T + steps[:, None])


def test_each_warp_rescales_its_own_rows_or_not():
    x = RANDOM.standard_normal((128, 64), np.float32)
    alpha, y = np.full(128, 2, np.float32), np.empty_like(x)
    alpha[[37, 127]] = 0.5
    with tr.emulate("sm_100a", strict=True):
        lazy_rescale(x, alpha, y)
        ptx = lazy_rescale.compile(x, alpha, y).ptx
    taken = np.isin(np.arange(128) // 32, (1, 3))
    np.testing.assert_array_equal(y, x * np.where(taken, alpha, 1)[:, None])
    assert "vote.sync.any" in ptx
    assert not re.search(r"bar(rier)?\.sync\s+[^0]", ptx[ptx.index("tcgen05.st") :])
