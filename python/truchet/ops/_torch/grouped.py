"""The grouped product as a custom op, with its gradient."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn import functional

from truchet.kernels._matmul.activations import Activation
from truchet.ops import _grouped
from truchet.ops._grouped_problem import find_result_shape
from truchet.ops._names import give_name
from truchet.ops._torch import matmul
from truchet.ops._torch.constants import evaluate
from truchet.ops._torch.custom_op import Arguments, CustomOp
from truchet.ops._torch.product_rules import GROUPED, count_elements

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
_ONES = 8
"""The fewest 16-bit elements in a row that TMA reads."""


def _run(**arguments: object) -> Tensor:
    return matmul.run_named(_grouped.grouped_mm, **matmul.join_scales(arguments))


def _allocate(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None,
    index: Tensor | None,
    gate: str | None,
    out_dtype: torch.dtype | None,
    **others: object,
) -> Tensor:
    shapes = (None if x is None else tuple(x.shape) for x in (offs, index))
    operands = count_elements(a, -1), count_elements(b, -2)
    shape = find_result_shape(*operands, next(shapes), next(shapes), gate)
    return a.new_empty(shape, dtype=out_dtype or matmul.widen(a.dtype))


_GROUPED_MM = CustomOp(
    "grouped_mm",
    "(Tensor a, Tensor b, Tensor? offs=None, Tensor? bias=None, Tensor? index=None, "
    "Tensor? scale_a=None, Tensor? factor_a=None, Tensor? scale_b=None, Tensor? factor_b=None, *, "
    "float? number_a=None, float? number_b=None, str? activation=None, str? gate=None, "
    "ScalarType? out_dtype=None) -> Tensor",
    _run,
    _allocate,
    GROUPED,
)


def _save(
    ctx: FunctionCtx, inputs: tuple[Tensor, ...], keyword_only_inputs: Arguments, output: Tensor
) -> None:
    a, b, offs, bias, index, *scales = inputs
    ctx.save_for_backward(a, b, offs, bias, index)
    numbers = keyword_only_inputs["number_a"], keyword_only_inputs["number_b"]
    vars(ctx).update(keyword_only_inputs, is_scaled=any(x is not None for x in (*scales, *numbers)))
    matmul.check_derivative(keyword_only_inputs["activation"])


def _through_epilogue(grad: Tensor, product: Tensor, activation: str, gate: str | None) -> Tensor:
    """The gradient of what the activation takes."""
    derive = matmul.DERIVATIVES[activation]
    if gate is None:
        return derive(grad, product)
    mode = -2 if gate == "halves" else -1
    gates, up = product.unflatten(-1, (2, -1) if gate == "halves" else (-1, 2)).unbind(mode)
    parts = derive(grad * up, gates), grad * _ACTIVATIONS[activation](gates)
    return torch.stack(parts, mode).flatten(-2)


def _multiply_like(operand: Tensor, left: Tensor, right: Tensor, offs: Tensor | None) -> Tensor:
    """The grouped product of `left` and `right`, with `operand`'s order of the last two modes."""
    if operand.stride(-2) < operand.stride(-1):
        return _multiply_like(operand.mT, right.mT, left.mT, offs).mT
    product: Tensor = _GROUPED_MM.definition(left, right, offs)
    return product


def _sum_for_bias(grad: Tensor, a: Tensor, bias: Tensor, offs: Tensor | None) -> Tensor:
    """Where groups differ in size, a product with ones sums each."""
    multiply = _GROUPED_MM.definition
    if grad.ndim == 3:
        sums = grad.sum(1, dtype=torch.float32)
    elif a.ndim == 2:
        ones = grad.new_ones(grad.shape[0], _ONES)
        sums = multiply(ones.T, grad, offs, out_dtype=torch.float32)[:, 0]
    else:
        ones = grad.new_ones(grad.shape[1], _ONES)
        sums = multiply(grad, ones, offs, out_dtype=torch.float32)[..., 0]
    is_shared = bias.numel() != sums.numel()
    return (sums.sum(0) if is_shared else sums).reshape(bias.shape).to(bias.dtype)


def _differentiate(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
    options = vars(ctx)
    if options["is_scaled"]:
        raise NotImplementedError("grouped_mm has no backward pass if it is given scales")
    a, b, offs, bias, index = list(ctx.saved_tensors)
    if options["activation"] is not None:
        # The fused epilogue never stores the activation's input, so it is computed again.
        product = _GROUPED_MM.definition(a, b, offs, bias, index, out_dtype=torch.float32)
        grad = _through_epilogue(grad.float(), product, options["activation"], options["gate"])
    dtype = matmul.widen(a.dtype)
    grad, left, right = grad.to(dtype).contiguous(), a.to(dtype), b.to(dtype)
    # The dispatcher leaves out the last arguments if they have their defaults.
    needs: tuple[bool, ...] = ctx.needs_input_grad
    needs_a, needs_b, needs_bias = needs[0], needs[1], any(needs[3:4])
    if index is not None:
        # One more row takes the indices that are out of range.
        rows = a.shape[0]
        index = torch.where((index >= 0) & (index < rows), index, rows)

    grad_a = grad_b = None
    if needs_a and index is None:
        grad_a = _multiply_like(a, grad, right.mT, offs)
    elif needs_a:
        parts = _GROUPED_MM.definition(grad, right.mT, offs, out_dtype=torch.float32)
        grad_a = parts.new_zeros(rows + 1, a.shape[1]).index_add(0, index, parts)[:rows].to(dtype)
    if needs_b:
        if index is not None:
            left = functional.pad(left, (0, 0, 0, 1)).index_select(0, index)
        grad_b = _multiply_like(b, left.mT, grad, offs)
    grad_bias = _sum_for_bias(grad, a, bias, offs) if needs_bias else None
    gradients = grad_a, grad_b, None, grad_bias, None, None, None, None, None
    return gradients[: len(needs)]


_GROUPED_MM.definition.register_autograd(_differentiate, setup_context=_save)


def _name_activation(activation: str | Activation, gate: str | None) -> str:
    """With a gate, no function is one of the named activations, which take one tile."""
    if gate is not None and callable(activation):
        return give_name(activation)
    return matmul.name_activation(activation)


def _dispatch(arguments: Arguments) -> Tensor:
    activation, gate = arguments["activation"], arguments["gate"]
    _grouped.check_gate(gate, activation)
    if activation is not None:
        arguments["activation"] = evaluate(_name_activation, activation, gate)
    return matmul.call_product(_GROUPED_MM, arguments)


CALLS: dict[str, Callable[[Arguments], Tensor]] = {"grouped_mm": _dispatch}
