"""MXFP8, MXFP4 and NVFP4, through ops.matmul and ops.scaled_mm, against float64."""

import numpy as np
import pytest
import truchet as tr
from microscaled import E2M1, E4M3, FORMATS, Operand, assert_product, make_operands, place
from truchet import kernels, ops
from truchet.ops._matmul_plan import Launch, add_stages
from truchet.testing import assert_clean

everywhere = pytest.mark.parametrize("emulator", ["sm_100a", "sm_120a"], indirect=True)


@pytest.fixture(autouse=True)
def emulator(request):
    with tr.emulate(getattr(request, "param", "sm_100a"), strict=True, sms=4):
        yield


def multiply(a, b, blocked=False, **options):
    scales = (a.blocked, b.blocked) if blocked else (a.scales, b.scales.mT)
    options = {"scale_a": scales[0], "scale_b": scales[1], "out_dtype": "f32"} | options
    return ops.matmul(a.values, b.values.mT, **options)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("format", "blocked", "k"),
    [
        ("mxfp8", True, 816),
        ("mxfp4", False, 1376),
        ("nvfp4", True, 1376),
        ("fp8 by fp4", False, 896),
    ],
)
def test_the_widest_tile_with_ragged_edges(format, blocked, k):
    a, b = make_operands(format, 300, 520, k)
    c = np.empty((300, 520), np.float32)
    scales = (a.blocked, b.blocked) if blocked else (a.scales, b.scales)
    block = 1, FORMATS[format][2]
    options = {"block_a": block, "block_b": block, "swizzled_a": blocked, "swizzled_b": blocked}
    kernels.scaled_gemm(a.values, b.values, c, None, *scales, **options)
    assert_product(c, a, b)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    ("format", "blocked", "m", "reduction"),
    [("nvfp4", True, 5, "cluster"), ("mxfp8", False, 70, "serial"), ("fp8 by fp4", True, 33, None)],
)
def test_few_rows_and_split_k(format, blocked, m, reduction):
    a, b = make_operands(format, m, 131, 1408)
    assert_product(multiply(a, b, blocked, split_k=3, reduction=reduction), a, b)


@pytest.mark.slow
@pytest.mark.parametrize(("format", "k"), [("nvfp4", 50), ("fp8 by fp4", 2880), ("mxfp8", 0)])
def test_a_depth_that_tma_cannot_take(format, k):
    a, b = make_operands(format, 9, 20, k)
    assert_product(multiply(a, b), a, b)


def test_a_plan_gets_two_stages_if_three_do_not_fit():
    a, b = make_operands("fp8 by fp4", 128, 128, 128)
    c = np.empty((128, 128), np.float32)
    options = {"block_a": (1, 32), "block_b": (1, 32)}
    arguments = a.values, b.values, c, None, a.scales, b.scales, None, None
    launch = add_stages(Launch(kernels.scaled_gemm, options), arguments, "sm_120a", None)
    assert launch.constants["stages"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("k", "offset"), [(128, 16), (160, 0)])
def test_fp4_beside_fp8_at_any_address(k, offset):
    a, b = make_operands("fp8 by fp4", 9, 20, k)
    b.values = place(b.values, offset)
    assert_product(multiply(a, b), a, b)


@pytest.mark.slow
@everywhere
def test_extreme_scales_cancel(emulator):
    a = Operand((20, 256), E4M3, 32, exponents=(122, 127))
    b = Operand((24, 256), E4M3, 32, exponents=(-127, -122))
    assert_product(multiply(a, b), a, b)


@pytest.mark.slow
def test_a_scale_of_nan_spoils_only_its_row():
    a, b = make_operands("mxfp4", 20, 24, 256)
    a.scales.view(np.uint8)[3, 5] = 0xFF
    assert np.array_equal(np.isnan(multiply(a, b)), np.arange(20)[:, None] + np.zeros(24) == 3)


@pytest.mark.slow
@pytest.mark.parametrize("blocked", [False, True])
def test_batches(blocked):
    a, b = Operand((3, 130, 320), E2M1, 32), Operand((3, 140, 320), E2M1, 32)
    assert_product(multiply(a, b, blocked), a, b)


@pytest.mark.slow
def test_groups():
    a, b = Operand((40, 320), E4M3, 32), Operand((3, 136, 320), E2M1, 32)
    offs = np.array([1, 1, 40], np.int32)
    scales = {"scale_a": a.scales, "scale_b": b.blocked}
    c = ops.grouped_mm(a.values, b.values.mT, offs=offs, out_dtype="f32", **scales)
    # These sums are exact in f32.
    assert np.array_equal(c, np.vstack([a.exact[:1] @ b.exact[0].T, a.exact[1:] @ b.exact[2].T]))


def test_scaled_mm_with_both_levels_of_nvfp4():
    a, b = make_operands("nvfp4", 130, 140, 320)
    recipe = ["BlockWise1x16", "TensorWise"]
    swizzle = ["SWIZZLE_32_4_4", "NO_SWIZZLE"]
    factors = np.array([0.25], np.float32), np.array([2**-8], np.float32)
    scale_a, scale_b = [a.blocked, factors[0]], [b.blocked, factors[1]]
    c = ops.scaled_mm(a.values, b.values.T, scale_a, recipe, scale_b, recipe, swizzle, swizzle)
    assert_product(c, a, b, factor=2**-10)


@pytest.mark.parametrize("emulator", ["sm_90a"], indirect=True)
def test_hopper_lists_its_formats():
    with pytest.raises((TypeError, ValueError), match="sm_90a has these formats:\n  f16"):
        multiply(*make_operands("nvfp4", 16, 16, 64))


def size(format, blocked, m, n, k):
    *types, block = FORMATS[format]
    a, b = (np.dtype(dtype).name.split("_")[1].removesuffix("fn") for dtype in types)
    case = {"a": f"{a}[{m},{k}]", "b": f"{b}[{n},{k}]", "c": f"bf16[{m},{n}]"}
    for name, rows in ("a", m), ("b", n):
        blocks = -(-k // block)
        shape = -(-rows // 128) * -(-blocks // 4) * 512 if blocked else f"{rows},{blocks}"
        case[f"scale_{name}"] = f"{'e8m0' if block == 32 else 'e4m3'}[{shape}]"
        case |= {f"block_{name}": (1, block), f"swizzled_{name}": blocked}
    return case


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_100a", "sm_100f", "sm_103a", "sm_107", "sm_120a"])
@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4", "fp8 by fp4"])
def test_is_clean(arch, format):
    sizes = [(9, 72, 0), (9, 72, 128), (520, 520, 1792)]
    cases = [size(format, True, *each) for each in sizes] + [size(format, False, 9, 72, 1792)]
    full_tiles = size(format, True, 256, 256, 512)
    options = {"instructions": ["block_scale"], "seeds": [1], "targets": [arch]}
    # The blocked layout has the scales of 16 rows in 8 banks.
    options["unjudged"] = ["tr.load(stage.scale_a[rows])"]
    assert_clean(kernels.scaled_gemm, cases, full_tiles=full_tiles, **options)
