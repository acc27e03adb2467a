"""The GEMM of a mixture of experts: each run of tokens meets the weights of its own expert.

The host never reads the offsets, so a launch can be captured in a CUDA graph. Rows of no expert
are left unwritten. For TMA, the rows of x, w and y must be multiples of 16 bytes.
`ops.grouped_mm` is the tuned form. This is the shortest way to a ragged kernel of your own.

Try: truchet check --strict examples/grouped_gemm.py --sms 2
"""

import truchet as tr
from truchet.library import find_sequence, read_span


@tr.kernel(
    example={
        "x": "bf16[400,200]",
        "w": "bf16[4,264,200]",
        "offsets": "i32[5]=0,130,130,137,400",
        "y": "bf16[400,264]",
    }
)
def grouped_gemm(
    x: tr.Tensor,
    w: tr.Tensor,
    offsets: tr.Tensor,
    y: tr.Tensor,
    *,
    bm: int = 128,
    bn: int = 256,
    bk: int = 64,
) -> None:
    """y[rows] = x[rows] @ w[e].T for each expert e, whose rows are offsets[e] : offsets[e + 1]"""
    tr.require_shape(x, (None, None))
    tr.require_shape(w, (None, None, x.shape[1]))
    tokens, experts = x.shape[0], w.shape[0]
    tr.require_shape(offsets, (experts + 1,))
    tr.require_shape(y, (tokens, w.shape[1]))
    w_tiles = w.tiled(bn, bk)
    ring = tr.ring(3, x=tr.tile(x.dtype, bm, bk), w=w_tiles.tile)
    out = tr.shared(tr.tile(y.dtype, bm, bn))

    # A slot is room for one tile of an expert's rows. However the tokens fall, so many suffice.
    work = tr.persistent((tokens // bm + experts, w_tiles.grid[1]))

    def locate(slot: tr.Scalar) -> tuple[tr.Int, slice, tr.Scalar, tr.Scalar]:
        """A slot's expert, that one's rows, the slot's tile of them, and whether it exists."""
        e = find_sequence(offsets, slot, bm)
        start, length = read_span(offsets, e, tokens)
        m = slot - (start // bm + e)
        return e, slice(start, start + length), m, 0 <= m < tr.cdiv(length, bm)

    with tr.role("load", warps=1):
        for slot, n in work:
            e, rows, m, is_used = locate(slot)
            if is_used:
                for k in range(w_tiles.grid[2]):
                    ring.send(x[rows].tiled(bm, bk)[m, k], w_tiles[e, n, k])

    with tr.role("math", warps=8):
        for slot, n in work:
            _, rows, m, is_used = locate(slot)
            if is_used:
                acc = tr.accumulator(tr.f32, (bm, bn))
                for _ in range(w_tiles.grid[2]):
                    with ring.consume(lag=1) as stage:
                        tr.mma(stage.x, stage.w.T, acc)
                tr.copy(acc.to(y.dtype), out)
                # The slice has an edge of its own, so TMA spares the next expert's rows.
                tr.copy(out, y[rows].tiled(bm, bn)[m, n])
