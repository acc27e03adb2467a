"""fp8 whose sums leave the tensor cores after each step, to be scaled and added up in f32.

That applies f32 scales, which no MMA takes. It also restores the bits that Hopper's MMAs drop.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import truchet as tr
from truchet.kernels._hardware import TMEM_COLUMNS
from truchet.kernels._matmul.product import Job, Kind, Operand, Product
from truchet.kernels._matmul.schedules import BM, Config, Format, Store
from truchet.layout import Layout

DEPTH = 128
"""The elements along K that share a scale."""
CHUNK = 8
"""The scales along K that are loaded together. They fill a sector of 32 bytes."""
PIECE = 128
"""The most columns that are multiplied and promoted at a time. They share a scale of 128x128."""
_PADDING = 4
"""Scales between the steps in shared memory. They spread a row's steps over the banks."""

Totals = list[tr.Tile]
"""The running sums, as equal runs of a tile's columns."""
ReadScale = Callable[[slice, slice], tr.Tile | float]
"""Gives what multiplies one step's sums in these rows and columns of a tile."""


class _Scales:
    """Moves the scales of one operand, whose tiles have so many rows."""

    def __init__(self, operand: Operand, rows: int) -> None:
        assert operand.block is not None
        self.rows, self.block_rows = rows, operand.block.rows
        if rows % self.block_rows and self.block_rows % rows:
            raise ValueError(f"bn is {rows}, but must divide {self.block_rows} or be a multiple")
        self.count = max(rows // self.block_rows, 1)
        layout = Layout((CHUNK, self.count), (self.count + _PADDING, 1))
        self.tile = tr.tile(tr.f32, CHUNK, self.count).with_layout(layout)

    def copy(self, operand: Operand, i: tr.Int, chunk: tr.Int, buffer: tr.Tensor) -> None:
        """By ordinary loads, which take any strides."""
        assert operand.scales is not None
        place = i // max(self.block_rows // self.rows, 1)
        tr.copy(tr.load(operand.scales.tiled(self.count, CHUNK)[place, chunk]), buffer.T)

    def read(self, step: tr.Tensor, rows: slice, axis: int) -> tr.Tile:
        """A scalar, or a tile that broadcasts along the other axis."""
        if self.block_rows > 1:
            return tr.load(step[rows.start // self.block_rows if self.count > 1 else 0])
        scales = tr.load(step[rows])
        return scales[:, None] if axis == 0 else scales[None, :]


class Promoted(Format):
    """Either operand may have a scale for each block of 1x128 or 128x128."""

    @classmethod
    def configure(cls, a: Kind, b: Kind, target: tr.Target) -> Config:
        config = super().configure(a, b, target)
        # The scales pass through the registers of the warpgroup that loads.
        config = replace(config, load_registers=56, math_registers=224)
        # A scale for each column takes registers that the widest tile has not left.
        if b.block is not None and b.block.rows == 1:
            config = replace(config, bn=PIECE, load_registers=80, math_registers=208)
        if target.mma == "tcgen05":
            # In a pair, stream-K's partial sums would add a fence of the whole GPU to each step.
            config = replace(config, schedule=from_tensor_memory, has_stream_k=False)
            return replace(config, stages=5, splits_columns=True, promoting=150)
        return replace(config, stages=3, promoting=300)

    def __init__(self, product: Product, config: Config) -> None:
        super().__init__(product, config)
        operands = {"a": (product.a, BM), "b": (product.b, config.bn)}
        self._scales = {
            name: _Scales(operand, rows)
            for name, (operand, rows) in operands.items()
            if operand.scales is not None
        }
        self._steps_per_scale = DEPTH // config.bk
        self._steps_per_chunk = CHUNK * self._steps_per_scale
        if self._scales:
            fields = {name: each.tile for name, each in self._scales.items()}
            scales = tr.ring(2, path=None, copies=1, **fields)
            self._ring = scales

    def load(self, job: Job, k: tr.Int, stage: tr.Stage) -> None:
        groups, ctas = self.config.count_column_groups(), self.config.ctas
        if groups == 1 or ctas == 1:
            return super().load(job, k, stage)
        # Each CTA of a pair has its half of each group.
        job.product.a.copy_tile(job.m, k, stage.a)
        halves = stage.b.tiled(self.config.bn // groups // ctas, self.config.bk)
        for group in range(groups):
            place = (job.n * groups + group) * ctas + job.m % ctas
            job.product.b.copy_tile(place, k, halves[group, 0])

    def load_all(self, ring: tr.Ring, jobs: tr.Work[Job], registers: int | None = None) -> None:
        super().load_all(ring, jobs, registers)
        if not self._scales:
            return
        with tr.role("scales", warps=2, registers=registers):
            for job in jobs:
                places = {"a": (job.product.a, job.m), "b": (job.product.b, job.n)}
                for chunk in job.find_chunks(self._steps_per_chunk):
                    with self._ring.produce() as stage:
                        for name, scales in self._scales.items():
                            scales.copy(*places[name], chunk, stage[name])

    def _bind_scales(self, stage: tr.Stage, k: tr.Int) -> ReadScale:
        place = k // self._steps_per_scale % CHUNK

        def read_scale(rows: slice, columns: slice) -> tr.Tile:
            parts = {"a": (rows, 0), "b": (columns, 1)}
            first, *second = (
                scales.read(stage[name][place], *parts[name])
                for name, scales in self._scales.items()
            )
            # The scales meet first, so that a huge one and a tiny one do not overflow.
            return first * second[0] if second else first

        return read_scale

    def add_steps(
        self, job: Job, totals: Totals, add: Callable[[Totals, ReadScale], Totals]
    ) -> tr.Tile:
        """Calls `add` for each step, and joins the totals that the last call returns."""
        if self._scales:
            for chunk in job.find_chunks(self._steps_per_chunk):
                first = tr.max(job.steps.start, chunk * self._steps_per_chunk)
                end = tr.min(job.steps.stop, (chunk + 1) * self._steps_per_chunk)
                with self._ring.consume() as stage:
                    for k in range(first, end):
                        totals = add(totals, self._bind_scales(stage, k))
        else:
            for _ in job.steps:
                totals = add(totals, lambda rows, columns: 1.0)
        return tr.concat(totals, axis=1)

    def sum_rows(self, ring: tr.Ring, job: Job, me: tr.Int) -> tr.Tile:
        """While one warpgroup promotes, the other has the tensor cores."""
        height, width = BM // self.config.warpgroups, math.gcd(self.config.bn, PIECE)
        rows = slice(height * me, height * me + height)
        pieces = [slice(start, start + width) for start in range(0, self.config.bn, width)]

        def add(totals: Totals, read_scale: ReadScale) -> Totals:
            added = []
            scales = [read_scale(rows, columns) for columns in pieces]
            stage = ring.consume()
            for total, columns, scale in zip(totals, pieces, scales, strict=True):
                sums = tr.mma(stage.a[rows], stage.b[columns].T)
                if columns is pieces[-1]:
                    stage.release()
                added.append(total + sums * scale)
            return added

        return self.add_steps(job, [tr.zeros((height, width)) for _ in pieces], add)


def from_tensor_memory(format: Format, jobs: tr.Work[Job], store: Store) -> None:
    """Each MMA has an accumulator of its own, which another role adds to totals in registers.

    If the columns are in two groups, each has its own MMAs and its own warpgroup, so that one adds
    while the other waits for tensor memory.
    """
    assert isinstance(format, Promoted)
    config = format.config
    groups = config.count_column_groups()
    columns = config.bn // groups
    ring = tr.ring(config.stages, path=None, copies=1, **format.describe_stage())
    accumulators = min(TMEM_COLUMNS // config.bn, 4)
    sums = tr.ring(accumulators, copies=groups, acc=tr.tile(tr.f32, BM, columns).in_tensor_memory())
    width = math.gcd(columns, 64)
    starts = range(0, columns, width)

    format.load_all(ring, jobs, registers=config.load_registers)

    with tr.role("mma", warps=1, pair=config.ctas == 2, registers=config.load_registers):
        for job in jobs:
            for _ in job.steps:
                with ring.consume() as stage:
                    b_tiles = stage.b.tiled(columns // config.ctas, config.bk)
                    for group in range(groups):
                        with sums[group].produce() as held:
                            tr.mma(stage.a, b_tiles[group, 0].T, held.acc, accumulate=False)

    warps = 8 // groups if columns % 32 == 0 else 4
    with tr.role("epilogue", warps=warps, copies=groups, registers=config.math_registers) as me:

        def add(totals: Totals, read_scale: ReadScale) -> Totals:
            places = [me * columns + start for start in starts]
            scales = [read_scale(slice(0, BM), slice(place, place + width)) for place in places]
            added = []
            held = sums[me].consume()
            for total, start, scale in zip(totals, starts, scales, strict=True):
                piece = tr.load(held.acc[:, start : start + width])
                if start == starts[-1]:
                    held.release()
                added.append(total + piece * scale)
            return added

        for job in jobs:
            store(format.add_steps(job, [tr.zeros((BM, width)) for _ in starts], add), me, job)
