"""How a loop on the device counts through a range, so that it makes Python's trips.

A counter that passes `stop` can wrap round, and so can `stop - start`. Both fit 32 unsigned bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from truchet._language.context import current, emit
from truchet._language.dtypes import i1, i32
from truchet._language.facts import Facts
from truchet._language.operators import binary, compare, select
from truchet._language.values import Held, apply, constant, expand, wrap

_LEAST, _MOST = i32._range


class Counting(NamedTuple):
    """A counter that goes up from `start` to `stop`, and never wraps."""

    start: Held
    stop: Held
    step: Held
    is_unsigned: bool
    to_item: Callable[[Held], Held] = lambda counter: counter

    def continues(self, counter: Held) -> Held:
        predicate = current().enum("cmpi", "ult" if self.is_unsigned else "slt")
        return apply("arith.cmpi", i1, counter, self.stop, predicate=predicate)

    def get_facts(self) -> Facts:
        """Of the counter, within a trip."""
        if self.is_unsigned and self.stop._facts.low < 0:
            return Facts.between(_LEAST, _MOST)
        low = self.start._facts.low
        return Facts.between(low, max(low, self.stop._facts.high - 1))


def bounded(value: Held, low: int, high: int) -> Held:
    """The same value, which the caller knows to lie within these bounds wherever it is used."""
    facts = value._facts
    low, high = max(low, facts.low), min(high, facts.high)
    return wrap(
        value._use(), value.dtype, value.shape, facts._replace(low=low, high=max(low, high))
    )


def get_start(place: int | Held, extent: int) -> int | Held:
    """Where a tile starts. One that is too far out for i32 must not wrap round into the tensor."""
    first_beyond = -(-(_MOST + 1) // extent)  # It starts at a negative index, so outside.
    if not isinstance(place, Held) or extent == 1:
        return place * extent
    if place._facts.low * extent < _LEAST or place._facts.high > first_beyond:
        limit, facts = constant(first_beyond, i32), Facts.between(0, first_beyond)
        place = apply("arith.minui", i32, place, limit, facts=facts)
    return binary("*", place, extent)


def count(bounds: tuple[int | Held, int | Held, int | Held], is_reversed: bool) -> Counting:
    """The cheapest way to count that is right for all that the bounds may be."""
    start, stop, step = (expand(bound, i32, ()) for bound in bounds)
    if step._facts.low > 0 and not is_reversed:
        # MLIR removes a signed loop whose constant bounds lie more than 2^31 - 1 apart.
        is_long = stop._facts.low - start._facts.high > _MOST
        may_be_long = stop._facts.high - start._facts.low > _MOST and not _is_unit(step)
        if stop._facts.high - 1 + step._facts.high <= _MOST and not (is_long or may_be_long):
            return Counting(start, stop, step, is_unsigned=False)
        if start._facts.low >= 0:
            stop = stop if stop._facts.low >= 0 else binary("max", stop, 0)
            return Counting(start, stop, step, is_unsigned=True)

    ends = []
    if step._facts.high > 0:
        ends += [start._facts.low, stop._facts.high - 1]
    if step._facts.low < 0:
        ends += [stop._facts.low + 1, start._facts.high]
    trips, is_unsigned = _count_trips(start, stop, step)

    def to_item(trip: Held) -> Held:
        if not is_reversed:
            item = start + trip * step
        elif _is_unit(step):
            item = stop - step - trip * step
        else:
            item = start + (trips - 1) * step - trip * step
        return bounded(item, min(ends, default=0), max(ends, default=0))

    return Counting(constant(0, i32), trips, constant(1, i32), is_unsigned, to_item)


def _is_unit(step: Held) -> bool:
    return step._facts.low == step._facts.high in (1, -1)


def _count_trips(start: Held, stop: Held, step: Held) -> tuple[Held, bool]:
    """Their number, and whether it is unsigned. A signed one is negative for some empty ranges."""
    if step._facts.low > 0:
        low, high, stride = start, stop, step
    elif step._facts.high < 0:
        low, high, stride = stop, start, -step
    else:
        # A step of zero leaves both ends at `stop`.
        emit("truchet.assert", step != 0, message="a range's step must not be zero")
        low, high = select(step > 0, start, stop), select(step < 0, start, stop)
        stride = select(compare("==", step, 0), 1, abs(step))
    widest, narrowest = high._facts.high - low._facts.low, high._facts.low - low._facts.high
    if _is_unit(step):
        if narrowest >= _LEAST and widest <= _MOST:
            return high - low, False
        trips = binary("max", high, low) - low
    else:
        whole_steps = apply("arith.divui", i32, high - low - 1, stride)
        trips = select(low < high, whole_steps + 1, 0)
    shortest_stride = max(step._facts.low, -step._facts.high, 1)
    most_trips = -(-widest // shortest_stride)
    return (bounded(trips, 0, most_trips), False) if most_trips <= _MOST else (trips, True)
