"""CPU implementations of ops whose CPU kernel is missing, or does less than CUDA's.

The parameters have the names of the ops' schemas.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .generators import draw_generator
from .operators import map_tensors, resize_like

_SCALED_BLOCK = 128


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    resize_like(out, result)
    return out.copy_(result)


def _dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    kept = 1.0 if train is False else 1.0 - p
    mask = torch.empty_like(input, dtype=torch.bool).bernoulli_(kept, generator=draw_generator())
    return input * mask * (1 / kept if kept else 0.0), mask


def _rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    rstd = rstd.reshape(-1, 1)
    normalized = input.reshape(len(rstd), -1) * rstd
    upstream = grad_out.reshape(normalized.shape).to(rstd.dtype)
    weighted = upstream if weight is None else upstream * weight.flatten()
    grad_input = rstd * (weighted - normalized * (weighted * normalized).mean(1, keepdim=True))
    grad_weight = (upstream * normalized).sum(0).reshape(normalized_shape)
    return (
        grad_input.reshape(input.shape).to(input.dtype) if output_mask[0] else None,
        grad_weight.to(weight.dtype) if output_mask[1] and weight is not None else None,
    )


def _histc(
    self: Tensor, bins: int = 100, min: float = 0, max: float = 0, out: Tensor | None = None
) -> Tensor:
    """The CPU's kernel takes no integers, which is how mixtures of experts count their tokens."""
    values = self if self.is_floating_point() else self.double()
    return _deliver(torch.histc(values, bins, min, max).to(self.dtype), out)


def _multiply_to_dtype(
    product: Callable[..., Tensor],
    out_dtype: torch.dtype,
    out: Tensor | None = None,
    **operands: object,
) -> Tensor:
    return _deliver(product(**map_tensors(Tensor.float, operands)).to(out_dtype), out)


def _scaled_mm(
    self: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if scale_a.dtype != torch.float32 or scale_b.dtype != torch.float32:
        raise NotImplementedError("the emulator has 'torch._scaled_mm' only with f32 scales")
    result = _apply_scales(self, scale_a) @ _apply_scales(mat2, scale_b)
    if bias is not None:
        result += bias
    dtype = out_dtype or self.dtype
    if dtype.itemsize == 1:  # cuBLAS scales and saturates only a result of 8 bits.
        limit = torch.finfo(dtype).max
        result = (result if scale_result is None else result * scale_result).clamp(-limit, limit)
    return _deliver(result.to(dtype), out)


def _apply_scales(matrix: Tensor, scales: Tensor) -> Tensor:
    """There is a scale for the whole matrix, or for each row, column or block."""
    scales = torch.atleast_2d(scales)
    for axis, extent in enumerate(matrix.shape):
        if scales.shape[axis] not in (1, extent):
            scales = scales.repeat_interleave(_SCALED_BLOCK, axis).narrow(axis, 0, extent)
    return matrix.float() * scales


SUBSTITUTES: dict[str, Callable[..., object]] = {
    "_fused_rms_norm_backward": _rms_norm_backward,
    "_scaled_mm": _scaled_mm,
    "_scaled_mm.out": _scaled_mm,
    "histc": _histc,
    "histc.out": _histc,
    "native_dropout": _dropout,
}
SUBSTITUTES |= {
    f"{name}.{variant}": functools.partial(_multiply_to_dtype, getattr(torch.ops.aten, name))
    for name in ("addmm", "baddbmm", "bmm", "mm")
    for variant in ("dtype", "dtype_out")
}
