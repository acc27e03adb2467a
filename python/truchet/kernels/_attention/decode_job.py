"""What the roles and the launches of the decoding kernel agree on."""

from dataclasses import dataclass
from typing import overload

import truchet as tr


@dataclass(frozen=True, kw_only=True)
class Packing:
    """A tile's `rows` are `heads` heads of one group for each of some queries (GQA packing)."""

    rows: int
    heads: int

    @property
    def queries(self) -> int:
        return self.rows // self.heads


@dataclass(kw_only=True)
class Queries:
    """Whatever the offsets and lengths hold, a sequence's queries lie within q."""

    q: tr.Tensor
    """[B, Lq, H, D], or with offsets [total, H, D]."""
    offsets: tr.Tensor | None
    lengths: tr.Tensor | None
    """A sequence uses at most so many of its queries."""

    @property
    def sequences(self) -> tr.Int:
        return self.q.shape[0] if self.offsets is None else self.offsets.shape[0] - 1

    @property
    def most(self) -> tr.Int:
        """Of one sequence."""
        return self.q.shape[-3]

    def check(self) -> None:
        for name, x in ("cu_q", self.offsets), ("query_lengths", self.lengths):
            assert x is None or x.dtype == tr.i32, f"{name} must be i32"
        if self.offsets is not None:
            tr.require_shape(self.offsets, (None,))
            tr.require(self.sequences >= 0, "cu_q must not be empty")
        tr.require_shape(self.lengths, (self.sequences,))

    def find_offset(self, batch: tr.Int) -> tr.Int:
        """The row at which a sequence starts in a packed batch."""
        if self.offsets is None:
            return 0
        return tr.clamp(tr.load(self.offsets[batch]).item(), 0, self.most)

    @overload
    def count(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def count(self, batch: slice) -> tr.Int | tr.Tile: ...
    def count(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        """Of one sequence, or of a slice of them."""
        count: tr.Int | tr.Tile = self.most
        if self.offsets is not None:
            start = tr.clamp(tr.load(self.offsets[batch]), 0, self.most)
            count = tr.clamp(tr.load(self.offsets[1:][batch]), start, self.most) - start
        if self.lengths is not None:
            count = tr.clamp(tr.load(self.lengths[batch]), 0, count)
        return count


@dataclass(kw_only=True)
class Rows:
    """One tile of packed rows, and the CTAs that share its keys."""

    ctas: tr.Int
    first_cta: tr.Int
    batch: tr.Int
    query_offset: tr.Int
    """The row at which the sequence starts in a packed batch."""
    queries: tr.Int
    """Of the sequence. Rows of later queries are padding."""
    first_query: tr.Int
    first_head: tr.Int
    end_head: tr.Int
    """Where the group ends. Rows of later heads are padding."""


@dataclass(kw_only=True)
class Job(Rows):
    """Some blocks of keys, for one tile."""

    kv_head: tr.Int
    key_offset: tr.Int
    """The slot of the sequence's first key."""
    keys: tr.Int
    """Of the sequence."""
    low: tr.Int
    high: tr.Int
    """The job has the blocks from `low` up to here."""
    full_start: tr.Int
    full_end: tr.Int
    """All rows see the keys from `full_start` up to here."""
