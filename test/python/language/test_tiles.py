"""Register tiles against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import truchet as tr

NUMPY = {
    tr.i8: np.int8,
    tr.i16: np.int16,
    tr.i32: np.int32,
    tr.i64: np.int64,
    tr.e4m3: ml_dtypes.float8_e4m3fn,
    tr.e5m2: ml_dtypes.float8_e5m2,
    tr.f16: np.float16,
    tr.bf16: ml_dtypes.bfloat16,
    tr.f32: np.float32,
    tr.f64: np.float64,
}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((2, 16, 64), np.float32)
M, N = RANDOM.integers(-50, 50, (2, 16, 64), np.int32)


def whole(view, like):
    return view[tuple(slice(0, extent) for extent in like)]


def run(function, x, y, like, warps=1):
    @tr.kernel
    def apply(a, b, out):
        with tr.role("main", warps=warps):
            result = function(tr.load(whole(a, x.shape)), tr.load(whole(b, y.shape)))
            assert result.shape == like.shape
            tr.copy(result.to(tr.i8) if result.dtype is tr.i1 else result, whole(out, out_shape))

    out_shape = like.shape or (1,)
    out = np.zeros(out_shape, np.int8 if like.dtype == bool else like.dtype)
    apply(x, y, out)
    return out.reshape(like.shape)


# Each takes truchet or NumPy as `m`.
EXACT = {
    "signs": lambda m, x, y: abs(x) - -y,
    "quotient": lambda m, x, y: 2 / x + y / 3,
    "where": lambda m, x, y: m.where((x > y) & ~(y >= 0.5) | (x == x.max()), x, 0),
    "where between numbers": lambda m, x, y: m.where(x != y, np.float32(1.5), np.float32(-2)),
    "row maximum": lambda m, x, y: x - y.max(1, keepdims=True),
    "row minimum": lambda m, x, y: x - y.min(-1)[:, None],
    "column maximum": lambda m, x, y: x - y.max(0),
    "outer difference": lambda m, x, y: x - (x.max(1)[:, None] - x.min(0)[None]),
    "any": lambda m, x, y: (x > 2).max(1),
    "transpose": lambda m, x, y: (x + y).T,
    "reshape": lambda m, x, y: x.reshape(16, -1, 8).max(2),
    "unit axes": lambda m, x, y: (x[:, None, :] + y[..., None, :]).reshape(1, 16, 64, 1),
    "scalar": lambda m, x, y: x.max() - y.min(),
}
INTEGER = {
    "arithmetic": lambda m, x, y: (x + 3) * y - (7 - x) + x**2,
    "floor division": lambda m, x, y: x // (y | 1) + 100 * (x // 4) + 10000 * (x // 7),
    "remainder": lambda m, x, y: x % (y | 1) + 100 * (x % 4) + 10000 * (x % -7),
    "bits": lambda m, x, y: (x & y) ^ (~x << 2) | (y >> 1),
    "sums": lambda m, x, y: x - x.sum(1)[:, None] + y.sum(0) + y.sum(),
    "count": lambda m, x, y: (x < y).sum(1),
}


@pytest.mark.parametrize("name", EXACT)
def test_floats(name):
    expected = np.asarray(EXACT[name](np, X, Y))
    np.testing.assert_array_equal(run(lambda x, y: EXACT[name](tr, x, y), X, Y, expected), expected)


@pytest.mark.parametrize("name", INTEGER)
def test_integers(name):
    expected = INTEGER[name](np, M, N).astype(np.int32)
    result = run(lambda x, y: INTEGER[name](tr, x, y), M, N, expected)
    np.testing.assert_array_equal(result, expected)


def test_a_product_and_a_sum_contract():
    result = run(lambda x, y: x * y + x, X, Y, X, warps=4)
    fused = (X.astype(np.float64) * Y + X).astype(np.float32)
    assert (fused != X * Y + X).any()
    np.testing.assert_array_equal(result, fused)


def test_max_and_min_keep_nan_and_where_selects():
    x = np.where(X > 1, np.float32("nan"), X)
    expected = np.minimum(np.maximum(x, Y), 1.5)
    np.testing.assert_array_equal(run(lambda x, y: tr.clamp(x, y, 1.5), x, Y, x), expected)
    result = run(lambda x, y: tr.where(x != x, y, x), x, Y, x)
    np.testing.assert_array_equal(result, np.where(X > 1, Y, X))


def test_coordinates_make_masks():
    def causal(x, y):
        i, j = tr.coords(x)
        return tr.where(j <= 3 * i, x, tr.full(x.shape, tr.arange(64), tr.f32))

    i, j = np.indices(X.shape)
    np.testing.assert_array_equal(run(causal, X, Y, X, warps=2), np.where(j <= 3 * i, X, j))


def test_static_slices_and_a_stated_layout():
    def halves(x, y):
        x = x.with_layout("((2,16),32):((16,1),32)")
        return x[:, :32] - x[:, -32:]

    expected = X[:, :32] - X[:, 32:]
    np.testing.assert_array_equal(run(halves, X, Y, expected), expected)


def test_an_index_drops_its_axis():
    def column(x, y):
        return x.with_layout("((2,16),64):((0,1),16)")[:, 5]

    np.testing.assert_array_equal(run(column, X, Y, X[:, 5]), X[:, 5])


@pytest.mark.parametrize(
    ("name", "precise", "tolerance"),
    [(name, False, 1e-6) for name in ("exp2", "log2", "rcp", "rsqrt", "sqrt", "log")]
    + [("exp", False, 2e-6), ("tanh", False, 1e-3), ("tanh", True, 5e-7)]
    + [("rcp", True, 6e-8), ("sqrt", True, 6e-8), ("rsqrt", True, 1.2e-7), ("exp2", True, 3e-7)],
)
def test_functions(name, precise, tolerance):
    exact = {"rcp": np.reciprocal, "rsqrt": lambda x: x**-0.5}.get(name) or getattr(np, name)
    x = 2 * X * Y if name in ("exp2", "exp", "rcp", "tanh") else 2 + X * X
    result = run(lambda x, y: getattr(tr, name)(x, precise=precise), x, x, x)
    np.testing.assert_allclose(result, exact(x.astype(np.float64)), rtol=tolerance)


def test_precise_tanh_at_the_extremes():
    x = np.resize(np.float32([0, 1e-30, -0.5, 0.49999, 50, -1e30, np.inf, np.nan]), 32)
    result = run(lambda x, y: tr.tanh(x, precise=True), x, x, x)
    np.testing.assert_allclose(result, np.tanh(x), rtol=5e-7)


def test_functions_of_python_numbers_need_no_kernel():
    assert (tr.cdiv(7, 2), tr.cdiv(-7, 2), tr.max(1, 5, 2), tr.clamp(9, 0, 4)) == (4, -3, 5, 4)
    assert (tr.exp2(3), tr.rsqrt(4), tr.where(False, 1, 2), tr.abs(-2)) == (8, 0.5, 2, 2)


@pytest.mark.parametrize("source", NUMPY, ids=str)
def test_conversions(source):
    x = (X[:2] * 30).astype(NUMPY[source])

    @tr.kernel
    def convert(a, out):
        with tr.role("main", warps=1):
            tile = tr.load(a[:2, :64])
            for row, dtype in enumerate(NUMPY):
                out[row, :2, :64] = tile.to(dtype).to(tr.f64)
            out[len(NUMPY), :2, :64] = tile.to(tr.i1).to(tr.f64)

    out = np.zeros((len(NUMPY) + 1, 2, 64))
    convert(x, out)
    for row, dtype in zip(out, itertools.chain(NUMPY.values(), [bool]), strict=True):
        expected = x.astype(np.float64).astype(dtype).astype(np.float64)
        np.testing.assert_array_equal(row, expected, err_msg=str(dtype))


def test_bits_and_unsigned_masks():
    result = run(lambda x, y: (x.bits() & 0xFFFF0000).bits(tr.f32), X, Y, X)
    np.testing.assert_array_equal(result, (X.view(np.uint32) & 0xFFFF0000).view(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_python_numbers_adapt(dtype):
    x, y = X.astype(dtype), Y.astype(dtype)
    expected = np.maximum(x + dtype(0.1), y) * dtype(3)
    np.testing.assert_array_equal(run(lambda x, y: tr.max(x + 0.1, y) * 3, x, y, x), expected)


def test_two_loads_of_one_view_may_have_two_layouts():
    @tr.kernel
    def outer(x, y):
        with tr.role("all"):
            y[:64, :64] = tr.load(x[:64])[:, None] * tr.load(x[:64])

    x, y = np.arange(64, dtype=np.float32), np.zeros((64, 64), np.float32)
    outer(x, y)
    np.testing.assert_array_equal(y, np.outer(x, x))
