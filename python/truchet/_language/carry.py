"""Moves what a name holds through device control flow.

Scalars, tiles and stages go through `truchet.variable`, one for each. Tuples, lists, dictionaries
and dataclasses are taken apart and rebuilt around them.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from truchet._language import aliases
from truchet._language.context import Region, Value, compute, current, emit, show
from truchet._language.dtypes import DType, i1
from truchet._language.facts import Facts
from truchet._language.opaque import UnorderedDict
from truchet._language.rings import Stage
from truchet._language.shapes import Shape
from truchet._language.snapshot import same
from truchet._language.values import (
    Held,
    Numeric,
    constant,
    is_number,
    natural_dtype,
    type_of,
    wrap,
)
from truchet._native.builder import Handle, Op


class Mismatch(Exception):
    """Two things that one name holds on different paths have no common run-time type."""

    def __init__(self, path: str, first: object, second: object) -> None:
        self.path, self.first, self.second = path, first, second

    def describe(self, name: str | None, one: str, other: str) -> str:
        first, second = show(self.first), show(self.second)
        if all(isinstance(x, Held | Stage) or is_number(x) for x in (self.first, self.second)):
            cure = "give both one type and shape"
            if is_number(self.first) and isinstance(self.second, Held):
                number, dtype, shape = self.first, self.second.dtype, self.second.shape
                start = f"tr.full({shape}, {number}, tr.{dtype})" if shape else ""
                cure = f"write {start or f'tr.{dtype}({number})'}"
        elif isinstance(self.first, Numeric):
            cure = "an accumulator is changed in place, and x[:] is its tile"
        elif isinstance(self.first, Value):
            cure = "a view cannot be chosen at run time, but its indices can"
        else:
            cure = "only scalars, tiles and stages can be chosen at run time"
        second = "another" if first == second else second
        subject = f"'{name}{self.path}'" if name else f"the result{self.path}"
        return f"{subject} is {first} {one} and {second} {other}; {cure}"


def _is_dict(thing: object) -> bool:
    return type(thing) in (dict, UnorderedDict)


def _members(thing: Any) -> dict[str, Any] | None:
    if isinstance(thing, tuple | list):
        items = {f"[{i}]": item for i, item in enumerate(thing)}
        return items | {"." + name: it for name, it in getattr(thing, "__dict__", {}).items()}
    if _is_dict(thing):
        items = {f"[{key!r}]": value for key, value in dict.items(thing)}
        return items if len(items) == len(thing) else None
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type | DType):
        fields = {
            field.name: getattr(thing, field.name, None) for field in dataclasses.fields(thing)
        }
        return {"." + name: it for name, it in (fields | getattr(thing, "__dict__", {})).items()}
    return None


def _rebuild(like: Any, members: dict[str, Any], is_ordered: bool = True) -> Any:
    items = [member for key, member in members.items() if key[0] == "["]
    if _is_dict(like):
        kind = type(like) if is_ordered else UnorderedDict
        return kind(zip(dict.keys(like), items, strict=True))
    result: Any
    if isinstance(like, tuple):
        # A constructor that is written in Python may take anything, and do anything with it.
        is_native = not isinstance(type(like).__new__, FunctionType)
        result = (type(like) if is_native else tuple).__new__(type(like), items)
    elif isinstance(like, list):
        result = list.__new__(type(like))
        list.extend(result, items)
    else:
        result = copy.copy(like)
    for key, member in members.items():
        if key[0] == ".":
            object.__setattr__(result, key[1:], member)
    return result


def _members_like(path: str, first: Any, members: dict[str, Any], other: Any) -> dict[str, Any]:
    theirs = _members(other)
    if _is_dict(first) and _is_dict(other):
        is_alike = dict.keys(first) == dict.keys(other)
    else:
        is_alike = type(other) is type(first)
    if not is_alike or theirs is None or theirs.keys() != members.keys():
        raise Mismatch(path, first, other)
    return theirs


def _walk(*things: Any, path: str = "") -> Iterator[tuple[str, tuple[Any, ...], bool]]:
    """The parts of things of one structure: a path, what each has there, and if that is a leaf."""
    members = _members(things[0])
    yield path, things, members is None
    if members is not None:
        rest = [_members_like(path, things[0], members, other) for other in things[1:]]
        for key, member in members.items():
            yield from _walk(member, *(theirs[key] for theirs in rest), path=path + key)


def _leaves(*things: Any) -> list[tuple[str, tuple[Any, ...]]]:
    return [(path, parts) for path, parts, is_leaf in _walk(*things) if is_leaf]


def map_leaves(function: Callable[[str, Any], Any], thing: Any, path: str = "") -> Any:
    """Rebuilds a thing round `function(path, leaf)`."""
    members = _members(thing)
    if members is None:
        return function(path, thing)
    results = {key: map_leaves(function, member, path + key) for key, member in members.items()}
    if all(results[key] is member for key, member in members.items()):
        return thing
    return _rebuild(thing, results)


def _has_order_of(first: Any, other: Any) -> bool:
    if not _is_dict(first):
        return True
    return type(other) is dict and list(dict.keys(first)) == list(other)


def merge_leaves(
    function: Callable[[str, Any, Any], Any],
    first: Any,
    second: Any,
    unchanged: Callable[[str, Any], bool] = lambda path, second: False,
    path: str = "",
) -> Any:
    """What stands for either of two things, given `function(path, leaf, leaf)`, which does so."""
    members = _members(first)
    if first is second or unchanged(path, second):
        return first
    if members is None:
        result = function(path, first, second)
    else:
        theirs = _members_like(path, first, members, second)
        results = {
            key: merge_leaves(function, member, theirs[key], unchanged, path + key)
            for key, member in members.items()
        }
        result = _rebuild(first, results, _has_order_of(first, second))
    if result is not first and result is not second:
        aliases.tracked().link(result, (first, second))
        _note_number(result, first, second)
    return result


def _note_number(result: object, *sources: object) -> None:
    if getattr(result, "dtype", None) is i1:
        numbers = [it for it in sources if is_number(it) and not isinstance(it, bool)]
        aliases.tracked().has_number_as_condition |= bool(numbers)


def is_reachable(thing: object) -> bool:
    """Whether every value in it comes from a region that is still open."""
    leaves = (leaf for _, (leaf,) in _leaves(thing))
    return not any(isinstance(leaf, Value) and leaf._region.closed_scope() for leaf in leaves)


def fits(thing: object, dtype: DType, shape: Shape) -> bool:
    """Whether a variable of this type can take it."""
    if isinstance(thing, Numeric):
        return thing.dtype is dtype and thing.shape == shape
    if not is_number(thing):
        return False
    if dtype.is_float:
        return True
    low, high = dtype._range
    return not natural_dtype(thing).is_float and low <= thing <= high  # type: ignore[operator]


def common_type(path: str, first: Any, second: Any) -> Any:
    """A stage, or else a dtype and a shape, that stands for both."""
    if isinstance(first, Stage) and isinstance(second, Stage):
        if all(getattr(first, key) == getattr(second, key) for key in ("_ring", "_holder", "_lag")):
            return first
    elif is_number(first) and is_number(second):
        return natural_dtype(first, second), ()
    else:
        for one, other in ((first, second), (second, first)):
            if isinstance(one, Numeric) and fits(other, one.dtype, one.shape):
                return one.dtype, one.shape
    raise Mismatch(path, first, second)


class Variable:
    """Declared where it is made. `kind` is as `common_type` gives it."""

    def __init__(self, kind: Any) -> None:
        trace = current()
        self.kind = kind
        self._type = trace.type("!truchet.stage") if isinstance(kind, Stage) else type_of(*kind)
        self._handle: Handle = compute(
            "truchet.variable", to=trace.builder.variable_type(self._type)
        )

    def set(self, thing: Any) -> Any:
        if isinstance(thing, Numeric):
            thing = thing._read()
        elif not isinstance(thing, Stage):
            thing = constant(thing, *self.kind)
        emit("truchet.set", self._handle, thing)
        return thing

    def get(self, facts: Facts | None = None) -> Value:
        handle = compute("truchet.get", self._handle, to=self._type)
        if isinstance(self.kind, Stage):
            return Stage(handle, self.kind._ring, self.kind._holder, self.kind._lag)
        dtype, shape = self.kind
        return wrap(handle, dtype, shape, facts)


def join(op: Op, first: tuple[Region | None, Any], second: tuple[Region, Any]) -> Any:
    """What a name holds after `op`, given what it holds at the end of two regions.

    A first region of None stands for the point just before the op.
    """
    trace = current()
    outer = trace.region

    def merge(path: str, a: Any, b: Any) -> Any:
        if same(a, b):
            return a
        with trace.revisit(outer, before=op):
            variable = Variable(common_type(path, a, b))
        stored = []
        for region, thing in ((first[0], a), (second[0], b)):
            with trace.revisit(region or outer, before=None if region else op):
                stored.append(variable.set(thing))
        if isinstance(a, Stage):
            return variable.get()
        low, high = min(x._facts.low for x in stored), max(x._facts.high for x in stored)
        return variable.get(Facts.between(low, high))

    if first[1] is second[1]:
        return first[1]
    for path, (a, b) in _leaves(first[1], second[1]):
        if not same(a, b):
            common_type(path, a, b)
    return merge_leaves(merge, first[1], second[1])


class Carried:
    """A name that one trip of a loop assigns and the next reads."""

    def __init__(self, initial: Any) -> None:
        """Made before the loop."""
        self._initial = initial
        self._variables: dict[str, Variable] = {}
        self.is_reordered = False
        """Whether a trip leaves a dictionary's keys in another order than it found them in."""
        self._tops: dict[str, Any] = {}
        """What a trip starts with, by path."""
        for path, (leaf,) in _leaves(initial):
            if isinstance(leaf, Held | Stage) or is_number(leaf):
                self._variables[path] = Variable(common_type(path, leaf, leaf))
                self._variables[path].set(leaf)

    def _begin(self, path: str, initial: Any) -> Any:
        members = _members(initial)
        top = initial
        if path in self._variables:
            top = self._variables[path].get()
        elif members is not None:
            tops = {key: self._begin(path + key, member) for key, member in members.items()}
            if not path or any(tops[key] is not member for key, member in members.items()):
                top = _rebuild(initial, tops)
        if top is not initial:
            aliases.tracked().link(top, [initial], is_open=True)
        self._tops[path] = top
        return top

    def begin_trip(self) -> Any:
        return self._begin("", self._initial)

    def end_trip(self, final: Any) -> None:
        self._final = final
        for path, (initial, part), is_leaf in list(_walk(self._initial, final)):
            top = self._tops[path]
            if top is not initial:
                aliases.tracked().link(top, [part])
            if is_leaf and not same(top, part):
                self._write(path, initial, part)
            elif part is not top and not _has_order_of(initial, part):
                self.is_reordered |= type(top) is dict

    def _write(self, path: str, initial: Any, leaf: Any) -> None:
        variable = self._variables.get(path)
        if variable is None:
            raise Mismatch(path, initial, leaf)
        if isinstance(variable.kind, Stage):
            common_type(path, initial, leaf)
        elif not fits(leaf, *variable.kind):
            raise Mismatch(path, initial, leaf)
        variable.set(leaf)

    def after(self) -> Any:
        def read(path: str, initial: Any, final: Any) -> Any:
            return self._variables[path].get() if path in self._variables else initial

        def unchanged(path: str, final: Any) -> bool:
            return final is self._tops[path]

        return merge_leaves(read, self._initial, self._final, unchanged)
