"""`is`, and the patterns of `match`, which Python decides without asking the operands."""

from __future__ import annotations

from typing import Any

from truchet._language import aliases
from truchet._language.context import active, show
from truchet._language.dtypes import i1
from truchet._language.schedule import Range
from truchet._language.source import Refusal
from truchet._language.values import Scalar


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
        # A choice between True and 5 is an i32, and one between 1 and 0.5 an f32.
        is_mixed = kinds <= {bool, int, float} and any(map(aliases.tracked().is_copy, scalars))
        is_unknown = len(kinds) == 1 or is_mixed
    if is_unknown:
        raise Refusal(
            f"whether {show(a)} is {show(b)} is known only at run time; compare numbers with =="
        )
    return False


def check_equality(a: object, b: object) -> None:
    """Without an `__eq__` of its own, an object is equal only to itself."""
    if type(a).__eq__ is object.__eq__:
        identical(a, b)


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
