"""Who does what: loops on the device, roles and turns."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

from truchet._language.context import (
    Role,
    current,
    emit,
    static_int,
    text,
)
from truchet._language.dtypes import i32
from truchet._language.facts import Facts
from truchet._language.source import Refusal
from truchet._language.values import Held, Int, Scalar, index, type_of
from truchet._language.views import integer

Item = TypeVar("Item", covariant=True)


class DeviceIterable(Generic[Item]):
    """What a `for` statement turns into a loop on the device."""

    def _bounds(self) -> tuple[Any, Any, Any]:
        """The start, stop and step of the loop's counter."""
        raise NotImplementedError

    def _advance(self) -> Callable[[], Any] | None:
        """If the counter takes no even steps: what gives its next value, or a negative one."""
        return None

    def _is_reversed(self) -> bool:
        """Whether the counter takes the values of its bounds from the last to the first."""
        return False

    def _item(self, counter: Held) -> Any:
        return counter

    def __iter__(self) -> Iterator[Item]:
        raise Refusal(
            "only a for statement can loop over a run-time range, in a function that is called by "
            "name and has a source"
        )


class Range(DeviceIterable[Scalar]):
    def __init__(self, start: Int, stop: Int, step: Int, backwards: bool = False) -> None:
        self.start, self.stop, self.step = start, stop, step
        self._backwards = backwards

    def __repr__(self) -> str:
        return "a run-time range"

    def _bounds(self) -> tuple[Any, Any, Any]:
        return self.start, self.stop, self.step

    def _is_reversed(self) -> bool:
        return self._backwards

    def __bool__(self) -> bool:
        raise Refusal("Python cannot tell here whether a run-time range is empty; test its bounds")

    def __eq__(self, other: object) -> bool:
        if other is not self and isinstance(other, Range | range):
            raise Refusal("Python cannot compare a run-time range; compare its bounds")
        return other is self

    def __reversed__(self) -> Iterator[Scalar]:
        return cast(
            "Iterator[Scalar]", Range(self.start, self.stop, self.step, not self._backwards)
        )


# A sequence pattern then asks for its length and fails, instead of passing it by.
Sequence.register(Range)


def device_range(*bounds: Int) -> Range:
    """Like `range`, but a loop on the device even if its bounds are constants."""
    if not 1 <= len(bounds) <= 3:
        raise Refusal(f"a range takes 1 to 3 arguments, not {len(bounds)}")
    given = [integer(bound, "a range's bound") for bound in bounds]
    start, stop, step = ([0, *given] if len(given) == 1 else given)[:3] + [1] * (len(given) < 3)
    if isinstance(step, int) and step == 0:
        raise Refusal("a range's step must not be zero")
    return Range(start, stop, step)


class _RoleScope:
    def __init__(self, role: Role, **options: object) -> None:
        self._role, self._options = role, options

    def __enter__(self) -> Int:
        trace, role = current(), self._role
        trace.declare("a role")
        trace.unentered_role = None
        attributes = vars(role) | self._options
        op, _ = trace.create("truchet.role", (), (), attributes, [[]])
        self._region = trace.enter("role", op, role=role)
        return index("truchet.copy_id", 0, role.copies - 1) if role.copies > 1 else 0

    def __exit__(self, error: object, *details: object) -> None:
        if error is None:
            current().leave(self._region)


def role(
    name: str,
    *,
    warps: int = 4,
    copies: int = 1,
    registers: int | None = None,
    manual: bool = False,
    pair: bool = False,
) -> contextlib.AbstractContextManager[Int, None]:
    """Runs the body of a `with` on warps of its own. `as me` tells the copies apart.

    In a `manual` role the compiler places no wait, fence or barrier. A `pair` role runs once
    for two CTAs, in the even one: it holds the stages of both, and its MMAs work on both.

    """
    warps, copies = static_int(warps, "warps", 1, 32), static_int(copies, "copies", 1, 32)
    registers = None if registers is None else static_int(registers, "registers", 1)
    described = Role(text(name, "a role's name"), warps, copies)
    current().unentered_role = current().position()
    return _RoleScope(described, registers=registers, manual=bool(manual), pair=bool(pair))


@contextlib.contextmanager
def each_warp(warps: int | None = None) -> Iterator[Scalar]:
    """Each of the role's first `warps` warps, or of all, runs the body of this `with` for itself.

    It gives the warp's index. Tiles made here are spread over one warp, and stay here.
    """
    trace = current()
    most = trace.role("tr.each_warp").warps
    count = most if warps is None else static_int(warps, "the number of warps", 1)
    op, _ = trace.create("truchet.each_warp", (), (), {"warps": count}, [[type_of(i32)]])
    region = trace.enter("each_warp", op)
    (warp,) = trace.builder.region_arguments(op, 0)
    yield Scalar(warp, i32, (), Facts.between(0, count - 1))
    trace.leave(region)


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """The replicas of a role run the body of this `with` in a cycle, from replica 0.

    A turn orders their MMAs, copies and accesses to memory. ptxas may move arithmetic on
    registers out of it, unless the body stores the result.
    """
    several = current().role("tr.turn").copies > 1
    if several:
        emit("truchet.take_turn")
    yield
    if several:
        emit("truchet.pass_turn")
