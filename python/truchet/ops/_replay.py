"""Repeats an op's allocations and launches without its checks and choices.

An op never reads device data, so what it does follows from its plain arguments and from its
tensors' types, shapes, strides and alignment. A model passes the same ones layer after layer and
step after step, and checking them takes several times as long as the launch. So the second such
call is recorded, and later ones are replayed on their own tensors.
"""

import enum
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from truchet import _devices
from truchet._native import runtime

_MOST_KEPT = 1024
"""Of one op. Lengths that never recur would otherwise fill the memory."""

_Result = TypeVar("_Result")


class Step(NamedTuple):
    function: Callable[..., object]
    pick_operands: Callable[[list[object]], Sequence[object]]
    slot: int
    """Where its result goes."""


class Replay(NamedTuple):
    """A straight-line program over slots, of which the first hold the call's arguments."""

    later_slots: list[object]
    """Constants, and room for the steps' results."""
    steps: list[Step]
    result: int


class _Mark(enum.Enum):
    SEEN_ONCE = enum.auto()
    UNREPEATABLE = enum.auto()


class Replays(Generic[_Result]):
    """Of one op, on PyTorch's tensors."""

    def __init__(self, function: Callable[..., _Result]) -> None:
        self._function = function
        self._known: dict[Hashable, Replay | _Mark] = {}

    def call(self, arguments: tuple[object, ...], keywords: dict[str, object]) -> _Result:
        torch = sys.modules.get("torch")
        fingerprint = torch and runtime.take_fingerprint(arguments, keywords, torch.Tensor)
        if not fingerprint:
            return self._function(*arguments, **keywords)
        key: Hashable = fingerprint
        if fingerprint[0] == _devices.HOST:
            emulator = _devices.get_emulator()
            key = fingerprint, emulator.arch, emulator.sm_count
        known = self._known.get(key)
        if not isinstance(known, Replay):
            return self._learn(key, known, arguments, keywords)
        slots = [*arguments, *keywords.values(), *known.later_slots]
        for function, pick_operands, slot in known.steps:
            slots[slot] = function(*pick_operands(slots))
        result: _Result = slots[known.result]  # type: ignore[assignment]
        return result

    def _learn(
        self,
        key: Hashable,
        mark: _Mark | None,
        arguments: tuple[object, ...],
        keywords: dict[str, object],
    ) -> _Result:
        """A call that raises leaves no mark, so it is checked again each time."""
        if mark is _Mark.SEEN_ONCE:
            from truchet.ops._recording import record

            result, replay = record(self._function, arguments, keywords)
            self._known[key] = replay or _Mark.UNREPEATABLE
            return result
        result = self._function(*arguments, **keywords)
        if mark is None:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            self._known[key] = _Mark.SEEN_ONCE
        return result
