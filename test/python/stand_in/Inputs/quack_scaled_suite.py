"""quack's block-scaled GEMMs, which have the forms that Triton lacks."""

import ml_dtypes
import numpy as np
import pytest
import torch
from quack.blockscaled import BLOCKSCALED_FORMAT_REGISTRY, BlockScaledOperand, to_blocked
from quack.gemm_interface import gemm

DEPTH = 384
ELEMENTS = {
    "nvfp4": ml_dtypes.float4_e2m1fn,
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "mxfp6_e2m3_packed": ml_dtypes.float6_e2m3fn,
    "mxfp6_e3m2_packed": ml_dtypes.float6_e3m2fn,
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
}


def make_operand(rows, name):
    """An operand on the device, and its values."""
    form, random = BLOCKSCALED_FORMAT_REGISTRY[name], np.random.default_rng(rows)
    values = (random.standard_normal((rows, DEPTH)) * 2).astype(ELEMENTS[name])
    bits = np.unpackbits(values.view("u1")[..., None], -1, form.elem_bits, "little")
    packed = torch.from_numpy(np.packbits(bits.reshape(rows, -1), -1, "little"))
    scales = torch.from_numpy(random.uniform(0.25, 4, (rows, DEPTH // form.sf_vec_size)))
    scales = scales.float().to(form.scale_dtype)
    tiles = to_blocked(scales.view(torch.uint8)).view(-(-rows // 128), -1, 32, 4, 4)
    operand = BlockScaledOperand.from_parts(
        packed.cuda().view(form.qdata_dtype), tiles.cuda().view(form.scale_dtype), form
    )
    return operand, values.astype(float) * scales.double().numpy().repeat(form.sf_vec_size, 1)


@pytest.mark.parametrize(
    ("a_name", "b_name"),
    [("nvfp4", "nvfp4"), ("mxfp6_e2m3_packed", "mxfp4"), ("mxfp8_e4m3", "mxfp6_e3m2_packed")],
)
def test_gemm(a_name, b_name):
    """With this many rows, sm_100a takes pairs of CTAs. The last tiles are partial."""
    (a, a_values), (b, b_values) = make_operand(520, a_name), make_operand(264, b_name)
    result = gemm(a, b.mT, out_dtype=torch.float32, tuned=False).cpu().numpy()
    bound = 2**-20 * (abs(a_values) @ abs(b_values).T)
    assert (abs(result - a_values @ b_values.T) <= bound).all()


def test_a_result_is_quantized():
    """The epilogue converts to ue8m0 and e2m1. The sums are exact, so every bit must agree."""
    (a, a_values), (b, b_values) = make_operand(128, "mxfp4"), make_operand(256, "mxfp4")
    result = gemm(a, b.mT, out_dtype="mxfp4", tuned=False)
    blocks = (a_values @ b_values.T).reshape(128, 8, 32)
    exponents = np.ceil(np.log2(abs(blocks).max(-1) / 6))
    scales = to_blocked(torch.from_numpy(exponents + 127).to(torch.uint8))
    assert torch.equal(result.scale.view(torch.uint8).cpu().flatten(), scales.flatten())
    codes = (blocks / 2 ** exponents[..., None]).astype(ELEMENTS["mxfp4"]).view("u1")
    packed = (codes[..., ::2] | codes[..., 1::2] << 4).reshape(128, -1)
    assert (result.qdata.view(torch.uint8).cpu().numpy() == packed).all()
