"""The gated half of a Llama feed-forward layer: two products that share each tile of x.

For TMA, the rows of each matrix must be multiples of 16 bytes.

Try: truchet check --strict examples/dual_gemm.py --arch sm_100a
"""

import truchet as tr
from truchet.library import silu

WEIGHTS = "bf16[136,200]"


@tr.kernel(example={"x": "bf16[300,200]", "w1": WEIGHTS, "w2": WEIGHTS, "y": "bf16[300,136]"})
def dual_gemm(
    x: tr.Tensor,
    w1: tr.Tensor,
    w2: tr.Tensor,
    y: tr.Tensor,
    *,
    bm: int = 128,
    bn: int = 128,
    bk: int = 64,
) -> None:
    """y[M,N] = silu(x[M,K] @ w1[N,K].T) * (x @ w2[N,K].T)"""
    tr.require_shape(x, (None, None))
    tr.require_shape(w1, (None, x.shape[1]))
    tr.require_shape(w2, w1.shape)
    tr.require_shape(y, (x.shape[0], w1.shape[0]))
    x_tiles, y_tiles = x.tiled(bm, bk), y.tiled(bm, bn)
    w1_tiles, w2_tiles = w1.tiled(bn, bk), w2.tiled(bn, bk)
    work = tr.persistent(y_tiles.grid, cluster=(2, 1))
    ring = tr.ring(4, x=x_tiles.tile, w1=w1_tiles.tile, w2=w2_tiles.tile)
    out = tr.shared(y_tiles.tile)

    with tr.role("load", warps=1):
        for m, n in work:
            for k in range(x_tiles.grid[1]):
                with ring.produce() as stage:
                    tr.copy(x_tiles[m, k], stage.x)
                    # Both CTAs need the same weights.
                    tr.copy(w1_tiles[n, k], stage.w1, multicast=0)
                    tr.copy(w2_tiles[n, k], stage.w2, multicast=0)

    with tr.role("math", warps=8):
        for m, n in work:
            # These lie in registers on Hopper, and in tensor memory on Blackwell.
            gate = tr.accumulator(tr.f32, (bm, bn))
            up = tr.accumulator(tr.f32, (bm, bn))
            for _ in range(x_tiles.grid[1]):
                with ring.consume(lag=1) as stage:
                    tr.mma(stage.x, stage.w1.T, gate)
                    tr.mma(stage.x, stage.w2.T, up)
            tr.copy((silu(gate) * up).to(y.dtype), out)
            tr.copy(out, y_tiles[m, n])
