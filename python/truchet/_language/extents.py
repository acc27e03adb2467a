"""Products of extents, and which of them are equal whatever the run-time values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from truchet._language.context import current
from truchet._language.facts import Facts
from truchet._language.values import Int, Scalar


class _Monomial(NamedTuple):
    coefficient: int
    unknowns: Counter[object]


def _multiply(factors: Sequence[_Monomial]) -> _Monomial:
    unknowns = sum((factor.unknowns for factor in factors), Counter[object]())
    return _Monomial(math.prod(factor.coefficient for factor in factors), unknowns)


def _factorize(facts: Facts) -> _Monomial:
    if not facts.terms:
        return _Monomial(facts.offset, Counter())
    if facts.offset or len(facts.terms) > 1:
        return _Monomial(1, Counter([(facts.terms, facts.offset)]))
    ((atom, multiple),) = facts.terms
    origin = next(key for key, number in current().atoms.items() if number == atom)
    if isinstance(origin, tuple) and origin[0] == "*":
        return _multiply([_Monomial(multiple, Counter()), *map(_factorize, origin[1:])])
    return _Monomial(multiple, Counter([atom]))


def _product(extents: Sequence[Int]) -> _Monomial:
    facts = [n._facts if isinstance(n, Scalar) else Facts.exactly(int(n)) for n in extents]
    return _multiply(list(map(_factorize, facts)))


class Group(NamedTuple):
    """Neighbouring modes of a view, and the extents that a reshape turns them into."""

    old: Sequence[Int]
    new: Sequence[Int | None]
    """None stands for the extent that is to be inferred."""


def _find_prefix(old: Sequence[Int], new: Sequence[Int | None]) -> tuple[int, int] | None:
    """How many extents the smallest group at the start takes of each."""
    known: list[Int] = []
    for extent in new:
        if extent is None:
            break
        known.append(extent)
        for count in range(1, len(old) + 1):
            # What remains must have a mode on both sides, or on neither.
            fits = (count == len(old)) == (len(known) == len(new))
            if fits and _product(old[:count]) == _product(known):
                return count, len(known)
    return None


def find_groups(old: Sequence[Int], new: Sequence[Int | None]) -> list[Group]:
    """The finest groups, in order. Of all but one, the sizes are known to agree."""
    if not old and not new:
        return []
    if prefix := _find_prefix(old, new):
        i, j = prefix
        return [Group(old[:i], new[:j]), *find_groups(old[i:], new[j:])]
    if suffix := _find_prefix(old[::-1], new[::-1]):
        i, j = suffix
        return [*find_groups(old[:-i], new[:-j]), Group(old[-i:], new[-j:])]
    return [Group(old, new)]


def are_equal(a: Int, b: Int) -> bool:
    """Whether that is known at compile time."""
    return _product([a]) == _product([b])
