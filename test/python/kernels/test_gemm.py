"""The shipped GEMM and ops.matmul, against NumPy in float64, on the checking emulator."""

import math

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import kernels, ops
from truchet.ops import _matmul, _matmul_plan

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
erf = np.vectorize(math.erf)
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


@pytest.fixture(autouse=True, params=["sm_90a", "sm_100a", "sm_120a"])
def emulator(request):
    # Two clusters, so that each CTA takes several tiles even of a small product.
    with tr.emulate(arch=request.param, check=True, strict=True, sms=4):
        yield


@pytest.fixture(autouse=True)
def plan(request, monkeypatch):
    """The cost model would give products this small other tiles than the one large ones get."""
    _matmul.describe_problem.cache_clear()
    if getattr(request, "param", "default") == "default":
        default = _matmul_plan.Plan(None, splits=1, bn=None, swap=False)
        monkeypatch.setattr(_matmul, "choose", lambda *_: default)
    yield
    # A problem keeps the plan that it was given.
    _matmul.describe_problem.cache_clear()


def random(shape, dtype=BF16, order="C"):
    values = np.random.default_rng(shape).standard_normal(shape)
    return np.asarray(values.astype(dtype), order=order)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def assert_rounds_to(result, expected, depth):
    """Allows the result's own rounding, and that of f32 sums of `depth` products of about 1."""
    assert result.shape == expected.shape
    np.testing.assert_allclose(
        result.astype(np.float64),
        expected,
        rtol=float(ml_dtypes.finfo(result.dtype).eps) / 2,
        atol=2**-21 * depth,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(256, 256, 64), (1, 8, 8), (130, 264, 200), (700, 776, 328), (100, 72, 0), (2200, 16, 24)],
)
@pytest.mark.parametrize("plan", ["default", "chosen"], indirect=True)
def test_sizes(m, n, k):
    a, b = random((m, k)), random((k, n))
    c = ops.matmul(a, b)
    assert c.dtype == BF16
    assert_rounds_to(c, exact(a, b), k)


@pytest.mark.slow
@pytest.mark.parametrize("b_order", "CF")
@pytest.mark.parametrize("a_order", "CF")
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_operand_orders(dtype, a_order, b_order):
    a, b = random((136, 152), dtype, a_order), random((152, 280), dtype, b_order)
    assert_rounds_to(ops.matmul(a, b, out_dtype=np.float32), exact(a, b), 152)


@pytest.mark.slow
@pytest.mark.parametrize(("a_type", "b_type", "b_order"), [(E4M3, E4M3, "F"), (E5M2, E4M3, "C")])
def test_fp8(a_type, b_type, b_order):
    # Small integers: Hopper adds fp8 products with less precision than f32, and these are exact.
    a = np.round(2 * random((144, 304), np.float32)).astype(a_type)
    b = np.round(2 * random((304, 272), np.float32, b_order)).astype(b_type)
    np.testing.assert_array_equal(ops.matmul(a, b, out_dtype="f32"), exact(a, b))
    assert ops.matmul(a, b).dtype == BF16


@pytest.mark.slow
@pytest.mark.parametrize(("m", "n", "k"), [(67, 131, 45), (5, 1, 3), (1, 77, 8), (1, 1, 1)])
@pytest.mark.parametrize("plan", ["default", "chosen"], indirect=True)
def test_what_tma_cannot_address(m, n, k):
    a, b = random((m, k)), random((k, n))
    assert_rounds_to(ops.matmul(a, b), exact(a, b), k)


def test_strided_reversed_and_broadcast_views():
    a = random((80, 129))[::-1, 1::2]
    b = np.broadcast_to(random((1, 40)), (64, 40))
    assert_rounds_to(ops.matmul(a, b), exact(a, b), 64)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_and_activation(activation):
    a, b, bias = random((70, 16)), random((16, 328)), random((328,), np.float32)
    c = ops.matmul(a, b, bias=bias, activation=activation, out_dtype=np.float32)
    assert_rounds_to(c, ACTIVATIONS[activation](exact(a, b) + bias), 16)


def test_an_activation_of_the_callers_own():
    a, b = random((70, 16)), random((16, 24))
    assert_rounds_to(ops.matmul(a, b, activation=lambda x: x * x), exact(a, b) ** 2, 64)


def test_nothing_is_written_beyond_the_result():
    a, b = random((130, 64)), random((264, 64))
    frame = np.full((140, 288), 7, BF16)
    kernels.gemm(a, b, frame[2:132, 8:272])
    assert_rounds_to(frame[2:132, 8:272], exact(a, b.T), 64)
    frame[2:132, 8:272] = 7
    assert (frame == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize("emulator", ["sm_100f", "sm_103a", "sm_107"], indirect=True)
def test_the_rest_of_the_family():
    a, b, bias = random((600, 456)), random((456, 520)), random((520,), np.float32)
    assert_rounds_to(ops.matmul(a, b, bias=bias), exact(a, b) + bias, 456)


def test_rows_that_end_inside_16_bytes():
    a, b = random((20, 64)), random((19, 64))
    frame = np.full((20, 24), 7, BF16)
    with pytest.raises(ValueError, match="TMA stores whole multiples of 16 bytes"):
        kernels.gemm(a, b, frame[:, :19])
    kernels.gemm(a, b, frame[:, :19], tma_store=False)
    assert_rounds_to(frame[:, :19], exact(a, b.T), 64)
    assert (frame[:, 19:] == 7).all()


@pytest.mark.parametrize(("bn", "bias_type"), [(32, BF16), (96, np.float16)])
def test_tiles_that_are_no_multiple_of_a_strip(bn, bias_type):
    a, b, bias = random((130, 72)), random((200, 72)), random((200,), bias_type)
    c = np.empty((130, 200), BF16)
    kernels.gemm(a, b, c, bias, bn=bn)
    assert_rounds_to(c, exact(a, b.T) + bias.astype(np.float64), 72)


def test_empty_results():
    assert ops.matmul(random((0, 8)), random((8, 16))).shape == (0, 16)
    assert ops.matmul(random((8, 8)), random((8, 0))).shape == (8, 0)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": random((8, 8), np.float32)}, TypeError, "'a' is f32, but must be f16, bf16"),
        ({"b": random((8, 8), np.float16)}, TypeError, "'a' is bf16 and 'b' is f16"),
        ({"b": random((16, 8))}, ValueError, "a row for each column of a"),
        ({"bias": random((9,))}, ValueError, r"'bias' has shape \(9,\), but must be \[8\]"),
        ({"activation": "swish"}, ValueError, "one of gelu, gelu_tanh, relu, silu"),
        ({"out_dtype": np.int32}, TypeError, "'out_dtype' is i32"),
        ({"split_k": 0}, ValueError, "'split_k' is 0"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        ops.matmul(**{"a": random((8, 8)), "b": random((8, 8))} | changes)


def test_the_kernel_checks_its_own_shapes():
    with pytest.raises(ValueError, match="a and b must have the same K"):
        kernels.gemm(random((8, 16)), random((8, 24)), random((8, 8)))
    with pytest.raises(tr.CompileError, match="'a' has rank 1, but must have rank 2"):
        kernels.gemm(random((8,)), random((8, 8)), random((8, 8)))
