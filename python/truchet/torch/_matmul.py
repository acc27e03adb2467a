"""`truchet.ops.matmul` as a custom op, with its gradient."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet import ops

# Each takes the gradient of an activation's result, and the activation's input.
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": functools.partial(torch.ops.aten.threshold_backward, threshold=0),
    "silu": torch.ops.aten.silu_backward,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
}


def _widen(dtype: torch.dtype) -> torch.dtype:
    """Results and gradients of fp8 operands are bf16."""
    return torch.bfloat16 if dtype.itemsize == 1 else dtype


@torch.library.custom_op("truchet::matmul", mutates_args=())
def _matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    split_k: int | None = None,
    reduction: str | None = None,
) -> Tensor:
    result: Tensor = ops.matmul(
        a,
        b,
        bias=bias,
        activation=activation,
        out_dtype=out_dtype,
        split_k=split_k,
        reduction=reduction,
    )
    return result


@_matmul.register_fake
def _allocate(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    split_k: int | None = None,
    reduction: str | None = None,
) -> Tensor:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(
            f"argument 'a' has shape {tuple(a.shape)} and 'b' has shape {tuple(b.shape)}, "
            "but they must be [M, K] and [K, N]"
        )
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype or _widen(a.dtype))


def _save(ctx: Any, inputs: Any, keyword_only_inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs)
    ctx.activation = keyword_only_inputs["activation"]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, bias = ctx.saved_tensors
    if ctx.activation is not None:
        # The fused epilogue never stores the activation's input, so it is computed again.
        product = _matmul(a, b, bias, out_dtype=torch.float32)
        grad = _DERIVATIVES[ctx.activation](grad.float(), product)
    needs_a, needs_b, *needs_bias = ctx.needs_input_grad
    dtype = _widen(a.dtype)
    narrow = grad.to(dtype)
    return (
        _matmul(narrow, b.to(dtype).T) if needs_a else None,
        _matmul(a.to(dtype).T, narrow) if needs_b else None,
        grad.sum(0, dtype=torch.float32).to(bias.dtype) if any(needs_bias) else None,
    )


_matmul.register_autograd(_backward, setup_context=_save)


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    split_k: int | None = None,
    reduction: str | None = None,
) -> Tensor:
    """`truchet.ops.matmul`, differentiable in `a`, `b` and `bias`. An activation goes by name."""
    if activation is not None and activation not in _DERIVATIVES:
        raise ValueError(
            f"argument 'activation' is {activation!r}, but must be one of {', '.join(_DERIVATIVES)}"
        )
    result: Tensor = _matmul(
        a, b, bias, activation=activation, out_dtype=out_dtype, split_k=split_k, reduction=reduction
    )
    return result
