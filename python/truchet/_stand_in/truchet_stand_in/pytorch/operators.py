"""An ATen op's schema, and its arguments by name."""

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import torch
from torch import Tensor

Arguments = dict[str, object]
Nest = TypeVar("Nest")
"""A tensor, or a list, tuple or dictionary that may hold some."""


class Operator:
    def __init__(self, overload: str) -> None:
        name, _, variant = overload.partition(".")
        self.op: torch._ops.OpOverload = getattr(
            getattr(torch.ops.aten, name), variant or "default"
        )
        self.overload = overload
        self.family = name.removesuffix("_")
        """The name that the op shares with its in-place and `out=` forms."""
        parameters = self.op._schema.arguments
        self.parameters = [parameter.name for parameter in parameters]
        self.tensors = [x.name for x in parameters if isinstance(x.type, torch.TensorType)]
        self.outs = [parameter.name for parameter in parameters if parameter.is_out]
        self.written = [parameter.name for parameter in parameters if parameter.is_write]
        self.returns_written = all(result.is_write for result in self.op._schema.returns)
        """Whether the op makes no new result."""

    def get_written_results(self, arguments: Arguments) -> object:
        """What an in-place or `out=` form returns."""
        count = len(self.op._schema.returns)
        results = tuple(arguments[name] for name in (self.outs or self.written)[:count])
        return results[0] if count == 1 else results or None


def map_tensors(function: Callable[[Tensor], Tensor], nest: Nest) -> Nest:
    if isinstance(nest, Tensor):
        return cast(Nest, function(nest))
    if isinstance(nest, dict):
        return cast(Nest, {name: map_tensors(function, x) for name, x in nest.items()})
    if isinstance(nest, list):
        return cast(Nest, [map_tensors(function, x) for x in nest])
    if isinstance(nest, tuple):
        return cast(Nest, tuple(map_tensors(function, x) for x in nest))
    return nest


def list_tensors(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, dict | list | tuple):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from list_tensors(item)


def pair_tensors(first: object, second: object) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(list_tensors(first), list_tensors(second), strict=True)


def resize_like(tensor: Tensor, model: Tensor) -> None:
    """Gives an `out=` tensor the shape and order that the op chose, unless it has that shape."""
    if tensor.shape != model.shape:
        strides = torch.empty_like(model, device="meta").stride()
        tensor.resize_(model.shape).as_strided_(model.shape, strides)
