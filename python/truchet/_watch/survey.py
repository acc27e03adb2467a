"""Lists all that a kernel can read while it is traced, as guards.

It starts from the function and its constants, and follows the variables that the author's code
loads. Of an object it takes the attributes that any such code names. So it may list too much, which
costs a trace when that changes, but never a wrong result.
"""

import array
import collections
import contextlib
import contextvars
import decimal
import enum
import functools
import importlib.util
import inspect
import numbers
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from truchet._native.guards import MISSING, Match, Read, is_same_value, read_from
from truchet._watch import mentions
from truchet._watch.mentions import Step

MAX_GUARDS = 100_000
MAX_ARRAY_BYTES = 1 << 20

_CONSTANTS = 0
"""The source that is the dictionary of constants."""
_PLAIN = (int, bool, float, str, bytes, type(None))
"""A launch's key already tells these apart."""
_SCALARS = (numbers.Number, decimal.Decimal, str, bytes, range, slice, type(None))
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    collections.defaultdict: ("default_factory",),
}
"""The attributes through which each of these calls."""

Place = tuple[int, Read, Hashable]
"""The id of an object, and what is read from it."""


class Guard(NamedTuple):
    source: int
    read: Read
    key: object
    match: Match
    expected: object


class Reading(NamedTuple):
    owner: object
    """Kept so that its id stays its own."""
    value: Any


def _is_instance(value: object, module: str, kind: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), kind, ()))


def _is_scalar(value: object) -> bool:
    if issubclass(type(value), enum.Enum):
        return False
    if _is_instance(value, "numpy", "generic"):
        return not _is_instance(value, "numpy", "void")
    return issubclass(type(value), _SCALARS)


def _is_flat(value: object) -> bool:
    """Whether nothing in it can change."""
    return all(map(_is_flat, value)) if type(value) is tuple else type(value) in _PLAIN


def _is_users_module(module: object) -> bool:
    namespace = getattr(module, "__dict__", {})
    if isinstance(file := namespace.get("__file__"), str):
        return mentions.is_users(file)
    return namespace.get("__name__") not in sys.builtin_module_names


def _is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def _is_users_class(kind: type) -> bool:
    if not _is_python_class(kind):
        return False
    # `make_dataclass` and `type` can leave the name of one of these.
    if kind.__module__ in ("types", "abc"):
        return kind.__name__ not in vars(sys.modules[kind.__module__])
    return not _is_truchets_class(kind) and _is_users_module(sys.modules.get(kind.__module__))


def _is_truchets_class(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "truchet"


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_record(kind: type) -> bool:
    """Whether its objects stand for their attributes, so that an equal one may replace one."""
    if kind is types.SimpleNamespace or hasattr(kind, "__dataclass_fields__"):
        return True
    has_equality = isinstance(_get_inherited(kind, "__eq__"), types.FunctionType)
    is_pure = all(map(_is_python_class, kind.__mro__[:-1]))
    return has_equality and is_pure and not _is_truchets_class(kind)


def _is_native_value(kind: type) -> bool:
    """Whether it is like a layout or a date: unchanging, and compared by compiled code."""
    equality = _get_inherited(kind, "__eq__")
    is_native = equality is not object.__eq__ and not isinstance(equality, types.FunctionType)
    return is_native and _get_inherited(kind, "__hash__") is not None


def _get_inherited(kind: type, name: str) -> object:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _read_numpy(value: Any) -> object:
    contents = value.tobytes() if value.nbytes <= MAX_ARRAY_BYTES else id(value)
    return value.dtype, value.shape, contents


def _read_objects(value: Any) -> object:
    return value.tolist()


def _read_torch(value: Any) -> object:
    if not value.is_cpu or value.nbytes > MAX_ARRAY_BYTES:
        return value.dtype, value.shape, value.data_ptr()
    dense = value.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return value.dtype, value.shape, dense.view(sys.modules["torch"].uint8).numpy().tobytes()


def _read_proxy(value: Any) -> object:
    """A proxy shows its object only as the owner of a method."""
    return value.__repr__.__self__


def _find_reader(value: Any) -> Callable[[Any], object] | None:
    """A function that gives the contents of a container which is no list, tuple or dictionary."""
    kind = type(value)
    if _is_instance(value, "numpy", "ndarray") or _is_instance(value, "numpy", "void"):
        return _read_objects if value.dtype.hasobject else _read_numpy
    if _is_instance(value, "torch", "Tensor"):
        return _read_torch
    if issubclass(kind, set | frozenset | collections.deque | array.array | memoryview):
        return tuple
    if issubclass(kind, type({}.keys()) | type({}.values()) | type({}.items())):
        return tuple
    if issubclass(kind, weakref.ref):
        return operator.call
    if issubclass(kind, threading.local):
        return vars
    readers: dict[type, Callable[[Any], object]] = {
        bytearray: bytes,
        types.MappingProxyType: dict,
        contextvars.ContextVar: contextvars.ContextVar.get,
        **dict.fromkeys(weakref.ProxyTypes, _read_proxy),
    }
    return readers.get(kind)


def _choose_match(value: object) -> Match:
    kind = type(value)
    if _is_scalar(value) or _is_flat(value) or _is_instance(value, "numpy", "dtype"):
        return Match.VALUE
    if issubclass(kind, list | tuple | dict) or kind in (types.MethodType, functools.partial):
        return Match.TYPE
    if _is_record(kind) or _find_reader(value):
        return Match.TYPE
    return Match.VALUE if _is_native_value(kind) else Match.IDENTITY


class Survey:
    """`skipped` has the places to leave out, with all that lies behind them."""

    def __init__(
        self,
        function: Callable[..., object],
        constants: dict[str, object],
        skipped: Mapping[Place, Reading],
    ) -> None:
        self.guards: list[Guard] = []
        self.readings: dict[Place, Reading] = {}
        self._skipped = skipped
        self._values: list[Any] = [constants]
        """By source."""
        self._followed: set[tuple[int, Read, Hashable]] = set()
        self._references: dict[int, int] = {}
        """The sources of `_refer_to`, by id."""
        self._sources: dict[tuple[int, Read, Hashable, Match], int] = {}
        self._visited: dict[int, int] = {}
        """The source of each object, by its id."""
        self._classes: set[type] = set()
        self._work: collections.deque[Callable[[], object]] = collections.deque()
        self._names: set[str] = set()
        self._reads_any_attribute = False
        self._waiting: dict[str, list[Callable[[], object]]] = collections.defaultdict(list)
        """What to do if some code turns out to name an attribute."""

        for name, value in constants.items():
            if not _is_flat(value):
                self._watch(_CONSTANTS, Read.ITEM, name)
        self._visit_known(function)
        while self._work and len(self.guards) < MAX_GUARDS:
            self._work.popleft()()
        self.is_complete = len(self.guards) < MAX_GUARDS
        self._work.clear()
        self._waiting.clear()

    def get_needed_guards(self) -> tuple[Guard, ...]:
        """None if they only refer to objects, as for a shipped kernel with plain constants."""
        return tuple(self.guards) if self.readings else ()

    def find_changes(self) -> dict[Place, Reading]:
        """The places that have changed since, less those that got their first value."""
        changes = {}
        for place, reading in self.readings.items():
            _, read, key = place
            is_first = reading.value is MISSING or reading.value is None
            now = read_from(reading.owner, read, key)
            is_comparable = read is Read.CALL or _choose_match(now) is Match.VALUE
            is_same = is_same_value(now, reading.value) if is_comparable else now is reading.value
            if not is_first and not is_same:
                changes[place] = reading
        return changes

    # Guards

    def _add(self, guard: Guard, value: object) -> int:
        self.guards.append(guard)
        self._values.append(value)
        return len(self.guards)

    def _read(self, source: int, read: Read, key: Hashable, match: Match | None) -> int | None:
        """Adds a guard, and returns it as a source. Without `match`, the whole value is watched."""
        owner = self._values[source]
        place = (id(owner), read, key)
        if place in self._skipped or len(self.guards) >= MAX_GUARDS:
            return None
        if match and (known := self._sources.get((source, read, key, match))):
            return known
        value = read_from(owner, read, key)
        self.readings[place] = Reading(owner, value)
        if match:
            added = self._add(Guard(source, read, key, match, value), value)
            return self._sources.setdefault((source, read, key, match), added)
        match = _choose_match(value)
        if match is Match.TYPE and id(value) in self._visited:
            return self._add(Guard(source, read, key, Match.ALIAS, self._visited[id(value)]), value)
        added = self._add(Guard(source, read, key, match, value), value)
        self._schedule(added)
        return added

    def _watch(self, source: int, read: Read, key: Hashable = None) -> None:
        self._read(source, read, key, None)

    def _refer_to(self, value: object) -> int:
        """A source for an object that other guards have already made sure of."""
        if id(value) not in self._references:
            guard = Guard(_CONSTANTS, Read.KEY, value, Match.IDENTITY, value)
            self._references[id(value)] = self._add(guard, value)
        return self._references[id(value)]

    def _visit_known(self, value: object) -> None:
        if not _is_flat(value) and id(value) not in self._visited:
            self._schedule(self._refer_to(value))

    def _schedule(self, source: int) -> None:
        value = self._values[source]
        if value is not MISSING and not _is_flat(value) and id(value) not in self._visited:
            self._visited[id(value)] = source
            self._work.append(functools.partial(self._visit, source))

    # Names

    def _mention(self, names: Iterable[str]) -> None:
        for name in names:
            self._names.add(name)
            self._work.extend(self._waiting.pop(name, ()))

    def _mention_all(self) -> None:
        self._reads_any_attribute = True
        self._mention(list(self._waiting))

    def _when_mentioned(self, name: str, action: Callable[..., object], *arguments: object) -> None:
        if self._reads_any_attribute or name in self._names:
            action(*arguments)
        else:
            self._waiting[name].append(functools.partial(action, *arguments))

    # Objects

    def _visit(self, source: int) -> None:
        value = self._values[source]
        kind = type(value)
        if kind is types.FunctionType:
            self._visit_function(source)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(source)
        elif issubclass(kind, type):
            self._visit_class(value)
            self._visit_class(kind)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self._mention_all()
        elif kind is not types.BuiltinFunctionType or not inspect.ismodule(value.__self__):
            self._visit_contents(source)
            if kind not in _WRAPPERS and (kind.__flags__ & _HEAP_TYPE or _is_record(kind)):
                self._visit_instance(source)

    def _visit_contents(self, source: int) -> None:
        value = self._values[source]
        kind = type(value)
        for wrapper, names in _WRAPPERS.items():
            for name in names if issubclass(kind, wrapper) else ():
                self._watch(source, Read.ATTRIBUTE, name)
        if issubclass(kind, list | tuple):
            if self._read(source, Read.LENGTH, None, Match.VALUE):
                for index in range(read_from(value, Read.LENGTH, None)):
                    self._watch(source, Read.ELEMENT, index)
        elif issubclass(kind, dict):
            self._read(source, Read.CALL, tuple, Match.VALUE)
            # If tracing adds keys, only those that it found there are watched.
            before = self._skipped.get((id(value), Read.CALL, tuple))
            for key in before.value if before else tuple(dict.keys(value)):
                self._visit_known(key)
                self._watch(source, Read.ITEM, key)
        elif (reader := _find_reader(value)) in (_read_numpy, _read_torch):
            self._read(source, Read.CALL, reader, Match.VALUE)
        elif reader:
            self._watch(source, Read.CALL, reader)

    def _visit_instance(self, source: int) -> None:
        value = self._values[source]
        kind = type(value)
        self._visit_class(kind)
        if _is_users_class(kind):
            self._read(source, Read.CALL, type, Match.IDENTITY)
        inherited = {name: it for base in reversed(kind.__mro__) for name, it in vars(base).items()}
        # A record's == and repr read every attribute.
        when = _at_once if _is_record(kind) else self._when_mentioned
        is_open = _is_record(kind) or not _is_truchets_class(kind)
        for name, member in inherited.items():
            if isinstance(member, types.MemberDescriptorType) and not _is_special(name) and is_open:
                when(name, self._watch, source, Read.ATTRIBUTE, name)
        if read_from(value, Read.NAMESPACE, None) is MISSING:
            return
        if not (namespace := self._read(source, Read.NAMESPACE, None, Match.TYPE)):
            return
        self._read(namespace, Read.LENGTH, None, Match.VALUE)
        own = [name for name in self._values[namespace] if isinstance(name, str)]
        for name in own:
            if name == "__wrapped__":
                self._watch(namespace, Read.ITEM, name)
            elif is_open or not name.startswith("_"):
                when(name, self._watch, namespace, Read.ITEM, name)
        # The object may come to hide an attribute of its class.
        for name in inherited if _is_users_class(kind) else ():
            if name not in own and not _is_special(name):
                self._when_mentioned(name, self._watch, namespace, Read.ITEM, name)

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base in self._classes:
                continue
            self._classes.add(base)
            if _is_users_class(base):
                self._visit_users_class(base)
                continue
            is_truchets = _is_truchets_class(base)
            if is_truchets and _is_users_class(kind):
                # Truchet calls what the author overrides.
                self._mention(vars(base))
            if self._reads_any_attribute:
                continue  # A library's class can only mention more names.
            if not is_truchets or mentions.is_shipped_module(base.__module__):
                for name, member in list(vars(base).items()):
                    when = _at_once if _is_special(name) else self._when_mentioned
                    when(name, self._note_library_member, member)

    def _note_library_member(self, member: object) -> None:
        if isinstance(member, property | types.DynamicClassAttribute):
            member = member.fget
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if isinstance(member, types.FunctionType):
            self._mention(mentions.find_library_names(member))

    def _note_shipped(self, member: object) -> None:
        """A function of `truchet.library` may read from the objects that the author gives it."""
        is_module = inspect.ismodule(member)
        name = getattr(member, "__name__" if is_module else "__module__", None)
        if isinstance(name, str) and mentions.is_shipped_module(name):
            self._visit_known(member)

    def _visit_users_class(self, kind: type) -> None:
        namespace = self._refer_to(read_from(kind, Read.NAMESPACE, None))
        self._read(namespace, Read.LENGTH, None, Match.VALUE)
        for name, member in list(vars(kind).items()):
            if not _is_special(name):
                self._when_mentioned(name, self._watch, namespace, Read.ITEM, name)
            elif isinstance(member, types.FunctionType | classmethod | staticmethod):
                # Python calls these without naming them. Those of `dataclasses` read only fields.
                code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
                is_generated = code and code.co_qualname.startswith("__create_fn__")
                if name == "__init__" or not is_generated:
                    self._watch(namespace, Read.ITEM, name)
            elif name in ("__annotations__", "__call__"):
                self._watch(namespace, Read.ITEM, name)

    def _visit_module(self, source: int) -> None:
        module = self._values[source]
        if not _is_users_module(module):
            if self._reads_any_attribute and "._" in module.__name__:
                return  # A private module can only mention more names.
            if module.__name__ == "truchet" or mentions.is_shipped_module(module.__name__):
                for name, member in list(vars(module).items()):
                    self._when_mentioned(name, self._note_shipped, member)
            return
        namespace = self._refer_to(vars(module))
        self._read(namespace, Read.LENGTH, None, Match.VALUE)
        for name in list(vars(module)):
            if name == "__getattr__":
                self._watch(namespace, Read.ITEM, name)
            elif not _is_special(name):
                self._when_mentioned(name, self._watch, namespace, Read.ITEM, name)

    # Functions

    def _visit_function(self, source: int) -> None:
        function = self._values[source]
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not mentions.is_users(code.co_filename):
            # A library's function can lead back to the author's only through its closure.
            if mentions.is_shipped_kernel(code.co_filename) and not self._reads_any_attribute:
                self._mention(mentions.find_library_names(function))
            for cell in cells.values():
                self._visit_known(read_from(cell, Read.ATTRIBUTE, "cell_contents"))
            if "registry" in vars(function):
                self._visit_known(function.registry)
            return

        self._read(source, Read.ATTRIBUTE, "__code__", Match.IDENTITY)
        self._watch(source, Read.ATTRIBUTE, "__defaults__")
        if code.co_kwonlyargcount:
            self._watch(source, Read.ATTRIBUTE, "__kwdefaults__")
        attributes = self._refer_to(vars(function))
        self._read(attributes, Read.LENGTH, None, Match.VALUE)
        for name in list(vars(function)):
            self._when_mentioned(name, self._watch, attributes, Read.ITEM, name)
        found = mentions.find_mentions(code)
        self._mention(found.attributes)
        if found.reads_any_attribute:
            self._mention_all()
        for name, steps in found.cells:
            self._follow(self._refer_to(cells[name]), Read.ATTRIBUTE, "cell_contents", steps)
        if found.globals:
            self._visit_globals(function, found)
        for name, level in found.imports:
            with contextlib.suppress(ImportError):
                package = function.__globals__.get("__package__")
                name = importlib.util.resolve_name("." * level + name, package)
                for module in (name, name.partition(".")[0]):
                    self._watch(self._refer_to(sys.modules), Read.ITEM, module)

    def _visit_globals(self, function: Any, found: mentions.Mentions) -> None:
        namespace = self._refer_to(function.__globals__)
        for name, steps in found.globals:
            self._follow(namespace, Read.ITEM, name, steps)
            if name not in function.__globals__:
                self._watch(self._refer_to(function.__builtins__), Read.ITEM, name)
        if found.reads_any_global:
            for name in list(function.__globals__):
                if not _is_special(name):
                    self._watch(namespace, Read.ITEM, name)

    def _follow(self, source: int, read: Read, key: Hashable, steps: tuple[Step, ...]) -> None:
        """Watches only the end of a path, as far as its steps are plain look-ups."""
        value = read_from(self._values[source], read, key)
        if steps and _is_plain_step(value, steps[0]):
            holder = self._read(source, read, key, Match.TYPE)
            if holder and steps[0].is_attribute:
                holder = self._read(holder, Read.NAMESPACE, None, Match.TYPE)
            if holder:
                self._follow(holder, Read.ITEM, steps[0].key, steps[1:])
        elif (source, read, key) not in self._followed:
            self._followed.add((source, read, key))
            self._watch(source, read, key)


def _at_once(name: str, action: Callable[..., object], *arguments: object) -> None:
    action(*arguments)


def _is_plain_step(value: Any, step: Step) -> bool:
    """Whether it only looks in a dictionary: the value, or that of the value's attributes."""
    kind = type(value)
    if not step.is_attribute:
        return kind is dict and step.key in value
    if kind is types.ModuleType:
        return _is_users_module(value) and step.key in vars(value)
    namespace = read_from(value, Read.NAMESPACE, None)
    return (
        not issubclass(kind, type | types.ModuleType)
        and namespace is not MISSING
        and step.key in namespace
        and not hasattr(_get_inherited(kind, str(step.key)), "__set__")
        and not isinstance(_get_inherited(kind, "__getattribute__"), types.FunctionType)
    )
