"""Python objects of which only a part is known at compile time. They refuse to show the rest."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from truchet._language.context import active
from truchet._language.source import Refusal

SPREAD = "@spread"
"""The keyword under which `spread` takes the mapping that follows a call's `**`."""

_SCALAR = re.compile(r"a run-time ((i|u|f|bf|e)\d|range)")


class Description(str):
    """Text that shows a run-time scalar's type, where Python would have put its digits."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: str) -> Any:
        return Description("".join((self, other)))

    def __radd__(self, other: str) -> Any:
        return Description("".join((other, self)))


def _only_outside_kernels(method: Callable[..., Any]) -> Callable[..., Any]:
    def refusing(self: str, *arguments: Any, **keywords: Any) -> Any:
        if active():
            raise Refusal(
                f"the text {self!r} lacks a run-time value's digits, so it can only be shown; "
                "tr.print shows the value"
            )
        return method(self, *arguments, **keywords)

    return refusing


_READERS = "len iter getitem contains hash eq ne lt le gt ge mul rmul mod"
for _name in (*(f"__{name}__" for name in _READERS.split()), *vars(str)):
    if _name.strip("_") in _READERS.split() or not _name.startswith(("_", "encode", "maketrans")):
        setattr(Description, _name, _only_outside_kernels(getattr(str, _name)))


def formatted(text: Any) -> Any:
    return Description(text) if type(text) is str and _SCALAR.search(text) else text


def format_with(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return formatted(function(*arguments, **keywords))


def _refuse_order(*_: object) -> NoReturn:
    raise Refusal(
        "the order of this dictionary's keys depends on a run-time branch or loop; "
        "write them in one order on every path"
    )


class _UnorderedView:
    def __init__(self, view: Any) -> None:
        self.view = view

    def __len__(self) -> int:
        return len(self.view)

    def __contains__(self, item: object) -> bool:
        return item in self.view

    def __eq__(self, other: object) -> bool:
        return bool(self.view == _in_any_order(other))

    __iter__ = __reversed__ = _refuse_order


class UnorderedDict(dict[Any, Any]):
    """Chosen at run time among dictionaries that have the same keys in different orders."""

    __iter__ = __reversed__ = popitem = __repr__ = _refuse_order

    def keys(self) -> Any:
        return _UnorderedView(super().keys())

    def values(self) -> Any:
        return _UnorderedView(super().values())

    def items(self) -> Any:
        return _UnorderedView(super().items())

    def copy(self) -> UnorderedDict:
        return UnorderedDict(super().items())


def _in_any_order(items: Any) -> Any:
    if isinstance(items, UnorderedDict):
        return dict.keys(items)
    return items.view if isinstance(items, _UnorderedView) else items


def ignore_order(function: Callable[..., Any], /, *arguments: Iterable[Any], **options: Any) -> Any:
    """Calls a function such as `sorted`. With a key, the order would still break ties."""
    return function(*(arguments if "key" in options else map(_in_any_order, arguments)), **options)


def _call_spread(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    mapping = keywords.pop(SPREAD)
    if isinstance(mapping, UnorderedDict) and not isinstance(function, type):
        parameters = inspect.signature(function).parameters.values()
        if all(it.kind is not it.VAR_KEYWORD for it in parameters):
            mapping = dict(dict.items(mapping))
    return function(*arguments, **keywords, **mapping)


def spread(function: Callable[..., Any]) -> Callable[..., Any]:
    """Named parameters take their arguments in any order."""
    return functools.partial(_call_spread, function)
