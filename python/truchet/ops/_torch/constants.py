"""Runs a function of compile-time objects while `torch.compile` traces, rather than tracing it.

The compiled code is used again only while those objects have the same content. Dynamo has no public
way to say so: it tells two closures of one function apart only if it traces them.
"""

import copy
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables.base import VariableTracker
from torch._guards import Guard
from torch.fx.experimental.symbolic_shapes import guard_scalar

from truchet.ops._names import digest

_Result = TypeVar("_Result")


class _Met(NamedTuple):
    value: object
    """The real object, if it exists outside the compiled code."""
    assigned: tuple[str, ...]
    """The attributes that the compiled code has set."""


_met: list[_Met] = []
"""The objects of the call that is being traced. Dynamo traces under a lock."""


def _guard_content(builder: GuardBuilder, guard: Guard) -> None:
    expected = digest(builder.get(guard))
    builder.get_guard_manager(guard).add_lambda_guard(
        lambda value: digest(value) == expected, [f"the content of {guard.name}"], guard.user_stack
    )


def _meet(context: ComptimeContext) -> None:
    """Runs at trace time, on the caller's `x`."""
    variable = context.get_local("x")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    graph = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    value = None
    if variable.source is not None and not _is_new(variable):
        install_guard(variable.source.make_guard(_guard_content))
        scope = {"L": graph.local_scope, "G": graph.global_scope}
        value = variable.source.get_value(scope, {}, weakref.WeakKeyDictionary())
    _met.append(_Met(value, tuple(graph.side_effects.store_attr_mutations.get(variable, ()))))


def _is_new(variable: VariableTracker) -> bool:
    return isinstance(variable.mutation_type, torch._dynamo.variables.base.AttributeMutationNew)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _describe_last() -> tuple[int | None, tuple[str, ...]]:
    value, assigned = _met[-1]
    return None if value is None else len(_met) - 1, assigned


def _take_apart(x: Any) -> tuple[Any, ...]:
    """Constants that `torch.compile` can hand to `_evaluate`. If one changes, it traces again."""
    if x is None or isinstance(x, str):
        return "value", x
    if isinstance(x, int | float):
        return "value", guard_scalar(x)
    if type(x) in (tuple, list):
        return "items", tuple(_take_apart(item) for item in x), type(x)
    if isinstance(x, torch.Tensor):
        raise TypeError("under torch.compile an op's options must be plain numbers, not tensors")
    comptime(_meet)
    index, assigned = _describe_last()
    values = _take_apart([getattr(x, name) for name in assigned])
    if index is not None:
        return "met", index, assigned, values
    if isinstance(x, (type, types.FunctionType, types.MethodType, functools.partial)):
        return "value", x
    return "new", _take_apart(type(x)), assigned, values


def _put_together(kind: str, content: Any, *rest: Any) -> Any:
    if kind == "value":
        return content
    if kind == "items":
        return rest[0](_put_together(*item) for item in content)
    assigned, values = rest
    if kind == "new":
        x = object.__new__(_put_together(*content))
    else:
        x = copy.copy(_met[content].value) if assigned else _met[content].value
    for name, value in zip(assigned, _put_together(*values), strict=True):
        object.__setattr__(x, name, value)
    return x


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _evaluate(function: Callable[..., object], parts: tuple[Any, ...]) -> Any:
    arguments = _put_together(*parts)
    _met.clear()
    return function(*arguments)


def evaluate(function: Callable[..., _Result], *arguments: object) -> _Result:
    if torch.compiler.is_dynamo_compiling():
        result: _Result = _evaluate(function, _take_apart(arguments))
        return result
    return function(*arguments)
