"""The jobs of a grouped product whose groups divide K, as in the gradient of experts' weights."""

from dataclasses import replace

import truchet as tr
from truchet.kernels._matmul.offsets import Bounds
from truchet.kernels._matmul.product import Job, Operand, Product
from truchet.kernels._matmul.schedules import Config
from truchet.kernels._matmul.sources import Batches
from truchet.library import GemmJob, find_sequence, read_span

LONGEST_BLOCK = 128
"""Along K, of any format's scales."""
COPIED_ROWS = 64


def _keep(tile: tr.Tile, columns: tr.Tile) -> tr.Tile:
    """Clears the other columns' bits, which in any type gives a finite number."""
    if tile.dtype.bits < 8:
        return tr.where(columns[None, :], tile.to(tr.bf16), 0).to(tile.dtype)
    return tr.where(columns[None, :], tile.bits(), 0).bits(tile.dtype)


class RaggedDepth(Batches):
    """TMA clips each group's operands, which it can do if K is not their contiguous mode."""

    def __init__(self, product: Product, bounds: Bounds, config: Config) -> None:
        super().__init__(product, config)
        self._bounds, self._bk = bounds, config.bk
        self._depth = product.a.values.shape[1]

    def locate(self, job: GemmJob) -> Job:
        group = job.n // tr.max(self._n_tiles, 1)
        return self.narrow(super().locate(job), group)

    def narrow(self, job: Job, group: tr.Int) -> Job:
        """The job with the K of this group alone."""
        start, length = read_span(self._bounds.offsets, group, self._depth)
        a, b = (
            replace(x, values=x.values[:, start : start + length])
            for x in (job.product.a, job.product.b)
        )
        # For an empty group, one step of zeros clears the accumulators.
        steps = range(tr.max(tr.cdiv(length, self._bk), 1))
        return replace(job, product=replace(job.product, a=a, b=b), steps=steps)


class SpreadDepth(RaggedDepth):
    """For any other operands, which are first copied so that no two groups share a step.

    K is cut into units, and group g's part of unit u goes to unit `u + g` of the copy, with zeros
    round it. Each element thus keeps its place in its block, and with it its scale.
    """

    def __init__(self, product: Product, bounds: Bounds, config: Config) -> None:
        self._unit = max(config.bk, LONGEST_BLOCK)
        self._originals = product.a, product.b
        depth = product.a.values.shape[1]
        self._units = depth // self._unit + product.c.shape[0]
        self._copies = [self._make_room(x) for x in self._originals]
        super().__init__(replace(product, a=self._copies[0], b=self._copies[1]), bounds, config)
        self._depth = depth

    def _make_room(self, x: Operand) -> Operand:
        # The static last mode tells TMA that the rows are aligned.
        rows = x.values.shape[0]
        units = tr.workspace(x.values.dtype, rows, self._units, self._unit)
        values = units.reshape(rows, self._units * self._unit)
        if x.scales is None or x.block is None:
            return replace(x, values=values)
        columns = self._units * (self._unit // x.block.depth)
        return Operand(values, tr.workspace(x.scales.dtype, x.scales.shape[0], columns), x.block)

    def spread(self) -> None:
        """The launch that fills the copies."""
        rows = tr.max(*(x.values.shape[0] for x in self._originals))
        work = tr.persistent((self._units, tr.cdiv(rows, COPIED_ROWS)))
        offsets = self._bounds.offsets

        with tr.role("spread", warps=4):
            tr.launch_dependents()
            for unit, i in work:
                group = find_sequence(offsets, unit, self._unit)
                start, length = read_span(offsets, group, self._depth)
                for source, target, depth in self._list_moves():
                    width = self._unit // depth
                    tile = tr.load(source.tiled(COPIED_ROWS, width)[i, unit - group])
                    k = (unit - group) * self._unit + tr.arange(width) * depth
                    is_own = (k + depth > start) & (k < start + length) & (length > 0)
                    target.tiled(COPIED_ROWS, width)[i, unit] = _keep(tile, is_own)

    def _list_moves(self) -> list[tuple[tr.Tensor, tr.Tensor, int]]:
        """Each tensor, its copy, and how much of K one of their columns stands for."""
        moves = []
        for x, copy in zip(self._originals, self._copies, strict=True):
            moves.append((x.values, copy.values, 1))
            if x.scales is not None and copy.scales is not None and x.block is not None:
                moves.append((x.scales, copy.scales, x.block.depth))
        return moves

    def narrow(self, job: Job, group: tr.Int) -> Job:
        start, length = read_span(self._bounds.offsets, group, self._depth)
        first = start // self._unit
        end = tr.max(tr.cdiv(start + length, self._unit), first + 1)
        steps = self._unit // self._bk
        return replace(job, steps=range((first + group) * steps, (end + group) * steps))
