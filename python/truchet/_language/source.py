"""Whose code a frame runs, and messages that point into the author's."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable
from types import CodeType
from typing import NamedTuple, TypeVar

IMPORTED_AT = time.time()

_LANGUAGE = os.path.dirname(__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FACADES = tuple(os.path.join(_PACKAGE, name) for name in ("layout.py", "raw.py", "_lazy.py"))
_LIBRARY = os.path.join(_PACKAGE, "library", "")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_NUMERICS = tuple(
    f"-packages{os.sep}{name}{os.sep}" for name in ("numpy", "scipy", "torch", "ml_dtypes")
)

_MAX_REMEMBERED = 1024

_Fact = TypeVar("_Fact")


class Refusal(Exception):
    """The language does not allow something. Its traceback says where."""

    def __init__(self, message: str, *notes: "tuple[Position, str]") -> None:
        super().__init__(message)
        self.notes = notes


class Position(NamedTuple):
    file: str
    line: int
    column: int
    """In bytes, from one."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@functools.cache
def is_authored(file: str) -> bool:
    """Whether a file holds kernel code, as opposed to the language or Python's libraries."""
    if file.startswith((_LANGUAGE, "<frozen ")) or file in _FACADES:
        return False
    if "-packages" + os.sep in file:
        return not any(library in file for library in _NUMERICS)
    return not file.startswith(_STANDARD)


def remember_by_code(find: Callable[[CodeType], _Fact]) -> Callable[[CodeType], _Fact]:
    """A cache by identity. The hash of a code object takes in all its constants, at each call."""
    known: dict[int, tuple[CodeType, _Fact]] = {}

    def look_up(code: CodeType) -> _Fact:
        entry = known.get(id(code))
        if entry is None:
            if len(known) >= _MAX_REMEMBERED:
                known.clear()
            # The entry keeps the code alive, and with it the meaning of its id.
            entry = known[id(code)] = code, find(code)
        return entry[1]

    return look_up


@remember_by_code
def _spans(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())


def position_of(code: CodeType, instruction: int) -> Position:
    line, _, column, _ = _spans(code)[max(instruction, 0) // 2]
    return Position(code.co_filename, line or code.co_firstlineno, (column or 0) + 1)


def describe(stack: list[Position], message: str, notes: Iterable[tuple[Position, str]]) -> str:
    """The finished text of an error. `stack` starts with the innermost frame."""
    # A function of truchet.library fails at the line that calls it, as those of the language do.
    stack = list(itertools.dropwhile(lambda at: at.file.startswith(_LIBRARY), stack)) or stack
    lines = [f"{stack[0]}: error: {message}"]
    # A recursion that ran away repeats a few calls hundreds of times.
    lines += [f"{caller}: note: called from here" for caller in dict.fromkeys(stack[1:])]
    lines += [f"{position}: note: {note}" for position, note in notes]
    return "\n".join(lines)
