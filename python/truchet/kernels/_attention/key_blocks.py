"""Which blocks of keys a job of a forward pass visits, and which of them it must mask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import truchet as tr
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.sparsity import Search
from truchet.library import Mask, Sequence

ScalarSpan = tuple[tr.Int | None, tr.Int | None]
"""What a mask gives for one head and a range of positions."""


class VisibleKeys(NamedTuple):
    """Some row may see the keys from `start` up to `end`. All rows see the `full` ones."""

    start: tr.Int
    end: tr.Int
    full_start: tr.Int
    full_end: tr.Int


def find_visible_keys(mask: Mask, sequence: Sequence, first: tr.Int, last: tr.Int) -> VisibleKeys:
    """For the queries from `first` to `last` of several heads, one in each lane."""
    (starts, ends), (full_starts, full_ends) = mask.keys(sequence, first, last)
    keys = sequence.keys

    def for_all_heads(
        limit: tr.Int | tr.Tile | None, reduce: Callable[[tr.Tile], tr.Scalar], default: tr.Int
    ) -> tr.Int:
        if limit is None:
            return default
        return tr.clamp(reduce(limit) if isinstance(limit, tr.Tile) else limit, 0, keys)

    return VisibleKeys(
        start=for_all_heads(starts, tr.Tile.min, default=0),
        end=for_all_heads(ends, tr.Tile.max, default=keys),
        full_start=for_all_heads(full_starts, tr.Tile.max, default=0),
        full_end=for_all_heads(full_ends, tr.Tile.min, default=keys),
    )


class Run(NamedTuple):
    """Some blocks that get a loop of their own."""

    blocks: range
    masked: bool


@dataclass(kw_only=True)
class KeyBlocks:
    """A job makes the steps from `high - 1` down to `low`, at least one, each for a block.

    A step has its block's number, unless a sparse mask has left some out before it.
    """

    low: tr.Int
    high: tr.Int
    runs: list[Run]
    """All but the first that is visited, which may be ragged and so is always masked."""
    search: Search | None = None

    def find(self, step: tr.Int, previous: tr.Int) -> tr.Int:
        """The block of a step, given that of the step before."""
        return step if self.search is None else self.search.find_below(previous)


def skip_empty_blocks(search: Search, end: tr.Int) -> KeyBlocks:
    """All are in a masked run, since `Scoring.apply` asks a sparse mask about each block."""
    high = search.find_below(end) + 1
    low = high - 1 - search.count_below(high - 1)
    runs = [Run(range(high - 2, low - 1, -1), masked=True)]
    return KeyBlocks(low=low, high=high, runs=runs, search=search)


def find_key_blocks(job: Job, mask: Mask, *, bm: int, bn: int) -> KeyBlocks:
    first_query, last_query = job.find_queries(bm)
    spans = mask.keys(job, first_query, last_query)
    (start, end), (full_start, full_end) = cast(tuple[ScalarSpan, ScalarSpan], spans)

    low = 0 if start is None else tr.max(start, 0) // bn
    end = job.keys if end is None else tr.clamp(end, 0, job.keys)
    high = tr.max(tr.cdiv(end, bn), low + 1)
    if mask.has_empty_blocks:
        search = Search(lambda n: mask.classify_block(job, first_query, n * bn, bm, bn)[0], low)
        return skip_empty_blocks(search, high)
    # Every query sees every key of the blocks from `full_low` up to `full_high`.
    full_high = high - 1 if full_end is None else tr.clamp(full_end // bn, low, high - 1)
    full_low = low if full_start is None else tr.clamp(tr.cdiv(full_start, bn), low, full_high)

    runs = []
    if full_end is not None:
        runs.append(Run(range(high - 2, full_high - 1, -1), masked=True))
    runs.append(Run(range(full_high - 1, full_low - 1, -1), masked=False))
    if full_start is not None:
        runs.append(Run(range(full_low - 1, low - 1, -1), masked=True))
    return KeyBlocks(low=low, high=high, runs=runs)
