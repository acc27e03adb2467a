"""What a query sees of the keys, and changes to its scores. Every attention schedule takes these.

Both are compile-time parameters, so they must be hashable, as frozen dataclasses are.
"""

from dataclasses import dataclass

import truchet as tr

Position = tr.Int | tr.Tile
Span = tuple[Position | None, Position | None]
"""From a start up to an end. Either may be None, for no limit, or lie beyond the sequence."""


@dataclass
class Sequence:
    """One query head of one sequence of a batch, with its numbers of queries and keys."""

    batch: tr.Int
    head: tr.Int | tr.Tile
    """In decoding, where a tile's rows belong to several heads, it is a tile."""
    queries: tr.Int
    keys: tr.Int


_METHODS = ("keep", "keys", "queries")
_PROMISES = ("hides_nothing", "has_exact_spans", "is_same_for_all_heads", "lookback_bound")


@dataclass(frozen=True)
class Mask:
    """Hides nothing. Override `keep`; the spans then say which blocks need no work or no mask.

    The properties are promises that let a schedule do less. Like the spans, they are optional and
    are trusted. A subclass that overrides a method inherits none of them.
    """

    def __init_subclass__(cls) -> None:
        def find_depth(name: str) -> int:
            return next(depth for depth, base in enumerate(cls.__mro__) if name in vars(base))

        # A parent's spans say nothing about another `keep`.
        if "keep" in vars(cls):
            for name in {"keys", "queries"} - vars(cls).keys():
                setattr(cls, name, getattr(Mask, name))
        # Nor do its promises about other methods.
        newest_method = min(map(find_depth, _METHODS))
        for name in _PROMISES:
            if find_depth(name) > newest_method:
                setattr(cls, name, getattr(Mask, name))

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        """Whether query `i` sees key `j`. They are tiles, and may pass the sequence's end."""
        return True

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        """The keys that any of the queries from `first` to `last` may see, and those all do."""
        return self._assume()

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        """The same for the queries that see keys `first` to `last`, for the backward pass."""
        return self._assume()

    @property
    def hides_nothing(self) -> bool:
        """Whether every query sees every key. Jobs are then alike, and need no balancing."""
        return type(self).keep is Mask.keep

    @property
    def has_exact_spans(self) -> bool:
        """Whether query `i` sees just the first span of `keys(sequence, i, i)`, even for a tile."""
        return False

    @property
    def is_same_for_all_heads(self) -> bool:
        """Whether no method depends on `sequence.head`."""
        return False

    @property
    def lookback_bound(self) -> int | None:
        """The most keys that a query sees before its own, as in `Window`, or None for no limit."""
        return None

    def _assume(self) -> tuple[Span, Span]:
        everything = (None, None)
        nothing = (None, 0)
        return everything, everything if type(self).keep is Mask.keep else nothing


def _find_spans(
    first: Position, last: Position, *, before: int | None, after: int | None
) -> tuple[Span, Span]:
    """What any of the positions from `first` to `last` reaches, and what all do."""
    any_start = None if before is None else first - before
    any_end = None if after is None else last + 1 + after
    all_start = None if before is None else last - before
    all_end = None if after is None else first + 1 + after
    return (any_start, any_end), (all_start, all_end)


@dataclass(frozen=True)
class Window(Mask):
    """So many keys before and after a query's own, where the last query's is the last key.

    `Window(right=0)` is causal.
    """

    left: int | None = None
    right: int | None = None

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        own = i + (sequence.keys - sequence.queries)
        seen = True if self.right is None else j <= own + self.right
        return seen if self.left is None else seen & (j >= own - self.left)

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        lead = sequence.keys - sequence.queries
        return _find_spans(first + lead, last + lead, before=self.left, after=self.right)

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        lead = sequence.keys - sequence.queries
        return _find_spans(first - lead, last - lead, before=self.right, after=self.left)

    @property
    def hides_nothing(self) -> bool:
        return self.left is None and self.right is None

    @property
    def has_exact_spans(self) -> bool:
        return True

    @property
    def is_same_for_all_heads(self) -> bool:
        return True

    @property
    def lookback_bound(self) -> int | None:
        return self.left


@dataclass(frozen=True)
class Softcap:
    """A change of scores. Any function of these arguments is one, and `slope` gives it a gradient.

    `s` is a tile of scores, already scaled, of the queries `i` and the keys `j`.
    """

    cap: float

    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        return self.cap * tr.tanh(s * (1 / self.cap))

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        """The derivative of the result by `s`."""
        squashed = tr.tanh(s * (1 / self.cap))
        return 1 - squashed * squashed
