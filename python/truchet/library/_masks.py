"""What a query sees of the keys, and changes to its scores. Every attention schedule takes these.

Both are compile-time parameters, so they must be hashable, as frozen dataclasses are.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import truchet as tr

Position = tr.Int | tr.Tile
Span = tuple[Position | None, Position | None]
"""From a start up to an end. Either may be None, for no limit, or lie beyond the sequence."""
Verdict = tuple[Position, Position]
"""Two conditions on a block: whether any query may see any key, and whether all see all."""
UNKNOWN: Verdict = True, False


class AuxTensor:
    """A tensor that a mask or a score function reads. Indexing it loads, as `tr.gather` does."""

    def __init__(self, tensor: tr.Tensor) -> None:
        self._tensor = tensor
        self.dtype = tensor.dtype
        self.shape = tensor.shape

    def __getitem__(self, key: Position | tuple[Position, ...]) -> tr.Tile:
        return tr.gather(self._tensor, *(key if isinstance(key, tuple) else (key,)))


@dataclass
class Sequence:
    """One query head of one sequence of a batch, with its numbers of queries and keys."""

    batch: tr.Int
    head: tr.Int | tr.Tile
    """In decoding, where a tile's rows belong to several heads, it is a tile."""
    queries: tr.Int
    keys: tr.Int
    _: KW_ONLY
    query_offset: tr.Int = 0
    key_offset: tr.Int = 0
    """The rows of query 0 and key 0, in a packed batch or after left padding."""
    aux_tensors: tuple[AuxTensor, ...] = ()


_LARGEST_SIZE = 2**30
"""A position plus this still fits i32."""
_METHODS = ("keep", "keys", "queries", "classify_block")
_PROMISES = (
    "hides_nothing",
    "has_exact_spans",
    "has_empty_blocks",
    "is_same_for_all_heads",
    "lookback_bound",
)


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
            for name in {"keys", "queries", "classify_block"} - vars(cls).keys():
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

    def classify_block(
        self, sequence: Sequence, i: Position, j: Position, rows: int, columns: int
    ) -> Verdict:
        """Of `rows` queries from `i` and `columns` keys from `j`, which are multiples of those.

        Override it to have blocks skipped in the middle of a span.
        """
        return UNKNOWN

    @property
    def hides_nothing(self) -> bool:
        """Whether every query sees every key. Jobs are then alike, and need no balancing."""
        return type(self).keep is Mask.keep

    @property
    def has_exact_spans(self) -> bool:
        """Whether query `i` sees just the first span of `keys(sequence, i, i)`, even for a tile."""
        return False

    @property
    def has_empty_blocks(self) -> bool:
        """Whether to search by `classify_block` for blocks to skip. It then gets tiles too."""
        return type(self).classify_block is not Mask.classify_block

    @property
    def is_same_for_all_heads(self) -> bool:
        """Whether no method depends on `sequence.head`."""
        return False

    @property
    def lookback_bound(self) -> int | None:
        """The most keys that a query sees before its own, as in `Window`, or None for no limit."""
        return None

    def __and__(self, other: "Mask") -> "Mask":
        """Keeps what both keep."""
        if not isinstance(other, Mask):
            return NotImplemented
        if self.hides_nothing or other.hides_nothing:
            return other if self.hides_nothing else self
        return Both(self, other)

    def _assume(self) -> tuple[Span, Span]:
        everything = (None, None)
        nothing = (None, 0)
        return everything, everything if type(self).keep is Mask.keep else nothing


def _tighten(
    choose: Callable[..., Position], one: Position | None, other: Position | None
) -> Position | None:
    if one is None or other is None:
        return other if one is None else one
    return choose(one, other)


def _intersect(ones: tuple[Span, Span], others: tuple[Span, Span]) -> tuple[Span, Span]:
    some, every = [
        (_tighten(tr.max, one[0], other[0]), _tighten(tr.min, one[1], other[1]))
        for one, other in zip(ones, others, strict=True)
    ]
    return some, every


@dataclass(frozen=True)
class Both(Mask):
    """What `one & other` gives."""

    one: Mask
    other: Mask

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        return self.one.keep(sequence, i, j) & self.other.keep(sequence, i, j)

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        ones = self.one.keys(sequence, first, last)
        return _intersect(ones, self.other.keys(sequence, first, last))

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        ones = self.one.queries(sequence, first, last)
        return _intersect(ones, self.other.queries(sequence, first, last))

    def classify_block(
        self, sequence: Sequence, i: Position, j: Position, rows: int, columns: int
    ) -> Verdict:
        masks = self.one, self.other
        verdicts = [mask.classify_block(sequence, i, j, rows, columns) for mask in masks]
        if all(verdict is UNKNOWN for verdict in verdicts):
            return UNKNOWN

        def complete(mask: Mask, verdict: Verdict) -> Verdict:
            # A tile of starts comes from a search for blocks, which needs only the first answer.
            if verdict is not UNKNOWN or isinstance(i, tr.Tile) or isinstance(j, tr.Tile):
                return verdict
            _, (start, end) = mask.keys(sequence, i, tr.min(i + rows, sequence.queries) - 1)
            return True, (start is None or start <= j) & (end is None or j + columns <= end)

        some, every = complete(self.one, verdicts[0])
        others_some, others_every = complete(self.other, verdicts[1])
        return some & others_some, every & others_every

    @property
    def has_empty_blocks(self) -> bool:
        return self.one.has_empty_blocks or self.other.has_empty_blocks

    @property
    def has_exact_spans(self) -> bool:
        return self.one.has_exact_spans and self.other.has_exact_spans

    @property
    def is_same_for_all_heads(self) -> bool:
        return self.one.is_same_for_all_heads and self.other.is_same_for_all_heads

    @property
    def lookback_bound(self) -> int | None:
        bounds = (self.one.lookback_bound, self.other.lookback_bound)
        return min((bound for bound in bounds if bound is not None), default=None)


def check_size(size: object, what: str) -> None:
    if not (isinstance(size, int) and 0 < size <= _LARGEST_SIZE):
        raise ValueError(f"{what} is {size!r}, but must be an integer from 1 to 2**30")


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
class Chunked(Mask):
    """The keys are cut into chunks of `size`, and a query sees the chunk that holds its own key.

    As in `Window`, the last query's is the last key. `Chunked(size) & Window(right=0)` is causal.
    """

    size: int

    def __post_init__(self) -> None:
        check_size(self.size, "a chunk's size")

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        start = (i + (sequence.keys - sequence.queries)) // self.size * self.size
        return (j >= start) & (j < start + self.size)

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        lead = sequence.keys - sequence.queries
        return self._find_chunks(first + lead, last + lead, shift=0)

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        return self._find_chunks(first, last, shift=sequence.queries - sequence.keys)

    @property
    def has_exact_spans(self) -> bool:
        return True

    @property
    def is_same_for_all_heads(self) -> bool:
        return True

    @property
    def lookback_bound(self) -> int | None:
        return self.size - 1

    def _find_chunks(self, first: Position, last: Position, *, shift: tr.Int) -> tuple[Span, Span]:
        """The chunks that hold any of these keys and the one that holds all, moved by `shift`."""
        low = first // self.size * self.size + shift
        high = last // self.size * self.size + shift
        return (low, high + self.size), (high, low + self.size)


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
