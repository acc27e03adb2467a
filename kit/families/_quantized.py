"""The quantized formats in plain PyTorch, from their definitions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
E2M1_VALUES = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0
BLOCKS = {
    "fp8_tensor": (None, None),
    "fp8_row": (1, None),
    "fp8_1x128": (1, 128),
    "fp8_128x128": (128, 128),
    "mxfp8": (1, 32),
    "mxfp4": (1, 32),
    "nvfp4": (1, 16),
    "int4": (1, 128),
}
"""The rows and columns that share a scale, where None is all."""


class Quantized(NamedTuple):
    data: Tensor
    """The bytes."""
    scales: Tensor
    global_scale: Tensor | None
    is_defined: Tensor
    """Of each byte of `data`: whether its scale is finite, without which it means nothing."""


def _divide(a: Tensor | float, b: Tensor | float) -> Tensor:
    """Rounds once. On a GPU, PyTorch would multiply by the reciprocal of a number."""
    like = a if isinstance(a, Tensor) else b
    assert isinstance(like, Tensor)
    return torch.as_tensor(a, device=like.device) / torch.as_tensor(b, device=like.device)


def _round_to_fp8(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def _round_to_e2m1(x: Tensor) -> Tensor:
    """A magnitude's code counts the midpoints below it, and a tie goes to the even code."""
    codes = 8 * x.signbit()
    for code in range(1, len(E2M1_VALUES)):
        middle = (E2M1_VALUES[code - 1] + E2M1_VALUES[code]) / 2
        codes += x.abs() > middle if code % 2 else x.abs() >= middle
    return codes


def _round_up_to_e8m0(x: Tensor) -> Tensor:
    fraction, exponent = x.double().clamp(2.0**-127, 2.0**127).frexp()
    return torch.where(x.isnan(), 255, exponent + 126 + (fraction > 0.5)).byte().view(E8M0)


def _pack(nibbles: Tensor) -> Tensor:
    return (nibbles[..., ::2] & 15 | (nibbles[..., 1::2] & 15) << 4).byte()


def quantize(
    x: Tensor,
    format: str,
    out_dtype: torch.dtype = E4M3,
    group_size: int | None = None,
    global_scale: Tensor | None = None,
) -> Quantized:
    """Along the last mode."""
    (rows, columns), (height, width) = x.shape[-2:], BLOCKS[format]
    height, width = height or rows, group_size or width or columns
    magnitudes = pad(x.float().abs(), (0, -columns % width, 0, -rows % height))
    largest = magnitudes.unflatten(-1, (-1, width)).amax(-1).unflatten(-2, (-1, height)).amax(-2)
    top = {"mxfp4": 6.0, "nvfp4": 6.0, "int4": 7.0}.get(format, torch.finfo(out_dtype).max)
    if format == "fp8_tensor":
        largest = largest.amax().expand_as(largest)

    if format == "nvfp4":
        if global_scale is None:
            global_scale = _divide(largest.amax(), 6.0 * 448).clamp(min=2.0**-117)
        scales = _round_to_fp8(largest * _divide(1.0, top * global_scale), E4M3)
    elif format.startswith("mx"):
        scales = _round_up_to_e8m0(_divide(largest, top))
    elif format == "int4" and x.dtype == torch.float16:
        scales = _divide(largest, top).clamp(min=2.0**-24).half()
    else:
        scales = _divide(largest, top).clamp(min=2.0**-126)
        scales = scales.bfloat16() if format == "int4" else scales

    whole = scales.float() if global_scale is None else scales.float() * global_scale
    whole = whole.repeat_interleave(height, -2).repeat_interleave(width, -1)[..., :rows, :columns]
    scaled = x.float() * torch.where(whole == 0, 0, _divide(1.0, whole))
    is_defined = whole.isfinite()
    if format == "int4":
        data, is_defined = _pack(scaled.round().clamp(-8, 7).long()), is_defined[..., ::2]
    elif format.endswith("fp4"):
        data, is_defined = _pack(_round_to_e2m1(scaled)), is_defined[..., ::2]
    else:
        data = _round_to_fp8(scaled, out_dtype).view(torch.uint8)
    scales = scales.flatten()[0] if format == "fp8_tensor" else scales
    return Quantized(data, scales, global_scale, is_defined)


def block(scales: Tensor) -> Tensor:
    """In a tile of 128 by 4, scale (r, c) is at byte `r % 32 * 16 + r // 32 * 4 + c`."""
    rows, columns = scales.shape[-2:]
    padded = pad(scales.view(torch.uint8), (0, -columns % 4, 0, -rows % 128))
    digits: Tensor = padded.unflatten(-1, (-1, 4)).unflatten(-3, (-1, 4, 32))
    return digits.transpose(-4, -2).flatten(-5).view(scales.dtype)
