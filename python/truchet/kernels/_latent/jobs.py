"""Deals out the tiles of queries to the CTAs, whole or with their keys split."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Protocol, overload

import truchet as tr
from truchet.kernels._attention.key_blocks import find_visible_keys
from truchet.kernels._attention.mailbox import Mailbox, read_job, write_job
from truchet.kernels._attention.shares import MOST_COST, MOST_CTAS, SLOTS_PER_CTA, Part, share_out
from truchet.kernels._hardware import WARP_LANES
from truchet.kernels._latent.problem import Problem
from truchet.kernels._selection import count_used_slots
from truchet.library import Sequence, find_sequence

WHOLE = -1
"""The slot of a job that has all its tile's keys."""
MERGE_COST = 0.1
"""What one more part adds to the merging of a tile, in blocks."""
SLACK = 1.13
"""Shares may grow by this factor if fewer tiles are then split, since a part is a large write."""


@dataclass(kw_only=True)
class Tile:
    """Some heads of one group, for some queries of one sequence."""

    batch: tr.Int
    kv_head: tr.Int
    first_head: tr.Int
    first_query: tr.Int
    queries: tr.Int
    """Of the sequence."""
    query_offset: tr.Int
    """The row at which the sequence starts in a packed batch."""

    def select(self, problem: Problem, x: tr.Tensor) -> tr.Tensor:
        """The sequence's queries of a tensor whose first modes are like those of o."""
        if problem.cu_q is not None:
            return x[self.query_offset : self.query_offset + self.queries]
        return x[self.batch] if problem.query_lengths is None else x[self.batch, : self.queries]

    def select_rows(self, problem: Problem, x: tr.Tensor, channels: slice) -> tr.Tensor:
        """Its [query, head, channel] of q or qv. Padding gets whatever follows in the tensor."""
        own = x[self.batch] if problem.cu_q is None else x
        first = self.query_offset + self.first_query
        queries = slice(first, first + problem.queries_per_tile)
        return own[queries, self.first_head : self.first_head + problem.pack, channels]

    def find_end_head(self, problem: Problem) -> tr.Int:
        """Where the group ends. Rows of later heads are padding."""
        return (self.kv_head + 1) * problem.group

    def find_heads(self, problem: Problem, rows: tr.Tile) -> tr.Tile:
        return tr.min(self.first_head + rows % problem.pack, self.find_end_head(problem) - 1)


@dataclass(kw_only=True)
class Job(Tile):
    """At least one block of keys, or of selected slots, for a tile."""

    key_start: tr.Int
    keys: tr.Int
    """The sequence's `KeySpan`."""
    first_key: tr.Int
    """The first that any row may see."""
    full_start: tr.Int
    full_end: tr.Int
    """All rows see the keys from `full_start` up to here."""
    low: tr.Int
    high: tr.Int
    """The job has the blocks from `low` up to here."""
    slot: tr.Int
    """Where in the workspace its results go, unless this is WHOLE."""

    def describe(self, heads: tr.Int | tr.Tile) -> Sequence:
        """What masks and score functions are told."""
        return Sequence(
            self.batch,
            heads,
            self.queries,
            self.keys,
            query_offset=self.query_offset,
            key_offset=self.key_start,
        )

    def select_indices(self, problem: Problem) -> tr.Tensor:
        assert problem.indices is not None
        return self.select(problem, problem.indices)[self.first_query]

    def with_blocks(self, low: tr.Int, high: tr.Int) -> "Job":
        """No block at all becomes one block of no keys, so that no role needs a second path."""
        is_empty = low >= high
        return replace(
            self,
            keys=tr.where(is_empty, 0, self.keys),
            full_end=tr.where(is_empty, 0, self.full_end),
            low=tr.where(is_empty, 0, low),
            high=tr.where(is_empty, 1, high),
        )


def locate(
    problem: Problem, batch: tr.Int, kv_head: tr.Int, query_tile: tr.Int, head_tile: tr.Int
) -> Job:
    """A tile with all its blocks, which may be none."""
    query_offset, queries = problem.find_queries(batch)
    key_start, keys = problem.cache.find_span(batch)
    job = Job(
        batch=batch,
        kv_head=kv_head,
        first_head=kv_head * problem.group + head_tile * problem.pack,
        first_query=query_tile * problem.queries_per_tile,
        queries=queries,
        query_offset=query_offset,
        key_start=key_start,
        keys=keys,
        first_key=0,
        full_start=0,
        full_end=0,
        low=0,
        high=0,
        slot=WHOLE,
    )
    if problem.indices is not None:
        used = count_used_slots(job.select_indices(problem), keys)
        return replace(job, high=tr.cdiv(used, problem.bn))

    # The lanes ask the mask about all the tile's heads at once.
    heads = job.find_heads(problem, tr.arange(max(problem.pack, WARP_LANES)))
    if problem.ctas > 1:
        # Both CTAs of a pair must get the same blocks, so each asks about the heads of both.
        first_head = job.first_head - head_tile % problem.ctas * problem.pack
        heads = first_head + tr.arange(problem.ctas * problem.pack)
        heads = tr.min(heads, job.find_end_head(problem) - 1)
    last_query = tr.min(job.first_query + problem.queries_per_tile, queries) - 1
    sequence = job.describe(heads)
    visible = find_visible_keys(problem.scoring.mask, sequence, job.first_query, last_query)
    return replace(
        job,
        first_key=visible.start,
        full_start=visible.full_start,
        full_end=visible.full_end,
        low=visible.start // problem.bn,
        high=tr.cdiv(visible.end, problem.bn),
    )


class Jobs(Protocol):
    """This CTA's jobs. The role "load" finds them, and all roles visit them in the same order."""

    def lead(self, visit: Callable[[Job], None]) -> None:
        """For that role."""

    def follow(self, visit: Callable[[Job], None], *, pair: bool = False) -> None:
        """For each of the others. A pair's role, which must be "mma", says that it is one."""


class WholeJobs:
    """CTAs draw whole tiles. Those that read the same keys are neighbours, the longest first."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        cu_q, per_tile = problem.cu_q, problem.queries_per_tile
        if cu_q is None:
            self._slots, batches = tr.cdiv(problem.o.shape[1], per_tile), problem.sequences
        else:
            self._slots, batches = problem.o.shape[0] // per_tile + problem.sequences, 1
        count = problem.head_tiles * self._slots * problem.kv_heads * batches
        work = tr.persistent(count, cluster=problem.ctas, order="ticket", fetched_by="load")
        self._work = work.select(self._locate)

    def lead(self, visit: Callable[[Job], None]) -> None:
        self.follow(visit)

    def follow(self, visit: Callable[[Job], None], *, pair: bool = False) -> None:
        problem = self._problem
        for job in self._work:
            # Both CTAs of a pair are given the job of the first.
            visit(replace(job, first_head=job.first_head + problem.find_rank() * problem.pack))

    def _locate(self, number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        problem = self._problem
        rest, head_tile = divmod(number, tr.max(problem.head_tiles, 1))
        rest, slot = divmod(rest, tr.max(self._slots, 1))
        batch, kv_head = divmod(rest, tr.max(problem.kv_heads, 1))
        query_tile = self._slots - 1 - slot
        if problem.cu_q is not None:
            batch = find_sequence(problem.cu_q, query_tile, problem.queries_per_tile)
            query_tile -= problem.find_queries(batch)[0] // problem.queries_per_tile + batch
        job = locate(problem, batch, kv_head, tr.max(query_tile, 0), head_tile)
        exists = (query_tile >= 0) & (job.first_query < job.queries)
        return exists, job.with_blocks(job.low, job.high)


class Splits:
    """The tiles whose keys are split, which the first launch lists for the second.

    A team has a CTA for each tile of one sequence and head of v. Its CTAs read the same keys at the
    same time, so that those come from DRAM once. Each team gets an equal share of the live keys.
    """

    def __init__(self, problem: Problem, splits: tr.Int, usual_queries: tr.Int) -> None:
        assert problem.cache.offsets is None, "packed keys cannot be split"
        queries = problem.o.shape[1] if problem.cu_q is None else tr.max(usual_queries, 1)
        self.query_tiles = tr.cdiv(queries, problem.queries_per_tile)
        self.team = problem.head_tiles * self.query_tiles
        tr.require(self.team <= MOST_CTAS, "there are too many queries for their keys to be split")

        # No tile is split among more teams than its cost.
        lookback = problem.scoring.mask.lookback_bound
        blocks = tr.cdiv(problem.cache.capacity, problem.bn)
        if problem.indices is not None:
            blocks = tr.cdiv(problem.indices.shape[-1], problem.bn)
        elif lookback is not None:
            seen = tr.cdiv(queries, problem.bn) + tr.cdiv(max(lookback, 0), problem.bn)
            blocks = tr.min(blocks, seen)
        self.top_cost = tr.max(tr.where(splits > 0, tr.min(blocks, splits), blocks), 1)
        most_heads = MOST_COST // self.top_cost // tr.max(problem.sequences, 1)
        tr.require(problem.kv_heads <= most_heads, "there are too many keys for one launch")
        total_cost = problem.sequences * problem.kv_heads * self.top_cost
        self.most_teams = tr.clamp(total_cost, 1, MOST_CTAS // tr.max(self.team, 1))
        self.most_ctas = self.most_teams * self.team

        self.parts = tr.workspace(tr.i32, self.most_ctas)
        """For each CTA, the parts of the split tile that starts in it, or 0."""
        self._tiles = tr.workspace(tr.i32, self.most_ctas, len(fields(Tile)))

    def write(self, cta: tr.Int, tile: Tile, parts: tr.Int) -> None:
        tr.copy(parts, self.parts[cta])
        write_job(Tile, tile, self._tiles, cta)

    def read(self, cta: tr.Int) -> Tile:
        return read_job(Tile, self._tiles, cta)


class SplitJobs:
    """Each CTA does its own tile's part of its team's share."""

    def __init__(self, problem: Problem, splits: Splits, followers: tuple[str, ...]) -> None:
        self._problem = problem
        self._splits = splits
        resident_ctas = tr.resident_clusters() * problem.ctas
        self._teams = tr.clamp(resident_ctas // tr.max(splits.team, 1), 1, splits.most_teams)
        self._member, self._team = tr.grid(splits.team, self._teams, cluster=(problem.ctas, 1))
        # In a ring that they shared with the pair's role, all roles would wait for both CTAs.
        groups = [followers]
        if problem.ctas > 1:
            groups = [tuple(name for name in followers if name != "mma"), ("mma",)]
        self._mailboxes = [Mailbox(Job, sender="load", receivers=group) for group in groups]

    def lead(self, visit: Callable[[Job], None]) -> None:
        problem, splits = self._problem, self._splits
        own_tile, head_tile = divmod(self._member, tr.max(problem.head_tiles, 1))
        cta = self._member * self._teams + self._team
        for other in range(cta, splits.most_ctas, self._teams * splits.team):
            tr.copy(0, splits.parts[other])

        def visit_part(part: Part) -> None:
            index = self._team - part.first_cta
            end = tr.cdiv(problem.find_queries(part.batch)[1], problem.queries_per_tile)
            # The first team also takes, whole, the tiles of a sequence that is unusually long.
            end = tr.where(index == 0, end, tr.min(end, splits.query_tiles))
            for query_tile in range(own_tile, end, tr.max(splits.query_tiles, 1)):
                job = locate(problem, part.batch, part.tile, query_tile, head_tile)
                low, high = job.low, job.high
                slot: tr.Int = WHOLE
                if part.ctas > 1 and query_tile == own_tile:
                    low, high = part.select(low, high)
                    # The next tile that is split starts in this one's last team or later.
                    slot = SLOTS_PER_CTA * (cta - index) + index
                job = replace(job.with_blocks(low, high), slot=slot)
                for mailbox in self._mailboxes:
                    mailbox.send(job)
                visit(job)
                if slot == SLOTS_PER_CTA * cta and index == 0:
                    splits.write(cta, job, part.ctas)

        share_out(
            visit_part,
            cta=self._team,
            ctas=self._teams,
            sequences=problem.sequences,
            tiles=problem.kv_heads,
            find_cost=self._find_cost,
            merge_cost=MERGE_COST,
            slack=SLACK,
        )
        for mailbox in self._mailboxes:
            mailbox.close()

    def follow(self, visit: Callable[[Job], None], *, pair: bool = False) -> None:
        self._mailboxes[pair].serve(visit)

    @overload
    def _find_cost(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def _find_cost(self, batch: slice) -> tr.Int | tr.Tile: ...
    def _find_cost(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        keys = self._problem.cache.count_keys(batch)
        return tr.clamp(tr.cdiv(keys, self._problem.bn), 1, self._splits.top_cost)


def deal_out(problem: Problem, splits: Splits | None, followers: tuple[str, ...]) -> Jobs:
    """Launches the CTAs."""
    return WholeJobs(problem) if splits is None else SplitJobs(problem, splits, followers)
