"""fp8 with f32 scales, through ops.matmul and ops.scaled_mm, against float64."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import kernels, ops

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
ARCHS = ["sm_90a", "sm_100a", "sm_120a"]
WHOLE = 1 << 30
TENSOR, ROW, STRIP, SQUARE = (WHOLE, WHOLE), (1, WHOLE), (1, 128), (128, 128)
everywhere = pytest.mark.parametrize("emulator", ARCHS, indirect=True)


@pytest.fixture(autouse=True)
def emulator(request):
    with tr.emulate(getattr(request, "param", "sm_90a"), strict=True, sms=4):
        yield


class Quantized:
    """`[..., rows, K]` with a scale for each block. The elements are small, so sums are exact."""

    def __init__(self, shape, block, dtype=E4M3, magnitude=1.0):
        random = np.random.default_rng([*shape, *block])
        *batch, rows, depth = shape
        blocks = [
            max(-(-n // size), size == WHOLE) for n, size in zip(shape[-2:], block, strict=True)
        ]
        self.values = random.integers(-4, 5, shape).astype(dtype)
        self.scales = (magnitude * random.uniform(0.25, 4, (*batch, *blocks))).astype(np.float32)
        spread = self.scales[
            ..., np.arange(rows)[:, None] // block[0], np.arange(depth) // block[1]
        ]
        self.exact = self.values.astype(np.float64) * spread


def assert_product(c, a, b, finish=lambda x: x):
    """Allows a few roundings to f32 of the terms' magnitudes, and the result's own."""
    expected = finish(a.exact @ b.exact.mT)
    bound = (
        2**-21 * (abs(a.exact) @ abs(b.exact.mT))
        + ml_dtypes.finfo(c.dtype).eps.item() * abs(expected) / 2
    )
    assert c.shape == expected.shape
    assert (abs(c.astype(np.float64) - expected) <= bound).all()


def multiply(a, b, **options):
    options = {"scale_a": a.scales, "scale_b": b.scales.mT, "out_dtype": "f32"} | options
    return ops.matmul(a.values, b.values.mT, **options)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("block_a", "block_b"), [(ROW, ROW), (STRIP, SQUARE), (STRIP, STRIP)], ids=str
)
def test_ragged_tiles_and_steps(block_a, block_b):
    # More steps than one load of scales covers.
    a, b = Quantized((130, 1168), block_a), Quantized((264, 1168), block_b, E5M2)
    assert_product(multiply(a, b, split_k=1), a, b)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(("m", "reduction"), [(5, "cluster"), (70, "serial")])
def test_split_k_with_a_bias_and_an_activation(m, reduction):
    a, b = Quantized((m, 1410), STRIP), Quantized((131, 1410), SQUARE)
    bias = np.linspace(-50, 50, 131, dtype=np.float32)
    c = multiply(
        a, b, bias=bias, activation="relu", out_dtype="bf16", split_k=3, reduction=reduction
    )
    assert_product(c, a, b, lambda x: np.maximum(x + bias, 0))


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "stream", "splits": 3}, {"reduction": "serial", "splits": 2, "swap": True}],
)
def test_the_widest_tile(options):
    a, b = Quantized((300, 400), STRIP), Quantized((520, 400), SQUARE)
    c = np.empty((300, 520), np.float32)
    kernels.scaled_gemm(a.values, b.values, c, None, a.scales, b.scales, **options)
    assert_product(c, a, b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block_a", "block_b"),
    [(TENSOR, TENSOR), (SQUARE, STRIP), (ROW, SQUARE), (STRIP, TENSOR)],
    ids=str,
)
def test_other_pairs_of_blocks(block_a, block_b):
    a, b = Quantized((140, 272), block_a), Quantized((136, 272), block_b)
    assert_product(multiply(a, b), a, b)


def test_python_numbers_and_a_pair_of_scales():
    a, b = Quantized((20, 272), STRIP), Quantized((24, 272), TENSOR)
    c = multiply(a, b, scale_a=(a.scales / 4, 4), scale_b=b.scales.item())
    assert_product(c, a, b)


@pytest.mark.slow
@everywhere
def test_operands_that_are_not_contiguous_along_k():
    a, b = Quantized((48, 272), STRIP), Quantized((144, 272), SQUARE)
    a.values, b.values = np.asfortranarray(a.values), np.asfortranarray(b.values)
    assert_product(multiply(a, b), a, b)


def test_scales_in_any_strides():
    a, b = Quantized((20, 400), STRIP), Quantized((264, 400), SQUARE)
    spaced = np.repeat(b.scales.T[::-1], 2, axis=1)[::-1, ::2]
    assert_product(multiply(a, b, scale_a=np.asfortranarray(a.scales), scale_b=spaced), a, b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block_a", "block_b"), [(TENSOR, ROW), (STRIP, SQUARE), (SQUARE, STRIP)], ids=str
)
@pytest.mark.parametrize("b_batch", [(), (3,)])
def test_batches(block_a, block_b, b_batch):
    a, b = Quantized((3, 5, 144), block_a), Quantized((*b_batch, 136, 144), block_b)
    assert_product(multiply(a, b), a, b)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 144), (8, 0, 144), (8, 8, 0), (1, 1, 1)])
def test_smallest_sizes(m, n, k):
    a, b = Quantized((m, k), STRIP), Quantized((n, k), SQUARE)
    assert_product(multiply(a, b), a, b)


@pytest.mark.parametrize(("block_a", "block_b"), [(ROW, ROW), (STRIP, SQUARE)], ids=str)
def test_a_huge_scale_and_a_tiny_one_do_not_overflow(block_a, block_b):
    a, b = (
        Quantized((20, 400), block_a, magnitude=5e37),
        Quantized((264, 400), block_b, magnitude=1e-37),
    )
    assert_product(multiply(a, b), a, b)


@pytest.mark.slow
def test_promotion_keeps_the_bits_that_hoppers_sums_drop():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, 8192)).astype(E4M3) for rows in (16, 128))
    exact = a.astype(np.float64) @ b.astype(np.float64).T

    def measure(is_fast):
        with tr.emulate("sm_90a", sms=1):
            scales = 1.0, "TensorWise", 1.0, "TensorWise"
            c = ops.scaled_mm(a, b.T, *scales, output_dtype="f32", use_fast_accum=is_fast)
        return np.linalg.norm(c - exact) / np.linalg.norm(exact)

    assert measure(is_fast=False) < 2e-4 < 1e-3 < measure(is_fast=True)


@pytest.mark.slow
def test_the_shapes_of_pytorchs_recipes():
    def scaled_mm(a, b, *scales):
        return ops.scaled_mm(a.values, b.values.T, *scales, output_dtype="f32")

    a, b = Quantized((20, 400), ROW), Quantized((264, 400), ROW)
    assert_product(scaled_mm(a, b, a.scales, "RowWise", b.scales.T, "RowWise"), a, b)
    a, b = Quantized((20, 272), STRIP), Quantized((264, 272), SQUARE)
    padded = np.pad(b.scales, [(0, 0), (0, 1)], constant_values=np.nan).T
    assert_product(scaled_mm(a, b, a.scales, "BlockWise1x128", padded, "BlockWise128x128"), a, b)
    b = Quantized((3, 272), STRIP)
    assert_product(
        scaled_mm(a, b, [a.scales], ["BlockWise1x128"], b.scales, "BlockWise1x128"), a, b
    )


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    "changes",
    [
        {"scale_a": ones(8, 3)},
        {"scale_a": ones(8)},
        {"scale_a": ones(8, 2, dtype=np.float16)},
        {"scale_b": ones(16, 2)},
        {"scale_a": (ones(8, 1), ones(8, 2))},
        {"a": ones(8, 256, dtype=np.float16), "b": ones(256, 16, dtype=np.float16), "scale_a": 2},
    ],
)
def test_scales_that_fit_no_format_get_a_list_of_those_there_are(changes):
    with pytest.raises(ValueError, match=r"(?s)sm_90a has these formats:.*1x128 or 128x128"):
        ops.matmul(**{"a": ones(8, 256, dtype=E4M3), "b": ones(256, 16, dtype=E4M3)} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_recipe_a": "Rows"}, "'scale_recipe_a' is 'Rows', but must be one of TensorWise"),
        (
            {"scale_recipe_b": "RowWise"},
            r"'scale_b' has shape \(\), but RowWise needs a vector of 16",
        ),
        ({"scale_recipe_a": "BlockWise1x128"}, r"BlockWise1x128 needs \(8, 2\)"),
        ({"scale_a": [1.0, 1.0]}, "has 1 recipes, but 'scale_a' has 2 scales"),
        ({"swizzle_a": 3}, "'swizzle_a' is 3, but must be one of NO_SWIZZLE"),
        ({"contraction_dim": (0, 0)}, "'contraction_dim' is"),
    ],
)
def test_scaled_mm_refuses(changes, message):
    arguments = {"scale_a": 1.0, "scale_b": 1.0}
    arguments |= {"scale_recipe_a": "TensorWise", "scale_recipe_b": "TensorWise"}
    with pytest.raises(ValueError, match=message):
        ops.scaled_mm(ones(8, 256, dtype=E4M3), ones(256, 16, dtype=E4M3), **arguments | changes)
