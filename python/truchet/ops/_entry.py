"""Makes a public op of a function that checks, allocates and launches.

The function's signature is the op's only description. A call goes to the function or to a replay
of it, unless PyTorch has to see it. Then it goes to a custom op, which calls the same function.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from numbers import Real
from typing import ParamSpec, TypeVar

from truchet._advice import suggest
from truchet.ops._arguments import Distributed, Refused
from truchet.ops._replay import Replays

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _is_watched(values: Iterable[object]) -> bool:
    """Whether PyTorch is tracing, transforming, casting or differentiating a call on these."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    tensor, has_tensors = torch.Tensor, False
    for x in values:
        if isinstance(x, tensor):
            # Fake and functional tensors are subclasses.
            if type(x) is not tensor and type(x) is not torch.nn.Parameter:
                return True
            if x.is_meta or (x.requires_grad and torch.is_grad_enabled()):
                return True
            if x.dtype is torch.float32 and torch._C._is_any_autocast_enabled():
                return True
            has_tensors = True
        elif isinstance(x, (tuple, list)) and _is_watched(x):
            return True
    return has_tensors and bool(
        torch.compiler.is_dynamo_compiling()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _check_off(name: str, value: object, off: object) -> None:
    if value is not None and (off is None or not isinstance(value, Real) or value != off):
        raise ValueError(f"argument '{name}' is not supported, so it must be {off}")


def make_entry(
    function: Callable[_Parameters, _Result], *, is_custom_op: bool = False
) -> Callable[_Parameters, _Result]:
    """With `is_custom_op`, every call goes through PyTorch."""
    op, parameters = function.__name__, inspect.signature(function).parameters.values()
    names = frozenset(p.name for p in parameters)
    positional = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
    refused = {p.name: p.default for p in parameters if p.annotation is Refused}
    distributed = tuple(p.name for p in parameters if p.annotation is Distributed)
    defaults = {
        p.name: p.default for p in parameters if p.default is not p.empty and p.name not in refused
    }
    replays = Replays(function)

    def check(keywords: dict[str, object]) -> None:
        for name, value in keywords.items():
            if name not in names:
                raise TypeError(f"{op} has no argument '{name}'; {suggest(name, sorted(names))}")
            if name in refused:
                _check_off(name, value, refused[name])

    def bind(arguments: tuple[object, ...], keywords: dict[str, object]) -> dict[str, object]:
        """As `Signature.bind` does, in a way that `torch.compile` follows."""
        if len(arguments) > len(positional):
            raise TypeError(f"{op} takes at most {len(positional)} arguments by position")
        given = dict(zip(positional, arguments, strict=False))
        for name in positional:
            if name in given and name in keywords:
                raise TypeError(f"{op} got two values for the argument '{name}'")
            if name not in given and name not in keywords and name not in defaults:
                raise TypeError(f"{op} needs the argument '{name}'")
        return {**defaults, **given, **keywords}

    def is_distributed(arguments: tuple[object, ...], keywords: dict[str, object]) -> bool:
        for name in distributed:
            place = positional.index(name) if name in positional else len(arguments)
            if (arguments[place] if place < len(arguments) else keywords.get(name)) is not None:
                return True
        return False

    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        values: tuple[object, ...] = arguments
        if keywords:
            check(keywords)
            values = (*arguments, *keywords.values())
        if (
            is_custom_op
            or _is_watched(values)
            or (distributed and is_distributed(arguments, keywords))
        ):
            from truchet.ops._torch import dispatch

            result: _Result = dispatch(op, bind(arguments, keywords))
            return result
        return replays.call(arguments, keywords)

    # torch.compile keeps, and limits, its compilations for each code object.
    call.__code__ = call.__code__.replace(co_name=op)
    functools.update_wrapper(call, function)
    call.__module__ = "truchet.torch" if is_custom_op else "truchet.ops"
    return call
