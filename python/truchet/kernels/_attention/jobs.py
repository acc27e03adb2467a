"""Cuts a batch of sequences, padded or packed, into the jobs of persistent CTAs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._hardware import OPERAND_BYTES
from truchet.library import Sequence, count_group, find_sequence, read_span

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


def shorten(length: tr.Int, lengths: tr.Tensor | None, batch: tr.Int) -> tr.Int:
    """How many of its rows a sequence uses, whatever `lengths` holds. Without them it uses all."""
    return length if lengths is None else tr.clamp(tr.load(lengths[batch]).item(), 0, length)


@dataclass
class Job(Sequence):
    """One tile of a sequence's queries or keys, for one head."""

    head: tr.Int
    tile: tr.Int
    is_shortened: bool = False
    """Whether a sequence of a padded batch may leave some of its rows unused."""

    def find_queries(self, rows: int) -> tuple[tr.Int, tr.Int]:
        """The first and the last of a job of so many rows. They may lie past the sequence."""
        first = self.tile * rows
        return first, first + rows - 1

    def place_rows(self, first_row: tr.Int, rows: int) -> tuple[Sequence, tr.Int | tr.Tile]:
        """The head of some rows, and what to add to a row's number among them to get its query."""
        return self, first_row

    def load_queries(
        self, q: tr.Tensor, tile: tr.Int, target: tr.Tensor, column: tr.Int = 0
    ) -> None:
        """One of the sequence's tiles of the target's shape."""
        tr.copy(self.select_queries(q).tiled(*target.shape)[tile, column], target)

    def store_output(
        self, source: tr.Tensor, o: tr.Tensor, tile: tr.Int, column: tr.Int = 0
    ) -> None:
        tr.copy(source, self.select_queries(o).tiled(*source.shape)[tile, column])

    def store_lse(self, values: tr.Tile, lse: tr.Tensor, tile: tr.Int) -> None:
        tr.copy(values, self.select_rows(lse).tiled(*values.shape)[tile])

    def select_queries(self, x: tr.Tensor) -> tr.Tensor:
        """The sequence's [queries, D] of a tensor like q."""
        return self._select(x, self.query_offset, self.queries, self.head)

    def select_key_head(self, x: tr.Tensor, head: tr.Int) -> tr.Tensor:
        """The sequence's [keys, D] of a tensor like k, for one of that tensor's own heads."""
        return self._select(x, self.key_offset, self.keys, head)

    def select_rows(self, x: tr.Tensor) -> tr.Tensor:
        """The sequence's [queries] of a tensor like the LSE."""
        if len(x.shape) == 2:
            return x[self.head, self.query_offset : self.query_offset + self.queries]
        row = x[self.batch, self.head]
        return row[: self.queries] if self.is_shortened else row

    def _select(
        self, x: tr.Tensor, first: tr.Int, length: tr.Int, head: tr.Int | slice
    ) -> tr.Tensor:
        if len(x.shape) == 3:
            return x[first : first + length, head]
        if self.is_shortened:
            return x[self.batch, first : first + length, head]
        return x[self.batch, :, head]


@dataclass
class Tiling:
    """Numbers the tiles of `rows` queries of all heads, a sequence's last tile first.

    A padded batch is a grid of (sequence, head) by tile. A packed one is a grid of head by slot,
    where some slots hold no tile; see `library.find_sequence`.
    """

    q: tr.Tensor
    cu_q: tr.Tensor | None
    """The offsets of packed queries."""
    cache: Cache
    """Says which of the keys a sequence uses."""
    rows: int
    is_uneven: bool
    """Whether jobs differ in length."""
    l2_cost: tr.Int = 1
    """A head takes so many times its K and V of L2."""
    query_lengths: tr.Tensor | None = None
    """A sequence uses at most so many of its queries."""
    pack: int = 1
    """So many heads of a group count as one. A job's `head` is then the number of such a set."""
    ctas: int = 1
    """The CTAs of a cluster, which all get each job."""
    fetcher: str = "load"
    """The role that draws tickets."""

    def __post_init__(self) -> None:
        q, k = self.q, self.cache.k
        self._is_shortened = self.query_lengths is not None or not self.cache.is_full
        self._heads = q.shape[-2]
        self._group = count_group(self._heads, k.shape[-2])
        if self.pack > 1:
            self._group = tr.cdiv(self._group, self.pack)
            self._heads = tr.min(self._heads, self._group * k.shape[-2])
        if self.cu_q is None:
            self._slots = tr.cdiv(q.shape[1], self.rows)
            self._all_heads = self._heads * q.shape[0]
        else:
            self._slots = q.shape[0] // self.rows + self.cu_q.shape[0] - 1
            self._all_heads = self._heads
        mean_keys = self.cache.capacity
        if self.cache.offsets is not None:
            mean_keys = k.shape[0] // tr.max(self.cache.offsets.shape[0] - 1, 1)

        # Uneven jobs start longest first, among as many heads of k as L2 holds.
        self._band: tr.Int = 1
        if self.is_uneven:
            keys_in_l2 = L2_BYTES // (2 * k.shape[-1] * OPERAND_BYTES)
            self._band = tr.max(keys_in_l2 // tr.max(mean_keys, FEWEST_KEYS) // self.l2_cost, 1)

    def locate(self, number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        """Whether there is a tile of this number, and its job."""
        row, slot = tr.grouped(number, self._all_heads, self._slots, self._band * self._group)
        batch, head = divmod(row, self._heads)
        query_offset: tr.Int = 0
        if self.cu_q is None:
            queries = self.q.shape[1]
        else:
            batch = find_sequence(self.cu_q, slot, self.rows)
            query_offset, queries = read_span(self.cu_q, batch, self.q.shape[0])
        queries = shorten(queries, self.query_lengths, batch)
        key_offset, keys = self.cache.find_span(batch)

        exists: bool | tr.Scalar = True
        if self.cu_q is None and self.query_lengths is None:
            tile = self._slots - 1 - slot
        else:
            # This is negative for the rows before the first sequence.
            own_slot = slot if self.cu_q is None else slot - query_offset // self.rows - batch
            tile = tr.cdiv(queries, self.rows) - 1 - own_slot
            exists = (own_slot >= 0) & (tile >= 0)
            tile = tr.max(tile, 0)
        return exists, Job(
            batch=batch,
            head=head,
            queries=queries,
            keys=keys,
            tile=tile,
            query_offset=query_offset,
            key_offset=key_offset,
            is_shortened=self._is_shortened,
        )

    def hand_out(self, locate: Callable[[tr.Int], tuple[bool | tr.Scalar, Job]]) -> tr.Work[Job]:
        """Launches the CTAs. Jobs that may be uneven or missing go by ticket."""
        count = self._all_heads * self._slots * self.ctas

        def locate_cluster(number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
            return locate(number // self.ctas)

        if self.is_uneven or self.cu_q is not None or self._is_shortened or self.pack > 1:
            work = tr.persistent(count, cluster=self.ctas, order="ticket", fetched_by=self.fetcher)
            return work.select(locate_cluster)
        return tr.persistent(count, cluster=self.ctas).map(lambda n: locate_cluster(n)[1])
