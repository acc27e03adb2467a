"""The matrix product as a custom op, with its gradient."""

import functools
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx

from truchet import _arrays
from truchet.kernels._matmul.activations import ACTIVATIONS, Activation
from truchet.ops import _matmul
from truchet.ops._arguments import check_dtype
from truchet.ops._matmul_operands import list_scales
from truchet.ops._matmul_problem import RESULTS, check_out_shape, find_result_shape
from truchet.ops._matmul_recipes import Recipes
from truchet.ops._names import give_name, look_up
from truchet.ops._torch.constants import evaluate
from truchet.ops._torch.custom_op import Arguments, CustomOp, get_tensor, is_recorded
from truchet.ops._torch.product_rules import PRODUCT, count_elements


def _derive_silu(grad: Tensor, x: Tensor) -> Tensor:
    # PyTorch's fused form has no derivative of its own.
    if torch.is_grad_enabled():
        sigmoid = x.sigmoid()
        return grad * sigmoid * (1 + x * (1 - sigmoid))
    fused: Tensor = torch.ops.aten.silu_backward(grad, x)
    return fused


# Each takes the gradient of an activation's result, and the activation's input.
DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": functools.partial(torch.ops.aten.threshold_backward, threshold=0),
    "silu": _derive_silu,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
}
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def widen(dtype: torch.dtype) -> torch.dtype:
    """Results and gradients of fp8 operands are bf16."""
    return torch.bfloat16 if dtype.itemsize == 1 else dtype


def run_named(function: Callable[..., Tensor], activation: str | None, **others: object) -> Tensor:
    """Calls `function` with the activation that has this name."""
    if activation is None or "#" not in activation:
        return function(**others, activation=activation)
    with look_up(activation) as found:
        return function(**others, activation=found)


def check_derivative(activation: str | None) -> None:
    if activation is not None and activation not in DERIVATIVES:
        raise ValueError(
            "argument 'activation' is a function with no known derivative; for gradients it must "
            f"be one of {', '.join(DERIVATIVES)}"
        )


def _allocate(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, **others: object) -> Tensor:
    shape = find_result_shape(count_elements(a, -1), count_elements(b, -2))
    return a.new_empty(shape, dtype=out_dtype or widen(a.dtype))


_MATMUL = CustomOp(
    "matmul",
    "(Tensor a, Tensor b, Tensor? bias=None, *, str? activation=None, ScalarType? out_dtype=None, "
    "SymInt? split_k=None, str? reduction=None) -> Tensor",
    functools.partial(run_named, _matmul.run),
    _allocate,
    PRODUCT,
)


def _save(
    ctx: FunctionCtx, inputs: tuple[Tensor, ...], keyword_only_inputs: Arguments, output: Tensor
) -> None:
    ctx.save_for_backward(*inputs)
    vars(ctx).update(keyword_only_inputs)
    check_derivative(keyword_only_inputs["activation"])


def _multiply_like(operand: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, summed over what `operand` broadcasts, and in its order of strides."""
    if operand.stride(-2) < operand.stride(-1):
        return _multiply_like(operand.mT, right.mT, left.mT).mT
    if operand.ndim == 2:
        # The batch becomes more of K, so that one product sums over it.
        left, right = left.mT.flatten(0, -2).mT, right.flatten(0, -2)
    is_broadcast = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]) != operand.shape[:-2]
    product: Tensor = _MATMUL.definition(
        left, right, out_dtype=torch.float32 if is_broadcast else None
    )
    return product.sum_to_size(operand.shape).to(left.dtype)


def _differentiate(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, bias = list(ctx.saved_tensors)
    if (activation := vars(ctx)["activation"]) is not None:
        # The fused epilogue never stores the activation's input, so it is computed again.
        product = _MATMUL.definition(a, b, bias, out_dtype=torch.float32)
        grad = DERIVATIVES[activation](grad.float(), product)
    needs_a, needs_b, *needs_bias = list(ctx.needs_input_grad)
    left, right = a, b
    if b.ndim == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.ndim == 1:
        left, grad = a.unsqueeze(-2), grad.unsqueeze(-2)
    dtype = widen(a.dtype)
    narrow = grad.to(dtype)
    return (
        _multiply_like(left, narrow, right.to(dtype).mT).view(a.shape) if needs_a else None,
        _multiply_like(right, left.to(dtype).mT, narrow).view(b.shape) if needs_b else None,
        grad.flatten(0, -2).sum(0, dtype=torch.float32).to(bias.dtype) if any(needs_bias) else None,
    )


_MATMUL.definition.register_autograd(_differentiate, setup_context=_save)


def _spread_scales(arguments: Arguments) -> Arguments:
    """A schema has no pairs, so an operand's scales become a `scale`, a `factor` and a `number`."""
    spread: Arguments = {}
    for side in "ab":
        scales = list(list_scales(arguments.get(f"scale_{side}"), f"scale_{side}"))
        number = scales.pop() if scales and isinstance(scales[-1], float) else None
        scale, factor, *_ = *scales, None, None
        spread.update({f"scale_{side}": scale, f"factor_{side}": factor, f"number_{side}": number})
    return spread


def join_scales(arguments: Arguments) -> Arguments:
    """Undoes `_spread_scales`."""
    joined = dict(arguments)
    for side in "ab":
        parts = (joined.pop(f"{part}_{side}") for part in ("scale", "factor", "number"))
        joined[f"scale_{side}"] = [part for part in parts if part is not None] or None
    return joined


def _run_scaled(
    recipes_a: str | None,
    recipes_b: str | None,
    swizzled_a: bool,
    swizzled_b: bool,
    fast_accum: bool,
    **others: object,
) -> Tensor:
    if recipes_a is not None and recipes_b is not None:
        names = tuple(recipes_a.split()), tuple(recipes_b.split())
        others["recipes"] = Recipes(*names, swizzled_a, swizzled_b, fast_accum)
    return run_named(_matmul.run, **join_scales(others))


_SCALED_MATMUL = CustomOp(
    "scaled_matmul",
    "(Tensor a, Tensor b, Tensor? bias, Tensor? scale_a, Tensor? factor_a, Tensor? scale_b, "
    "Tensor? factor_b, *, float? number_a=None, float? number_b=None, str? activation=None, "
    "ScalarType? out_dtype=None, SymInt? split_k=None, str? reduction=None, str? recipes_a=None, "
    "str? recipes_b=None, bool swizzled_a=False, bool swizzled_b=False, bool fast_accum=False) "
    "-> Tensor",
    _run_scaled,
    _allocate,
    PRODUCT,
)


def name_activation(activation: str | Activation) -> str:
    for name, function in ACTIVATIONS.items():
        if activation in (name, function):
            return name
    if not callable(activation):
        raise ValueError(
            f"argument 'activation' is {activation!r}, but must be one of "
            f"{', '.join(DERIVATIVES)}, or a function from tile to tile"
        )
    return give_name(activation)


def _check_out(arguments: Arguments) -> None:
    out, dtype = get_tensor(arguments["out"], "out"), arguments["out_dtype"]
    if is_recorded(arguments.values()):
        raise NotImplementedError(
            "a tensor requires a gradient, but with 'out' there is none; use its result instead"
        )
    wanted = RESULTS if dtype is None else (_matmul.check_out_dtype(dtype),)
    check_dtype(_arrays.get_dtype_name(out.dtype, "out"), "out", wanted)


def call_product(op: CustomOp, arguments: Arguments) -> Tensor:
    """Puts the scales and `out_dtype` as a schema has them, and copies the result into `out`."""
    out, dtype = arguments.get("out"), arguments["out_dtype"]
    if out is not None:
        _check_out(arguments)
        dtype = out.dtype
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = DTYPES[_matmul.check_out_dtype(dtype)]
    result: Tensor = op.call({**arguments, **_spread_scales(arguments), "out_dtype": dtype})
    if out is None:
        return result
    check_out_shape(tuple(out.shape), tuple(result.shape))
    return cast(Tensor, out).copy_(result)


def _spread_recipes(recipes: Recipes) -> Arguments:
    return {
        "recipes_a": " ".join(recipes.a) or None,
        "recipes_b": " ".join(recipes.b) or None,
        "swizzled_a": recipes.swizzled_a,
        "swizzled_b": recipes.swizzled_b,
        "fast_accum": recipes.fast_accum,
    }


def _call_matmul(arguments: Arguments) -> Tensor:
    arguments["split_k"] = _matmul.check_split(arguments["split_k"], arguments["reduction"])
    if arguments["activation"] is not None:
        arguments["activation"] = evaluate(name_activation, arguments["activation"])
    op = _MATMUL
    if arguments["scale_a"] is not None or arguments["scale_b"] is not None:
        op = _SCALED_MATMUL
        arguments.update(_spread_recipes(Recipes((), (), False, False, False)))
    # A graph allocates its own scratch memory.
    if torch.compiler.is_compiling():
        return call_product(op, arguments)
    with _arrays.use_workspace(arguments["workspace"]):
        return call_product(op, arguments)


def _call_scaled_mm(arguments: Arguments) -> Tensor:
    bound = _matmul.bind_scaled_mm(**arguments)
    unused = {"activation": None, "split_k": None, "reduction": None}
    return call_product(_SCALED_MATMUL, {**bound, **unused, **_spread_recipes(bound["recipes"])})


CALLS: dict[str, Callable[[Arguments], Tensor]] = {
    "matmul": _call_matmul,
    "scaled_mm": _call_scaled_mm,
}
