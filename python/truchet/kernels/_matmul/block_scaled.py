"""MXFP8, MXFP4 and NVFP4, whose scales Blackwell's tensor cores apply."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import truchet as tr
from truchet.kernels._hardware import SCALE_COLUMNS, SCALE_ROWS, WARP_LANES
from truchet.kernels._matmul.product import Job, Kind, Operand, Product
from truchet.kernels._matmul.schedules import BM, MAX_BN, SWIZZLE_BITS, Config, Format
from truchet.library import BlockedScales

LOADERS = 2
"""The warps that load the scales that TMA cannot."""
MOST_AHEAD = 8
"""The most steps whose scales they have in flight."""
SCALES_PER_WORD = 4
ASSUMED_REGISTERS = 96
"""Of a thread of those warps, if the schedule leaves their budget to the compiler."""
COPIED_BLOCKS = 32
"""The scales of a row that are copied at a time, which fill a sector."""
TAIL_ROWS = 32
"""The rows of a step that one warp can hold in its registers."""


class _Scales(NamedTuple):
    """Those of one operand in one step."""

    field: str
    rows: int
    blocks: int
    by_tma: bool

    def find(self, job: Job, k: tr.Int) -> tr.Tensor:
        is_a = self.field == "scale_a"
        operand, i = (job.product.a, job.m) if is_a else (job.product.b, job.n)
        assert operand.scales is not None and operand.block is not None
        if not operand.swizzled:
            return operand.scales.tiled(self.rows, self.blocks)[i, k]
        rows, depth = operand.values.shape
        blocked = BlockedScales(operand.scales, rows, tr.cdiv(depth, operand.block.depth))
        return blocked.tiled(self.rows, self.blocks)[i, k]

    def get_buffer(self, stage: tr.Stage) -> tr.Tensor:
        return stage[self.field][: self.rows]


class _Gapped(Operand):
    """e2m1 that tcgen05 multiplies by fp8. TMA takes its whole steps, and threads the rest."""

    def copy_tile(
        self, i: tr.Int, k: tr.Int, buffer: tr.Tensor, multicast: int | None = None
    ) -> None:
        (rows, depth), (height, bk) = self.values.shape, buffer.shape
        whole = depth // bk
        steps = self.values[:, : whole * bk].reshape(rows, whole, bk).tiled(height, 1, bk)
        if k < whole:
            tr.copy(steps[i, k, 0][:, 0], buffer, multicast=multicast)
        else:
            pieces = buffer.tiled(min(height, TAIL_ROWS), bk)
            sources, count = self.values.tiled(pieces.tile.shape), pieces.grid[0]
            for j in range(tr.i32(count)):
                tr.copy(tr.load(sources[i * count + j, k]), pieces[j, 0])


def _block_ahead(operand: Operand) -> tuple[Operand, Callable[[], None]]:
    """The operand with its scales in the blocked layout, and the launch that copies them there."""
    assert operand.scales is not None
    *batch, rows, blocks = operand.scales.shape
    sources = operand.scales.tiled(SCALE_ROWS, COPIED_BLOCKS)
    size = tr.cdiv(rows, SCALE_ROWS) * tr.cdiv(blocks, SCALE_COLUMNS)
    room = tr.workspace(sources.dtype, *batch, size, SCALE_ROWS * SCALE_COLUMNS).reshape(*batch, -1)

    def copy() -> None:
        work = tr.persistent(sources.grid, group=1)
        buffer = tr.shared(sources.tile)
        with tr.role("copy", warps=4):
            tr.launch_dependents()
            for place in work:
                matrix = BlockedScales(room[place[:-2]] if batch else room, rows, blocks)
                tr.copy(tr.load(sources[place]), buffer)
                tr.copy(buffer, matrix.tiled(SCALE_ROWS, COPIED_BLOCKS)[place[-2], place[-1]])

    return replace(operand, scales=room, swizzled=True), copy


class BlockScaled(Format):
    """A stage also holds the scales. TMA copies those that are blocked, and threads the others."""

    @classmethod
    def configure(cls, a: Kind, b: Kind, target: tr.Target) -> Config:
        config = super().configure(a, b, target)
        bits = max(a.bits, b.bits)
        if target.mma == "tcgen05":
            return replace(config, bk=SWIZZLE_BITS // bits, stages=5)
        # The least depth that takes a whole word of each row's scales.
        return replace(config, bk=128, stages=2 if bits == 8 else 3)

    @classmethod
    def prepare(cls, product: Product, config: Config) -> tuple[Product, list[Callable[[], None]]]:
        """Threads cannot keep up with a wide tile's plain scales, so these are blocked first."""
        heights = (config.bn, BM) if config.swap else (BM, config.bn)
        operands, launches = [product.a, product.b], []
        # With few rows of c and an fp8 operand, memory sets the pace even so.
        is_light = config.swap and any(x.values.dtype.bits == 8 for x in operands)
        for i, (operand, rows) in enumerate(zip(operands, heights, strict=True)):
            if not operand.swizzled and rows >= SCALE_ROWS and not is_light:
                operands[i], launch = _block_ahead(operand)
                launches.append(launch)
        return replace(product, a=operands[0], b=operands[1]), launches

    def __init__(self, product: Product, config: Config) -> None:
        if config.bn % SCALE_ROWS and SCALE_ROWS % config.bn:
            raise ValueError(f"bn is {config.bn}, but must divide {SCALE_ROWS} or be a multiple")
        # Two of the widest accumulators would leave no tensor memory for the scales.
        super().__init__(product, replace(config, sum_stages=1) if config.bn >= MAX_BN else config)
        self._a = self._describe_scales("scale_a", product.a, BM)
        self._b = self._describe_scales("scale_b", product.b, config.bn)

    def _describe_scales(self, field: str, operand: Operand, rows: int) -> _Scales:
        assert operand.scales is not None and operand.block is not None
        by_tma = operand.swizzled and rows >= SCALE_ROWS and operand.scales.suits_tma
        return _Scales(field, rows, self.config.bk // operand.block.depth, by_tma)

    def describe_stage(self) -> dict[str, tr.TileSpec]:
        """Each CTA of a pair has half of b's tile, but the scales of all of it."""
        assert self.product.a.scales is not None
        dtype = self.product.a.scales.dtype
        return super().describe_stage() | {
            scales.field: tr.tile(dtype, max(scales.rows, SCALE_ROWS), scales.blocks)
            for scales in (self._a, self._b)
        }

    def load(self, job: Job, k: tr.Int, stage: tr.Stage) -> None:
        super().load(self._mark_gaps(job), k, stage)
        for scales in self._a, self._b:
            if scales.by_tma:
                tr.copy(scales.find(job, k), stage[scales.field])

    def _mark_gaps(self, job: Job) -> Job:
        a, b = job.product.a, job.product.b
        if tr.target().mma != "tcgen05" or a.values.dtype.bits == b.values.dtype.bits:
            return job
        a, b = (x.read_as(_Gapped) if x.values.dtype is tr.e2m1 else x for x in (a, b))
        return replace(job, product=replace(job.product, a=a, b=b))

    def load_all(self, ring: tr.Ring, jobs: tr.Work[Job], registers: int | None = None) -> None:
        super().load_all(ring, jobs, registers)
        loaded = [scales for scales in (self._a, self._b) if not scales.by_tma]
        if not loaded:
            return
        ahead = self._count_ahead(loaded, registers)
        with tr.role("scales", warps=LOADERS, registers=registers):
            for job in jobs:
                for first in range(job.steps.start, job.steps.stop, ahead):
                    # As words, four scales wait in one register.
                    tiles = [
                        [tr.load(s.find(job, first + j)).bits(tr.u32) for s in loaded]
                        for j in range(ahead)
                    ]
                    for j, step in enumerate(tiles):
                        if first + j < job.steps.stop:
                            with ring.produce() as stage:
                                for scales, tile in zip(loaded, step, strict=True):
                                    buffer = scales.get_buffer(stage)
                                    tr.copy(tile.bits(buffer.dtype), buffer)

    def _count_ahead(self, loaded: list[_Scales], registers: int | None) -> int:
        """As many steps as fill half of the role's registers."""
        count = sum(scales.rows * scales.blocks for scales in loaded)
        words = tr.cdiv(count, LOADERS * WARP_LANES * SCALES_PER_WORD)
        return min(max((registers or ASSUMED_REGISTERS) // 2 // words, 1), MOST_AHEAD)

    def multiply_rows(self, stage: tr.Stage, rows: slice, acc: tr.Accumulator) -> None:
        scale_a = tr.load(stage.scale_a[rows])
        scale_b = self._b.get_buffer(stage).T
        tr.mma(stage.a[rows], stage.b.T, acc, scale_a=scale_a, scale_b=scale_b)

    def multiply_tile(self, stage: tr.Stage, acc: tr.Tensor, accumulate: bool | tr.Scalar) -> None:
        scale_a, scale_b = stage.scale_a, self._b.get_buffer(stage).T
        tr.mma(stage.a, stage.b.T, acc, accumulate=accumulate, scale_a=scale_a, scale_b=scale_b)
