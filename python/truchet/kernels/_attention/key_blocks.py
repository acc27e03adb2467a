"""Which blocks of keys a job of the forward pass visits, and which of them it must mask."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import truchet as tr
from truchet.kernels._attention.jobs import Job
from truchet.library import Mask

ScalarSpan = tuple[tr.Int | None, tr.Int | None]
"""What a mask gives for one head and a range of positions."""


class Run(NamedTuple):
    """Some blocks that get a loop of their own."""

    blocks: range
    masked: bool


@dataclass(kw_only=True)
class KeyBlocks:
    """The blocks from `low` up to `high` are needed, at least one. They are visited downwards."""

    low: tr.Int
    high: tr.Int
    runs: list[Run]
    """All but the first that is visited, which may be ragged and so is always masked."""


def find_key_blocks(job: Job, mask: Mask, *, bm: int, bn: int) -> KeyBlocks:
    first_query = job.tile * bm
    spans = mask.keys(job, first_query, first_query + bm - 1)
    (start, end), (full_start, full_end) = cast(tuple[ScalarSpan, ScalarSpan], spans)

    low = 0 if start is None else tr.max(start, 0) // bn
    end = job.keys if end is None else tr.clamp(end, 0, job.keys)
    high = tr.max(tr.cdiv(end, bn), low + 1)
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
