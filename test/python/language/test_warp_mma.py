"""The MMAs that warps do with mma.sync, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet.testing import assert_clean

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
STATIC = {name: [0, 1] for name in "abc"}


def integers(dtype, *shape, seed=0, most=4):
    """Every type holds these exactly, and f32 their products' sums."""
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(dtype)


def wide(x):
    return x.astype(np.float64)


def fetch(x):
    return x.tiled(*x.shape)[0, 0], tr.shared(tr.tile(x.dtype, *x.shape))


@tr.kernel(static=STATIC)
def product(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, *, warps=2, in_registers=""):
    (a, sa), (b, sb) = fetch(a), fetch(b)
    with tr.role("math", warps=warps):
        tr.copy(a, sa)
        tr.copy(b, sb)
        x = tr.load(a) if "a" in in_registers else sa
        y = tr.load(b) if "b" in in_registers else sb
        tr.copy(tr.mma(x, y), c)


def check_product(a, b, **options):
    c = np.zeros((a.shape[0], b.shape[1]), np.float32)
    assert "mma.sync" in product.compile(a, b, c, **options).ptx
    product(a, b, c, **options)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))


@pytest.mark.slow
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "dtypes", [(np.float16,) * 2, (BF16,) * 2, (np.float32,) * 2, (E4M3, E5M2)], ids=str
)
def test_types_and_majors(dtypes, orders):
    a, b = integers(dtypes[0], 32, 64), integers(dtypes[1], 64, 48, seed=1)
    check_product(a.copy(orders[0]), b.copy(orders[1]))


@pytest.mark.parametrize(
    ("m", "n", "warps"),
    [(16, 8, 1), (16, 16, 4), (48, 24, 3), (32, 80, 4), (96, 128, 8), (64, 64, 6), (16, 256, 4)],
)
def test_shapes(m, n, warps):
    check_product(integers(np.float16, m, 48), integers(np.float16, 48, n, seed=1), warps=warps)


@pytest.mark.parametrize("in_registers", ["a", "b", "ab"])
def test_operands_in_registers(in_registers):
    a, b = integers(BF16, 32, 32), integers(BF16, 32, 64, seed=1)
    check_product(a, b, warps=4, in_registers=in_registers)


def test_f32_is_rounded_to_the_nearest_tf32():
    a = np.zeros((16, 8), np.float32)
    a[0, :4] = 1 + np.array([0.75, 0.25, 0.5, 1.5]) * 2.0**-10
    c = np.zeros((16, 8), np.float32)
    product(a, np.eye(8, dtype=np.float32), c)
    np.testing.assert_array_equal(c[0, :4], 1 + np.array([1, 0, 0, 2]) * 2.0**-10)


@pytest.mark.slow
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("size", [16, 32, 64], ids=["swizzle32", "swizzle64", "swizzle128"])
def test_ldmatrix_has_no_bank_conflict(size, orders):
    a, b = (integers(np.float16, size, size).copy(order) for order in orders)
    case = {"a": a, "b": b, "c": np.zeros((size, size), np.float32)}
    transposes = [r"ldmatrix\S+trans"] * (orders != "CF")
    assert_clean(product, [], full_tiles=case, instructions=["ldmatrix", *transposes], seeds=[0])
    ptx = product.compile(**case).ptx
    assert "ld.shared" not in ptx and "prmt" not in ptx


@pytest.mark.parametrize("dtype", [np.float16, np.float32, E4M3])
@pytest.mark.parametrize("side", ["a", "b"])
def test_a_result_is_an_operand_without_changing_threads(side, dtype):
    @tr.kernel(static=STATIC)
    def chain(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
        (a, sa), (b, sb) = fetch(a), fetch(b)
        with tr.role("math", warps=2):
            tr.copy(a, sa)
            tr.copy(b, sb)
            first = tr.clamp(tr.mma(sa, sb.T), -8, 8).to(a.dtype)
            tr.copy(tr.mma(first, sb.T) if side == "a" else tr.mma(sa, first.T), c)

    a, b = integers(dtype, 32, 32, most=1), integers(dtype, 32, 32, seed=1, most=1)
    c = np.zeros((32, 32), np.float32)
    chain(a, b, c)
    first = np.clip(wide(a) @ wide(b).T, -8, 8)
    np.testing.assert_array_equal(c, first @ wide(b).T if side == "a" else wide(a) @ first.T)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_result_is_reduced(axis):
    @tr.kernel(static=STATIC)
    def centre(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
        with tr.role("math", warps=4):
            x = tr.mma(tr.load(a), tr.load(b))
            tr.copy(x - x.max(axis, keepdims=True), c)

    a, b = integers(np.float16, 64, 16), integers(np.float16, 16, 64, seed=1)
    c = np.zeros((64, 64), np.float32)
    centre(a, b, c)
    x = wide(a) @ wide(b)
    np.testing.assert_array_equal(c, x - x.max(axis, keepdims=True))


def test_between_two_wgmmas():
    @tr.kernel(static=STATIC)
    def mixed(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
        a, sa = fetch(a)
        with tr.role("math", warps=4):
            tr.copy(a, sa)
            first = tr.mma(sa, sa)
            halves = [tr.mma(half, tr.load(b)) for half in (first[:32], first[32:])]
            tr.copy(tr.mma(tr.concat(halves).to(a.dtype), sa), c)

    a, b = integers(np.float16, 64, 64, most=1), integers(np.float32, 64, 64, seed=1, most=1)
    c = np.zeros((64, 64), np.float32)
    ptx = mixed.compile(a, b, c).ptx
    assert "wgmma" in ptx and "mma.sync" in ptx
    mixed(a, b, c)
    np.testing.assert_array_equal(c, wide(a) @ wide(a) @ b @ wide(a))


@pytest.mark.parametrize("k", [0, 32, 160])
def test_through_a_ring_with_a_lag(k):
    @tr.kernel
    def gemm(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, trips: int):
        a, b = a.tiled(32, 32), b.tiled(64, 32)
        ring = tr.ring(2, a=a.tile, b=b.tile)
        with tr.role("load", warps=1):
            for step in range(trips):
                with ring.produce() as stage:
                    tr.copy(a[0, step], stage.a)
                    tr.copy(b[0, step], stage.b)
        with tr.role("math", warps=2):
            acc = tr.accumulator(tr.f32, (32, 64))
            for _ in range(trips):
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.a, stage.b.T, acc)
                acc *= 2
            tr.copy(acc, c[:32, :64])

    a, b = integers(np.float16, 32, 160), integers(np.float16, 64, 160, seed=1)
    c = np.ones((32, 64), np.float32)
    gemm(a, b, c, k // 32)
    weights = 2.0 ** (k // 32 - np.arange(k) // 32)
    np.testing.assert_array_equal(c, wide(a[:, :k]) * weights @ wide(b[:, :k]).T)
