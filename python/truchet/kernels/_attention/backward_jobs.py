"""The jobs of the backward pass, which are tiles of keys, and the queries that each visits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import truchet as tr
from truchet.kernels._attention.jobs import Job, Offsets, Tiling
from truchet.kernels._attention.key_blocks import ScalarSpan
from truchet.library import Mask, count_group, find_sequence

BN = 128
"""The keys of a job: 64 rows for each of two warpgroups, or all the rows of tensor memory."""


def list_key_jobs(
    q: tr.Tensor, k: tr.Tensor, offsets: Offsets | None, *, by_ticket: bool
) -> tr.Work[Job]:
    """A sequence's first tile comes first. A job's head is the first of its group in q."""
    group = count_group(q.shape[-2], k.shape[-2])
    # These are the forward pass's jobs, with keys in the place of queries. For each head of its
    # group, one reads Q and dO and adds to dQ in f32, which is twice the size of K and V.
    swapped_offsets = None if offsets is None else Offsets(offsets.keys, offsets.queries)
    tiling = Tiling(k, q, swapped_offsets, rows=BN, is_uneven=by_ticket, l2_cost=2 * group)

    def locate(number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        exists, swapped = tiling.locate(number)
        tile = tr.max(tr.cdiv(swapped.queries, BN) - 1 - swapped.tile, 0)
        if offsets is not None:
            # A tile may wait for earlier ones, which bad offsets could leave out.
            first_slot = swapped.query_offset // BN + swapped.batch
            exists &= find_sequence(offsets.keys, first_slot, BN) == swapped.batch
        return exists, Job(
            batch=swapped.batch,
            head=swapped.head * group,
            queries=swapped.keys,
            keys=swapped.queries,
            tile=tile,
            query_offset=swapped.key_offset,
            key_offset=swapped.query_offset,
        )

    return tiling.hand_out(locate)


def for_member(job: Job, member: tr.Int) -> Job:
    """The same job, for another head of its group."""
    return replace(job, head=job.head + member)


@dataclass(kw_only=True)
class QueryBlocks:
    """A tile of keys needs the blocks of queries from `low` up to `high`, which may be none."""

    low: tr.Int
    high: tr.Int
    full_low: tr.Int
    full_high: tr.Int
    """In the blocks from `full_low` up to here, every query sees every key."""

    def downwards(self) -> Iterable[tr.Int]:
        return tr.range(self.high - 1, self.low - 1, -1)

    def needs_mask(self, block: tr.Int) -> bool | tr.Scalar:
        return (block < self.full_low) | (block >= self.full_high)

    def join(self, other: "QueryBlocks") -> "QueryBlocks":
        """What serves two heads."""
        return QueryBlocks(
            low=tr.min(self.low, other.low),
            high=tr.max(self.high, other.high),
            full_low=tr.max(self.full_low, other.full_low),
            full_high=tr.min(self.full_high, other.full_high),
        )


def find_query_blocks(job: Job, tile: tr.Int, mask: Mask, *, bm: int) -> QueryBlocks:
    """For a tile of the keys of the job's sequence, and the job's head alone."""

    def clamp(position: tr.Int | None, default: tr.Int) -> tr.Int:
        return tr.clamp(default if position is None else position, 0, job.queries)

    last_key = tile * BN + BN - 1
    spans = mask.queries(job, tile * BN, last_key)
    (start, end), (full_start, full_end) = cast(tuple[ScalarSpan, ScalarSpan], spans)
    start = clamp(start, 0)
    end = clamp(end, job.queries)
    full_start = clamp(full_start, 0)
    full_end = clamp(full_end, job.queries)
    low = start // bm
    return QueryBlocks(
        low=low,
        high=tr.where(start < end, tr.cdiv(end, bm), low),
        full_low=tr.cdiv(full_start, bm),
        # A ragged tile of keys is masked everywhere.
        full_high=tr.where(last_key < job.keys, full_end // bm, 0),
    )
