"""4-bit weights with 16-bit activations, through ops.matmul and ops.grouped_mm, against float64."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from microscaled import E2M1, Operand, assert_product
from reading import find_loop
from truchet import kernels, ops
from truchet.testing import assert_clean

BF16, F16 = ml_dtypes.bfloat16, np.float16
ARCHS = ["sm_90a", "sm_100a", "sm_120a"]
everywhere = pytest.mark.parametrize("emulator", ARCHS, indirect=True)


@pytest.fixture(autouse=True)
def emulator(request):
    with tr.emulate(getattr(request, "param", "sm_90a"), strict=True, sms=4):
        yield


class Activations:
    def __init__(self, shape, dtype=BF16, magnitude=1.0):
        numbers = np.random.default_rng(shape).integers(-8, 9, shape)
        self.values = (magnitude * numbers).astype(dtype)
        self.exact = self.values.astype(np.float64)


class Int4:
    """`[..., rows, K]`. The scales have four bits, so that every weight is exact in bf16."""

    def __init__(self, shape, block, dtype=BF16):
        random = np.random.default_rng([*shape, block])
        *outer, depth = shape
        numbers = random.integers(-8, 8, shape, np.int8)
        nibbles = numbers.view(np.uint8) & 15
        self.values = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        self.scales = (random.integers(-15, 16, (*outer, -(-depth // block))) / 16).astype(dtype)
        self.exact = numbers * self.scales.astype(np.float64)[..., np.arange(depth) // block]


def make_weights(format, shape, dtype=BF16):
    if format.startswith("int4"):
        return Int4(shape, int(format.removeprefix("int4/")), dtype)
    return Operand(shape, E2M1, 32 if format == "mxfp4" else 16)


def multiply(a, b, op=ops.matmul, **options):
    return op(a.values, b.values.mT, **{"scale_b": b.scales.mT, "out_dtype": "f32"} | options)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("format", "dtype", "m"), [("mxfp4", BF16, 5), ("mxfp4", BF16, 200), ("int4/128", F16, 70)]
)
def test_ragged_tiles_and_steps(format, dtype, m):
    # A row has more scales than one load covers, and an odd number of them.
    k = 2144 if format == "int4/128" else 1120
    a, b = Activations((m, k), dtype), make_weights(format, (136, k), dtype)
    assert_product(multiply(a, b, split_k=1), a, b)


@pytest.mark.slow
@pytest.mark.parametrize("emulator", ARCHS[:2], indirect=True)
@pytest.mark.parametrize(
    ("format", "dtype"), [("mxfp4", F16), ("nvfp4", BF16), ("int4/32", BF16), ("int4/64", F16)]
)
def test_formats_with_a_second_scale(format, dtype):
    a, b = Activations((20, 608), dtype), make_weights(format, (40, 608))
    assert_product(multiply(a, b, scale_b=(b.scales.mT, 0.25), split_k=1), a, b, factor=0.25)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("reduction", ["cluster", "stream"])
def test_parts_that_start_within_a_load_of_scales(reduction):
    a, b = Activations((3, 2880)), make_weights("mxfp4", (130, 2880))
    assert_product(multiply(a, b, split_k=4, reduction=reduction), a, b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n", "k"), [(0, 8, 64), (8, 0, 64), (8, 8, 0), (1, 1, 2), (3, 5, 38)]
)
@pytest.mark.parametrize("format", ["mxfp4", "int4/32"])
def test_smallest_sizes(format, m, n, k):
    a, b = Activations((m, k)), make_weights(format, (n, k))
    assert_product(multiply(a, b), a, b)


@everywhere
@pytest.mark.parametrize(
    ("exponents", "magnitude"), [((-127, -123), 2.0**100), ((121, 125), 2.0**-100)]
)
def test_extreme_scales(exponents, magnitude):
    a, b = Activations((5, 1120), BF16, magnitude), Operand((136, 1120), E2M1, 32, exponents)
    assert_product(multiply(a, b, split_k=1), a, b)


@pytest.mark.parametrize("emulator", ARCHS[:2], indirect=True)
def test_scales_on_either_side_of_what_can_be_raised():
    # Only the last scale of each tile's first chunk differs, from 1/4 to 8.
    a, b = Activations((5, 1120)), Operand((768, 1120), E2M1, 32, (-2, -2))
    b.scales[127::128, 31] = 2.0 ** np.arange(-2, 4)
    b.exact[127::128, 992:1024] *= 2.0 ** np.arange(6)[:, None]
    assert_product(multiply(a, b, split_k=1), a, b)


@pytest.mark.slow
def test_the_range_of_scales_with_f16():
    a = Activations((20, 608), F16)
    for exponents in (-23, -20), (10, 13):
        b = Operand((40, 608), E2M1, 32, exponents)
        assert_product(multiply(a, b, split_k=1), a, b)


def test_a_scale_that_is_nan_spoils_only_its_column():
    a, b = Activations((5, 1120)), make_weights("mxfp4", (136, 1120))
    b.scales[7, 33] = np.nan
    assert (np.isnan(multiply(a, b, split_k=1)) == (np.arange(136) == 7)).all()


@pytest.mark.slow
def test_batches_of_int4_that_is_contiguous_along_n():
    a, b = Activations((2, 3, 96)), make_weights("int4/32", (2, 24, 96))
    b.values, b.scales = (x.mT.copy().mT for x in (b.values, b.scales))
    assert_product(multiply(a, b), a, b)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("format", "gate", "rows"), [("mxfp4", "interleaved", 40), ("int4/64", "halves", 300)]
)
def test_experts_with_gathered_rows_and_a_gate(format, gate, rows):
    a, b = Activations((30, 160)), make_weights(format, (4, 256, 160))
    offs = np.array([rows - 9, rows - 9, rows - 8, rows], np.int32)
    index = np.random.default_rng(0).integers(0, 30, rows, np.int32)
    bias = np.arange(-512, 512, dtype=np.float32).reshape(4, 256)
    options = {"offs": offs, "index": index, "bias": bias, "gate": gate, "activation": "relu"}
    c = multiply(a, b, ops.grouped_mm, **options)

    expert = np.searchsorted(offs, np.arange(rows), side="right")
    sums = np.einsum("mk,mnk->mn", a.exact[index], b.exact[expert]) + bias[expert]
    gates, ups = np.split(sums, 2, axis=1) if gate == "halves" else (sums[:, ::2], sums[:, 1::2])
    # The sums are exact in f32, so only their product rounds.
    assert np.array_equal(c, (np.maximum(gates, 0) * ups).astype(np.float32))


def test_what_fits_no_format_is_refused():
    a, b = Activations((4, 512)), make_weights("int4/256", (8, 512))
    with pytest.raises(ValueError, match=r"no format here(.|\n)*int4 in u8.*32, 64 or 128"):
        multiply(a, b)
    with pytest.raises(ValueError, match="b must have a row for each column of a"):
        multiply(Activations((4, 256)), b)
    b = make_weights("mxfp4", (8, 512))
    b.values = np.asfortranarray(b.values)
    with pytest.raises(ValueError, match="'b' has pairs of e2m1, so it must be contiguous along K"):
        multiply(a, b)


def size(m, n, k, bn):
    tensors = {"a": f"bf16[{m},{k}]", "b": f"e2m1[{n},{k}]", "c": f"bf16[{m},{n}]"}
    scales = {"scale_a": None, "scale_b": f"e8m0[{n},{k // 32}]", "block_b": (1, 32)}
    return tensors | scales | {"bn": bn}


@pytest.mark.slow
@pytest.mark.parametrize("arch", kernels.scaled_gemm.targets)
@pytest.mark.parametrize("bn", [16, None])
def test_is_clean(arch, bn):
    cases = [size(9, 72, 0, bn), size(9, 72, 32, bn), size(9, 776, 2240, bn)]
    full_tiles = size(bn or 768, 256, 1024, bn)
    assert_clean(kernels.scaled_gemm, cases, full_tiles=full_tiles, seeds=[1], targets=[arch])


@pytest.mark.slow
def test_hopper_dequantizes_under_its_mmas():
    loop = find_loop(kernels.scaled_gemm.compile(**size(256, 256, 1024, 256)), "HGMMA")
    assert {text.split(",")[-1].strip() for text in loop if "DEPBAR" in text} == {"0x1"}
