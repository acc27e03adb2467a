"""A persistent, warp-specialized GEMM, with a schedule for each kind of tensor core."""

import truchet as tr
from truchet.kernels._activations import Activation
from truchet.kernels._epilogue import ROW_BITS, Epilogue


@tr.kernel(
    example={"a": "bf16[384,320]", "b": "bf16[520,320]", "c": "bf16[384,520]", "bias": None},
    targets=("sm_90a", "sm_100a", "sm_103a", "sm_107", "sm_100f", "sm_120a"),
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
    for name, x, rank in (("a", a, 2), ("b", b, 2), ("c", c, 2), ("bias", bias, 1)):
        if not (len(x.shape) == rank if isinstance(x, tr.Tensor) else x is None and rank == 1):
            raise ValueError(f"argument '{name}' must be a tensor of rank {rank}, not {x!r}")
    tr.require(a.shape[1] == b.shape[1], "a and b must have the same K")
    tr.require(c.shape[0] == a.shape[0] and c.shape[1] == b.shape[0], "c must be M by N")
    tr.require(bias is None or bias.shape[0] == c.shape[1], "bias must have N elements")
    schedule, columns, bits, depth = SCHEDULES[tr.target().mma]
    epilogue = Epilogue(
        c, bias, activation, tma_store and c.suits_tma, columns if bn is None else bn
    )
    schedule(a, b, epilogue, bits // a.dtype.bits, depth if stages is None else stages, group)


def in_registers(
    a: tr.Tensor, b: tr.Tensor, epilogue: Epilogue, bk: int, stages: int, group: int
) -> None:
    """Two warpgroups each multiply 64 rows. The two CTAs of a cluster share their tiles of b."""
    a_tiles, b_tiles = a.tiled(128, bk), b.tiled(epilogue.bn, bk)
    cluster = (2, 1) if tr.target().multicast else None
    work = tr.persistent((a_tiles.grid[0], b_tiles.grid[0]), cluster=cluster, group=group)
    ring = tr.ring(stages, a=a_tiles.tile, b=b_tiles.tile)
    out = tr.shared(epilogue.strips(2, 2, 64))

    with tr.role("load", warps=1, registers=40):
        for m, n in work:
            for k in range(a_tiles.grid[1]):
                with ring.produce() as stage:
                    tr.copy(a_tiles[m, k], stage.a)
                    tr.copy(b_tiles[n, k], stage.b, multicast=0)

    with tr.role("math", warps=4, copies=2, registers=232) as me:
        for m, n in work:
            acc = tr.accumulator(tr.f32, (64, epilogue.bn))
            for _ in range(a_tiles.grid[1]):
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.a.tiled(64, bk)[me, 0], stage.b.T, acc)
            epilogue.store(acc, out[me], 2 * m + me, n)


def in_tensor_memory(
    a: tr.Tensor, b: tr.Tensor, epilogue: Epilogue, bk: int, stages: int, group: int
) -> None:
    """A pair of CTAs multiplies 256 rows, while its epilogues store the tile before."""
    a_tiles, b_halves = a.tiled(128, bk), b.tiled(epilogue.bn // 2, bk)
    grid = a_tiles.grid[0], tr.cdiv(b.shape[0], epilogue.bn)
    work = tr.persistent(grid, cluster=(2, 1), group=group, stolen_by="load")
    ring = tr.ring(stages, a=a_tiles.tile, b=b_halves.tile)
    sums = tr.ring(2, acc=tr.tile(tr.f32, 128, epilogue.bn).in_tensor_memory())
    out = tr.shared(epilogue.strips(2, 128))
    steps = tr.max(a_tiles.grid[1], 1)  # With no K, one step of zeros clears the sums.

    with tr.role("load", warps=1):
        for m, n in work:
            for k in range(steps):
                with ring.produce() as stage:
                    tr.copy(a_tiles[m, k], stage.a)
                    tr.copy(b_halves[2 * n + m % 2, k], stage.b)

    with tr.role("mma", warps=1, pair=True):
        for _ in work:
            with sums.produce() as held:
                for k in range(steps):
                    with ring.consume() as stage:
                        tr.mma(stage.a, stage.b.T, held.acc, accumulate=k > 0)

    with tr.role("epilogue", warps=4):
        for m, n in work:
            with sums.consume() as held:
                epilogue.store(held.acc, out, m, n)


SCHEDULES = {
    "wgmma": (in_registers, 256, ROW_BITS, 4),
    "tcgen05": (in_tensor_memory, 256, ROW_BITS, 6),
    "mma.sync": (in_registers, 128, ROW_BITS // 2, 4),
}
"""For each kind of MMA: the schedule, a tile's columns, the bits of a step along K, the stages."""
