"""Stream-K, a reduction with the interface that _reductions.py describes.

A worker is a cluster, and a wave has one tile for each. The tiles after the last whole wave are the
tail. Their steps along K are laid end to end, and each worker takes an equal share of that line:

    tiles    |    0    |    1    |    2    |
    workers  |   0  |   1   |   2   |   3  |

A share is no longer than a tile, so it has parts of at most two.
"""

from typing import NamedTuple

import truchet as tr
from truchet.library._reductions import MAX_I32, Finish, GemmJob, Grid, Load, Sums

_PAIRED_TILE = 128 * 256
"""From so many elements on, two CTAs share the loads of their tiles."""
_TAIL_ROUNDS = 2
"""A worker's jobs in the tail: one for each tile that its share can reach into."""
_GROUP = 8
"""The rows of a band of tiles, as in `tr.persistent`."""
_LOADS_IN_FLIGHT = 4


class _Part(NamedTuple):
    tile: tr.Int
    """Counted from the tail's first."""
    worker: tr.Int


class StreamK:
    """Whole waves run unsplit, and all CTAs share the steps of the last wave's tiles evenly.

    Whichever part of a tile ends last adds them all up, so nobody waits. `splits` bounds the parts.
    The largest tiles go to clusters of two. Its work is fixed in advance, so no role need be called
    `fetched_by`.
    """

    keeps_layout = True

    def __init__(
        self, grid: Grid, steps: tr.Int, splits: int, sums: Sums, *, fetched_by: str = "load"
    ) -> None:
        elements = sums.copies * sums.strips * sums.rows * sums.columns
        self.ctas = 2 if elements >= _PAIRED_TILE and tr.target().multicast else 1
        self._sums = sums
        self._rows = tr.cdiv(grid[0], self.ctas)
        self._columns = grid[1]
        self._workers = tr.resident_clusters()
        self._steps = tr.max(steps, 1)
        tr.require(steps <= MAX_I32 // (self._workers + _TAIL_ROUNDS), "K is too long for stream-K")

        waves, self._tail_tiles = divmod(self._rows * self._columns, self._workers)
        self._whole_tiles = waves * self._workers
        even_share = tr.cdiv(self._tail_tiles * steps, self._workers)
        smallest_share = tr.cdiv(steps, splits)
        self._share = tr.max(even_share, smallest_share, 1)
        jobs = (waves + _TAIL_ROUNDS) * self._workers * self.ctas
        self.work = tr.persistent(jobs, cluster=self.ctas).map(self._locate)

        # A part has the slot `tile + worker`, which grows from each part to the next.
        slots = tr.cdiv(self._tail_tiles * self._steps, self._share) + self._tail_tiles
        self._arrivals = tr.workspace(tr.i32, self._tail_tiles, self.ctas, sums.copies, zeroed=True)
        self._partials = sums.in_workspace(slots, self.ctas)

    def _locate(self, number: tr.Int) -> GemmJob:
        tile, rank = divmod(number, self.ctas)
        tail_round, worker = divmod(tile - self._whole_tiles, self._workers)
        first: tr.Int = 0
        end = self._steps
        if tile >= self._whole_tiles:
            tile = worker * self._share // self._steps + tail_round
            # Where the share starts, counted from this tile's first step.
            start = worker * self._share - tile * self._steps
            first = tr.max(start, 0)
            end = tr.where(tile < self._tail_tiles, tr.min(start + self._share, end), 0)
            tile += self._whole_tiles
        m, n = tr.grouped(tile, self._rows, self._columns, _GROUP)
        m = m * self.ctas + rank
        # Only an empty job lies beyond. With bounds, the compiler tells a tile's strips apart.
        n = tr.max(tr.min(n, self._columns - 1), 0)
        return GemmJob(m, n, range(first, end), _Part(tile - self._whole_tiles, worker))

    def reduce(self, job: GemmJob, me: tr.Int, load: Load, finish: Finish) -> None:
        """Stores each strip `load(j)`. The part that ends last gives the total to `finish`."""
        tile, worker = job.part
        rank = job.m % self.ctas
        taken = job.steps.stop - job.steps.start
        first_step = tile * self._steps
        last_step = first_step + (self._steps - 1)
        first_worker = first_step // self._share
        parts = last_step // self._share - first_worker + 1
        first_slot = tile + first_worker
        partials = self._partials[first_slot : first_slot + parts, rank, me]
        shape = self._sums.rows, self._sums.columns

        if taken == self._steps:
            for j in range(self._sums.strips):
                finish(load(j), j, 0)
        elif taken > 0:
            for j in range(self._sums.strips):
                tr.copy(load(j), partials[worker - first_worker, j].striped(shape))
            arrived = tr.atomic("add", self._arrivals[tile, rank, me], 1, order="acq_rel")
            if arrived == parts - 1:
                for j in range(self._sums.strips):
                    total = tr.zeros(shape)
                    # Beyond the last part, `partials` reads as zeros.
                    for i in range(0, parts, _LOADS_IN_FLIGHT):
                        for k in range(_LOADS_IN_FLIGHT):
                            total += tr.load(partials[i + k, j].striped(shape))
                    finish(total, j, 0)
