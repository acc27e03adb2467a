"""ops.quantize, bit for bit against the formats' definitions."""

import ml_dtypes
import numpy as np
import pytest
import torch
import truchet as tr
from families import _quantized as reference
from truchet import kernels, ops
from truchet.kernels._quantize.formats import FORMATS
from truchet.testing import assert_clean


def draw(*shape, dtype=torch.bfloat16, octaves=12):
    """Each row has a size of its own."""
    generator = torch.Generator().manual_seed(0)
    sizes = torch.randint(-octaves, octaves, (*shape[:-1], 1), generator=generator)
    return (torch.randn(shape, generator=generator) * sizes.float().exp2()).to(dtype)


def check(x, format, arch="sm_90a", axis=-1, blocked=False, **options):
    with tr.emulate(arch):
        data, scales, *outer = ops.quantize(x, format, axis=axis, blocked=blocked, **options)
    if axis == -2:
        x, data = x.mT, data.mT
        scales = scales.mT if scales.ndim and not blocked else scales
    expected = reference.quantize(x, format, **options)
    assert data.is_contiguous()
    same = data.view(torch.uint8) == expected.data
    assert same.shape == expected.data.shape and same[expected.is_defined].all()
    wanted = reference.block(expected.scales) if blocked else expected.scales
    assert scales.dtype == wanted.dtype
    torch.testing.assert_close(scales.double(), wanted.double(), rtol=0, atol=0, equal_nan=True)
    assert len(outer) == (format == "nvfp4")
    for result in outer:
        torch.testing.assert_close(result, expected.global_scale, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("format", FORMATS)
def test_ragged_batches_and_extreme_values(format, arch):
    x = draw(2, 131, 202)
    x[0, 1] = 0
    x[0, 2] = -0.0
    x[0, 3] = torch.arange(-101, 101) / 16
    check(x, format, arch)
    check(torch.zeros_like(x), format, arch)
    x[0, 4] *= 2.0**-126
    x[0, 5, 7] = torch.finfo(x.dtype).max
    check(x, format, arch)
    x[1, 6, 200] = -torch.inf
    x[1, 130, 0] = torch.nan
    check(x, format, arch)


@pytest.mark.parametrize("format", ["fp8_row", "fp8_128x128", "mxfp4", "int4"])
def test_the_other_contiguous_mode(format):
    check(draw(264, 72), format, axis=-2)


@pytest.mark.parametrize(("format", "arch"), [("mxfp8", "sm_120a"), ("nvfp4", "sm_100f")])
def test_blocked_scales_have_zeros_for_padding(format, arch):
    x = draw(2, 130, 168)
    check(x, format, arch, blocked=True)
    x[0, 0, 0] = torch.nan
    check(x, format, arch, blocked=True)
    check(x.mT, format, arch, axis=-2, blocked=True)


def test_options():
    check(draw(3, 1100, dtype=torch.float32, octaves=120), "fp8_row", out_dtype=torch.float8_e5m2)
    check(draw(9, 70, dtype=torch.float16), "int4", group_size=32)
    check(draw(9, 70), "nvfp4", global_scale=torch.tensor(0.01))
    check(draw(2, 3, 4, 67)[..., 1:], "mxfp8")


@pytest.mark.parametrize("format", ["fp8_tensor", "fp8_row", "mxfp4"])
@pytest.mark.parametrize("shape", [(0, 64), (4, 0), (0, 4, 64)])
def test_empty(format, shape):
    with tr.emulate():
        data, scales = ops.quantize(torch.zeros(shape), format)
    assert data.shape[:-1] == shape[:-1]
    assert (scales.double() == 2.0**-126).all()


def test_pytorch_may_be_deterministic():
    x = torch.linspace(-3, 3, 256).reshape(4, 64)
    expected, _ = ops.quantize(x, "mxfp4")
    torch.use_deterministic_algorithms(True)
    try:
        data, _ = ops.quantize(x, "mxfp4")
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(data.view(torch.uint8), expected.view(torch.uint8))


def test_numpy_gets_pairs():
    x = draw(8, 64)
    with tr.emulate():
        data, scales = ops.quantize(x.float().numpy().astype(ml_dtypes.bfloat16), "mxfp4")
    assert data.dtype.names == ("float4_e2m1fn_x2",) and scales.dtype == ml_dtypes.float8_e8m0fnu
    np.testing.assert_array_equal(data.view("u1"), reference.quantize(x, "mxfp4").data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "options"), [("nvfp4", {"blocked": True}), ("fp8_1x128", {"axis": -2})]
)
def test_torch_compile(format, options):
    def run(x):
        return ops.quantize(x, format, **options)

    x = draw(40, 64)
    with tr.emulate():
        expected = run(x)
        results = torch.compile(run, fullgraph=True, backend="aot_eager", dynamic=True)(x)
        with torch._subclasses.FakeTensorMode() as mode:
            fakes = run(mode.from_tensor(x))
    for result, fake, wanted in zip(results, fakes, expected, strict=True):
        assert (fake.shape, fake.stride(), fake.dtype) == (
            wanted.shape,
            wanted.stride(),
            wanted.dtype,
        )
        assert bytes(result.untyped_storage()) == bytes(wanted.untyped_storage())


@pytest.mark.parametrize(
    ("shape", "format", "options", "message"),
    [
        ((4, 64), "fp4", {}, "'format' is 'fp4', but must be one of fp8_tensor, "),
        ((64,), "mxfp8", {}, "at least two modes"),
        ((2, 4, 64), "mxfp8", {"axis": 0}, "one of the last two modes"),
        ((4, 63), "int4", {}, "63 elements along the axis"),
        ((4, 64), "fp8_row", {"blocked": True}, "'blocked' is for mxfp8"),
        ((4, 64), "mxfp4", {"out_dtype": "e5m2"}, "'out_dtype' is for the formats of fp8"),
        ((4, 64), "int4", {"group_size": 48}, "'group_size' is 48"),
        ((4, 64), "mxfp4", {"global_scale": torch.ones(())}, "'global_scale' is for nvfp4"),
    ],
)
def test_refusals(shape, format, options, message):
    with tr.emulate(), pytest.raises(ValueError, match=message):
        ops.quantize(torch.zeros(shape), format, **options)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_is_clean(arch):
    def nvfp4(m, k):
        return {
            "x": f"bf16[1,{m},{k}]",
            "data": f"e2m1[1,{m},{k}]",
            "scales": f"e4m3[1,{-(-m // 128)},{-(-k // 64)},512]",
            "global_scale": "f32[]",
            "format": "nvfp4",
            "tile": (128, 128),
            "blocked": True,
        }

    assert_clean(kernels.quantize, [{}], full_tiles=nvfp4(128, 256), seeds=[0], targets=[arch])
