"""Defines a custom op from a schema, such that no derivative is lost without an error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from truchet.ops._arguments import get_index, get_number
from truchet.ops._torch.autocast import register_autocast
from truchet.ops._torch.flops import register_flops
from truchet.ops._torch.sharding import Modes, register_sharding

_Result = TypeVar("_Result")

Arguments = dict[str, Any]
"""Of one call, by name. Their types are in the op's schema, which no type checker reads."""


def is_recorded(values: Iterable[object]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in values
    )


def refuse_gradients(op: str, arguments: Arguments, *, by_them: bool = False) -> None:
    """With `by_them`, the op does have gradients by its other arguments."""
    cure = " for it; detach it" if by_them else "; call it under torch.no_grad()"
    for name, x in arguments.items():
        if is_recorded(x if isinstance(x, list | tuple) else [x]):
            raise NotImplementedError(
                f"argument '{name}' requires a gradient, but {op} has no backward pass{cure}"
            )


def follow_determinism(arguments: Arguments) -> Arguments:
    """`torch.use_deterministic_algorithms` turns a backward pass's `deterministic` on."""
    is_on = arguments["deterministic"] or torch.are_deterministic_algorithms_enabled()
    return arguments | {"deterministic": is_on}


def get_tensor(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"argument '{name}' is a {type(value).__name__}, but must be a torch.Tensor"
        )
    return value


def _has_tangent(x: object) -> bool:
    return isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None


def guard_derivatives(op: CustomOpDef) -> None:
    """PyTorch drops a custom op's tangents, and the gradients of what it writes in place."""
    schema = op._opoverload._schema
    names = [argument.name for argument in schema.arguments]

    def guard(key: str) -> None:
        kernel = torch.library.get_kernel(op._opoverload, key)

        def run(keys: torch.DispatchKeySet, *values: object, **options: object) -> object:
            arguments = dict(zip(names, values, strict=False))
            for name, x in arguments.items():
                if any(_has_tangent(part) for part in (x if isinstance(x, list) else [x])):
                    raise NotImplementedError(
                        f"argument '{name}' has a tangent, but {schema.name} has no forward-mode "
                        "derivative"
                    )
            if schema.is_mutable:
                refuse_gradients(schema.name, arguments)
            return kernel.call_boxed(keys, *values, **options)

        op._lib.impl(op._name, run, key, with_keyset=True)

    guard("AutogradCPU")
    guard("AutogradCUDA")


def _convert(name: str, kind: str, value: object) -> object:
    """To a schema's type. The dispatcher's own errors are hard to read."""
    if value is None and kind.startswith("Optional"):
        return None
    if "List[Tensor]" in kind:
        if not isinstance(value, list | tuple):
            raise TypeError(
                f"argument '{name}' is a {type(value).__name__}, but must be a list of tensors"
            )
        return [get_tensor(x, name) for x in value]
    if "Tensor" in kind:
        return get_tensor(value, name)
    if "bool" in kind:
        return bool(value)
    if "float" in kind and not isinstance(value, float):
        return get_number(value, name)
    if "int" in kind and type(value) not in (int, torch.SymInt):
        return get_index(value, name)
    return value


@dataclass(frozen=True, kw_only=True)
class Rules:
    """For autocast, the FLOP counter and DTensor. The functions take the arguments by name."""

    operands: tuple[str, ...]
    """The tensors that autocast narrows from f32."""
    caches: tuple[str, ...] = ()
    """Those that are too large to cast, so that the operands take their type."""
    count_multiply_adds: Callable[..., int]
    name_modes: Callable[..., Modes]


Differentiate = Callable[[Arguments, list[Tensor], list[Tensor]], dict[str, Tensor]]
"""From a call's arguments, its results and their gradients to the arguments' gradients, by name."""
DifferentiateByArguments = Callable[[Arguments, list[Tensor | None]], dict[str, Tensor]]
"""The same without the results. One that nothing has used has None for its gradient."""


class CustomOp:
    """`run` and its fake form, `allocate`, take the schema's arguments by name.

    Until `definition.register_autograd` is called, a gradient that reaches the op is an error.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        run: Callable[..., object],
        allocate: Callable[..., object],
        rules: Rules | None = None,
    ) -> None:
        declared = torch._C.parse_schema(name + schema).arguments
        self._kinds = tuple((x.name, str(x.real_type)) for x in declared)
        names = [x.name for x in declared]
        # The dispatcher leaves out the arguments that have their defaults.
        defaults = {x.name: x.default_value for x in declared if x.has_default_value()}

        def by_name(function: Callable[..., _Result]) -> Callable[..., _Result]:
            return lambda *values, **options: function(
                **(defaults | dict(zip(names, values, strict=False)) | options)
            )

        def refuse(ctx: object, *gradients: object) -> None:
            raise NotImplementedError(f"{name} has no backward pass")

        written = [x.name for x in declared if x.is_write]
        self.definition = torch.library.custom_op(
            f"truchet::{name}", by_name(run), mutates_args=written, schema=schema
        )
        self.definition.register_fake(by_name(allocate))
        if not written:
            self.definition.register_autograd(refuse)
        guard_derivatives(self.definition)
        if rules is not None:
            register_autocast(self.definition, rules.operands, rules.caches)
            register_flops(self.definition, by_name(rules.count_multiply_adds))
            register_sharding(self.definition, by_name(rules.name_modes))

    def register_gradient(self, differentiate: Differentiate) -> None:
        """Saves every argument and result. One that needs a gradient and gets none is an error."""

        def fill(
            arguments: Arguments, results: list[Tensor], gradients: list[Tensor | None]
        ) -> dict[str, Tensor]:
            pairs = zip(results, gradients, strict=True)
            filled = [torch.zeros_like(x) if given is None else given for x, given in pairs]
            return differentiate(arguments, results, filled)

        self._register_gradient(fill, saves_results=True)

    def register_gradient_by_arguments(self, differentiate: DifferentiateByArguments) -> None:
        """Saves no result, so that each may be freed or changed in place."""
        self._register_gradient(
            lambda arguments, _, gradients: differentiate(arguments, gradients), saves_results=False
        )

    def _register_gradient(
        self,
        differentiate: Callable[[Arguments, list[Tensor], list[Tensor | None]], dict[str, Tensor]],
        *,
        saves_results: bool,
    ) -> None:
        names = [name for name, _ in self._kinds]

        def save(ctx: FunctionCtx, inputs: tuple[object, ...], output: object) -> None:
            leaves, structure = tree_flatten((inputs, tree_leaves(output) if saves_results else []))
            # Autograd's own zeros would be no DTensors.
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*[x for x in leaves if isinstance(x, Tensor)])
            vars(ctx)["call"] = [Tensor if isinstance(x, Tensor) else x for x in leaves], structure

        def backward(ctx: BackwardCFunction, *gradients: object) -> tuple[object, ...]:
            leaves, structure = vars(ctx)["call"]
            saved = iter(ctx.saved_tensors)
            leaves = [next(saved) if x is Tensor else x for x in leaves]
            inputs, results = tree_unflatten(leaves, structure)
            arguments = dict(zip(names, inputs, strict=True))
            found = differentiate(arguments, results, tree_leaves(gradients))
            # The dispatcher leaves out the last arguments if they have their defaults.
            needs = dict(zip(names, ctx.needs_input_grad, strict=False))
            for name in needs.keys() - found.keys():
                if any(tree_leaves(needs[name])):
                    raise NotImplementedError(
                        f"{self.definition._name} has no gradient by '{name}'"
                    )
            return tuple(found.get(name, tree_map(lambda _: None, x)) for name, x in needs.items())

        self.definition.register_autograd(backward, setup_context=save)

    def call(self, arguments: Arguments) -> Any:
        """Takes from `arguments` those that the schema has."""
        values = {name: _convert(name, kind, arguments[name]) for name, kind in self._kinds}
        return self.definition(**values)
