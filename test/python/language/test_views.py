"""Views, their edges, copies and accumulators."""

import numpy as np
import pytest
import truchet as tr

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 40, 64), np.float32)

SUBSCRIPTS = {
    "static": lambda x, i: x[1, 8:24, :32],
    "from the end": lambda x, i: x[-1, -16:, -32:],
    "run-time start": lambda x, i: x[i - 2, i : i + 16, 2 * i + 1 : 2 * (i + 16) + 1],
    "products": lambda x, i: x[0, i * i : i * i + 16, i * 8 : (i + 4) * 8],
    "in steps": lambda x, i: x[2][i:][:16][..., 32:64],
    "transposed": lambda x, i: x[0].T[:16, :32],
    "unit mode": lambda x, i: x[i - 3 : i - 2, :16, :32],
}


@pytest.mark.parametrize("static", [(), (0, 1, 2)], ids=["run-time shape", "static shape"])
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_subscripts(name, static):
    expected = SUBSCRIPTS[name](X, 3)

    @tr.kernel(static={"x": static})
    def take(x, out, i):
        view = SUBSCRIPTS[name](x, i)
        assert view.shape == expected.shape
        with tr.role("main"):
            tr.copy(view, out[:16, :32])

    out = np.zeros((16, 32), np.float32)
    take(X, out, 3)
    np.testing.assert_array_equal(out, expected.reshape(16, 32))


def test_permute_and_compose():
    @tr.kernel
    def rearrange(x, out):
        with tr.role("main", warps=1):
            out[0, :8, :32] = x.permute(2, 0, 1)[:8, 1, :32]
            out[1, :8, :32] = x[0, :16, :32].compose("(8,32):(2,16)")

    out = np.zeros((2, 8, 32), np.float32)
    rearrange(X, out)
    np.testing.assert_array_equal(out, [X[1, :32, :8].T, X[0, :16:2, :32]])


@pytest.mark.parametrize("static", [(), (0, 1, 2)], ids=["run-time shape", "static shape"])
@pytest.mark.parametrize("through_shared", [False, True], ids=["registers", "TMA"])
def test_ragged_tiles_of_a_batch(static, through_shared):
    @tr.kernel(static={"x": static, "padded": static})
    def pad(x, padded):
        x, padded = x.tiled(16, 32), padded.tiled(16, 32)
        b, i, j = tr.grid(x.grid)
        buffer = tr.shared(x.tile)
        with tr.role("main"):
            if through_shared:
                tr.copy(x[b, i, j], buffer)
                tr.copy(buffer, padded[b, i, j])
            else:
                padded[b, i, j] = x[b, i, j]

    padded = np.full((3, 48, 64), 7, np.float32)
    pad(X[:, :, :40], padded)
    np.testing.assert_array_equal(padded, np.pad(X[:, :, :40], [(0, 0), (0, 8), (0, 24)]))


@pytest.mark.parametrize("static", [False, True], ids=["run-time slice", "static slice"])
def test_a_slice_keeps_its_own_edge(static):
    @tr.kernel
    def sequence(x, seen, written, stop):
        rows = slice(5, 25 if static else stop)
        x, written, seen = x[1, rows].tiled(16, 64), written[rows].tiled(16, 64), seen.tiled(16, 64)
        with tr.role("main"):
            for i in range(x.grid[0]):
                seen[i, 0], written[i, 0] = x[i, 0], 1.0

    seen, written = np.full((2, 40, 64), 7, np.float32)
    sequence(X, seen, written, 25)
    np.testing.assert_array_equal(seen[:32], np.pad(X[1, 5:25], [(0, 12), (0, 0)]))
    assert written[:, 0].tolist() == [7] * 5 + [1] * 20 + [7] * 15


def test_tma_reads_one_matrix_of_a_batch():
    @tr.kernel
    def pick(x, out, b):
        x, out = x[b].tiled(32, 64), out.tiled(32, 64)
        buffer = tr.shared(x.tile)
        with tr.role("main", warps=1):
            for i in range(x.grid[0]):
                tr.copy(x[i, 0], buffer)
                tr.copy(buffer, out[i, 0])

    out = np.zeros((40, 64), np.float32)
    pick(X, out, 2)
    np.testing.assert_array_equal(out, X[2])
    assert "cp.async.bulk.tensor" in pick.compile(X, out, 2).ptx


def test_a_store_broadcasts_and_one_element_is_a_scalar():
    @tr.kernel
    def spread(x, out):
        buffer = tr.shared(tr.tile(tr.f32, 8, 32).with_layout("(8,32):(33,1)", swizzle=0))
        with tr.role("main", warps=2):
            buffer[...] = tr.load(x[0, 0, :32])
            buffer[2, 3] = x[1, 1, 1]
            out[:8, :32] = tr.load(buffer) + tr.load(x[0, :8, :1])

    out = np.zeros((8, 32), np.float32)
    spread(X, out)
    expected = np.tile(X[0, 0, :32], (8, 1))
    expected[2, 3] = X[1, 1, 1]
    np.testing.assert_array_equal(out, expected + X[0, :8, :1])


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_an_accumulator_is_storage_that_reads_as_a_tile(trips):
    @tr.kernel
    def recur(a, b, out, trips):
        sa, sb = tr.shared(tr.tile(a.dtype, 64, 64)), tr.shared(tr.tile(b.dtype, 64, 64))
        with tr.role("main"):
            sa[...], sb[...] = a[:64, :64], b[:64, :64]
            acc = tr.accumulator(tr.f32, (64, 64))
            before = acc + 1
            for i in range(trips):
                acc[:] *= 2
                acc = tr.mma(sa, sb, acc)
                acc -= acc.max(1, keepdims=True)
                product = tr.mma(sa, sb.T)
                if i == 1:
                    product = -product
                acc[:] += product
            second = tr.mma((acc / 64).to(tr.f16), sb)
            out[0, :64, :64], out[1, :64, :64], out[2, :64, :64] = before, acc, second

    a, b = RANDOM.integers(-1, 2, (2, 64, 64)).astype(np.float16)
    out = np.zeros((3, 64, 64), np.float32)
    recur(a, b, out, trips)
    a, b, acc = a.astype(np.float64), b.astype(np.float64), np.zeros((64, 64))
    for i in range(trips):
        acc = 2 * acc + a @ b
        acc += (-1) ** i * a @ b.T - acc.max(1, keepdims=True)
    np.testing.assert_array_equal(out, [np.ones((64, 64)), acc, acc / 64 @ b])


def test_every_augmented_assignment_changes_an_accumulator():
    def update(x):
        x += 7
        x **= 2
        x -= 1
        x *= 3
        x /= 4

    @tr.kernel
    def fill(out):
        with tr.role("main"):
            update(acc := tr.accumulator(tr.f32, (64, 64)))
            out[:64, :64] = acc

    out, expected = np.zeros((2, 64, 64), np.float32)
    fill(out)
    update(expected)
    np.testing.assert_array_equal(out, expected)


def test_an_accumulator_is_overwritten_while_an_mma_runs():
    @tr.kernel
    def restart(a, out, trips):
        s = tr.shared(tr.tile(a.dtype, 64, 64))
        with tr.role("main"):
            s[...] = a[:64, :64]
            acc = tr.mma(s, s)
            for _ in range(trips):
                acc[:] = tr.load(s).to(tr.f32)
                tr.mma(s, s.T, acc)
            out[:64, :64] = acc

    a, out = RANDOM.integers(-1, 2, (64, 64)), np.zeros((64, 64), np.float32)
    restart(a.astype(np.float16), out, 3)
    np.testing.assert_array_equal(out, a + a @ a.T)


def test_none_is_absent_and_scalars_take_their_annotation():
    @tr.kernel
    def axpy(x, bias, out, scale: tr.f32, /, *, size=128):
        with tr.role("main"):
            y = tr.load(x[:size]) * scale
            out[:size] = y if bias is None else y + tr.load(bias[:size])

    x, out = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    axpy(x, None, out, 2)
    np.testing.assert_array_equal(out, 2 * x)
    axpy(x, x.copy(), out, 2)
    np.testing.assert_array_equal(out, 3 * x)
