"""Device control flow. Rewritten functions call this module; `rewrite` shows how.

Each construct looks at its condition or its iterable. If that is a Python value, it stays out of
the way. Otherwise it opens a region, has Python run each body once, and afterwards hands the
function the new values of the names that the statement assigns.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, FunctionType
from typing import Any, NamedTuple, cast

from truchet._language import aliases, carry, catching, identity
from truchet._language.context import Region, Value, active, current, emit, text
from truchet._language.counting import Counting, count
from truchet._language.dtypes import i1, i32
from truchet._language.facts import Facts
from truchet._language.functions import require
from truchet._language.operators import convert, select
from truchet._language.schedule import DeviceIterable, Range
from truchet._language.snapshot import MISSING, Guard, differ, parts_of, reach, same
from truchet._language.source import Refusal
from truchet._language.values import Held, Numeric, Scalar, expand, is_number, type_of, wrap
from truchet._language.views import integer
from truchet._native.builder import Op

UNBOUND = MISSING
"""In the place of a name's value, has the function delete the name."""


class Names(NamedTuple):
    """Of one statement."""

    assigned: tuple[str, ...]
    exposed: tuple[str, ...]
    """Those that a trip of a loop may read before it assigns them."""
    replaced: tuple[str, ...]
    """Those that each trip assigns without reading, so that only the last trip's value counts."""
    mentioned: tuple[str, ...]
    fragile: tuple[str, ...]
    """Those that are exposed, or not replaced, after all if a `with` swallows an exception."""
    iterated: tuple[str, ...]
    """Those that a trip reads otherwise than by a subscript, and so may see the order of."""


def step(names: tuple[str, ...]) -> tuple[str, ...]:
    """Runs before each statement, with the names that it reads."""
    if trace := active():
        if trace.failure:
            raise trace.failure
        if trace.aliases:
            trace.aliases.check(sys._getframe(1), names)
    return names


def _condition(value: Any) -> Held | bool:
    if isinstance(value, Range):
        start, stop, stride = value._bounds()
        value = ((stride > 0) & (start < stop)) | ((stride < 0) & (start > stop))
    if not isinstance(value, Numeric):
        return bool(value)
    if value.shape:
        value.__bool__()
    return convert(value, i1)


def _terminate(region: Region) -> None:
    with current().revisit(region):
        emit("scf.yield")


def _open_if(condition: Held) -> Op:
    return current().create("scf.if", [condition], (), None, [[], []])[0]


class _Statement:
    """What `if`, `for` and `while` share."""

    device = False
    kind = "loop"
    _region: Region

    def __init__(self, names: tuple[tuple[str, ...], ...]) -> None:
        self._sets = names

    def _begin(self, frame: FrameType) -> None:
        self.device = True
        self._frame = frame
        self._names = Names(*self._sets)
        self._position = current().position()
        self._before = self._read()

    def _read(self) -> dict[str, Any]:
        scope = self._frame.f_locals
        return {name: scope.get(name, UNBOUND) for name in self._names.assigned}

    def _watch(self, carried: dict[str, Any]) -> None:
        self._guard = Guard(self._frame, self._names.mentioned, self._before, carried)

    def _check_unchanged(self) -> None:
        current().expect(self._region)
        self._guard.check(self.kind)

    def _drop(self, name: str, reason: str) -> object:
        note = (self._position, f"the {self.kind} is here")
        current().dropped[self._frame.f_code, name] = Refusal(reason, note)
        return UNBOUND


class If(_Statement):
    kind = "branch"

    def __init__(self, test: Any, names: tuple[tuple[str, ...], ...]) -> None:
        super().__init__(names)
        condition = _condition(test)
        self.then = condition is not False
        self.otherwise = condition is not True
        if isinstance(condition, Held):
            self._begin(sys._getframe(1))
            self._watch({})
            self._condition = condition
            self._op = _open_if(condition)
            self._region = current().enter(self.kind, self._op)

    def switch(self) -> tuple[Any, ...]:
        trace = current()
        self._check_unchanged()
        self._first = self._region, self._read()
        trace.leave(self._region)
        self._region = trace.enter(self.kind, self._op, 1)
        return tuple(self._before.values())

    def close(self) -> tuple[Any, ...]:
        trace = current()
        self._check_unchanged()
        (first, yes), second, no = self._first, self._region, self._read()
        values = []
        trace.leave(second)
        choice = _Choice(self._condition, self._op, first, second, speculate=False)
        for name in self._names.assigned:
            if yes[name] is no[name]:
                values.append(yes[name])
            elif not (_is_set(yes[name], first) and _is_set(no[name], second)):
                reason = f"'{name}' is assigned on only one path of a run-time branch"
                values.append(self._drop(name, reason + "; give it a value before the branch"))
            else:
                try:
                    values.append(choice.merge(yes[name], no[name]))
                except carry.Mismatch as mismatch:
                    reason = mismatch.describe(name, "on one path", "on the other")
                    values.append(self._drop(name, reason))
        choice.finish()
        return tuple(values)


def _is_set(thing: object, region: Region | None = None) -> bool:
    """Whether a name holds something that can be used at the end of a region, or else here."""
    if thing is UNBOUND:
        return False
    if region is None or region.hoisted:
        return carry.is_reachable(thing)
    with current().revisit(region):
        return carry.is_reachable(thing)


class _Choice:
    """Joins the two paths of a branch: by selects if they only compute, where that is asked."""

    def __init__(
        self, condition: Held, op: Op, first: Region, second: Region, speculate: bool
    ) -> None:
        trace = current()
        self._condition, self._op, self._regions = condition, op, (first, second)
        self.hoisted = (speculate or not trace.region.role) and trace.builder.speculate(op)
        first.hoisted = second.hoisted = self.hoisted
        if not self.hoisted:
            trace.role("a run-time branch that does more than choose between scalars")

    def merge(self, yes: Any, no: Any) -> Any:
        if not self.hoisted:
            return carry.join(self._op, (self._regions[0], yes), (self._regions[1], no))
        return carry.merge_leaves(self._select, yes, no)

    def _select(self, path: str, yes: Any, no: Any) -> Any:
        if same(yes, no):
            return yes
        carry.common_type(path, yes, no)
        # A launch that fails tr.require can then say which part of a conjunction failed.
        if getattr(yes, "dtype", None) is i1 and no is self._condition:
            return no & yes
        if getattr(no, "dtype", None) is i1 and yes is self._condition:
            return yes | no
        return select(
            self._condition, *(x._read() if isinstance(x, Numeric) else x for x in (yes, no))
        )

    def finish(self) -> None:
        if not self.hoisted:
            for region in self._regions:
                _terminate(region)


class _Loop(_Statement):
    _op: Op

    def _prepare(self, frame: FrameType) -> None:
        """Before the op is made."""
        current().role("a run-time loop")
        self._begin(frame)
        self._carried = {
            name: carry.Carried(self._before[name])
            for name in self._names.assigned
            if name not in self._names.replaced and _is_set(self._before[name])
        }
        for name in self._names.exposed:
            if self._before[name] is UNBOUND:
                self._drop(name, f"'{name}' has no value yet; give it one before the loop")

    def _open_while(self, condition: Callable[[], Value]) -> None:
        trace = current()
        self._op, _ = trace.create("scf.while", (), (), None, [[], []])
        head = trace.enter(self.kind, self._op)
        emit("scf.condition", condition())
        trace.leave(head)
        self._region = trace.enter(self.kind, self._op, 1)

    def begin_trip(self) -> tuple[Any, ...]:
        values = self._before | {name: it.begin_trip() for name, it in self._carried.items()}
        self._watch(values)
        self._start, self._swallowed = values, current().swallowed
        return tuple(values.values())

    def close(self) -> tuple[Any, ...]:
        trace = current()
        self._check_unchanged()
        final = self._read()
        self._lost = {name: self._end_trip(name, final[name]) for name in self._carried}
        for name in self._names.exposed:
            if reason := self._lost.get(name):
                raise reason
        self._check_carried(final)
        trace.leave(self._region)
        values = tuple(self._after(name, self._before[name], final[name]) for name in final)
        _terminate(self._region)
        return values

    def _check_carried(self, final: dict[str, Any]) -> None:
        for name in self._names.iterated:
            if name in self._carried and self._carried[name].is_reordered:
                raise Refusal(
                    f"an iteration changes the order of the keys in '{name}'; keep one order"
                )
        for name in self._names.fragile if current().swallowed > self._swallowed else ():
            is_carried = name in self._carried and not self._lost[name]
            start = self._start[name]
            if not is_carried and start is not UNBOUND and not same(start, final[name]):
                raise Refusal(
                    f"a `with` has swallowed an exception, so '{name}' may keep its value from "
                    "the iteration before; use try and except"
                )

    def _end_trip(self, name: str, final: Any) -> Refusal | None:
        """Why the name cannot be carried, which matters only if something reads it."""
        if final is UNBOUND:
            reason = Refusal(f"'{name}' is read by the next iteration, so it cannot be deleted")
            return current().dropped.get((self._frame.f_code, name), reason)
        try:
            self._carried[name].end_trip(final)
        except carry.Mismatch as mismatch:
            return Refusal(mismatch.describe(name, "before the loop", "after an iteration"))
        return None

    def _after(self, name: str, before: Any, final: Any) -> Any:
        if lost := self._lost.get(name):
            return self._drop(name, str(lost))
        if name in self._carried:
            return self._carried[name].after()
        if before is final:
            return before
        if not (_is_set(before) and _is_set(final, self._region)):
            reason = f"'{name}' is assigned only inside a run-time loop, which may not run at all"
            return self._drop(name, reason + "; give it a value before the loop")
        try:
            return carry.join(self._op, (None, before), (self._region, final))
        except carry.Mismatch as mismatch:
            return self._drop(
                name, mismatch.describe(name, "before the loop", "after an iteration")
            )


class For(_Loop):
    items: Iterable[Any]

    def __init__(
        self, iterable: Any, names: tuple[tuple[str, ...], ...], broke: str | None
    ) -> None:
        """`broke` names the flag that the body's `break` sets, if it has one."""
        super().__init__(names)
        self._broke = broke
        if not isinstance(iterable, DeviceIterable):
            self._has_broken = False
            self.items = self._unroll(iter(iterable)) if broke else iterable
            return
        self._prepare(sys._getframe(1))
        start, stop, step = iterable._bounds()
        self._advance = iterable._advance()
        if self._advance:
            counter = self._open_until_negative(start, expand(stop, i32, ())._facts.high - 1)
        else:
            counting = count((start, stop, step), iterable._is_reversed())
            counter = counting.to_item(self._open(counting))
        self.items = (iterable._item(counter),)

    def makes_trip(self, broke: Any) -> Any:
        return self.device or negate(broke)

    def stops(self, broke: Any) -> bool:
        self._has_broken = broke is not False
        return not self.device and broke is True

    def _unroll(self, iterator: Iterator[Any]) -> Iterator[Any]:
        while True:
            item = _advance_past_break(iterator) if self._has_broken else next(iterator, MISSING)
            if item is MISSING:
                return
            yield item

    def close(self) -> tuple[Any, ...]:
        broke = self._read()[self._broke] if self._broke else False
        if self._advance:
            if broke is not False:
                raise Refusal(
                    "`break` cannot leave a loop over work that is handed out at run time, since "
                    "the other roles would wait for this one; use `continue`"
                )
            self._counter.set(self._advance())
        elif self._broke:
            self._going.set(negate(broke))
        return super().close()

    def _open_until_negative(self, start: Any, high: int) -> Any:
        self._counter = carry.Variable((i32, ()))
        self._counter.set(start)
        self._open_while(lambda: expand(self._counter.get(), i32, ()) >= 0)
        return self._counter.get(Facts.between(0, max(0, high)))

    def _open_breakable(self, counting: Counting) -> Held:
        """Counts trips, so that the compiler still sees what divides the counter."""
        trips, self._going = carry.Variable((i32, ())), carry.Variable((i1, ()))
        trips.set(0)
        self._going.set(True)
        start, step = counting.start, counting.step
        self._open_while(lambda: counting.continues(start + trips.get() * step) & self._going.get())
        trip: Any = trips.get()
        trips.set(trip + 1)
        return expand(start + trip * step, i32, ())

    def _open(self, counting: Counting) -> Held:
        if self._broke:
            return wrap(self._open_breakable(counting)._use(), i32, (), counting.get_facts())
        trace = current()
        bounds = [counting.start, counting.stop, counting.step]
        attributes: dict[str, object] = {"unsignedCmp": counting.is_unsigned}
        self._op, _ = trace.create("scf.for", bounds, (), attributes, [[type_of(i32)]])
        self._region = trace.enter(self.kind, self._op)
        (counter,) = trace.builder.region_arguments(self._op, 0)
        return wrap(counter, i32, (), counting.get_facts())


def _advance_past_break(iterator: Iterator[Any]) -> Any:
    """The next item, which the device may never ask for. So making it must leave no mark."""
    trace = current()
    before = list(reach([("the iterator", iterator)]))
    outer = trace.recording
    ops: list[tuple[str, bool]] = []
    trace.recording = ops
    try:
        item = next(iterator, MISSING)
    finally:
        trace.recording = None if outer is None else outer + ops
    changed = [thing for _, thing, parts in before if differ(parts, parts_of(thing))]
    if any(_acts(*op) for op in ops) or any(isinstance(it, FunctionType) for it in changed):
        raise Refusal(
            "this iterator does more than give items, and Python goes on unrolling it after a "
            "run-time `break`; do that work in the loop's body"
        )
    reason = Refusal(
        "has changed as Python went on unrolling a loop after a run-time `break`; loop over a list",
        (trace.position(), "the loop is here"),
    )
    for thing in changed:
        aliases.tracked().spoil(thing, reason)
    return item


def _acts(op: str, has_result: bool) -> bool:
    if has_result:
        return any(word in op for word in ("atomic", "acquire", "produce", "consume", "ptx"))
    return not op.startswith(("scf.", "truchet.set"))


class _Once(DeviceIterable[Any]):
    """One of Python's iterators, which a loop uses up."""

    def __init__(self, iterable: DeviceIterable[Any]) -> None:
        self._iterable = iterable
        self._made_in = set(_ancestry(current().region))
        self._uses: list[list[Region]] = []

    def _bounds(self) -> tuple[Any, Any, Any]:
        here = _ancestry(current().region)
        repeats = any(it.kind == "loop" and it not in self._made_in for it in here)
        if repeats or not all(_exclude(here, earlier) for earlier in self._uses):
            raise Refusal(
                "an earlier loop or iteration has used up this iterator; "
                "call enumerate or reversed in "
                "the for statement"
            )
        self._uses.append(here)
        return self._iterable._bounds()

    def _is_reversed(self) -> bool:
        return self._iterable._is_reversed()


def _ancestry(region: Region | None) -> list[Region]:
    return [*_ancestry(region.parent), region] if region else []


def _exclude(first: list[Region], second: list[Region]) -> bool:
    """Whether no thread runs both of two regions, each given with those round it."""
    for a, b in zip(first, second, strict=False):
        if a is not b:
            return a.kind == "role" or (a.op is b.op and a.kind == "branch")
    return False


class Reversed(_Once):
    def _item(self, counter: Held) -> Any:
        return self._iterable._item(counter)


class Enumerated(_Once):
    def __init__(self, iterable: DeviceIterable[Any], start: Any) -> None:
        super().__init__(iterable)
        self._start = integer(start, "the start of enumerate")

    def _bounds(self) -> tuple[Any, Any, Any]:
        self._count = carry.Variable((i32, ()))
        self._count.set(self._start)
        return super()._bounds()

    def _advance(self) -> Callable[[], Any] | None:
        return self._iterable._advance()

    def _item(self, counter: Held) -> Any:
        number: Any = self._count.get()
        self._count.set(number + 1)
        return number, self._iterable._item(counter)


class While(_Loop):
    """The test runs once before the loop, and then at the end of each trip."""

    _going: carry.Variable

    def test(self, value: Any) -> bool:
        condition = _condition(value)
        if self.device:
            self._going.set(condition)
            return False
        if isinstance(condition, bool):
            return condition
        self._prepare(sys._getframe(1))
        self._going = carry.Variable((i1, ()))
        self._going.set(condition)
        self._open_while(self._going.get)
        return True


def jump(keyword: str, *enclosing: _Statement) -> None:
    """Runs before a `return` or `yield` that leaves these statements."""
    for statement in enclosing:
        if statement.device:
            raise Refusal(
                f"`{keyword}` cannot leave a run-time {statement.kind}; put the rest under an if",
                (statement._position, f"the {statement.kind} is here"),
            )
    trace = active()
    state = trace and trace.region.expression
    if isinstance(state, _Expression) and state.frame is sys._getframe(1):
        raise Refusal(f"`{keyword}` cannot leave a run-time branch")


def check_finally(is_abrupt: bool, jumps: Any) -> None:
    if is_abrupt and jumps is not False:
        raise Refusal("a jump out of `finally` cannot cancel an exception or a `return` here")


def check_jumped(jumps: Any) -> None:
    if jumps is not True:
        raise Refusal("a `with` has swallowed an exception before a jump; use try and except")


# Expressions. A run-time one keeps its state on the region that it opens, under its site and frame.


Site = tuple[int, tuple[str, ...]]
"""A number of its own, and the names that the conditional operands mention."""


class _Expression(NamedTuple):
    site: Site
    frame: FrameType
    guard: Guard
    test: Any
    condition: Held
    op: Op
    first: Region | None = None
    yes: Any = None


def _open(test: Any, site: Site, frame: FrameType, path: int) -> None:
    condition = _condition(test)
    assert isinstance(condition, Held)
    op = _open_if(condition)
    trace = current()
    state = _Expression(site, frame, Guard(frame, site[1], {}, {}), test, condition, op)
    trace.enter("branch", op, path).expression = state


def _pending(site: Site, frame: FrameType) -> _Expression | None:
    trace = active()
    state = trace and trace.region.expression
    if not isinstance(state, _Expression) or state[:2] != (site, frame):
        return None
    state.guard.check("branch")
    return state


def _choose(state: _Expression, first: Region, yes: Any, second: Region, no: Any) -> Any:
    scalars = all(isinstance(x, Scalar) or is_number(x) for x in (yes, no))
    choice = _Choice(state.condition, state.op, first, second, speculate=scalars)
    try:
        result = choice.merge(yes, no)
    except carry.Mismatch as mismatch:
        raise Refusal(mismatch.describe(None, "on one path", "on the other")) from None
    choice.finish()
    return result


def _other_path(state: _Expression, path: int) -> Region:
    trace = current()
    trace.leave(trace.region)
    return trace.enter("branch", state.op, path)


def left(test: Any, site: Site, is_and: bool) -> Any:
    """`a and b` is `right(left(a) and b)`, and so for `or`."""
    if not isinstance(test, Numeric):
        return test
    _open(test, site, sys._getframe(1), 0 if is_and else 1)
    return is_and


def right(value: Any, site: Site, is_and: bool) -> Any:
    state = _pending(site, sys._getframe(1))
    if state is None:
        return value
    trace = current()
    taken, skipped = trace.region, _other_path(state, 1 if is_and else 0)
    trace.leave(skipped)
    if is_and:
        return _choose(state, taken, value, skipped, state.test)
    return _choose(state, skipped, state.test, taken, value)


def then(test: Any, site: Site) -> bool:
    """`x if c else y` is `chosen(otherwise(then(c) and [x]) or [y])`."""
    test = _condition(test) if isinstance(test, Range) else test
    if not isinstance(test, Numeric):
        return bool(test)
    _open(test, site, sys._getframe(1), 0)
    return True


def otherwise(boxed: Any, site: Site) -> Any:
    state = _pending(site, sys._getframe(1))
    if state is None:
        return boxed
    first = current().region
    _other_path(state, 1).expression = state._replace(first=first, yes=boxed[0])
    return False


def chosen(boxed: list[Any], site: Site) -> Any:
    state = _pending(site, sys._getframe(1))
    if state is None:
        return boxed[0]
    trace = current()
    second = trace.region
    trace.leave(second)
    assert state.first
    return _choose(state, state.first, state.yes, second, boxed[0])


def truth(value: Any) -> Any:
    """An operand of `and` or `or` whose result serves only as a condition."""
    return _condition(value)


def contains(item: Any, container: Any) -> Any:
    identity.check_search(item, container)
    if not isinstance(item, Numeric) or not isinstance(container, tuple | list | set | frozenset):
        return item in container
    return functools.reduce(operator.or_, (item == x for x in container), False)


def negate(value: Any) -> Any:
    condition = _condition(value)
    return not condition if isinstance(condition, bool) else ~condition


def chain(a: Any, b: Any, compare: Callable[[Any, Any], Any], *rest: Callable[..., Any]) -> Any:
    """`a < b < c`. The rest alternates between the making of an operand and a comparison."""
    result = compare(a, b)
    if not rest:
        return result
    site = (0, ("rest",))
    return right(left(result, site, True) and chain(b, rest[0](), *rest[1:]), site, True)


def holds(test: Any, message: Callable[[], object]) -> bool:
    """For `assert`: leaves a run-time condition to the device, or outside roles to the host."""
    test = _condition(test) if isinstance(test, Range) else test
    if not isinstance(test, Numeric):
        return bool(test)
    catching.refuse_if_caught(AssertionError, "use if")
    condition, words = convert(test, i1), text(str(message()), "a message")
    if current().region.role:
        emit("truchet.assert", condition, message=words)
    else:
        require(cast(Scalar, condition), words)
    return True
