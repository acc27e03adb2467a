"""The GEMM's main loops, one for each kind of tensor core. A `Format` says what they move."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import truchet as tr
from truchet.kernels._hardware import SWIZZLE_BYTES
from truchet.kernels._matmul.product import Job, Kind, Product

BM = 128
"""The rows of a CTA's tile: the most that a tcgen05 MMA has, and twice what a wgmma has."""
MAX_BN = 256
"""The most columns that an MMA has."""
SWIZZLE_BITS = SWIZZLE_BYTES * 8
"""The width of the hardware's widest swizzle, and so of one row of a TMA copy."""

Accumulators = tr.Tile | tr.Tensor
"""In registers, or in tensor memory."""
Store = Callable[[Accumulators, tr.Int, Job], None]
"""Takes one warpgroup's accumulators, its number, and the job that they belong to."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """A schedule, and the sizes that it runs with."""

    schedule: Callable[["Format", tr.Work[Job], Store], None]
    warpgroups: int
    """Those that divide a tile's rows in the epilogue."""
    stages: int
    bk: int
    """The elements of a step along K."""
    bn: int = MAX_BN
    ctas: int = 1
    """A cluster's CTAs, which are neighbours along M and so need the same tiles of b."""
    wants_cluster: bool = True
    """Whether sharing the tiles of b is worth making CTAs wait for one another."""
    pairs: bool = False
    """Whether each CTA of a cluster holds its part of b's tile for one MMA, and not all of it."""
    swap: bool = False
    """Whether the operands change places, so that a tile is 128 columns of c by `bn` rows."""
    sum_stages: int = 2
    """The accumulators in tensor memory. Two of 256 columns fill it."""
    most_stages: int | None = None
    """The most that the ops choose, if not as many as fit."""
    dequantizing: float = 0
    """The cycles that an SM takes for each element of a, if its threads must convert them."""
    promoting: int = 0
    """The cycles that a step takes beyond its MMAs, if it waits for their sums."""
    has_stream_k: bool = True
    """Whether `ops.matmul` may choose that reduction."""
    widths: tuple[int, ...] = (256, 128, 64)
    """The values of `bn` that `ops.matmul` may choose, up to the default."""
    swapped_widths: tuple[int, ...] = (16, 32, 64)
    """The same with `swap`, where it takes the first that covers M, or else the last."""
    load_registers: int | None = 40
    math_registers: int | None = 232
    """Where sums are in registers. A CTA's three warpgroups share 65,536 / 128 = 512 a thread."""
    splits_columns: bool = False
    """Whether two warpgroups each take half of the columns of the widest tile, and all its rows."""

    def count_column_groups(self) -> int:
        return 2 if self.splits_columns and self.bn == MAX_BN else 1

    def override(self, *, bn: int | None = None, stages: int | None = None) -> Self:
        """None keeps the default."""
        bn = self.bn if bn is None else bn
        # Every kind of MMA has a multiple of 8 columns.
        if type(bn) is not int or bn < 8 or bn % 8:
            raise ValueError(f"bn is {bn!r}, but must be a positive multiple of 8")
        return replace(self, bn=bn, stages=self.stages if stages is None else stages)


class Format:
    """What a stage holds, how it is loaded and how it is multiplied.

    This one is for operands that an MMA reads as they are. Those with scales derive from it.
    """

    @classmethod
    def configure(cls, a: Kind, b: Kind, target: tr.Target) -> Config:
        """The stages take what shared memory the epilogue leaves."""
        bk = SWIZZLE_BITS // a.dtype.bits
        if target.mma == "wgmma":
            # Four stages of 48 KiB, out of 227.
            return Config(schedule=in_registers, warpgroups=2, stages=4, bk=bk)
        if target.mma == "tcgen05":
            # Six stages of 32 KiB in each CTA of a pair, out of 227.
            return Config(schedule=in_tensor_memory, warpgroups=1, stages=6, bk=bk, pairs=True)
        # Four stages of 16 KiB, out of 99.
        return Config(schedule=in_registers, warpgroups=2, stages=4, bk=bk // 2, bn=128)

    @classmethod
    def prepare(cls, product: Product, config: Config) -> tuple[Product, list[Callable[[], None]]]:
        """The product as it is quickest to load, and any launches that must first make it so."""
        return product, []

    def __init__(self, product: Product, config: Config) -> None:
        """Only the product's types count here, since each job brings its own tensors."""
        self.product = product
        self.config = config

    def describe_stage(self) -> dict[str, tr.TileSpec]:
        config = self.config
        b_rows = config.bn // config.ctas if config.pairs else config.bn
        return {
            "a": tr.tile(self.product.a.values.dtype, BM, config.bk),
            "b": tr.tile(self.product.b.values.dtype, b_rows, config.bk),
        }

    def load(self, job: Job, k: tr.Int, stage: tr.Stage) -> None:
        a, b, ctas = job.product.a, job.product.b, self.config.ctas
        a.copy_tile(job.m, k, stage.a)
        if self.config.pairs:
            b.copy_tile(ctas * job.n + job.m % ctas, k, stage.b)
        else:
            b.copy_tile(job.n, k, stage.b, multicast=0)

    def load_all(self, ring: tr.Ring, jobs: tr.Work[Job], registers: int | None = None) -> None:
        """The role that fills the ring."""
        with tr.role("load", warps=1, registers=registers):
            for job in jobs:
                for k in job.steps:
                    with ring.produce() as stage:
                        self.load(job, k, stage)
            tr.launch_dependents()

    def multiply_rows(self, stage: tr.Stage, rows: slice, acc: tr.Accumulator) -> None:
        """One step of one warpgroup."""
        tr.mma(stage.a[rows], stage.b.T, acc)

    def sum_rows(self, ring: tr.Ring, job: Job, me: tr.Int) -> tr.Tile:
        """All the steps of one warpgroup."""
        rows = BM // self.config.warpgroups
        acc = tr.accumulator(tr.f32, (rows, self.config.bn))
        for _ in job.steps:
            with ring.consume(lag=1) as stage:
                self.multiply_rows(stage, slice(rows * me, rows * me + rows), acc)
        return acc

    def multiply_tile(self, stage: tr.Stage, acc: tr.Tensor, accumulate: bool | tr.Scalar) -> None:
        """One step into tensor memory."""
        tr.mma(stage.a, stage.b.T, acc, accumulate=accumulate)


def in_registers(format: Format, jobs: tr.Work[Job], store: Store) -> None:
    """Two warpgroups each multiply 64 rows. The CTAs of a cluster share their tiles of b."""
    config = format.config
    ring = tr.ring(config.stages, path=None, copies=1, **format.describe_stage())

    format.load_all(ring, jobs, registers=config.load_registers)

    with tr.role("math", warps=4, copies=config.warpgroups, registers=config.math_registers) as me:
        for job in jobs:
            store(format.sum_rows(ring, job, me), me, job)


def in_tensor_memory(format: Format, jobs: tr.Work[Job], store: Store) -> None:
    """A CTA multiplies 128 rows, or a pair 256, while the epilogue stores the tile before."""
    config = format.config
    ring = tr.ring(config.stages, path=None, copies=1, **format.describe_stage())
    sums = tr.ring(config.sum_stages, acc=tr.tile(tr.f32, BM, config.bn).in_tensor_memory())

    format.load_all(ring, jobs)

    with tr.role("mma", warps=1, pair=config.ctas == 2):
        for job in jobs:
            with sums.produce() as held:
                for k in job.steps:
                    with ring.consume() as stage:
                        format.multiply_tile(stage, held.acc, accumulate=k > job.steps.start)

    # A lone accumulator is emptied into the registers of two warpgroups, to free it early.
    with tr.role("epilogue", warps=4 if config.sum_stages > 1 else 8):
        for job in jobs:
            if config.sum_stages > 1:
                with sums.consume() as held:
                    store(held.acc, 0, job)
            else:
                store(sums.receive(), 0, job)
