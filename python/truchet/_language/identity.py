"""`is`, and the patterns of `match`, which Python decides without asking the operands."""

from __future__ import annotations

import collections
import dataclasses
import numbers
from typing import Any

from truchet._language import aliases
from truchet._language.context import active, show
from truchet._language.dtypes import i1
from truchet._language.schedule import Range
from truchet._language.source import Refusal
from truchet._language.values import Scalar

_CONTAINERS = (tuple, list, collections.deque, set, frozenset, dict)
SEARCHES = {"count", "index", "remove", "discard", "add", "get", "pop", "setdefault"}
"""The methods by which a container compares its members with their first argument."""


def _python_type(thing: object) -> type:
    if isinstance(thing, Scalar):
        return bool if thing.dtype is i1 else float if thing.dtype.is_float else int
    return range if isinstance(thing, Range) else type(thing)


def identical(a: Any, b: Any) -> Any:
    if a is b or a is None or b is None or not active():
        return a is b
    scalars = [it for it in (a, b) if isinstance(it, Scalar)]
    kinds = {_python_type(a), _python_type(b)}
    if not scalars:
        is_unknown = aliases.may_be_one(a, b)
    elif kinds == {bool} and not aliases.tracked().has_number_as_condition:
        return a == b
    else:
        # A choice between True and 5, or among an IntEnum's members, is an i32.
        are_numbers = all(issubclass(kind, numbers.Real) for kind in kinds)
        is_mixed = are_numbers and any(map(aliases.tracked().is_copy, scalars))
        is_unknown = len(kinds) == 1 or is_mixed
    if is_unknown:
        raise Refusal(
            f"whether {show(a)} is {show(b)} is known only at run time; compare numbers with =="
        )
    return False


def check_equality(a: Any, b: Any) -> None:
    """Without an `__eq__` of its own, an object is equal only to itself."""
    equality: object = type(a).__eq__
    if equality is object.__eq__:
        identical(a, b)
    elif type(a) in (tuple, list) and type(b) is type(a) and a is not b:
        for pair in zip(a, b, strict=False):
            check_equality(*pair)


def check_search(item: object, container: Any) -> None:
    """Of the objects that the device can choose, only a dataclass's may lack an `__eq__`."""
    if dataclasses.is_dataclass(item) and type(container) in _CONTAINERS:
        for member in container:
            check_equality(item, member)


def search(method: Any, /, *arguments: object, **keywords: object) -> object:
    """Calls one of the `SEARCHES`."""
    if arguments:
        check_search(arguments[0], method.__self__)
    return method(*arguments, **keywords)


def equal(a: Any, b: Any) -> Any:
    check_equality(a, b)
    return a == b


def unequal(a: Any, b: Any) -> Any:
    check_equality(a, b)
    return a != b


class _Pattern(type):
    """Of a class that stands in a `case` for a constant or for one of Python's own classes."""

    meaning: Any

    def __instancecheck__(cls, subject: object) -> bool:
        if isinstance(cls.meaning, bool):
            matches = identical(subject, cls.meaning)
        elif isinstance(subject, Scalar | Range):
            matches = issubclass(_python_type(subject), cls.meaning) and subject
        else:
            matches = isinstance(subject, cls.meaning)
        if not isinstance(matches, bool):
            raise Refusal(f"`match` cannot choose a case by {show(subject)}; use if and elif")
        return matches


PATTERNS: dict[object, str] = {
    it: f"case_{getattr(it, '__name__', it)}" for it in (True, False, bool, int, float, range)
}
"""The names of the stand-ins in this module."""

for _meaning, _name in PATTERNS.items():
    # Like int, a subclass of it takes one positional pattern, for the subject itself.
    globals()[_name] = _Pattern(_name, (int,), {"meaning": _meaning})
