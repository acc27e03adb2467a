"""Names a mask, a score function or an activation by its content, since a graph holds no objects.

The library's own are spelled out, so any process can make them. A user's is named by a digest of
its code and of the values that the code reads, and a process must have met it to run it.
"""

import ast
import functools
import hashlib
import importlib
import importlib.util
import operator
import sys
import types
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from truchet._watch.mentions import Import, find_mentions
from truchet.library import BlockSparse, Chunked, DenseMask, KeyPadding, Mask, Softcap, Window
from truchet.library._masks import Both
from truchet.ops._arguments import get_number

_MASKS = BlockSparse, Chunked, DenseMask, KeyPadding, Mask, Window
"""Their fields are integers or None."""
_SPELLED_OUT = {kind.__name__: kind for kind in (*_MASKS, Softcap)}
_LIBRARIES = sys.stdlib_module_names | {"ml_dtypes", "numpy", "torch", "truchet"}
"""Their functions and classes are told apart by name."""
_BOOKKEEPING = frozenset(
    """__annotations__ __dataclass_fields__ __dataclass_params__ __delattr__ __dict__ __doc__ __eq__
    __firstlineno__ __hash__ __init__ __module__ __repr__ __setattr__ __slotnames__ __weakref__
    __annotate_func__ __annotations_cache__ __static_attributes__ _abc_impl""".split()  # noqa: SIM905
)
"""What a class holds that decides nothing about an instance that exists."""
_PROCESS = uuid.uuid4().hex


class _Known(NamedTuple):
    value: object
    digest: str
    """As of its last use, in which it may have filled a cache of its own."""


_known: dict[str, _Known] = {}


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _may_hide_attributes(kind: type) -> bool:
    """Whether a user's class decides what its pickles hold."""
    own = (vars(base).keys() for base in kind.__mro__ if not _is_library(base.__module__))
    return any(names & {"__getstate__", "__reduce__", "__reduce_ex__"} for names in own)


def _load_modules(statement: Import, package: str | None) -> list[types.ModuleType]:
    """The module that a function imports, and the package that holds it, unless in a library.

    They are loaded now, so that a name is the same before and after the function has run.
    """
    with suppress(ImportError):
        name = importlib.util.resolve_name("." * statement.level + statement.name, package)
        if not _is_library(name):
            return [importlib.import_module(it) for it in (name, name.partition(".")[0])]
    return []


class _Reader:
    """Turns an object into nested plain values, which have the same `repr` in every process."""

    def __init__(self) -> None:
        self._path: list[object] = []
        self._names: set[str] = set()
        """The attributes and the strings met so far: all that the code can ask a module for."""
        self._left_out: set[str] = set()
        """What the modules met so far have besides."""

    def read_all(self, x: object) -> object:
        """Reads again if a module was met before the code that asks for one of its members."""
        while True:
            self._left_out.clear()
            content = self.read(x)
            if self._left_out.isdisjoint(self._names):
                return content

    def read(self, x: Any) -> object:
        if type(x) is str:
            self._names.add(x)
        if x is None or type(x) in (bool, int, float, complex, str, bytes):
            return x
        for depth, outer in enumerate(self._path):
            if outer is x:
                return "cycle", depth
        self._path.append(x)
        content = self._read_parts(x)
        self._path.pop()
        return content

    def _read_parts(self, x: Any) -> object:
        if type(x) in (tuple, list):
            return type(x).__name__, [self.read(item) for item in x]
        if type(x) in (set, frozenset):
            return "set", sorted(repr(self.read(item)) for item in x)
        if type(x) in (dict, types.MappingProxyType):
            return "dict", self.read(list(x.items()))
        if isinstance(x, types.CodeType):
            counts = x.co_argcount, x.co_kwonlyargcount
            return x.co_code, x.co_names, x.co_varnames, counts, self.read(x.co_consts)
        if isinstance(x, types.FunctionType):
            return self._read_function(x)
        if isinstance(x, types.ModuleType):
            return self._read_module(x)
        if isinstance(x, type):
            return self._read_class(x)
        if isinstance(x, types.MethodType):
            return "method", self.read((x.__func__, x.__self__))
        if isinstance(x, staticmethod | classmethod):
            return type(x).__name__, self.read(x.__func__)
        if isinstance(x, property):
            return "property", self.read(x.fget)
        return self._read_instance(x)

    def _read_function(self, function: types.FunctionType) -> object:
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:  # It is not assigned yet.
                cells.append(None)
        scope = function.__globals__
        if _is_library(scope.get("__name__")):
            return scope["__name__"], function.__qualname__, self.read(cells)
        code = function.__code__
        found = find_mentions(code)
        self._names.update(found.attributes)
        names = sorted({path.variable for path in found.globals} & scope.keys())
        used = {name: scope[name] for name in names}
        if found.reads_any_global:
            used |= self._select_named(scope)
        defaults = function.__defaults__, function.__kwdefaults__
        modules = [_load_modules(it, scope.get("__package__")) for it in found.imports]
        return self.read((code, defaults, cells, used, modules, vars(function)))

    def _read_module(self, module: types.ModuleType) -> object:
        if _is_library(module.__name__):
            return "module", module.__name__
        return self.read(self._select_named(vars(module)))

    def _select_named(self, scope: Mapping[str, object]) -> dict[str, object]:
        # Those such as `__file__` differ from process to process.
        members = {name for name in scope if not name.startswith("__")}
        self._left_out |= members - self._names
        return {name: scope[name] for name in sorted(members & self._names)}

    def _read_class(self, kind: type) -> object:
        if _is_library(kind.__module__):
            return kind.__module__, kind.__qualname__
        members = {name: x for name, x in sorted(vars(kind).items()) if name not in _BOOKKEEPING}
        return "class", self.read((kind.__bases__, members))

    def _read_instance(self, x: Any) -> object:
        kind = self.read(type(x))
        if _may_hide_attributes(type(x)):
            kind = kind, self.read(getattr(x, "__dict__", None))
        try:
            state = x.__reduce_ex__(4)
        except (TypeError, RuntimeError):
            # What does not show its content is known only as itself, in this process.
            return _PROCESS, id(x)
        if isinstance(state, str):
            # It is pickled by its name, as a function under `functools.cache` is.
            return kind, self.read(getattr(x, "__wrapped__", state))
        return kind, self.read([list(p) if isinstance(p, Iterator) else p for p in state])


def digest(value: object) -> str:
    return hashlib.sha256(repr(_Reader().read_all(value)).encode()).hexdigest()[:32]


def _is_known(name: str) -> bool:
    return name in _known and digest(_known[name].value) == _known[name].digest


def _spell_out(value: object) -> str | None:
    """Or None, unless all of it is the library's."""
    if type(value) in _MASKS:
        fields = tuple(x if x is None else int(x) for x in vars(value).values())
        return f"{type(value).__name__}{fields}"
    if type(value) is Both:
        one, other = _spell_out(value.one), _spell_out(value.other)
        return one and other and f"{one} & {other}"
    if type(value) is Softcap:
        return f"Softcap({get_number(value.cap, 'score')},)"
    return None


def _read_spelling(name: str) -> object:
    kind, _, fields = name.partition("(")
    return _SPELLED_OUT[kind](*ast.literal_eval(f"({fields}"))


def give_name(value: object) -> str:
    """Also makes the value known to `look_up`."""
    if spelling := _spell_out(value):
        return spelling
    content = digest(value)
    name = f"{getattr(value, '__name__', type(value).__name__)}#{content}"
    if not _is_known(name):
        _known[name] = _Known(value, content)
    return name


@contextmanager
def look_up(name: str | None) -> Iterator[Any]:
    """The value that has this name, for use within the block."""
    if name is None:
        yield None
    elif "#" not in name:
        yield functools.reduce(operator.and_, map(_read_spelling, name.split(" & ")))
    elif _is_known(name):
        value = _known[name].value
        yield value
        _known[name] = _Known(value, digest(value))
    else:
        problem = "has changed since" if name in _known else "is unknown to this process"
        raise LookupError(
            f"the graph uses the mask, score function or activation '{name}', which {problem}; "
            "pass one with the same code and values to truchet.torch.declare(), or trace the "
            "graph again"
        )
