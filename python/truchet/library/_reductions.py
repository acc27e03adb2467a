"""Ways to divide a product's K among CTAs, and to add up their parts in a fixed order.

Each is made from the grid of tiles, the steps along K, the number of parts and a `Sums`. Every
role loops over its `work`, which the role "load" fetches. The role that has a job's sums then calls
`reduce(job, me, load, finish)`, where `me` is its copy and `load(j)` gives strip j. Exactly one CTA
gets `finish(x, j, piece)` for each of a complete strip's pieces, which are equal runs of its rows.

`keeps_layout` says that `x` is a whole strip in the layout that `load` gave. `ctas` neighbours
along axis 0 of the grid form a cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import truchet as tr

Load = Callable[[int], Any]
Finish = Callable[[Any, int, Any], None]


@dataclass
class GemmJob:
    """The steps along K that one CTA takes for tile (m, n)."""

    m: Any
    n: Any
    steps: Any
    part: Any = 0


@dataclass
class Sums:
    """How a role holds a tile's f32 sums: each copy has so many strips of rows and columns."""

    copies: int
    strips: int
    rows: int
    columns: int

    def in_workspace(self, *slots: Any) -> tr.Tensor:
        """Declares a workspace with room for one tile's sums, strip by strip, in each slot."""
        partials = tr.workspace(tr.f32, *slots, self.copies, self.strips, self.rows * self.columns)
        return partials

    def in_shared(self) -> Any:
        """Describes a buffer with room for one strip of each copy."""
        return tr.tile(tr.f32, self.copies, self.rows, self.columns)


def divide(work: Any, steps: Any, splits: int) -> Any:
    tr.require(steps <= (2**31 - 1) // splits, f"K is too long for {splits} parts")
    steps = tr.max(steps, splits)  # No part is empty: a step beyond the edge adds zeros.
    return work.map(
        lambda m, n, z: GemmJob(m, n, range(steps * z // splits, steps * (z + 1) // splits), z)
    )


class Serial:
    """The parts take turns at a running sum. By tickets, each one's predecessor has started."""

    keeps_layout, ctas = True, 1

    def __init__(self, grid: tuple[Any, Any], steps: Any, splits: int, sums: Sums) -> None:
        work = tr.persistent((*grid, splits), order="ticket", fetched_by="load")
        self.work, self._splits, self._sums = divide(work, steps, splits), splits, sums
        self._turns, self._partials = tr.semaphores(*grid, sums.copies), sums.in_workspace(*grid)

    def _arrange(self, x: Any, me: Any, room: tr.Tensor) -> tuple[Any, tr.Tensor]:
        return x, room.striped(x.shape)

    def reduce(self, job: GemmJob, me: Any, load: Load, finish: Finish) -> None:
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

    def __init__(self, grid: tuple[Any, Any], steps: Any, splits: int, sums: Sums) -> None:
        Serial.__init__(self, grid, steps, splits, sums)
        self._rows = tr.shared(sums.in_shared())

    def _arrange(self, x: Any, me: Any, room: tr.Tensor) -> tuple[Any, tr.Tensor]:
        tr.copy(x, self._rows[me])
        return tr.load(self._rows[me]), room.compose(f"{x.shape}:({x.shape[1]},1)")


class Cluster:
    """The parts form a cluster, and each adds up some rows from the shared memory of all."""

    keeps_layout, ctas = False, 1

    def __init__(self, grid: tuple[Any, Any], steps: Any, splits: int, sums: Sums) -> None:
        work = tr.persistent((*grid, splits), cluster=(1, 1, splits))
        self.work, self._splits, self._sums = divide(work, steps, splits), splits, sums
        self._partials = tr.ring(1, x=sums.in_shared())

    def reduce(self, job: GemmJob, me: Any, load: Load, finish: Finish) -> None:
        """Shares each strip `load(j)`, and gives this part's rows of the total to `finish`."""
        height = max(self._sums.rows >> (self._splits - 1).bit_length(), 8)
        for j in range(self._sums.strips):
            with self._partials.produce() as stage:
                tr.copy(load(j), stage.x[me])
            with self._partials.consume() as stage:
                for piece in range(job.part, self._sums.rows // height, self._splits):
                    rows = stage.x[me, piece * height : (piece + 1) * height]
                    first, *rest = [tr.load(rows.in_peer(z, 2)) for z in range(self._splits)]
                    finish(sum(rest, first), j, piece)


class StreamK:
    """Whole waves run unsplit, and all CTAs share the steps of the last wave's tiles evenly.

    Whichever part of a tile ends last adds them all up, so nobody waits. `splits` bounds the parts.
    The largest tiles go to clusters of two.
    """

    keeps_layout = True

    def __init__(self, grid: tuple[Any, Any], steps: Any, splits: int, sums: Sums) -> None:
        is_large = sums.copies * sums.strips * sums.rows * sums.columns >= 128 * 256
        self.ctas = ctas = 2 if is_large and tr.target().multicast else 1
        self._grid, self._sums = (tr.cdiv(grid[0], ctas), grid[1]), sums
        self._wave, self._steps = tr.resident_clusters(), tr.max(steps, 1)
        tr.require(steps <= (2**31 - 1) // (self._wave + 2), "K is too long for stream-K")
        waves, self._rest = divmod(self._grid[0] * grid[1], self._wave)
        self._whole = waves * self._wave
        share = tr.max(tr.cdiv(self._rest * steps, self._wave), tr.cdiv(steps, splits))
        self._share = tr.max(share, 1)
        # A share can reach into two tiles, and so takes two more rounds.
        self.work = tr.persistent((waves + 2) * self._wave * ctas, cluster=ctas).map(self._locate)
        parts = tr.cdiv(self._rest * self._steps, self._share) + self._rest
        self._arrivals = tr.workspace(tr.i32, self._rest, ctas, sums.copies, zeroed=True)
        self._partials = sums.in_workspace(parts, ctas)

    def _locate(self, number: Any) -> GemmJob:
        tile, rank = divmod(number, self.ctas)
        second, worker = divmod(tile - self._whole, self._wave)
        first, last = 0, self._steps
        if tile >= self._whole:
            tile = worker * self._share // self._steps + second
            start = worker * self._share - tile * self._steps
            first = tr.max(start, 0)
            last = tr.where(tile < self._rest, tr.min(start + self._share, last), 0)
            tile += self._whole
        m, n = tr.grouped(tile, *self._grid, 8)
        return GemmJob(m * self.ctas + rank, n, range(first, last), (tile - self._whole, worker))

    def reduce(self, job: GemmJob, me: Any, load: Load, finish: Finish) -> None:
        """Stores each strip `load(j)`. The part that ends last gives the total to `finish`."""
        (tile, worker), rank = job.part, job.m % self.ctas
        shape, taken = (self._sums.rows, self._sums.columns), job.steps.stop - job.steps.start
        first, last = (tile * self._steps + k for k in (0, self._steps - 1))
        first, count = first // self._share, last // self._share - first // self._share + 1
        partials = self._partials[tile + first : tile + first + count, rank, me]
        if taken == self._steps:
            for j in range(self._sums.strips):
                finish(load(j), j, 0)
        elif taken > 0:
            for j in range(self._sums.strips):
                tr.copy(load(j), partials[worker - first, j].striped(shape))
            if tr.atomic("add", self._arrivals[tile, rank, me], 1, order="acq_rel") == count - 1:
                for j in range(self._sums.strips):
                    total = tr.zeros(shape)
                    for i in range(0, count, 4):  # Four in flight, with zeros beyond the last.
                        for k in range(4):
                            total += tr.load(partials[i + k, j].striped(shape))
                    finish(total, j, 0)
