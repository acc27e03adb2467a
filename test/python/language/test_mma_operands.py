"""The fastest MMA stays wherever its operands are, and adds to slices of accumulators."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr

E4M3 = ml_dtypes.float8_e4m3fn
STATIC = {name: [0, 1] for name in "abc"}
FASTEST = {"sm_90a": "wgmma.mma_async", "sm_100a": "tcgen05.mma", "sm_120a": "mma.sync"}

pytestmark = pytest.mark.filterwarnings("error")


def integers(dtype, *shape, seed=0):
    """Every type holds these exactly, and every MMA their products' sums."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def wide(x):
    return x.astype(np.float64)


def fetch(x):
    return x.tiled(*x.shape)[0, 0], tr.shared(tr.tile(x.dtype, *x.shape))


def run(kernel, arch, *arguments, **options):
    """Runs a kernel, all of whose MMAs must be the target's fastest, and returns its PTX."""
    with tr.emulate(arch, strict=True):
        ptx = kernel.compile(*arguments, **options).ptx
        assert {name for name in FASTEST.values() if name in ptx} == {FASTEST[arch]}
        kernel(*arguments, **options)
    return ptx


@tr.kernel(static=STATIC)
def product(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, *, warps=4, in_registers=""):
    (a, sa), (b, sb) = fetch(a), fetch(b)
    with tr.role("math", warps=warps):
        tr.copy(a, sa)
        tr.copy(b, sb)
        x = tr.load(sa) if "a" in in_registers else sa
        y = tr.load(b) if "b" in in_registers else sb
        tr.copy(tr.mma(x, y), c)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(
    ("dtype", "orders", "rows", "warps", "in_registers"),
    [
        (np.float16, "CC", 128, 8, "ab"),
        (np.float16, "FF", 64, 4, "ab"),
        (np.float32, "CF", 128, 4, ""),
        (np.float32, "FC", 64, 4, ""),
        (E4M3, "FC", 128, 4, ""),
        (E4M3, "CC", 64, 8, "ab"),
    ],
)
def test_any_operand_keeps_the_fastest_mma(arch, dtype, orders, rows, warps, in_registers):
    a = integers(dtype, rows, 64).copy(orders[0])
    b = integers(dtype, 64, 32, seed=1).copy(orders[1])
    c = np.zeros((rows, 32), np.float32)
    run(product, arch, a, b, c, warps=warps, in_registers=in_registers)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_tile_of_f32_is_rounded_to_the_nearest_tf32(arch):
    a = np.zeros((64, 8), np.float32)
    a[0, :4] = 1 + np.array([0.75, 0.25, 0.5, 1.5]) * 2.0**-10
    a[1, 0] = np.uint32(0x7FFFFFFF).view(np.float32)
    c = np.zeros((64, 8), np.float32)
    run(product, arch, a, np.eye(8, dtype=np.float32), c, in_registers="ab")
    np.testing.assert_array_equal(c[0, :4], 1 + np.array([1, 0, 0, 2]) * 2.0**-10)
    assert np.isnan(c[1]).all()


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_view_that_no_descriptor_describes_is_copied(arch):
    @tr.kernel(static=STATIC)
    def shifted(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
        (a, sa), (b, sb) = fetch(a), fetch(b)
        with tr.role("math", warps=4):
            tr.copy(a, sa)
            tr.copy(b, sb)
            tr.copy(tr.mma(sa.compose("(64,32):(2,128)"), sb[3:19].T), c)

    a, b = integers(np.float16, 128, 32), integers(np.float16, 24, 32, seed=1)
    c = np.zeros((64, 16), np.float32)
    run(shifted, arch, a, b, c)
    np.testing.assert_array_equal(c, wide(a[::2]) @ wide(b[3:19]).T)


@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 8)])
def test_plain_attention_in_one_role_is_all_tcgen05(rows, warps):
    @tr.kernel(static={name: [1] for name in "qkvo"})
    def attention(q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor):
        k, v = k.tiled(64, 32), v.tiled(64, 32)
        sk, sv = tr.shared(k.tile), tr.shared(v.tile)
        with tr.role("all", warps=warps):
            queries = tr.load(q[:rows, :])
            acc = tr.accumulator(tr.f32, (rows, 32))
            top, total = tr.full((rows,), -np.inf), tr.zeros((rows,))
            for n in range(k.grid[0]):
                tr.copy(k[n, 0], sk)
                tr.copy(v[n, 0], sv)
                s = tr.mma(queries, sk.T)
                new_top = tr.max(top, s.max(1))
                p, rescale = tr.exp2(s - new_top[:, None]), tr.exp2(top - new_top)
                top, total = new_top, total * rescale + p.sum(1)
                acc *= rescale[:, None]
                tr.mma(p.to(v.dtype), sv, acc)
            o[:rows, :] = acc / total[:, None]

    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(0, 0.5, (n, 32)).astype(np.float16) for n in (rows, 192, 192))
    o = np.zeros((rows, 32), np.float32)
    run(attention, "sm_100a", q, k, v, o)
    weights = np.exp2(wide(q) @ wide(k).T)
    np.testing.assert_allclose(o, weights / weights.sum(1, keepdims=True) @ wide(v), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_long_chain_reuses_its_memory(arch):
    @tr.kernel(static={"a": [0, 1]})
    def chain(a: tr.Tensor, c: tr.Tensor):
        with tr.role("math", warps=4, copies=2) as me:
            x = tr.load(a[:64, :64]) * (me + 1).to(a.dtype)
            for _ in [None] * 5:
                x = tr.clamp(tr.mma(x, x), -2, 2).to(a.dtype)
            c.tiled(64, 64)[me, 0] = x

    a, c = integers(np.float16, 64, 64), np.zeros((128, 64), np.float16)
    run(chain, arch, a, c)
    x = np.stack([wide(a), 2 * wide(a)])
    for _ in range(5):
        x = np.clip(x @ x, -2, 2)
    np.testing.assert_array_equal(c, x.reshape(128, 64))
    with tr.emulate(arch):
        assert chain.report(a, c)["ptxas"]["entries"][0]["shared_bytes"] < 3 * a.nbytes


@pytest.mark.parametrize("trips", [0, 2])
def test_a_large_accumulator_is_rescaled_in_strips(trips):
    @tr.kernel(static={name: [0, 1] for name in "ac"})
    def rescale(a: tr.Tensor, c: tr.Tensor, trips: int):
        a, sa = fetch(a)
        with tr.role("math", warps=4):
            tr.copy(a, sa)
            acc = tr.accumulator(tr.f32, (128, 128))
            for _ in range(trips):
                acc *= tr.arange(128).to(tr.f32)[:, None]
                tr.mma(sa, sa.T, acc)
            acc += 1
            tr.copy(acc, c)

    a, c = integers(np.float16, 128, 16), np.zeros((128, 128), np.float32)
    ptx = run(rescale, "sm_100a", a, c, trips)
    assert "tcgen05.st.sync.aligned.32x32b.x64" in ptx
    assert "tcgen05.st.sync.aligned.32x32b.x128" not in ptx
    factors = (np.arange(128)[:, None] + 1) * (trips > 0)
    np.testing.assert_array_equal(c, factors * (wide(a) @ wide(a).T) + 1)


def test_an_accumulator_that_only_some_warps_write_starts_as_zero():
    @tr.kernel(static={name: [0, 1] for name in "ac"})
    def some(a: tr.Tensor, c: tr.Tensor):
        a, sa = fetch(a)
        with tr.role("math", warps=4):
            tr.copy(a, sa)
            acc = tr.accumulator(tr.f32, (128, 16))
            if tr.raw.warp_id() == 0:
                acc += 1
            tr.copy(tr.mma(sa, sa[:16], acc), c)

    a, c = integers(np.float16, 128, 16), np.zeros((128, 16), np.float32)
    run(some, "sm_100a", a, c)
    np.testing.assert_array_equal(c, wide(a) @ wide(a[:16]) + (np.arange(128) < 32)[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("arch", FASTEST)
@pytest.mark.parametrize("warps", [4, 8])
def test_slices_of_an_accumulator(arch, warps):
    @tr.kernel(static=STATIC)
    def sliced(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, trips: int):
        (a, sa), (b, sb) = fetch(a), fetch(b)
        with tr.role("math", warps=warps):
            tr.copy(a, sa)
            tr.copy(b, sb)
            acc = tr.accumulator(tr.f32, (128, 64))
            for _ in range(trips):
                tr.mma(sa, sb[:, :32], acc[:, 32:])
            before = acc[:, 32:]
            tr.mma(sa[:64], sb, acc[64:])
            acc[:, 16:48] *= 2
            acc[:64, :16] = 7
            tr.mma(sa, sb, acc)
            acc[:, :32] += before
            tr.copy(acc, c)

    a, b = integers(np.float16, 128, 32), integers(np.float16, 32, 64, seed=1)
    c, expected = np.zeros((128, 64), np.float32), np.zeros((128, 64))
    run(sliced, arch, a, b, c, 2)
    whole = wide(a) @ wide(b)
    expected[:, 32:] = before = 2 * whole[:, :32]
    expected[64:] += whole[:64]
    expected[:, 16:48] *= 2
    expected[:64, :16] = 7
    expected += whole
    expected[:, :32] += before
    np.testing.assert_array_equal(c, expected)
