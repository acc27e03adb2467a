"""Notices changes to Python objects.

The body of a run-time branch or loop is traced once, however often the device runs it. A change
that it makes to a list or an attribute would therefore hold on every path and for one trip.
"""

import collections
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from truchet._language.context import Value
from truchet._language.source import Refusal, is_authored

MISSING = object()
_ATOMS = (int, float, complex, str, bytes, range, type(None))

Parts = list[tuple[Any, Any]]


def _is_authored_module(module: object) -> bool:
    file = getattr(module, "__file__", None)
    name = getattr(module, "__name__", "")
    return is_authored(file) and name != "truchet" if file else name == "__main__"


def _is_authored_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or _is_authored_module(module)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _function_parts(function: FunctionType) -> Parts:
    """Named, unlike other parts, as the function's own code would name them."""
    code, scope = function.__code__, function.__globals__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    parts: Parts = [(name, _contents(cell)) for name, cell in cells if name.isidentifier()]
    if is_authored(code.co_filename):
        parts += [(name, scope[name]) for name in _global_names(code) if name in scope]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        parts += [(f"a default of {code.co_name}", default) for default in defaults]
        return parts + list(vars(function).items())
    return [part for part in parts if isinstance(part[1], FunctionType)]


def _parts(thing: Any) -> Parts:
    """What an object holds, each under the key that leads to it."""
    if isinstance(thing, FunctionType):
        return _function_parts(thing)
    if isinstance(thing, MethodType):
        return [(".__self__", thing.__self__), (".__func__", thing.__func__)]
    if isinstance(thing, list | tuple | collections.deque):
        return list(enumerate(thing))
    if isinstance(thing, dict):
        return [((key,), value) for key, value in thing.items()]
    if isinstance(thing, set):
        return [("", item) for item in thing]
    if isinstance(thing, GeneratorType):
        frame = thing.gi_frame
        return [("", frame.f_lasti), *frame.f_locals.items()] if frame else []
    if isinstance(thing, Iterator) and not _is_authored_class(type(thing)):
        return [("", operator.length_hint(thing)), ("", repr(thing))]
    if isinstance(thing, type | ModuleType):
        own = _is_authored_class(thing) if isinstance(thing, type) else _is_authored_module(thing)
        return [("." + k, v) for k, v in vars(thing).items() if own and not k.startswith("__")]
    if isinstance(thing, SimpleNamespace) or _is_authored_class(type(thing)):
        slots = [name for kind in type(thing).__mro__ for name in getattr(kind, "__slots__", ())]
        members = {name: getattr(thing, name, MISSING) for name in slots}
        members |= getattr(thing, "__dict__", {})
        return [("." + name, value) for name, value in members.items()] + [("", type(thing))]
    try:
        return [("", bytes(memoryview(thing)))]
    except (TypeError, ValueError):
        return [("", getattr(thing, "__self__", None))]


def same(a: object, b: object) -> bool:
    """Whether nothing that a kernel does could tell two things apart."""
    return a is b or (type(a) is type(b) and isinstance(a, _ATOMS) and repr(a) == repr(b))


def _path(owner: str, key: Any) -> str:
    if isinstance(key, str):
        return owner + key if not key or key[0] == "." else key
    return f"{owner}[{key[0]!r}]" if isinstance(key, tuple) else f"{owner}[{key}]"


class Guard:
    """Remembers all that can be reached from the names that some code mentions."""

    def __init__(
        self,
        frame: FrameType,
        mentioned: Iterable[str],
        assigned: Mapping[str, object],
        carried: Mapping[str, object],
    ) -> None:
        """The code may rebind the names in `assigned`. A loop starts some as in `carried`."""
        self._frame = frame
        self._names = [name for name in mentioned if name not in assigned]
        self._values = self._read()
        self._records: list[tuple[str, object, Parts, set[str]]] = []
        seen = set()
        pending = [*self._values, *assigned.items(), *carried.items()][::-1]
        while pending:
            path, thing = pending.pop()
            if isinstance(thing, (Value, *_ATOMS)) or id(thing) in seen:
                continue
            seen.add(id(thing))
            parts = _parts(thing)
            free = thing.__code__.co_freevars if isinstance(thing, FunctionType) else ()
            self._records.append((path, thing, parts, assigned.keys() & free))
            pending += [(_path(path, key), part) for key, part in reversed(parts)]

    def _read(self) -> Parts:
        scope, outer = self._frame.f_locals, self._frame.f_globals
        return [(name, scope.get(name, outer.get(name, MISSING))) for name in self._names]

    def _changes(self) -> Iterator[str]:
        for (name, old), (_, new) in zip(self._values, self._read(), strict=True):
            if not same(old, new):
                yield name
        for path, thing, before, rebound in self._records:
            now = _parts(thing)
            if len(now) != len(before):
                yield path
            for (key, old), (new_key, new) in zip(before, now, strict=False):
                if isinstance(key, tuple) and not same(key[0], new_key[0]):
                    yield path
                if not same(old, new) and not (rebound and key in rebound):
                    yield _path(path, key)

    def check(self, kind: str) -> None:
        if name := next(self._changes(), None):
            raise Refusal(
                f"'{name}' is changed under a run-time {kind}, whose body Python runs only once; "
                "assign a new value to a local name instead"
            )
