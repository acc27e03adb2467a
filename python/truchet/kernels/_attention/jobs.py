"""Cuts a batch of sequences, padded or packed, into the jobs of persistent CTAs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.hardware import OPERAND_BYTES
from truchet.library import Sequence, count_group, find_head, find_sequence, read_span

L2_BYTES = 24 << 20
"""The K and V of the heads that are at work together should fit in this: half an H100's L2."""
FEWEST_KEYS = 1024
"""In L2, a shorter sequence counts as this long."""


class Offsets(NamedTuple):
    """Where the sequences of a packed batch start, and where the last one ends."""

    queries: tr.Tensor
    keys: tr.Tensor


def pair_offsets(cu_q: tr.Tensor | None, cu_k: tr.Tensor | None) -> Offsets | None:
    if cu_q is None and cu_k is None:
        return None
    assert cu_q is not None and cu_k is not None, "a packed batch needs both cu_q and cu_k"
    return Offsets(queries=cu_q, keys=cu_k)


@dataclass
class Job(Sequence):
    """One tile of a sequence's queries or keys, for one head."""

    head: tr.Int
    tile: tr.Int
    query_offset: tr.Int = 0
    key_offset: tr.Int = 0
    """The rows at which the sequence starts in a packed batch."""

    def select_queries(self, x: tr.Tensor) -> tr.Tensor:
        """The sequence's [queries, D] of a tensor like q."""
        return self._select(x, self.query_offset, self.queries, self.head)

    def select_keys(self, x: tr.Tensor, heads: tr.Int) -> tr.Tensor:
        """The same of a tensor like k, whose heads each serve some of the `heads` of q."""
        head = find_head(self.head, heads, x.shape[-2])
        return self._select(x, self.key_offset, self.keys, head)

    def select_rows(self, x: tr.Tensor) -> tr.Tensor:
        """The sequence's [queries] of a tensor like the LSE."""
        if len(x.shape) == 3:
            return x[self.batch, self.head]
        return x[self.head, self.query_offset : self.query_offset + self.queries]

    def _select(self, x: tr.Tensor, first: tr.Int, length: tr.Int, head: tr.Int) -> tr.Tensor:
        if len(x.shape) == 4:
            return x[self.batch, :, head]
        return x[first : first + length, head]


@dataclass
class Tiling:
    """Numbers the tiles of `rows` queries of all heads, a sequence's last tile first.

    A padded batch is a grid of (sequence, head) by tile. A packed one is a grid of head by slot,
    where some slots hold no tile; see `library.find_sequence`.
    """

    q: tr.Tensor
    k: tr.Tensor
    offsets: Offsets | None
    rows: int
    is_uneven: bool
    """Whether jobs differ in length."""
    l2_cost: tr.Int = 1
    """A head takes so many times its K and V of L2."""

    def __post_init__(self) -> None:
        q, k, offsets = self.q, self.k, self.offsets
        self._heads = q.shape[-2]
        self._group = count_group(self._heads, k.shape[-2])
        if offsets is None:
            self._slots = tr.cdiv(q.shape[1], self.rows)
            self._all_heads = self._heads * q.shape[0]
            mean_keys = k.shape[1]
        else:
            self._slots = q.shape[0] // self.rows + offsets.queries.shape[0] - 1
            self._all_heads = self._heads
            mean_keys = k.shape[0] // tr.max(offsets.keys.shape[0] - 1, 1)

        # Uneven jobs start longest first, among as many heads of k as L2 holds.
        self._band: tr.Int = 1
        if self.is_uneven:
            keys_in_l2 = L2_BYTES // (2 * k.shape[-1] * OPERAND_BYTES)
            self._band = tr.max(keys_in_l2 // tr.max(mean_keys, FEWEST_KEYS) // self.l2_cost, 1)

    def locate(self, number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        """Whether there is a tile of this number, and its job."""
        row, slot = tr.grouped(number, self._all_heads, self._slots, self._band * self._group)
        batch, head = divmod(row, self._heads)
        if self.offsets is None:
            tile = self._slots - 1 - slot
            return True, Job(batch, head, self.q.shape[1], self.k.shape[1], tile)

        batch = find_sequence(self.offsets.queries, slot, self.rows)
        query_offset, queries = read_span(self.offsets.queries, batch, self.q.shape[0])
        key_offset, keys = read_span(self.offsets.keys, batch, self.k.shape[0])
        # This is negative for the rows before the first sequence.
        own_slot = slot - query_offset // self.rows - batch
        tile = tr.cdiv(queries, self.rows) - 1 - own_slot
        exists = (own_slot >= 0) & (tile >= 0)
        return exists, Job(batch, head, queries, keys, tr.max(tile, 0), query_offset, key_offset)

    def hand_out(self, locate: Callable[[tr.Int], tuple[bool | tr.Scalar, Job]]) -> tr.Work[Job]:
        """Launches the CTAs. Jobs that may be uneven or missing go by ticket."""
        count = self._all_heads * self._slots
        if self.is_uneven or self.offsets is not None:
            return tr.persistent(count, order="ticket", fetched_by="load").select(locate)
        return tr.persistent(count).map(lambda number: locate(number)[1])


def list_query_jobs(
    q: tr.Tensor, k: tr.Tensor, offsets: Offsets | None, *, rows: int, is_uneven: bool
) -> tr.Work[Job]:
    tiling = Tiling(q, k, offsets, rows=rows, is_uneven=is_uneven)
    return tiling.hand_out(tiling.locate)
