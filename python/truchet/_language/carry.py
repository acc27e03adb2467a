"""Moves what a name holds through device control flow.

Scalars, tiles and stages go through `truchet.variable`, one for each. Tuples, lists, dictionaries
and dataclasses are taken apart and rebuilt around them.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from truchet._language.context import Region, Value, compute, current, emit, show
from truchet._language.dtypes import DType
from truchet._language.facts import Facts
from truchet._language.rings import Stage
from truchet._language.snapshot import same
from truchet._language.values import (
    Held,
    Numeric,
    Shape,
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


def _members(thing: Any) -> dict[str, Any] | None:
    if isinstance(thing, tuple | list):
        return {f"[{i}]": item for i, item in enumerate(thing)}
    if type(thing) is dict:
        return {f"[{key!r}]": value for key, value in thing.items()}
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type | DType):
        fields = {
            field.name: getattr(thing, field.name, None) for field in dataclasses.fields(thing)
        }
        return {"." + name: it for name, it in (fields | getattr(thing, "__dict__", {})).items()}
    return None


def _rebuild(like: Any, members: dict[str, Any]) -> Any:
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))(members.values())
    if type(like) is dict:
        return dict(zip(like, members.values(), strict=True))
    result = copy.copy(like)
    for key, member in members.items():
        object.__setattr__(result, key.removeprefix("."), member)
    return result


def map_leaves(function: Callable[..., Any], first: Any, *others: Any, path: str = "") -> Any:
    """Calls `function(path, *leaves)` over things of one structure, and rebuilds the first."""
    members = _members(first)
    if members is None:
        return function(path, first, *others)
    rest = []
    for other in others:
        theirs = _members(other)
        if type(other) is not type(first) or theirs is None or theirs.keys() != members.keys():
            raise Mismatch(path, first, other)
        rest.append(theirs)
    results = {
        key: map_leaves(function, member, *(theirs[key] for theirs in rest), path=path + key)
        for key, member in members.items()
    }
    if all(results[key] is member for key, member in members.items()):
        return first
    return _rebuild(first, results)


def is_reachable(thing: object) -> bool:
    """Whether every value in it comes from a region that is still open."""
    closed = []

    def visit(path: str, leaf: object) -> object:
        if isinstance(leaf, Value) and leaf._region.closed_scope():
            closed.append(leaf)
        return leaf

    map_leaves(visit, thing)
    return not closed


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

    def check(path: str, a: Any, b: Any) -> Any:
        if not same(a, b):
            common_type(path, a, b)
        return a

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
    map_leaves(check, first[1], second[1])
    return map_leaves(merge, first[1], second[1])


class Carried:
    """A name that one trip of a loop assigns and the next reads."""

    def __init__(self, initial: Any) -> None:
        """Made before the loop."""
        self._initial = initial
        self._variables: dict[str, Variable] = {}
        self._changed: set[str] = set()
        map_leaves(self._declare, initial)

    def _declare(self, path: str, leaf: Any) -> Any:
        if isinstance(leaf, Held | Stage) or is_number(leaf):
            self._variables[path] = Variable(common_type(path, leaf, leaf))
            self._variables[path].set(leaf)
        return leaf

    def begin_trip(self) -> Any:
        def read(path: str, leaf: Any) -> Any:
            return self._variables[path].get() if path in self._variables else leaf

        self._top = map_leaves(read, self._initial)
        return self._top

    def end_trip(self, final: Any) -> None:
        def write(path: str, initial: Any, top: Any, leaf: Any) -> Any:
            if same(top, leaf):
                return initial
            variable = self._variables.get(path)
            if variable is None:
                raise Mismatch(path, initial, leaf)
            if isinstance(variable.kind, Stage):
                common_type(path, initial, leaf)
            elif not fits(leaf, *variable.kind):
                raise Mismatch(path, initial, leaf)
            variable.set(leaf)
            self._changed.add(path)
            return initial

        map_leaves(write, self._initial, self._top, final)

    def after(self) -> Any:
        def read(path: str, leaf: Any) -> Any:
            return self._variables[path].get() if path in self._changed else leaf

        return map_leaves(read, self._initial)
