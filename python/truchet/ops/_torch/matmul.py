"""The matrix product as a custom op, with its gradient."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet import _arrays
from truchet.kernels._matmul.activations import ACTIVATIONS, Activation
from truchet.ops import _matmul
from truchet.ops._names import give_name, look_up
from truchet.ops._torch.constants import evaluate
from truchet.ops._torch.custom_op import Arguments, CustomOp

# Each takes the gradient of an activation's result, and the activation's input.
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": functools.partial(torch.ops.aten.threshold_backward, threshold=0),
    "silu": torch.ops.aten.silu_backward,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
}
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def _widen(dtype: torch.dtype) -> torch.dtype:
    """Results and gradients of fp8 operands are bf16."""
    return torch.bfloat16 if dtype.itemsize == 1 else dtype


def _run(activation: str | None, **others: Any) -> Any:
    if activation is None or "#" not in activation:
        return _matmul.matmul(**others, activation=activation)
    with look_up(activation) as function:
        return _matmul.matmul(**others, activation=function)


def _allocate(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, **others: object) -> Tensor:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(
            f"argument 'a' has shape {tuple(a.shape)} and 'b' has shape {tuple(b.shape)}, "
            "but they must be [M, K] and [K, N]"
        )
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype or _widen(a.dtype))


_MATMUL = CustomOp(
    "matmul",
    "(Tensor a, Tensor b, Tensor? bias=None, *, str? activation=None, ScalarType? out_dtype=None, "
    "SymInt? split_k=None, str? reduction=None) -> Tensor",
    _run,
    _allocate,
)


def _save(
    ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: Arguments, output: Tensor
) -> None:
    ctx.save_for_backward(*inputs)
    ctx.activation = keyword_only_inputs["activation"]
    if ctx.activation is not None and ctx.activation not in _DERIVATIVES:
        raise ValueError(
            "argument 'activation' is a function with no known derivative; for gradients it must "
            f"be one of {', '.join(_DERIVATIVES)}"
        )


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, bias = ctx.saved_tensors
    multiply = _MATMUL.definition
    if ctx.activation is not None:
        # The fused epilogue never stores the activation's input, so it is computed again.
        product = multiply(a, b, bias, out_dtype=torch.float32)
        grad = _DERIVATIVES[ctx.activation](grad.float(), product)
    needs_a, needs_b, *needs_bias = ctx.needs_input_grad
    dtype = _widen(a.dtype)
    narrow = grad.to(dtype)
    return (
        multiply(narrow, b.to(dtype).T) if needs_a else None,
        multiply(a.to(dtype).T, narrow) if needs_b else None,
        grad.sum(0, dtype=torch.float32).to(bias.dtype) if any(needs_bias) else None,
    )


_MATMUL.definition.register_autograd(_differentiate, setup_context=_save)


def _name_activation(activation: str | Activation) -> str:
    for name, function in ACTIVATIONS.items():
        if activation in (name, function):
            return name
    if not callable(activation):
        raise ValueError(
            f"argument 'activation' is {activation!r}, but must be one of "
            f"{', '.join(_DERIVATIVES)}, or a function from tile to tile"
        )
    return give_name(activation)


def _multiply(arguments: Arguments) -> Any:
    arguments["split_k"] = _matmul.check_split(arguments["split_k"], arguments["reduction"])
    if (activation := arguments["activation"]) is not None:
        arguments["activation"] = evaluate(_name_activation, activation)
    if (dtype := arguments["out_dtype"]) is not None and not isinstance(dtype, torch.dtype):
        arguments["out_dtype"] = _DTYPES[_matmul.check_out_dtype(dtype)]
    # A graph allocates its own scratch memory.
    if torch.compiler.is_compiling():
        return _MATMUL.call(arguments)
    with _arrays.use_workspace(arguments["workspace"]):
        return _MATMUL.call(arguments)


CALLS: dict[str, Callable[[Arguments], Any]] = {"matmul": _multiply}
