"""Defines a custom op from a schema, such that no derivative is lost without an error."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef
from torch.autograd import forward_ad

from truchet.ops._arguments import get_index, get_number

Arguments = dict[str, Any]
"""Of one call, by name."""


def is_recorded(values: Iterable[object]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in values
    )


def refuse_gradients(op: str, arguments: Arguments) -> None:
    for name, x in arguments.items():
        if is_recorded([x]):
            raise NotImplementedError(
                f"argument '{name}' requires a gradient, but {op} has no backward pass; "
                "call it under torch.no_grad()"
            )


def guard_derivatives(op: CustomOpDef) -> None:
    """PyTorch drops a custom op's tangents, and the gradients of what it writes in place."""
    schema = op._opoverload._schema
    names = [argument.name for argument in schema.arguments]

    def guard(key: str) -> None:
        kernel = torch.library.get_kernel(op._opoverload, key)

        def run(keys: torch.DispatchKeySet, *values: object, **options: object) -> object:
            arguments = dict(zip(names, values, strict=False))
            for name, x in arguments.items():
                if isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None:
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
    if "Tensor" in kind and not isinstance(value, Tensor):
        raise TypeError(
            f"argument '{name}' is a {type(value).__name__}, but must be a torch.Tensor"
        )
    if "bool" in kind:
        return bool(value)
    if "float" in kind and not isinstance(value, float):
        return get_number(value, name)
    if "int" in kind and type(value) not in (int, torch.SymInt):
        return get_index(value, name)
    return value


class CustomOp:
    """`run` and its fake form, `allocate`, take the schema's arguments by name.

    Until `definition.register_autograd` is called, a gradient that reaches the op is an error.
    """

    def __init__(
        self, name: str, schema: str, run: Callable[..., object], allocate: Callable[..., object]
    ) -> None:
        declared = torch._C.parse_schema(name + schema).arguments
        self._kinds = tuple((x.name, str(x.real_type)) for x in declared)
        names = [x.name for x in declared]
        # The dispatcher leaves out the arguments that have their defaults.
        defaults = {x.name: x.default_value for x in declared if x.has_default_value()}

        def by_name(function: Callable[..., object]) -> Callable[..., object]:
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

    def call(self, arguments: Arguments) -> Any:
        """Takes from `arguments` those that the schema has."""
        values = {name: _convert(name, kind, arguments[name]) for name, kind in self._kinds}
        return self.definition(**values)
