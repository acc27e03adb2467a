"""A persistent, warp-specialized GEMM for Hopper."""

import truchet as tr
from truchet.kernels._activations import Activation, find_activation

ROW_BITS = 128 * 8
"""The widest swizzle: a step along K, and a strip of the result, are this wide."""


@tr.kernel(
    example={"a": "bf16[384,320]", "b": "bf16[520,320]", "c": "bf16[384,520]", "bias": None},
    targets=("sm_90a",),
)
def gemm(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    bias: tr.Tensor | None = None,
    *,
    activation: str | Activation | None = None,
    bm: int = 128,
    bn: int = 256,
    stages: int = 4,
    group: int = 8,
) -> None:
    """c[M,N] = activation(a[M,K] @ b[N,K].T + bias[N])"""
    tr.require(a.shape[1] == b.shape[1], "a and b must have the same K")
    tr.require(a.shape[0] == c.shape[0], "c must have a row for each row of a")
    tr.require(b.shape[0] == c.shape[1], "c must have a column for each row of b")
    if bias is not None:
        tr.require(bias.shape[0] == c.shape[1], "bias must have an element for each column of c")

    bk, rows, width = ROW_BITS // a.dtype.bits, bm // 2, ROW_BITS // c.dtype.bits
    a_tiles, b_tiles, strips = a.tiled(bm, bk), b.tiled(bn, bk), c.tiled(rows, width)
    work = tr.persistent((a_tiles.grid[0], b_tiles.grid[0]), cluster=(2, 1), group=group)
    ring = tr.ring(stages, a=a_tiles.tile, b=b_tiles.tile)
    out = tr.shared(tr.tile(c.dtype, 2, 2, rows, width))  # Two strips for each warpgroup.

    with tr.role("load", warps=1, registers=40):
        for m, n in work:
            for k in range(a_tiles.grid[1]):
                with ring.produce() as stage:
                    tr.copy(a_tiles[m, k], stage.a)
                    tr.copy(b_tiles[n, k], stage.b, multicast=0)

    with tr.role("math", warps=4, copies=2, registers=232) as me:
        for m, n in work:
            acc = tr.accumulator(tr.f32, (rows, bn))
            for _ in range(a_tiles.grid[1]):
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.a.tiled(rows, bk)[me, 0], stage.b.T, acc)

            for j in range(bn // width):
                column = n * (bn // width) + j
                x = acc[:, j * width : (j + 1) * width]
                if bias is not None:
                    x += tr.load(bias.tiled(width)[column]).to(tr.f32)
                if activation is not None:
                    x = find_activation(activation)(x)
                if c.suits_tma:
                    tr.copy(x.to(c.dtype), out[me, j % 2])
                    tr.copy(out[me, j % 2], strips[2 * m + me, column])
                else:
                    tr.copy(x.to(c.dtype), strips[2 * m + me, column])
