"""A persistent, warp-specialized GEMM, with a schedule for each kind of tensor core."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import BM, SWIZZLE_BITS, Accumulators, Epilogue
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import GemmJob

Store = Callable[[Accumulators, tr.Int, GemmJob], None]
"""Takes one warpgroup's accumulators, its number, and the job that they belong to."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """A schedule, and the sizes that it runs with."""

    schedule: Callable[[tr.Tiled, tr.Tensor, tr.Work[GemmJob], Store, "Config"], None]
    warpgroups: int
    """Those that divide a tile's rows in the epilogue."""
    stages: int
    bn: int = 256
    """An MMA has at most 256 columns."""
    bk_bits: int = SWIZZLE_BITS
    """A step along K is this long, whatever the operands' type."""
    ctas: int = 1
    """A cluster's CTAs, which are neighbours along M and so need the same tiles of b."""


@tr.kernel(
    example={"a": "bf16[384,320]", "b": "bf16[520,320]", "c": "bf16[384,520]", "bias": None},
    targets=ALL_TARGETS,
)
def gemm(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    bias: tr.Tensor | None = None,
    *,
    activation: str | Activation | None = None,
    bn: int | None = None,
    stages: int | None = None,
    group: int = 8,
    tma_store: bool = True,
) -> None:
    """c[M,N] = activation(a[M,K] @ b[N,K].T + bias[N])

    Pass `tma_store=False` if c has aligned strides, but its rows are no multiple of 16 bytes long.
    """
    check_product(a, b, c, bias)
    config = CONFIGS[tr.target().mma]
    bn = config.bn if bn is None else bn
    stages = config.stages if stages is None else stages
    config = replace(config, bn=bn, stages=stages, ctas=2 if tr.target().multicast else 1)
    a_tiles = a.tiled(BM, config.bk_bits // a.dtype.bits)
    grid = c.tiled(BM, bn).grid
    cluster = config.ctas, 1
    work = tr.persistent(grid, cluster=cluster, group=group, order="stolen", fetched_by="load")
    # With no K, one step of zeros clears the accumulators.
    jobs = work.map(lambda m, n: GemmJob(m, n, steps=range(tr.max(a_tiles.grid[1], 1))))
    epilogue = Epilogue(c, bias, activation, bn, config.warpgroups, tma_store=tma_store)
    config.schedule(a_tiles, b, jobs, epilogue.store, config)


def check_product(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, bias: tr.Tensor | None) -> None:
    assert all(x is not None for x in (a, b, c)), "a, b and c must be tensors, not None"
    tr.require_shape(a, (None, None))
    tr.require_shape(b, (None, None))
    tr.require(a.shape[1] == b.shape[1], "a and b must have the same K")
    tr.require_shape(c, (a.shape[0], b.shape[0]))
    tr.require_shape(bias, (b.shape[0],))


def in_registers(
    a_tiles: tr.Tiled, b: tr.Tensor, jobs: tr.Work[GemmJob], store: Store, config: Config
) -> None:
    """Two warpgroups each multiply 64 rows. The CTAs of a cluster share their tiles of b."""
    rows = BM // config.warpgroups
    b_tiles = b.tiled(config.bn, a_tiles.tile.shape[1])
    ring = tr.ring(config.stages, a=a_tiles.tile, b=b_tiles.tile)

    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 40 + 2 * 232.
    with tr.role("load", warps=1, registers=40):
        for job in jobs:
            for k in job.steps:
                with ring.produce() as stage:
                    tr.copy(a_tiles[job.m, k], stage.a)
                    tr.copy(b_tiles[job.n, k], stage.b, multicast=0)

    with tr.role("math", warps=4, copies=config.warpgroups, registers=232) as me:
        for job in jobs:
            acc = tr.accumulator(tr.f32, (rows, config.bn))
            for _ in job.steps:
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.a[rows * me : rows * me + rows], stage.b.T, acc)
            store(acc, me, job)


def in_tensor_memory(
    a_tiles: tr.Tiled, b: tr.Tensor, jobs: tr.Work[GemmJob], store: Store, config: Config
) -> None:
    """A CTA multiplies 128 rows, or a pair 256, while the epilogue stores the tile before."""
    ctas = config.ctas
    # A pair's MMA reads half of the tile of b from each CTA.
    b_tiles = b.tiled(config.bn // ctas, a_tiles.tile.shape[1])
    ring = tr.ring(config.stages, a=a_tiles.tile, b=b_tiles.tile)
    # Two accumulators of 256 columns fill tensor memory.
    sums = tr.ring(2, acc=tr.tile(tr.f32, BM, config.bn).in_tensor_memory())

    with tr.role("load", warps=1):
        for job in jobs:
            for k in job.steps:
                ring.send(a_tiles[job.m, k], b_tiles[ctas * job.n + job.m % ctas, k])

    with tr.role("mma", warps=1, pair=ctas == 2):
        for job in jobs:
            with sums.produce() as held:
                for k in job.steps:
                    with ring.consume() as stage:
                        tr.mma(stage.a, stage.b.T, held.acc, accumulate=k > job.steps.start)

    with tr.role("epilogue", warps=4):
        for job in jobs:
            with sums.consume() as held:
                store(held.acc, 0, job)


# The stages take what shared memory the epilogue leaves.
CONFIGS = {
    # Four stages of 48 KiB, out of 227.
    "wgmma": Config(schedule=in_registers, warpgroups=2, stages=4),
    # Six stages of 32 KiB in each CTA of a pair, out of 227.
    "tcgen05": Config(schedule=in_tensor_memory, warpgroups=1, stages=6),
    # Four stages of 16 KiB, out of 99.
    "mma.sync": Config(
        schedule=in_registers, warpgroups=2, stages=4, bn=128, bk_bits=SWIZZLE_BITS // 2
    ),
}
"""By the target's kind of MMA."""
