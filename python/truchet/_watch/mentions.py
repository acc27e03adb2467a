"""What a function's bytecode can read."""

import dis
import functools
import os
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from truchet._language.definition import nested_code
from truchet._language.source import is_authored

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SHIPPED = ("kernels", "library", "ops", "torch")
"""The subpackages that may hold code in the tile language."""
_SHIPPED_FOLDERS = tuple(_PACKAGE + name + os.sep for name in _SHIPPED)

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_REFLECTION = {
    *("getattr", "hasattr", "vars", "dir", "eval", "exec", "format", "format_map", "getmembers"),
    *("__dict__", "__getattribute__", "attrgetter", "methodcaller", "asdict", "astuple"),
}
_GLOBAL_REFLECTION = {"globals", "eval", "exec"}


class Step(NamedTuple):
    """Either `.key` or `[key]`."""

    is_attribute: bool
    key: Hashable


class Path(NamedTuple):
    """An expression such as `config.sizes["m"]`."""

    variable: str
    steps: tuple[Step, ...]


class Import(NamedTuple):
    name: str
    level: int


class Mentions(NamedTuple):
    globals: tuple[Path, ...]
    cells: tuple[Path, ...]
    attributes: frozenset[str]
    imports: tuple[Import, ...]
    reads_any_attribute: bool
    reads_any_global: bool


def is_users(file: str) -> bool:
    return is_authored(file) and not file.startswith(_PACKAGE)


def is_shipped_kernel(file: str) -> bool:
    return file.startswith(_SHIPPED_FOLDERS)


def is_shipped_module(name: str) -> bool:
    package, _, rest = name.partition(".")
    return package == "truchet" and rest.partition(".")[0] in _SHIPPED


def _follow(instructions: list[dis.Instruction], position: int) -> Iterator[Step]:
    """The steps that are taken at once from the value which was just loaded."""
    while position + 1 < len(instructions):
        first, second = instructions[position : position + 2]
        subscripts = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
        if first.opname in _ATTRIBUTE_LOADS:
            yield Step(True, first.argval)
            position += 1
        elif first.opname in _CONSTANT_LOADS and subscripts:
            yield Step(False, first.argval)
            position += 2
        else:
            return


@functools.lru_cache(maxsize=1024)
def find_mentions(code: CodeType) -> Mentions:
    """Those of a function, and of the functions and classes that it defines."""
    globals_: list[Path] = []
    cells: list[Path] = []
    imports: list[Import] = []
    attributes: set[str] = set()
    matches_class = False
    for inner in nested_code(code):
        instructions = [it for it in dis.get_instructions(inner) if it.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions):
            operation, name = instruction.opname, instruction.argval
            # No author wrote a name such as pytest's `@pytest_ar`, which leads to all of pytest.
            if operation in _GLOBAL_LOADS and not name.isidentifier():
                continue
            if operation in _GLOBAL_LOADS or operation in _CELL_LOADS:
                paths = globals_ if operation in _GLOBAL_LOADS else cells
                paths.append(Path(name, tuple(_follow(instructions, position + 1))))
            elif operation in _ATTRIBUTE_LOADS or operation in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
                attributes.add(name)
            elif operation == "IMPORT_NAME":
                imports.append(Import(name, level=instructions[position - 2].argval))
            matches_class |= operation == "MATCH_CLASS"
    variables = {path.variable for path in globals_}
    return Mentions(
        globals=tuple(dict.fromkeys(globals_)),
        cells=tuple(dict.fromkeys(path for path in cells if path.variable in code.co_freevars)),
        attributes=frozenset(attributes),
        imports=tuple(dict.fromkeys(imports)),
        reads_any_attribute=matches_class or not _REFLECTION.isdisjoint(variables | attributes),
        reads_any_global=not _GLOBAL_REFLECTION.isdisjoint(variables),
    )


def _find_used(namespace: dict[str, object], names: tuple[str, ...]) -> Iterator[object]:
    for value in map(namespace.get, names):
        if isinstance(value, ModuleType) and is_shipped_module(value.__name__):
            yield from (getattr(value, name) for name in set(dir(value)).intersection(names))
        else:
            yield value


_library_names: WeakKeyDictionary[FunctionType, frozenset[str]] = WeakKeyDictionary()
"""Has no limit, since one survey can ask about every shipped function."""


def find_library_names(function: FunctionType) -> frozenset[str]:
    """The attributes that a library's function may read from an object which it is given."""
    if function not in _library_names:
        _library_names[function] = _collect_library_names(function)
    return _library_names[function]


def _collect_library_names(function: FunctionType) -> frozenset[str]:
    names: set[str] = set()
    seen: set[int] = set()
    pending: list[object] = [function]
    while pending:
        if id(member := pending.pop()) in seen:
            continue
        seen.add(id(member))
        if isinstance(member, type) and is_shipped_module(str(member.__module__)):
            pending += [*member.__bases__, *vars(member).values()]
        elif isinstance(member, property):
            pending.append(member.fget)
        elif isinstance(member, staticmethod | classmethod):
            pending.append(member.__func__)
        elif isinstance(member, functools.cached_property):
            pending.append(member.func)
        elif isinstance(member, FunctionType):
            pending.append(vars(member).get("__wrapped__"))
            for code in nested_code(member.__code__):
                names.update(code.co_names)
                names.update(text for text in code.co_consts if isinstance(text, str))
                # The shipped kernels hand the author's masks on from helper to helper.
                if is_shipped_kernel(code.co_filename):
                    pending += _find_used(member.__globals__, code.co_names)
    return frozenset(names)
