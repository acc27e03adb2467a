"""Lists the keys that each query sees, for the launches that follow the forward pass.

A query has a slot for each of its indices, or without indices for each row of the keys. A first
launch resolves the batch's offsets, its lengths and the mask to a row of the keys for each slot.
The other launches read only that list.
"""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.jobs import Offsets, shorten
from truchet.kernels._selection import NO_KEY, load_positions
from truchet.library import Mask, Sequence, read_span

BLOCK = 128
"""The slots that are visited or skipped together."""
ALL_QUERIES = 2**31 - 1


@dataclass
class Group:
    """The heads of one query that share a head of the keys."""

    index: tr.Int
    """The query's place in its slab."""
    batch: tr.Int
    row: tr.Int
    head: tr.Int
    """Of the keys."""
    key_heads: int

    def select_heads(self, x: tr.Tensor) -> tr.Tensor:
        """The [heads, D] of a tensor like q."""
        x = x[self.batch, self.row] if len(x.shape) == 4 else x[self.row]
        return x if self.key_heads == 1 else x.reshape(self.key_heads, -1, x.shape[1])[self.head]

    def select_stats(self, x: tr.Tensor, heads: int) -> tr.Tensor:
        """The [heads] of a tensor like the LSE."""
        x = x[self.batch, :, self.row] if len(x.shape) == 3 else x[:, self.row]
        return x[self.head * heads : self.head * heads + heads]

    def select_slots(self, x: tr.Tensor) -> tr.Tensor:
        """The [slots] of a tensor like the indices."""
        return x[self.batch, self.row] if len(x.shape) == 3 else x[self.row]

    def select_keys(self, x: tr.Tensor) -> tr.Tensor:
        """The [keys, D] of a tensor like k, or the [keys] of one without a head dim."""
        return x[self.batch, :, self.head]


def as_batch(x: tr.Tensor, *, is_packed: bool) -> tr.Tensor:
    """A packed tensor as a batch of one."""
    return x.reshape(1, *x.shape) if is_packed else x


class Selection(NamedTuple):
    """What decides the keys of a query. The kernels describe these."""

    indices: tr.Tensor | None
    mask: Mask
    offsets: Offsets | None
    lengths: tr.Tensor | None
    query_lengths: tr.Tensor | None


class Place(NamedTuple):
    """Where a query stands."""

    sequence: Sequence
    position: tr.Int
    first_key: tr.Int
    """The row at which the sequence's keys start."""

    def is_used(self) -> bool | tr.Scalar:
        return (self.position >= 0) & (self.position < self.sequence.queries)


def find_owner(offsets: tr.Tensor, row: tr.Int, total: tr.Int) -> tr.Int:
    """The last sequence of a packed batch that starts at or before a row."""
    low: tr.Int = 0
    high = offsets.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        is_before = read_span(offsets, middle, total)[0] <= row
        low = tr.where(is_before, middle, low)
        high = tr.where(is_before, high, middle)
    return low


class Slots:
    """The slots of a slab: up to `count` of the batch's queries, from the one numbered `first`."""

    def __init__(
        self,
        q: tr.Tensor,
        v: tr.Tensor,
        selection: Selection,
        first: tr.Int = 0,
        count: tr.Int = ALL_QUERIES,
    ) -> None:
        indices, mask, offsets, lengths, query_lengths = selection
        self.is_masked = mask.hides_nothing or mask.is_same_for_all_heads
        """Whether the slots that the mask hides are empty. Otherwise each head must ask it."""
        self.selection = selection
        self.is_packed = offsets is not None
        self.key_heads = int(v.shape[-2])
        self.heads = int(q.shape[-2]) // self.key_heads
        """Those of a group."""
        self.query_rows = q.shape[-3]
        self.key_rows = v.shape[-3]

        sequences = q.shape[0]
        if offsets is not None:
            tr.require_shape(offsets.keys, offsets.queries.shape[:1])
            sequences = offsets.queries.shape[0] - 1
        tr.require_shape(lengths, (sequences,))
        tr.require_shape(query_lengths, (sequences,))
        if indices is not None:
            assert indices.dtype in (tr.i32, tr.i64), "indices must be i32 or i64"
            tr.require_shape(indices, (*q.shape[:-2], None))

        all_queries = self.query_rows * (1 if self.is_packed else q.shape[0])
        self.first = first
        self.queries = tr.max(tr.min(count, all_queries - first), 0)
        self.is_last_slab = self.queries >= all_queries - first
        self.count = self.key_rows if indices is None else indices.shape[-1]
        """Those of a query."""
        self.blocks = tr.max(tr.cdiv(self.count, BLOCK), 1)
        # A last block is always empty, for the second CTA of a pair that has an odd number.
        self._rows = tr.workspace(tr.i32, self.queries, self.key_heads, self.blocks + 1, BLOCK)
        self._spans = tr.workspace(tr.i32, self.queries, self.key_heads, 2)

    @property
    def groups(self) -> tr.Int:
        return self.queries * self.key_heads

    def locate(self, number: tr.Int) -> Group:
        """One of the slab's groups."""
        index, head = divmod(number, self.key_heads)
        if self.is_packed:
            return Group(index, 0, self.first + index, head, self.key_heads)
        batch, row = divmod(self.first + index, tr.max(self.query_rows, 1))
        return Group(index, batch, row, head, self.key_heads)

    def find_place(self, group: Group) -> Place:
        offsets = self.selection.offsets
        batch = group.batch
        first_query: tr.Int = 0
        first_key: tr.Int = 0
        queries, keys = self.query_rows, self.key_rows
        if offsets is not None:
            batch = find_owner(offsets.queries, group.row, queries)
            first_query, queries = read_span(offsets.queries, batch, queries)
            first_key, keys = read_span(offsets.keys, batch, keys)
        queries = shorten(queries, self.selection.query_lengths, batch)
        keys = shorten(keys, self.selection.lengths, batch)
        sequence = Sequence(batch, 0, queries, keys, query_offset=first_query, key_offset=first_key)
        return Place(sequence, group.row - first_query, first_key)

    def fill(self, group: Group, place: Place) -> None:
        """Writes a group's rows, and which of its blocks have any."""
        indices = self.selection.indices
        sequence = place.sequence
        keys = tr.where(place.is_used(), sequence.keys, 0)
        low = tr.full((BLOCK,), self.blocks)
        high = tr.zeros((BLOCK,), tr.i32)
        for n in range(self.blocks + 1):
            if indices is None:
                j = n * BLOCK + tr.arange(BLOCK) - place.first_key
            else:
                j = load_positions(group.select_slots(indices), n, BLOCK, keys)
            is_seen = (j >= 0) & (j < keys)
            if self.is_masked:
                i = tr.full((1, 1), place.position)
                is_kept = self.selection.mask.keep(sequence, i, tr.max(j, 0)[None, :])
                is_seen = (is_seen[None, :] & is_kept).reshape(BLOCK)
            tr.copy(tr.where(is_seen, place.first_key + j, NO_KEY), self.select_rows(group)[n])
            low = tr.where(is_seen, tr.min(low, n), low)
            high = tr.where(is_seen, n + 1, high)
        end = high.max()
        self._spans[group.index, group.head, 0] = tr.min(low.min(), end)
        self._spans[group.index, group.head, 1] = end

    def find_span(self, group: Group) -> tuple[tr.Int, tr.Int]:
        """The start and the end of the blocks that may have keys."""
        span = self._spans[group.index, group.head]
        return tr.load(span[0]).item(), tr.load(span[1]).item()

    def select_rows(self, group: Group) -> tr.Tensor:
        """The [blocks, BLOCK] rows of the keys."""
        return self._rows[group.index, group.head]
