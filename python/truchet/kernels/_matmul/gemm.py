"""A persistent, warp-specialized GEMM, with a schedule for each kind of tensor core."""

from typing import Any

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import ROW_BITS, Epilogue
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import GemmJob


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
    schedule, copies, columns, bits, depth = SCHEDULES[tr.target().mma]
    bn, ctas = columns if bn is None else bn, 2 if tr.target().multicast else 1
    a_tiles, grid = a.tiled(128, bits // a.dtype.bits), c.tiled(128, bn).grid
    work = tr.persistent(grid, cluster=(ctas, 1), group=group, order="stolen", fetched_by="load")
    # With no K, one step of zeros clears the sums.
    work = work.map(lambda m, n: GemmJob(m, n, range(tr.max(a_tiles.grid[1], 1))))
    epilogue = Epilogue(c, bias, activation, tma_store and c.suits_tma, bn, copies)
    schedule(a_tiles, b, work, epilogue, depth if stages is None else stages, ctas)


def check_product(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, bias: tr.Tensor | None) -> None:
    assert all(x is not None for x in (a, b, c)), "a, b and c must be tensors, not None"
    for x in a, b:
        tr.require_shape(x, (None, None))
    tr.require(a.shape[1] == b.shape[1], "a and b must have the same K")
    tr.require_shape(c, (a.shape[0], b.shape[0]))
    tr.require_shape(bias, (b.shape[0],))


def in_registers(a: Any, b: Any, work: Any, epilogue: Epilogue, stages: int, ctas: int) -> None:
    """Two warpgroups each multiply 64 rows. The CTAs of a cluster share their tiles of b."""
    b = b.tiled(epilogue.bn, a.tile.shape[1])
    ring = tr.ring(stages, a=a.tile, b=b.tile)

    with tr.role("load", warps=1, registers=40):
        for job in work:
            for k in job.steps:
                with ring.produce() as stage:
                    tr.copy(a[job.m, k], stage.a)
                    tr.copy(b[job.n, k], stage.b, multicast=0)

    with tr.role("math", warps=4, copies=2, registers=232) as me:
        for job in work:
            acc = tr.accumulator(tr.f32, (64, epilogue.bn))
            for _ in job.steps:
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.a[64 * me : 64 * me + 64], stage.b.T, acc)
            epilogue.store(acc, me, job)


def in_tensor_memory(a: Any, b: Any, work: Any, epilogue: Epilogue, stages: int, ctas: int) -> None:
    """A CTA multiplies 128 rows, or a pair 256, while the epilogues store the tile before."""
    b = b.tiled(epilogue.bn // ctas, a.tile.shape[1])
    ring = tr.ring(stages, a=a.tile, b=b.tile)
    sums = tr.ring(2, acc=tr.tile(tr.f32, 128, epilogue.bn).in_tensor_memory())

    with tr.role("load", warps=1):
        for job in work:
            for k in job.steps:
                ring.send(a[job.m, k], b[ctas * job.n + job.m % ctas, k])

    with tr.role("mma", warps=1, pair=ctas == 2):
        for job in work:
            with sums.produce() as held:
                for k in job.steps:
                    with ring.consume() as stage:
                        tr.mma(stage.a, stage.b.T, held.acc, accumulate=k > job.steps.start)

    with tr.role("epilogue", warps=4):
        for job in work:
            with sums.consume() as held:
                epilogue.store(held.acc, 0, job)


SCHEDULES = {
    "wgmma": (in_registers, 2, 256, ROW_BITS, 4),
    "tcgen05": (in_tensor_memory, 1, 256, ROW_BITS, 6),
    "mma.sync": (in_registers, 2, 128, ROW_BITS // 2, 4),
}
"""For each kind of MMA: the schedule, the copies of the role that gets the sums, a tile's columns,
the bits of a step along K, and the stages."""
