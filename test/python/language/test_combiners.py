"""Reductions and scans with the author's function, and the searches for extremes."""

import itertools

import numpy as np
import pytest
import truchet as tr
from truchet import library

RANDOM = np.random.default_rng(0)
PLACEMENTS = {
    "a warp": ((4, 64), 1, None),
    "one long row": ((1, 2048), 4, None),
    "padded": ((1, 999), 4, None),
    "three warps": ((2, 1536), 3, None),
    "accumulator": ((16, 32), 1, "((4,8),(2,2,4)):((32,1),(16,8,128))"),
    "lanes out of order": ((16, 32), 1, "((2,4,4),(4,4)):((256,4,16),(1,64))"),
    "warps apart and repeated": ((16, 32), 8, "((32,2,2,2),4):((16,8,0,1),2)"),
    "warps within lanes": ((1, 256), 2, "((32,2),4):((2,1),64)"),
    "rows astride warps": ((3, 64), 3, "((3,32),2):((1,3),96)"),
}


def run(function, x, *like, warps=4, layout=None):
    """The results of a function of one tile, in arrays like these."""

    @tr.kernel(static={"a": list(range(x.ndim))})
    def apply(a, out):
        with tr.role("main", warps=warps):
            for i, result in enumerate(function(tr.load(a, layout=layout))):
                assert result.shape == like[i].shape
                room = tuple(slice(n) for n in result.shape) + (0,) * (2 - len(result.shape))
                out[i][room] = result.to(out.dtype)

    out = np.zeros((len(like), 64, x.shape[1]))
    apply(x, out)
    return [
        out[i][tuple(slice(n) for n in each.shape) + (0,) * (2 - each.ndim)]
        for i, each in enumerate(like)
    ]


def check(function, x, *expected, **placement):
    for result, each in zip(run(function, x, *expected, **placement), expected, strict=True):
        np.testing.assert_array_equal(result, each)


def compose(first, second):
    """Of two steps of the recurrence h = a * h + b. In integers it is exact, and never commutes."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def recur(x, axis):
    lines = np.moveaxis(x, axis, 0)
    steps = itertools.accumulate(zip(2 * lines + 1, lines, strict=True), compose)
    return np.moveaxis(np.stack([b for _, b in steps]), 0, axis)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_operands_keep_their_order_in_any_layout(placement):
    shape, warps, layout = PLACEMENTS[placement]

    def function(x):
        pair = (2 * x + 1, x)
        return (
            tr.scan(compose, pair, 1)[1] + 3 * tr.scan(compose, pair, 0)[1] + 5 * x.cumsum(1),
            tr.reduce(compose, pair, 1, keepdims=True)[1],
            tr.reduce(compose, pair)[1],
            tr.reduce(lambda a, b: a * b, pair[0], 1, keepdims=True, commutative=True),
            x[:, -3, None],
        )

    x = RANDOM.integers(-9, 10, shape).astype(np.int32)
    expected = (
        recur(x, 1) + 3 * recur(x, 0) + 5 * x.cumsum(1, np.int32),
        recur(x, 1)[:, -1:],
        recur(x.reshape(-1, 1), 0)[-1, 0],
        (2 * x + 1).prod(1, np.int32, keepdims=True),
        x[:, -3, None],
    )
    check(function, x, *expected, warps=warps, layout=layout)


def test_welford_gives_every_thread_the_same_moments():
    def welford(a, b):
        (n, mean, squares), (m, other, more) = a, b
        delta, share = other - mean, m / (n + m)
        return n + m, mean + delta * share, squares + more + delta * delta * n * share

    def function(x):
        start = (tr.full(1, 1.0), x, tr.zeros(1))
        count, mean, squares = tr.reduce(welford, start, commutative=True)
        return tr.full(x.shape, mean), squares / count

    x = RANDOM.normal(100, 2, (1, 2880)).astype(np.float32)
    means, variance = run(function, x, x, x.max())
    assert len(np.unique(means)) == 1
    np.testing.assert_allclose([means[0, 0], variance], [x.mean(), x.var()], rtol=1e-5)


def test_the_function_may_branch_and_use_the_kernels_scalars():
    def function(x):
        limit = x.max() * 40

        def saturate(a, b):
            total = a + b
            if total > limit:
                total = limit
            return total

        def restart(a, b):
            return a[0] | b[0], b[1] if b[0] else a[1] + b[1]

        return tr.scan(saturate, x, 1), tr.scan(restart, (x == 0, x.to(tr.f16)), 1)[1]

    x = RANDOM.integers(0, 9, (1, 1024)).astype(np.int32)
    sums = x.cumsum(1)
    segments = sums - np.maximum.accumulate(np.where(x == 0, sums, 0), 1)
    check(function, x, np.minimum(sums, x.max() * 40), segments)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, _: tr.reduce(x, tr.max), "tr.reduce takes a function first"),
        (lambda x, _: tr.scan(tr.max, (), 0), "tr.scan needs a tile or a tuple of tiles"),
        (lambda x, _: tr.scan(tr.max, x, 2), "an axis of a tile"),
        (lambda x, _: tr.reduce(lambda a, b: a > b, x), "must return a scalar of f32"),
        (lambda x, _: tr.reduce(lambda a, b: a[0], (x, x)), "must return a tuple of 2"),
        (lambda x, _: tr.reduce(lambda a, b: a + x.sum(), x), "cannot use a tile"),
        (lambda x, a: tr.reduce(lambda p, q: p + tr.load(a[0]), x), "can only compute"),
        (lambda x, _: x.argmax((0,)), "an axis of a tile"),
        (lambda x, _: library.topk(x, 65), "k must be from 1 to 64"),
        (lambda x, a: library.topk(x, a.shape[0]), "k must be a compile-time integer"),
    ],
)
def test_misuse_is_one_message_at_its_line(function, message):
    @tr.kernel
    def misuse(a):
        with tr.role("main", warps=1):
            function(tr.load(a[:64]), a)

    with pytest.raises((tr.CompileError, ValueError), match=message) as caught:
        misuse.compile("f32[64]")
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint32, np.int64, np.bool_])
def test_argmax_and_argmin_are_numpys(dtype):
    def function(x):
        return x.argmax(1), x.argmin(0), x.argmax(), x.argmin(-1, keepdims=True)

    x = RANDOM.integers(-3, 3, (8, 48)).astype(dtype)
    if x.dtype.kind == "f":
        x[2, [7, 30]], x[3], x[4, 5] = np.nan, -np.inf, np.inf
    check(function, x, *function(x))


@pytest.mark.parametrize(("dtype", "axis"), [(np.float32, -1), (np.int32, 0)])
def test_topk_ranks_ties_by_index_and_takes_nothing_twice(dtype, axis):
    x = RANDOM.integers(-3, 3, (12, 60)).astype(dtype)
    keys = x
    if dtype is np.float32:
        x[2, [7, 30]], x[3, 2:] = np.nan, -np.inf
        keys = np.where(np.isnan(x), np.inf, x)
    else:
        x[:, 3] = np.iinfo(dtype).min
    indices = np.argsort(-keys.astype(float), axis, kind="stable").take(range(4), axis)
    check(lambda x: library.topk(x, 4, axis), x, np.take_along_axis(x, indices, axis), indices)
