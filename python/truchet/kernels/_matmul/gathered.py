"""A product whose row i is that of `a[index[i]]`. An index outside a gives a row of zeros."""

from dataclasses import dataclass, replace
from typing import Self

import truchet as tr
from truchet.kernels._matmul.product import Block, Job, Operand, Product
from truchet.kernels._matmul.schedules import BM, SWIZZLE_BITS, Config, Format

COPIED_TILE = 16, 512
PITCH = 128
"""Rows of a multiple of so many elements suit every tensor map."""


def _load_indices(index: tr.Tensor, size: int, place: tr.Int, rows: tr.Int) -> tr.Tile:
    """One tile of them as i32, with -1 beyond the edge. An i64 does not wrap into `rows`."""
    indices = tr.clamp(tr.load(index.tiled(size)[place]), -1, index.dtype(rows)).to(tr.i32)
    return tr.where(place * size + tr.arange(size) < index.shape[0], indices, -1)


@dataclass(frozen=True, kw_only=True)
class Gathered(Operand):
    index: tr.Tensor
    rows: tr.Tile | None = None
    """The indices of one tile, which `Gathering` loads once for all the steps."""

    def select_rows(self, rows: slice) -> Self:
        return replace(self, index=self.index[rows])

    def copy_tile(
        self, i: tr.Int, k: tr.Int, buffer: tr.Tensor, multicast: int | None = None
    ) -> None:
        assert self.rows is not None
        depth = buffer.shape[1]
        tr.copy(self.values[self.rows, k * depth : (k + 1) * depth], buffer)


class Gathering(Format):
    """Threads load the tiles of a `Gathered` operand by `cp.async`, and the others by TMA."""

    def _with_rows(self, job: Job) -> Job:
        config, product = self.config, job.product
        name, size, place = "a", BM, job.m
        if config.swap:
            parts = config.ctas if config.pairs else 1
            name, size, place = "b", config.bn // parts, parts * job.n + job.m % parts
        operand = getattr(product, name)
        rows = _load_indices(operand.index, size, place, operand.values.shape[0])
        return replace(job, product=replace(product, **{name: replace(operand, rows=rows)}))

    def load_all(self, ring: tr.Ring, jobs: tr.Work[Job], registers: int | None = None) -> None:
        # Releasing a stage waits for its gather. The other stages keep the MMAs supplied.
        lag = (self.config.stages - 1) // 2
        # One warpgroup cannot keep up with tcgen05, which also leaves registers for a second.
        warps = 8 if tr.target().mma == "tcgen05" and not self.config.swap else 4
        with tr.role("load", warps=warps, registers=registers):
            for job in jobs:
                job = self._with_rows(job)
                for k in job.steps:
                    with ring.produce(lag=lag) as stage:
                        self.load(job, k, stage)
            tr.launch_dependents()


def add_gathering(format: type[Format]) -> type[Format]:
    """A format's `load_all` leaves the operands to its base class, which becomes `Gathering`."""
    return Gathering if format is Format else type(format.__name__, (format, Gathering), {})


def can_gather(format: type[Format], a: Operand, config: Config) -> bool:
    """Whether the CTA has room for a warpgroup that gathers, beside the format's own roles."""
    # Beside those roles a thread has the registers for the addresses of only eight copies.
    is_narrow = config.swap and config.bn * config.bk * a.values.dtype.bits <= BM * SWIZZLE_BITS
    is_narrow &= config.bn <= BM
    return a.scales is None and (format is Format or is_narrow)


class RowCopies:
    """What a launch before the GEMM must put in the order of the rows of c.

    That is all that an index reorders, unless the GEMM gathers it. It is also scales that several
    rows share, since a group may start in the middle of their block.
    """

    def __init__(self, product: Product, index: tr.Tensor | None, gathers: bool) -> None:
        self._index, self._rows = index, product.c.shape[0]
        self._source_rows = product.a.values.shape[0]
        self.moves: list[tuple[tr.Tensor, tr.Tensor, int]] = []
        """Each tensor, its copy, and the rows of a that one of its rows stands for."""
        a, factor = product.a, product.row_factor
        if index is not None and gathers:
            a = Gathered(a.values, index=index)
        elif index is not None:
            # The static last mode tells TMA that the rows are aligned.
            pieces = tr.cdiv(a.values.shape[1], PITCH)
            values = tr.workspace(a.values.dtype, self._rows, pieces, PITCH)
            a = replace(a, values=self._add(a.values, values.reshape(self._rows, pieces * PITCH)))
        if a.scales is not None and a.block and (index is not None or a.block.rows > 1):
            scales = tr.workspace(a.scales.dtype, self._rows, a.scales.shape[1])
            self._add(a.scales, scales, a.block.rows)
            a = replace(a, scales=scales, block=Block(1, a.block.depth))
        if index is not None and isinstance(factor, tr.Tensor) and factor.shape:
            factor = self._add(factor, tr.workspace(factor.dtype, self._rows))
        self.product = replace(product, a=a, row_factor=factor)

    def _add(self, source: tr.Tensor, target: tr.Tensor, block_rows: int = 1) -> tr.Tensor:
        self.moves.append((source, target, block_rows))
        return target

    def fill(self) -> None:
        height, width = COPIED_TILE
        columns: tr.Int = 1
        for _, target, _ in self.moves:
            columns = tr.max(columns, target.shape[1]) if len(target.shape) > 1 else columns
        work = tr.persistent((tr.cdiv(self._rows, height), tr.cdiv(columns, width)))

        with tr.role("copy", warps=4):
            tr.launch_dependents()
            for i, j in work:
                rows = i * height + tr.arange(height)
                if self._index is not None:
                    rows = _load_indices(self._index, height, i, self._source_rows)
                for source, target, block_rows in self.moves:
                    if len(source.shape) > 1:
                        taken = source[rows // block_rows, j * width : (j + 1) * width]
                        target.tiled(height, width)[i, j] = tr.load(taken)
                    elif j == 0:
                        target.tiled(height)[i] = tr.load(source[rows])
