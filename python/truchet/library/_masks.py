"""What a query sees of the keys, and changes to its scores. Every attention schedule takes these.

Both are compile-time parameters, so they must be hashable, as frozen dataclasses are.
"""

from dataclasses import dataclass
from typing import Any

import truchet as tr

Span = tuple[Any, Any]
"""From a start up to an end. Either may be None, for no limit, or lie beyond the sequence."""


@dataclass
class Sequence:
    """One query head of one sequence of a batch, with its numbers of queries and keys."""

    batch: Any
    head: Any
    queries: Any
    keys: Any


@dataclass(frozen=True)
class Mask:
    """Hides nothing. Override `keep`; the spans then say which blocks need no work or no mask."""

    def __init_subclass__(cls) -> None:
        # A parent's spans say nothing about another `keep`.
        for name in {"keys", "queries"} - vars(cls).keys() if "keep" in vars(cls) else ():
            setattr(cls, name, getattr(Mask, name))

    def keep(self, sequence: Sequence, i: Any, j: Any) -> Any:
        """Whether query `i` sees key `j`. They are tiles, and may pass the sequence's end."""
        return True

    def keys(self, sequence: Sequence, first: Any, last: Any) -> tuple[Span, Span]:
        """The keys that any of the queries from `first` to `last` may see, and those all do."""
        return self._assume()

    def queries(self, sequence: Sequence, first: Any, last: Any) -> tuple[Span, Span]:
        """The same for the queries that see keys `first` to `last`, for the backward pass."""
        return self._assume()

    def _assume(self) -> tuple[Span, Span]:
        return (None, None), (None, None if type(self).keep is Mask.keep else 0)


def _shift(position: Any, distance: int | None, sign: int) -> Any:
    return None if distance is None else position + sign * distance


@dataclass(frozen=True)
class Window(Mask):
    """So many keys before and after a query's own, where the last query's is the last key.

    `Window(right=0)` is causal.
    """

    left: int | None = None
    right: int | None = None

    def keep(self, sequence: Sequence, i: Any, j: Any) -> Any:
        own = i + (sequence.keys - sequence.queries)
        seen = True if self.right is None else j <= own + self.right
        return seen if self.left is None else seen & (j >= own - self.left)

    def keys(self, sequence: Sequence, first: Any, last: Any) -> tuple[Span, Span]:
        lead = sequence.keys - sequence.queries
        return self._reach(first + lead, last + lead, self.left, self.right)

    def queries(self, sequence: Sequence, first: Any, last: Any) -> tuple[Span, Span]:
        lead = sequence.keys - sequence.queries
        return self._reach(first - lead, last - lead, self.right, self.left)

    @staticmethod
    def _reach(first: Any, last: Any, before: int | None, after: int | None) -> tuple[Span, Span]:
        some = _shift(first, before, -1), _shift(last + 1, after, 1)
        return some, (_shift(last, before, -1), _shift(first + 1, after, 1))


@dataclass(frozen=True)
class Softcap:
    """A change of scores. Any function of these arguments is one, and `slope` gives it a gradient.

    `s` is a tile of scores, already scaled, of the queries `i` and the keys `j`.
    """

    cap: float

    def __call__(self, s: Any, sequence: Sequence, i: Any, j: Any) -> Any:
        return self.cap * tr.tanh(s * (1 / self.cap))

    def slope(self, s: Any, sequence: Sequence, i: Any, j: Any) -> Any:
        """The derivative of the result by `s`."""
        squashed = tr.tanh(s * (1 / self.cap))
        return 1 - squashed * squashed
