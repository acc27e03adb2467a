"""Keeps track of Python objects that the device may or may not have changed.

A list that a run-time branch chooses is a copy, which stands for either original. Changing one of
them would have changed the others on some paths, so from then on those are stale. So is an iterator
that Python advances past a run-time `break`. A statement that can reach a stale object is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from truchet._language.context import Value, active, current
from truchet._language.snapshot import Parts, differ, look_up, parts_of, reach
from truchet._language.source import Position, Refusal, position_of

READS = "@reads"
"""The local variable that lists the names which a function's current statement reads."""

_OWN_REFERENCES = 2
"""Those of an entry, and of the argument to `sys.getrefcount`."""


class _Use(NamedTuple):
    """What a statement that is under way can read."""

    code: CodeType
    instruction: int
    roots: Parts


class _Entry:
    def __init__(self, thing: object) -> None:
        self.thing = thing
        self.parts = None if thing is None or isinstance(thing, Value | tuple) else parts_of(thing)
        self.sources: list[_Entry] = []
        self.is_open = False
        """It starts a trip of a loop, so not all its sources are known yet."""
        self.stale: Refusal | None = None
        """Why it cannot be read. The message goes on from its name."""

    def origins(self) -> set[_Entry]:
        found, pending = {self}, [self]
        while pending:
            new = set(pending.pop().sources) - found
            found |= new
            pending += new
        return found


class Aliases:
    """Of one run of a kernel's function."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._values: dict[int, _Entry] = {}
        """Those of run-time values, which cannot change."""
        self._in_use: dict[FrameType, _Use] = {}
        """The statements that have been under way since the last look."""
        self.has_number_as_condition = False
        """Whether a 0 or a 1 has become an i1, which then is not `False` or `True`."""

    def _table(self, thing: object) -> dict[int, _Entry]:
        return self._values if isinstance(thing, Value) else self._entries

    def _entry(self, thing: object) -> _Entry:
        table = self._table(thing)
        if id(thing) not in table:
            table[id(thing)] = _Entry(thing)
        return table[id(thing)]

    def link(self, copy: object, originals: Iterable[object], is_open: bool = False) -> None:
        """Notes that `copy` stands for one of the originals."""
        if not isinstance(copy, Value):
            self._note_callers(sys._getframe(1))
        entry = self._entry(copy)
        entry.is_open = is_open
        for original in originals:
            source = _Entry(None) if isinstance(original, int | float) else self._entry(original)
            entry.sources.append(source)
            entry.stale = entry.stale or source.stale

    def is_copy(self, thing: object) -> bool:
        entry = self._table(thing).get(id(thing))
        return bool(entry and entry.sources)

    def may_be_one(self, a: object, b: object) -> bool:
        """Whether two objects may be the same one on the device."""
        first, second = (self._table(it).get(id(it)) for it in (a, b))
        if any(source.is_open for it in (first, second) if it for source in it.origins()):
            return isinstance(a, type(b)) or isinstance(b, type(a))
        return bool(first and second and first.origins() & second.origins())

    def spoil(self, thing: object, reason: Refusal) -> None:
        self._entry(thing).stale = reason

    def check(self, frame: FrameType, names: Iterable[str]) -> None:
        """Runs before a statement that reads these names."""
        if not self._entries:
            return
        if changed := list(self._find_changes()):
            self._spoil_aliases(changed)
            for use in self._in_use.values():
                position = position_of(use.code, use.instruction)
                self._refuse_stale(use.roots, (position, "it is read here"))
        roots = look_up(frame, names)
        self._refuse_stale(roots)
        self._in_use = {frame: _Use(frame.f_code, frame.f_lasti, roots)}
        self._note_callers(frame.f_back)
        for key, entry in list(self._entries.items()):
            if sys.getrefcount(entry.thing) <= _OWN_REFERENCES:
                entry.thing = entry.parts = None
                del self._entries[key]

    def _note_callers(self, frame: FrameType | None) -> None:
        while frame:
            if frame not in self._in_use and READS in frame.f_code.co_varnames:
                roots = look_up(frame, frame.f_locals.get(READS, ()))
                self._in_use[frame] = _Use(frame.f_code, frame.f_lasti, roots)
            frame = frame.f_back

    def _find_changes(self) -> Iterator[_Entry]:
        for entry in self._entries.values():
            if entry.parts is not None and differ(entry.parts, now := parts_of(entry.thing)):
                entry.parts = now
                yield entry

    def _spoil_aliases(self, changed: list[_Entry]) -> None:
        reason = Refusal(
            "may be the same object as one that was changed, depending on a run-time branch or "
            "loop; make a new object instead of changing the old one"
        )
        for entry in changed:
            origins = entry.origins()
            for other in self._entries.values():
                if other is not entry and origins & other.origins():
                    other.stale = reason

    def _refuse_stale(self, roots: Parts, *notes: tuple[Position, str]) -> None:
        stale = {key: entry.stale for key, entry in self._entries.items() if entry.stale}
        for path, thing, _ in reach(roots) if stale else ():
            if reason := stale.get(id(thing)):
                raise Refusal(f"'{path}' {reason}", *notes, *reason.notes)


def tracked() -> Aliases:
    trace = current()
    trace.aliases = trace.aliases or Aliases()
    return trace.aliases


def may_be_one(a: object, b: object) -> bool:
    trace = active()
    return bool(trace and trace.aliases and trace.aliases.may_be_one(a, b))
