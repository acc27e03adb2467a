"""What is known of a run-time integer: its bounds, and how it depends on others."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from truchet._language.context import current
from truchet._language.dtypes import DType


class Facts(NamedTuple):
    """The integer is `offset` plus multiples of atoms, and lies from `low` to `high`.

    The bounds of a tile hold for each element. Its terms mean nothing.
    """

    low: int
    high: int
    terms: frozenset[tuple[int, int]] = frozenset()
    offset: int = 0

    @staticmethod
    def exactly(value: int) -> Facts:
        return Facts(value, value, frozenset(), value)

    @staticmethod
    def between(low: int, high: int, origin: object = None) -> Facts:
        """Integers with equal origins are equal."""
        atoms = current().atoms
        atom = atoms.setdefault(origin or object(), len(atoms))
        return Facts(low, high, frozenset([(atom, 1)]))

    def minus(self, other: Facts) -> int | None:
        """The difference, if it is a constant."""
        return self.offset - other.offset if self.terms == other.terms else None


def _linear(low: int, high: int, *parts: tuple[Facts, int]) -> Facts:
    terms: dict[int, int] = {}
    for facts, factor in parts:
        for atom, multiple in facts.terms:
            terms[atom] = terms.get(atom, 0) + multiple * factor
    offset = sum(facts.offset * factor for facts, factor in parts)
    return Facts(low, high, frozenset(term for term in terms.items() if term[1]), offset)


def _bounds(name: str, a: Facts, b: Facts, dtype: DType) -> tuple[int, int]:
    corners = list(itertools.product((a.low, a.high), (b.low, b.high)))
    shifts = 0 <= b.low <= b.high < dtype.bits
    if name == "%" and b.low >= 0:
        return 0, max(b.high - 1, 0)
    if name == "&" and max(a.low, b.low) >= 0:
        return 0, min(facts.high for facts in (a, b) if facts.low >= 0)
    if name in ("|", "^") and min(a.low, b.low) >= 0:
        return 0, (1 << max(a.high, b.high).bit_length()) - 1
    if name == "*":
        ends = [x * y for x, y in corners]
    elif name == "//" and b.low >= 0:
        ends = [x // max(y, 1) for x, y in corners]
    elif name == "cdiv" and b.low >= 0:
        ends = [-(-x // max(y, 1)) for x, y in corners]
    elif name in ("<<", ">>") and shifts:
        ends = [x << y if name == "<<" else x >> y for x, y in corners]
    elif name in ("max", "min"):
        ends = [max(pair) if name == "max" else min(pair) for pair in corners]
    else:
        return dtype._range
    if name in ("//", "cdiv") and b.low == 0:
        ends.append(0)  # What a division by zero gives.
    return min(ends), max(ends)


def combine(name: str, a: Facts, b: Facts, dtype: DType) -> Facts:
    """Of the result of a binary operator."""
    if name == "+":
        facts = _linear(a.low + b.low, a.high + b.high, (a, 1), (b, 1))
    elif name == "-" and (difference := a.minus(b)) is not None:
        facts = Facts.exactly(difference)
    elif name == "-":
        facts = _linear(a.low - b.high, a.high - b.low, (a, 1), (b, -1))
    elif name == "*" and not (a.terms and b.terms):
        part = (a, b.offset) if a.terms else (b, a.offset)
        facts = _linear(*_bounds(name, a, b, dtype), part)
    else:
        facts = Facts.between(*_bounds(name, a, b, dtype), (name, a, b))
    low, high = dtype._range
    if low <= facts.low and facts.high <= high:
        return facts
    if not facts.terms:
        return Facts.exactly((facts.offset - low) % (high - low + 1) + low)
    return facts._replace(low=low, high=high)  # It may wrap.
