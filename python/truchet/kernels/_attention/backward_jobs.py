"""The jobs of the backward pass, which are tiles of keys or queries, and the blocks they visit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.jobs import Job, Offsets, Tiling
from truchet.kernels._attention.key_blocks import ScalarSpan
from truchet.kernels._attention.sparsity import Search
from truchet.library import Mask, count_group, find_sequence

BN = 128
"""The keys or queries of a job: 64 for each of two warpgroups, or the rows of tensor memory."""


class UsedRows(NamedTuple):
    """Which rows of the tensors each sequence uses."""

    offsets: Offsets | None
    key_lengths: tr.Tensor | None
    query_lengths: tr.Tensor | None

    def tile_queries(
        self, q: tr.Tensor, k: tr.Tensor, *, rows: int, is_uneven: bool, l2_cost: tr.Int = 1
    ) -> Tiling:
        cu_q, cu_k = self.offsets or (None, None)
        return Tiling(
            q,
            cu_q,
            Cache(k=k, v=k, lengths=self.key_lengths, offsets=cu_k),
            rows=rows,
            is_uneven=is_uneven,
            l2_cost=l2_cost,
            query_lengths=self.query_lengths,
        )

    def swap(self) -> "UsedRows":
        """With keys in the place of queries."""
        offsets = self.offsets
        swapped = None if offsets is None else Offsets(queries=offsets.keys, keys=offsets.queries)
        return UsedRows(swapped, key_lengths=self.query_lengths, query_lengths=self.key_lengths)


def list_key_jobs(q: tr.Tensor, k: tr.Tensor, used: UsedRows, *, by_ticket: bool) -> tr.Work[Job]:
    """A sequence's first tile comes first. A job's head is the first of its group in q."""
    group = count_group(q.shape[-2], k.shape[-2])
    offsets = used.offsets
    # These are the forward pass's jobs, with keys in the place of queries. For each head of its
    # group, one reads Q and dO and adds to dQ in f32, which is twice the size of K and V.
    tiling = used.swap().tile_queries(k, q, rows=BN, is_uneven=by_ticket, l2_cost=2 * group)

    def locate(number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        exists, swapped = tiling.locate(number)
        tile = tr.max(tr.cdiv(swapped.queries, BN) - 1 - swapped.tile, 0)
        if offsets is not None:
            # A tile may wait for earlier ones, which bad offsets could leave out.
            first_slot = swapped.query_offset // BN + swapped.batch
            exists &= find_sequence(offsets.keys, first_slot, BN) == swapped.batch
        return exists, replace(
            swapped,
            head=swapped.head * group,
            queries=swapped.keys,
            keys=swapped.queries,
            tile=tile,
            query_offset=swapped.key_offset,
            key_offset=swapped.query_offset,
        )

    return tiling.hand_out(locate)


def count_pairs(batch: tr.Int, key_heads: tr.Int, keys: tr.Int) -> tr.Int:
    """Of the tiles of keys in `list_zigzag_jobs`. The middle one of an odd number is alone."""
    return batch * key_heads * tr.cdiv(keys, 2 * BN)


def list_zigzag_jobs(q: tr.Tensor, k: tr.Tensor) -> tr.Work[Job]:
    """A CTA takes the n-th tile of a head's keys, and then the n-th from the end.

    Under a causal mask all such pairs take equally long, so the CTAs stay in step.
    """
    batch, keys, key_heads, _ = k.shape
    group = count_group(q.shape[-2], key_heads)
    tiles = tr.cdiv(keys, BN)
    pairs = count_pairs(batch, key_heads, keys)
    ctas = tr.resident_clusters()

    def locate(number: tr.Int) -> Job:
        wave, cta = divmod(number, ctas)
        pair = wave // 2 * ctas + cta
        row, first = divmod(tr.min(pair, pairs - 1), tr.max(tr.cdiv(tiles, 2), 1))
        last = tiles - 1 - first
        # A tile beyond the last has no keys, and stands for one that is missing.
        tile = tr.where(wave % 2 == 0, first, tr.where(last > first, last, tiles))
        sequence, key_head = divmod(row, tr.max(key_heads, 1))
        return Job(
            batch=sequence,
            head=key_head * group,
            queries=q.shape[1],
            keys=keys,
            tile=tr.where(pair < pairs, tile, tiles),
            query_offset=0,
            key_offset=0,
        )

    return tr.persistent(2 * ctas * tr.cdiv(pairs, ctas)).map(locate)


def for_member(job: Job, member: tr.Int) -> Job:
    """The same job, for another head of its group."""
    return replace(job, head=job.head + member)


@dataclass(kw_only=True)
class Blocks:
    """A job needs the blocks from `low` up to `high`, which may be none.

    With a `search`, it needs only so many, from block `high - 1` down, and `find` gives each.
    """

    low: tr.Int
    high: tr.Int
    full_low: tr.Int
    full_high: tr.Int
    """In the blocks from `full_low` up to here, every query sees every key."""
    search: Search | None = None
    is_rising: bool | tr.Scalar | None = None
    """Whether they are visited from `low` up. With None, they never are."""

    def find_first(self) -> tr.Int:
        return self._mirror(self.high - 1)

    def find_next(self, block: tr.Int) -> tr.Int:
        """Where there is no `search`."""
        return block - 1 if self.is_rising is None else block + tr.where(self.is_rising, 1, -1)

    def find(self, number: tr.Int, previous: tr.Int) -> tr.Int:
        """The block for an item of `downwards`, given the block before, or at first `high`."""
        return self._mirror(number) if self.search is None else self.search.find_below(previous)

    def _mirror(self, number: tr.Int) -> tr.Int:
        if self.is_rising is None:
            return number
        return tr.where(self.is_rising, self.low + self.high - 1 - number, number)

    def skip_empty(self, is_needed: Callable[[tr.Tile], tr.Tile | tr.Int]) -> "Blocks":
        """None counts as full, since a sparse mask is asked about each block."""
        search = Search(is_needed, self.low)
        high = tr.min(search.find_below(self.high) + 1, self.high)
        low = high - search.count_below(high)
        return Blocks(low=low, high=high, full_low=0, full_high=0, search=search)

    def downwards(self) -> Iterable[tr.Int]:
        return tr.range(self.high - 1, self.low - 1, -1)

    def needs_mask(self, block: tr.Int) -> bool | tr.Scalar:
        return (block < self.full_low) | (block >= self.full_high)

    def join(self, other: "Blocks") -> "Blocks":
        """What serves two heads."""
        return Blocks(
            low=tr.min(self.low, other.low),
            high=tr.max(self.high, other.high),
            full_low=tr.max(self.full_low, other.full_low),
            full_high=tr.min(self.full_high, other.full_high),
        )


def find_query_blocks(job: Job, tile: tr.Int, mask: Mask, *, size: int) -> Blocks:
    """For a tile of the keys of the job's sequence, and the job's head alone."""
    last_key = tile * BN + BN - 1
    spans = cast(tuple[ScalarSpan, ScalarSpan], mask.queries(job, tile * BN, last_key))
    blocks = _cover(spans, job.queries, size)
    # A ragged tile of keys is masked everywhere.
    return replace(blocks, full_high=tr.where(last_key < job.keys, blocks.full_high, 0))


def find_key_blocks(job: Job, tile: tr.Int, mask: Mask, *, size: int) -> Blocks:
    """For a tile of the queries of the job's sequence and head."""
    spans = cast(tuple[ScalarSpan, ScalarSpan], mask.keys(job, tile * BN, tile * BN + BN - 1))
    return _cover(spans, job.keys, size)


def _cover(spans: tuple[ScalarSpan, ScalarSpan], length: tr.Int, size: int) -> Blocks:
    def clamp(position: tr.Int | None, default: tr.Int) -> tr.Int:
        return tr.clamp(default if position is None else position, 0, length)

    (start, end), (full_start, full_end) = spans
    start = clamp(start, 0)
    end = clamp(end, length)
    low = start // size
    return Blocks(
        low=low,
        high=tr.where(start < end, tr.cdiv(end, size), low),
        full_low=tr.cdiv(clamp(full_start, 0), size),
        full_high=clamp(full_end, length) // size,
    )
