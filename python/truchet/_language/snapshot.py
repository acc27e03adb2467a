"""Notices changes to Python objects.

The body of a run-time branch or loop is traced once, however often the device runs it. A change
that it makes to a list or an attribute would therefore hold on every path and for one trip.
"""

import collections
import contextvars
import functools
import gc
import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import (
    AsyncGeneratorType,
    CellType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from truchet._language.context import Value
from truchet._language.source import Refusal, is_authored, remember_by_code

MISSING = object()
_ATOMS = (bool, int, float, complex, str, bytes, range, type(None))
_FRAMES = {GeneratorType: "gi", CoroutineType: "cr", AsyncGeneratorType: "ag"}
_HOLDERS = {
    *("builtins", "types", "collections", "collections.abc", "contextlib", "operator", "argparse"),
    *("queue", "_queue", "_thread", "weakref", "string"),
}
"""The modules whose objects hold the author's. Others, such as a logger, change only caches."""

Parts = list[tuple[Any, Any]]


def _is_authored_module(module: object) -> bool:
    file = getattr(module, "__file__", None)
    name = getattr(module, "__name__", "")
    return is_authored(file) and name != "truchet" if file else name == "__main__"


def _is_authored_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or _is_authored_module(module)


@remember_by_code
def _global_names(code: CodeType) -> tuple[str, ...]:
    nested = (it for it in code.co_consts if type(it) is CodeType)
    names = *code.co_names, *(name for it in nested for name in _global_names(it))
    return tuple(dict.fromkeys(names))


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _function_parts(function: FunctionType) -> Parts:
    """Named, unlike other parts, as the function's own code would name them."""
    code, scope = function.__code__, function.__globals__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    # Lazy annotations close over their class's namespace, in which Python keeps caches.
    parts: Parts = [
        (name, _contents(cell))
        for name, cell in cells
        if name.isidentifier() and name != "__classdict__"
    ]
    if is_authored(code.co_filename):
        parts += [(name, scope[name]) for name in _global_names(code) if name in scope]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        parts += [(f"a default of {code.co_name}", default) for default in defaults]
        return parts + list(vars(function).items())
    return [part for part in parts if isinstance(part[1], FunctionType)]


def _attributes(thing: object) -> Parts:
    members = dict(getattr(thing, "__dict__", {}))
    for kind in type(thing).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                members[name] = getattr(thing, name, MISSING)
    return [("." + name, value) for name, value in members.items()]


def _referents(thing: object) -> Parts:
    return [("", it) for it in gc.get_referents(thing) if not isinstance(it, type)]


def _suspended_parts(thing: object, prefix: str) -> Parts:
    """Of a generator or a coroutine. The iterators of its loops have no names."""
    frame = getattr(thing, prefix + "_frame")
    if not frame or getattr(thing, prefix + "_running"):
        return []
    scope = frame.f_locals
    hidden = [part for part in _referents(thing) if part[1] is not scope and part[1] is not frame]
    return [("", frame.f_lasti), *hidden]


def _iterator_parts(thing: object) -> Parts:
    """One that is written in C shows its position nowhere but in its own memory."""
    import ctypes

    native = next(kind for kind in type(thing).__mro__ if not _is_authored_class(kind))
    header = object.__basicsize__
    if isinstance(getattr(native, "__next__", None), FunctionType | None):
        return _attributes(thing)
    state = ctypes.string_at(id(thing) + header, native.__basicsize__ - header)
    return [*_attributes(thing), ("", state), *_referents(thing)]


def _namespace_parts(thing: type | ModuleType) -> Parts:
    if isinstance(thing, ModuleType):
        own, bases = _is_authored_module(thing), []
        if thing.__name__ == "random":
            return [("", thing.random)]
    else:
        own, bases = _is_authored_class(thing), [("", base) for base in thing.__bases__]
    if not own:
        return []
    members = vars(thing).items()
    return bases + [("." + k, v) for k, v in members if k[:2] != "__" or type(v) is FunctionType]


def _library_parts(thing: Any) -> Parts:
    """What an object holds by virtue of a class that is not the author's."""
    if isinstance(thing, list | tuple | collections.deque):
        return list(enumerate(thing))
    if isinstance(thing, dict):
        items = thing.items() if isinstance(thing, collections.OrderedDict) else dict.items(thing)
        return [((key,), value) for key, value in items]
    if isinstance(thing, set | frozenset):
        return [("", item) for item in thing]
    if isinstance(thing, functools.partial):
        return [(".func", thing.func), (".args", thing.args), (".keywords", thing.keywords)]
    if isinstance(thing, contextvars.ContextVar):
        return [(".get()", thing.get(MISSING))]
    if isinstance(thing, io.IOBase) and (thing.closed or not thing.readable()):
        return []
    if isinstance(thing, Iterator):
        return _iterator_parts(thing)
    modules = [kind.__module__ for kind in type(thing).__mro__[:-1]]
    if "random" in modules:
        return [("", hash(thing.getstate()))]
    if any(module.startswith("numpy.random") for module in modules):
        return [("", repr(thing.__reduce__()[2:])), ("", repr(_bit_state(thing)))]
    if "numpy" in modules and hasattr(thing, "flat"):
        # A buffer hides the objects in an array, and cannot hold the types of ml_dtypes.
        return list(enumerate(thing.flat)) if thing.dtype == object else [("", thing.tobytes())]
    if "torch" in modules and hasattr(thing, "_version"):
        return [("", thing._version)]
    try:
        return [("", bytes(memoryview(thing)))]
    except (TypeError, ValueError):
        pass
    if _HOLDERS.isdisjoint(modules) or isinstance(thing, FrameType | CodeType):
        return [("", getattr(thing, "__dict__", {}).get("__wrapped__"))]
    return _attributes(thing) or _referents(thing)


def _bit_state(generator: object) -> object:
    return getattr(getattr(generator, "bit_generator", None), "state", None)


def parts_of(thing: Any) -> Parts:
    """What an object holds, each under the key that leads to it."""
    kind = type(thing)
    if kind is list or kind is tuple:
        return list(enumerate(thing))
    if kind is FunctionType:
        return _function_parts(thing)
    if kind is MethodType:
        return [(".__self__", thing.__self__), (".__func__", thing.__func__)]
    if kind is CellType:
        return [("", _contents(thing))]
    if kind in _FRAMES:
        return _suspended_parts(thing, _FRAMES[kind])
    if isinstance(thing, type | ModuleType):
        return _namespace_parts(thing)
    if not _is_authored_class(kind):
        is_own = kind.__module__.startswith("truchet.") and not isinstance(thing, dict)
        return [] if is_own else _library_parts(thing)
    is_plain = all(map(_is_authored_class, kind.__mro__[1:-1]))
    return [*_attributes(thing), ("", kind), *([] if is_plain else _library_parts(thing))]


def same(a: object, b: object) -> bool:
    """Whether nothing that a kernel does could tell two things apart."""
    return a is b or (type(a) is type(b) and isinstance(a, _ATOMS) and repr(a) == repr(b))


def _path(owner: str, key: Any) -> str:
    if isinstance(key, str):
        return owner + key if not key or key[0] == "." else key
    return f"{owner}[{key[0]!r}]" if isinstance(key, tuple) else f"{owner}[{key}]"


def _same_key(a: Any, b: Any) -> bool:
    return same(a[0], b[0]) if isinstance(a, tuple) and isinstance(b, tuple) else bool(a == b)


def differ(before: Parts, now: Parts) -> bool:
    if len(before) != len(now):
        return True
    for (old_key, old), (key, new) in zip(before, now, strict=True):
        if not ((old is new or same(old, new)) and (old_key is key or _same_key(old_key, key))):
            return True
    return False


def look_up(frame: FrameType, names: Iterable[str]) -> Parts:
    scope, outer = frame.f_locals, frame.f_globals
    return [(name, scope.get(name, outer.get(name, MISSING))) for name in names]


def reach(roots: Parts) -> Iterator[tuple[str, object, Parts]]:
    """Each Python object that these lead to, with a path to it and its parts."""
    seen: dict[int, object] = {}
    pending = roots[::-1]
    while pending:
        path, thing = pending.pop()
        if id(thing) in seen or type(thing) in _ATOMS or isinstance(thing, Value):
            continue
        seen[id(thing)] = thing
        parts = parts_of(thing)
        yield path, thing, parts
        pending += [(_path(path, key), it) for key, it in reversed(parts) if id(it) not in seen]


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
        self._rebound = assigned.keys() & {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}
        roots = [*self._values, *assigned.items(), *carried.items()]
        if "globals" in self._names:
            roots.append(("globals()", frame.f_globals))
        self._records = list(reach(roots))

    def _read(self) -> Parts:
        return look_up(self._frame, self._names)

    def _is_rebinding(self, holder: object, key: Any, new: object) -> bool:
        """Whether a closure only sees one of the names that the code may rebind."""
        if isinstance(holder, CellType):
            names = self._rebound
        else:
            names = self._rebound & {key} if isinstance(holder, FunctionType) else set()
        return any(value is new for _, value in look_up(self._frame, names))

    def _changes(self) -> Iterator[str]:
        for (name, old), (_, new) in zip(self._values, self._read(), strict=True):
            if not same(old, new):
                yield name
        for path, thing, before in self._records:
            now = parts_of(thing)
            if len(now) != len(before):
                yield path
            for (key, old), (new_key, new) in zip(before, now, strict=False):
                if key is not new_key and not _same_key(key, new_key):
                    yield path
                if (
                    old is not new
                    and not same(old, new)
                    and not self._is_rebinding(thing, key, new)
                ):
                    yield _path(path, key)

    def check(self, kind: str) -> None:
        if name := next(self._changes(), None):
            raise Refusal(
                f"'{name}' is changed under a run-time {kind}, whose body Python runs only once; "
                "assign a new value to a local name instead"
            )
