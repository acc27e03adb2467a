"""Ways to divide a product's K among CTAs, and to add up their parts in a fixed order.

Each is made from the grid of tiles, the steps along K, the number of parts and a `Sums`. Every
role loops over its `work`. If that is drawn by ticket, `fetched_by` names the role that draws.

The role that has a job's sums then calls `reduce(job, me, load, finish)`, where `me` is its copy
and `load(j)` gives strip j. Exactly one CTA gets `finish(x, j, piece)` for each of a complete
strip's pieces, which are equal runs of its rows.

`keeps_layout` says that `x` is a whole strip in the layout that `load` gave. `ctas` neighbours
along axis 0 of the grid form a cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.layout import row_major

Grid = tuple[tr.Int, tr.Int]
Load = Callable[[int], tr.Tile]
Finish = Callable[[tr.Tile, int, tr.Int], None]

MAX_I32 = 2**31 - 1
_SPLIT_AXIS = 2
"""The axis of the grid along which a tile's parts lie."""
_SMALLEST_PIECE = 8
"""In rows. A swizzle in shared memory repeats after so many."""


@dataclass
class GemmJob:
    """The steps along K that one CTA takes for tile (m, n).

    `part` is for the reduction that made the job, which alone knows what it holds.
    """

    m: tr.Int
    n: tr.Int
    steps: range
    part: Any = 0


@dataclass
class Sums:
    """How a role holds a tile's f32 sums: each copy has so many strips of rows and columns."""

    copies: int
    strips: int
    rows: int
    columns: int

    def in_workspace(self, *slots: tr.Int) -> tr.Tensor:
        """Declares a workspace with room for one tile's sums, strip by strip, in each slot."""
        # Messages call a workspace after its variable.
        partials = tr.workspace(tr.f32, *slots, self.copies, self.strips, self.rows * self.columns)
        return partials

    def in_shared(self) -> tr.TileSpec:
        """Describes a buffer with room for one strip of each copy."""
        return tr.tile(tr.f32, self.copies, self.rows, self.columns)


def divide(work: tr.Work[tuple[tr.Scalar, ...]], steps: tr.Int, splits: int) -> tr.Work[GemmJob]:
    """Turns a grid of (m, n, part) into jobs, with nearly equal runs of the steps."""
    tr.require(steps <= MAX_I32 // splits, f"K is too long for {splits} parts")
    # No part is empty: a step beyond the edge adds zeros.
    steps = tr.max(steps, splits)

    def make_job(m: tr.Int, n: tr.Int, part: tr.Int) -> GemmJob:
        first = steps * part // splits
        end = steps * (part + 1) // splits
        return GemmJob(m, n, range(first, end), part)

    return work.map(make_job)


class Serial:
    """The parts take turns at a running sum. By tickets, each one's predecessor has started."""

    keeps_layout = True
    ctas = 1

    def __init__(
        self, grid: Grid, steps: tr.Int, splits: int, sums: Sums, *, fetched_by: str = "load"
    ) -> None:
        work = tr.persistent((*grid, splits), order="ticket", fetched_by=fetched_by)
        self.work = divide(work, steps, splits)
        self._splits = splits
        self._sums = sums
        self._turns = tr.semaphores(*grid, sums.copies)
        self._partials = sums.in_workspace(*grid)

    def _arrange(self, x: tr.Tile, me: tr.Int, room: tr.Tensor) -> tuple[tr.Tile, tr.Tensor]:
        """A strip and its room in the workspace, laid out so that accesses are coalesced."""
        return x, room.striped(x.shape)

    def reduce(self, job: GemmJob, me: tr.Int, load: Load, finish: Finish) -> None:
        """Adds each strip `load(j)` to the running sum. The last part gives it to `finish`."""
        self._turns[job.m, job.n, me].wait(job.part)
        for j in range(self._sums.strips):
            x, partial = self._arrange(load(j), me, self._partials[job.m, job.n, me, j])
            if job.part > 0:
                x += tr.load(partial)
            if job.part < self._splits - 1:
                tr.copy(x, partial)
            else:
                finish(x, j, 0)
        self._turns[job.m, job.n, me].post()


class Unswizzled(Serial):
    """`Serial` with a row-major running sum, which each part reaches through shared memory."""

    keeps_layout = False

    def __init__(
        self, grid: Grid, steps: tr.Int, splits: int, sums: Sums, *, fetched_by: str = "load"
    ) -> None:
        super().__init__(grid, steps, splits, sums, fetched_by=fetched_by)
        self._rows = tr.shared(sums.in_shared())

    def _arrange(self, x: tr.Tile, me: tr.Int, room: tr.Tensor) -> tuple[tr.Tile, tr.Tensor]:
        tr.copy(x, self._rows[me])
        return tr.load(self._rows[me]), room.compose(row_major(*x.shape))


class Cluster:
    """The parts form a cluster, and each adds up some rows from the shared memory of all.

    Its work is fixed in advance, so no role need be called `fetched_by`.
    """

    keeps_layout = False
    ctas = 1

    def __init__(
        self, grid: Grid, steps: tr.Int, splits: int, sums: Sums, *, fetched_by: str = "load"
    ) -> None:
        work = tr.persistent((*grid, splits), cluster=(1, 1, splits))
        self.work = divide(work, steps, splits)
        self._splits = splits
        self._sums = sums
        self._partials = tr.ring(1, x=sums.in_shared())

    def reduce(self, job: GemmJob, me: tr.Int, load: Load, finish: Finish) -> None:
        """Shares each strip `load(j)`, and gives this part's rows of the total to `finish`."""
        # A strip is halved until every part can have a piece.
        halvings = (self._splits - 1).bit_length()
        height = max(self._sums.rows >> halvings, _SMALLEST_PIECE)
        pieces = self._sums.rows // height
        for j in range(self._sums.strips):
            with self._partials.produce() as stage:
                tr.copy(load(j), stage.x[me])
            with self._partials.consume() as stage:
                for piece in range(job.part, pieces, self._splits):
                    rows = stage.x[me, piece * height : (piece + 1) * height]
                    parts = [tr.load(rows.in_peer(z, _SPLIT_AXIS)) for z in range(self._splits)]
                    finish(sum(parts[1:], start=parts[0]), j, piece)
