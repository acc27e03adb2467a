"""4-bit weights with 16-bit activations: MXFP4, NVFP4, and int4 in groups.

No MMA takes such a pair, so threads dequantize the weights. An MMA reads only its first operand
from registers or tensor memory, and the operands therefore change places: here `a` is the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import truchet as tr
from truchet.kernels._hardware import TMEM_COLUMNS
from truchet.kernels._matmul.dequantize import ScaleRing, Step
from truchet.kernels._matmul.product import Job, Kind, Product, count_packed
from truchet.kernels._matmul.schedules import BM, MAX_BN, Config, Format, Store, in_registers

FEW_ROWS = 64
"""Up to this many rows of activations, dequantizing takes longer than multiplying."""
MOST_IN_FLIGHT = 1024
"""Along K. The first scales queue behind these weights, so more would only delay the start."""


@dataclass(frozen=True, kw_only=True)
class WeightConfig(Config):
    depths: tuple[tuple[int, int], ...]
    """Each is a `bn`, and the `bk` of tiles up to that width, which have room for longer steps."""

    def override(self, *, bn: int | None = None, stages: int | None = None) -> Self:
        config = super().override(bn=bn, stages=stages)
        bk = next((bk for width, bk in self.depths if config.bn <= width), self.bk)
        return replace(
            config, bk=bk, most_stages=MOST_IN_FLIGHT // bk, wants_cluster=config.bn > FEW_ROWS
        )


class WeightOnly(Format):
    """The weights reach shared memory packed, and their scales through a ring of their own."""

    @classmethod
    def configure(cls, a: Kind, b: Kind, target: tr.Target) -> Config:
        config = WeightConfig(
            schedule=on_hopper,
            warpgroups=2,
            stages=4,
            bk=64,
            depths=((32, 256), (128, 128)),
            swap=True,
            dequantizing=1 / 22,
            load_registers=None,
            math_registers=None,
        )
        if target.mma == "wgmma":
            return config
        if target.mma == "tcgen05":
            # Two accumulators of 192 columns leave a quarter of tensor memory to the weights.
            return replace(
                config,
                schedule=through_tensor_memory,
                warpgroups=1,
                stages=3,
                bn=192,
                widths=(192, 128),
                depths=((FEW_ROWS, 256), (192, 128)),
                pairs=True,
                dequantizing=1 / 44,
            )
        # A wider tile would leave room for only two stages.
        return replace(
            config, schedule=in_registers, bn=96, widths=(96, 64), stages=3, depths=((32, 128),)
        )

    def __init__(self, product: Product, config: Config) -> None:
        super().__init__(product, config)
        self.has_few_rows = config.bn <= FEW_ROWS
        # A fourth warpgroup would leave fewer registers than the widest wgmma names.
        self._loaders = 2 if config.bn > BM and tr.target().mma != "tcgen05" else 4
        dtype = product.b.values.dtype
        self.scales = ScaleRing(product.a, dtype, config.bk, may_raise=self._loaders == 4)

    def describe_stage(self) -> dict[str, tr.TileSpec]:
        dtype = self.product.a.values.dtype
        packed = tr.tile(dtype, BM, self.config.bk // count_packed(dtype))
        return super().describe_stage() | {"a": packed}

    def load_all(self, ring: tr.Ring, jobs: tr.Work[Job], registers: int | None = None) -> None:
        super().load_all(ring, jobs, registers)
        self.scales.fill(jobs, self._loaders)

    def sum_rows(self, ring: tr.Ring, job: Job, me: tr.Int) -> tr.Tile:
        """Each half of a step is dequantized while the tensor cores have the other."""
        return self.sum_halves(ring, job, me, halves=(0, 1))

    def sum_halves(self, ring: tr.Ring, job: Job, me: tr.Int, halves: Sequence[int]) -> tr.Tile:
        """One warpgroup's sums over these halves of each step."""
        height, depth = BM // self.config.warpgroups, self.config.bk // 2
        rows = slice(height * me, height * me + height)
        acc = tr.accumulator(tr.f32, (height, self.config.bn))

        def multiply(step: Step) -> None:
            with ring.consume(lag=len(halves) - 1) as stage:
                for half in halves:
                    activations = stage.b[:, half * depth : (half + 1) * depth]
                    tr.mma(step.dequantize(stage.a, rows, depth, half), activations.T, acc)

        self.scales.for_each_step(job, multiply)
        return acc


def on_hopper(format: Format, jobs: tr.Work[Job], store: Store) -> None:
    """`in_registers`, but for few rows two more warpgroups take the second half of each step.

    Four warps on a scheduler hide one another's waits for shared memory and barriers. Two do not.
    """
    assert isinstance(format, WeightOnly)
    if not format.has_few_rows:
        return in_registers(format, jobs, store)
    config, copies = format.config, format.config.warpgroups
    ring = tr.ring(config.stages, path=None, copies=1, **format.describe_stage())
    seconds = tr.ring(1, copies=copies, sums=tr.tile(tr.f32, BM // copies, config.bn))

    format.load_all(ring, jobs)

    with tr.role("second", warps=4, copies=copies) as me:
        for job in jobs:
            seconds[me].send(format.sum_halves(ring, job, me, [1]))

    with tr.role("math", warps=4, copies=copies) as me:
        for job in jobs:
            sums = format.sum_halves(ring, job, me, [0])
            with seconds[me].consume() as second:
                sums = sums + tr.load(second.sums)
            store(sums, me, job)


def through_tensor_memory(format: Format, jobs: tr.Work[Job], store: Store) -> None:
    """A role between those that load and multiply dequantizes the weights into tensor memory."""
    assert isinstance(format, WeightOnly)
    config, dtype = format.config, format.product.b.values.dtype
    path = "load", "dequantize", "mma"
    ring = tr.ring(config.stages, path=path, copies=1, **format.describe_stage())
    sum_stages = config.sum_stages if config.bn < MAX_BN else 1
    sums = tr.ring(sum_stages, acc=tr.tile(tr.f32, BM, config.bn).in_tensor_memory())
    # A column holds two weights.
    room = (TMEM_COLUMNS - sum_stages * config.bn) // (config.bk // 2)
    weights = tr.ring(min(room, 4), a=tr.tile(dtype, BM, config.bk).in_tensor_memory())

    format.load_all(ring, jobs)

    def convert(step: Step) -> None:
        with ring.consume() as stage:
            x = step.dequantize(stage.a, slice(0, BM), config.bk, piece=0)
        weights.send(x)

    with tr.role("dequantize", warps=16 if format.has_few_rows else 8):
        for job in jobs:
            format.scales.for_each_step(job, convert)

    with tr.role("mma", warps=1, pair=config.ctas == 2):
        for job in jobs:
            with sums.produce() as held:
                for k in job.steps:
                    with ring.consume() as stage, weights.consume() as wide:
                        tr.mma(wide.a, stage.b.T, held.acc, accumulate=k > job.steps.start)

    with tr.role("epilogue", warps=4):
        for job in jobs:
            with sums.consume() as held:
                store(held.acc, 0, job)
