"""The indexer's backward pass on Hopper.

Each of two warpgroups takes half of a block's slots, and keeps a U of its own. They meet only
between queries, so that one multiplies while the other's atomics drain.
"""

import truchet as tr
from truchet.kernels._indexer.backward_parts import Pass, find_slopes, weigh
from truchet.kernels._indexer.backward_sums import D


def differentiate(run: Pass) -> None:
    heads, half = run.q.shape[2], run.q.shape[2] // 2
    work, queries, slots, keys = run.feed(["math"], ["math"], registers=48)
    weighted = tr.ring(1, q=tr.tile(tr.bf16, heads, D))
    totals = tr.ring(1, u=tr.tile(tr.bf16, 2, heads, D))
    slopes = tr.shared(tr.tile(tr.bf16, 2, 64, heads))

    with tr.role("math", warps=4, copies=2, registers=208) as me:
        for t, b in work:
            query, u = queries.consume(), tr.accumulator(tr.f32, (D, heads))
            with weighted.produce() as stage:
                x = weigh(query.q.tiled(half, D)[me, 0], query.w.tiled(half)[me])
                tr.copy(x, stage.q.tiled(half, D)[me, 0])
            with weighted.consume() as held:
                for _ in range(tr.load(query.blocks[0])):
                    with slots.consume() as slot:
                        with keys.consume() as stage:
                            k = stage.k.tiled(64, D)[me, 0]
                            a = find_slopes(tr.mma(k, query.q.T), slot.grad.tiled(64)[me])
                            tr.copy(a, slopes[me])
                            tr.mma(k.T, slopes[me], u)
                            dk = tr.mma(a, held.q)
                        run.sums.add(b, slot, me, dk[:])
            with totals.produce() as stage:
                tr.copy(u.to(tr.bf16), stage.u[me].T)
            with totals.consume() as stage:
                x, y = (tr.load(stage.u[n].tiled(half, D)[me, 0]).to(tr.f32) for n in range(2))
            run.finish(b, t, query, me, x + y)
            query.release()
