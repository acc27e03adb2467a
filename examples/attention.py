"""One head of unmasked attention, with FlashAttention-3's schedule for Hopper.

Each warpgroup starts two products and then does a softmax while the second runs. The two
warpgroups take turns to start theirs, so that one's softmax also runs under the other's products.

    truchet check examples/attention.py
"""

import math

import truchet as tr

MATRIX = "bf16[300,128]"


def softmax_step(
    scores: tr.Tile, top: tr.Tile, total: tr.Tile, factor: float
) -> tuple[tr.Tile, tr.Tile, tr.Tile, tr.Tile]:
    """Returns the weights, the new row maxima and sums, and what the old sums were scaled by."""
    new_top = tr.max(top, scores.max(1))
    weights = tr.exp2(scores * factor - (new_top * factor)[:, None])
    rescale = tr.exp2((top - new_top) * factor)
    # Four lanes share a row, two columns each in turn. Their parts are added up only at the end.
    parts = weights.reshape(64, -1, 4, 2).sum(3).sum(1)
    return weights, new_top, total * rescale[:, None] + parts, rescale


@tr.kernel(static={name: [1] for name in "qkvo"}, example={name: MATRIX for name in "qkvo"})
def attention(
    q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor, *, bn: int | None = None
) -> None:
    """o[Lq,D] = softmax(q[Lq,D] @ k[Lk,D].T / sqrt(D)) @ v[Lk,D]"""
    keys, d = k.shape
    bn = bn or (128 if tr.target().shared_bytes > 192 * 1024 else 32)
    tr.require(keys > 0, "there must be a key")
    tr.require_shape(v, k.shape)
    factor = math.log2(math.e) / math.sqrt(d)
    q_tiles, o_tiles = q.tiled(128, d), o.tiled(64, d)
    k_tiles, v_tiles = k.tiled(bn, d), v.tiled(bn, d)
    work = tr.persistent(q_tiles.grid[0])
    last = k_tiles.grid[0] - 1
    qs, ks, vs = tr.ring(1, x=q_tiles.tile), tr.ring(2, x=k_tiles.tile), tr.ring(2, x=v_tiles.tile)
    out = tr.shared(tr.tile(o.dtype, 2, 64, d))

    with tr.role("load", warps=1):
        for m in work:
            ks.send(k_tiles[last, 0])
            qs.send(q_tiles[m, 0])
            for n in range(last - 1, -1, -1):
                ks.send(k_tiles[n, 0])
                vs.send(v_tiles[n + 1, 0])
            vs.send(v_tiles[0, 0])

    with tr.role("math", warps=4, copies=2) as me:
        for m in work:
            held = qs.consume()
            sq = held.x.tiled(64, d)[me, 0]
            acc = tr.accumulator(tr.f32, (64, d))

            # The last block of keys comes first, being the only one that may be ragged.
            with ks.consume() as sk:
                qk = tr.mma(sq, sk.x.T)
            s = tr.where(tr.arange(bn) < keys - last * bn, qk, -math.inf)
            e, top, total, _ = softmax_step(s, tr.full((64,), -math.inf), tr.zeros((64, 4)), factor)
            p = e.to(v.dtype)

            for _ in range(last):
                sk = ks.consume()
                with tr.turn():
                    scores = tr.mma(sq, sk.x.T)
                    sv = vs.consume()
                    tr.mma(p, sv.x, acc)
                sk.release()
                weights, top, total, rescale = softmax_step(scores, top, total, factor)
                sv.release()
                p = weights.to(v.dtype)
                acc[:] *= rescale[:, None]

            held.release()
            with vs.consume() as sv:
                tr.mma(p, sv.x, acc)
                inverse = tr.rcp(total.sum(1))
            tr.copy((acc * inverse[:, None]).to(o.dtype), out[me])
            tr.copy(out[me], o_tiles[2 * m + me, 0])
