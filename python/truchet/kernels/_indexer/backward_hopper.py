"""The indexer's backward pass on Hopper.

Each of two warpgroups takes half of a block's slots, and keeps a U of its own. They meet only
between queries, so that one multiplies while the other's atomics drain.
"""

import truchet as tr
from truchet.kernels._indexer.backward_parts import Pipeline, Problem, find_dz, find_wq, get_blocks
from truchet.kernels._indexer.backward_slots import BLOCK
from truchet.kernels._indexer.backward_sums import ROWS

WARPGROUPS = BLOCK // ROWS


def differentiate(problem: Problem, stages: int) -> None:
    heads, depth = problem.tile
    own_heads = heads // WARPGROUPS
    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 2 * 48 + 2 * 208.
    pipeline = Pipeline(
        problem, query_readers=["math"], slot_readers=["math"], key_stages=stages, registers=48
    )
    # Through these two rings, the warpgroups exchange their parts.
    weighted = tr.ring(1, wq=tr.tile(tr.bf16, heads, depth))
    totals = tr.ring(1, u=tr.tile(tr.bf16, WARPGROUPS, heads, depth))
    # A wgmma takes its right operand from shared memory.
    dz_buffers = tr.shared(tr.tile(tr.bf16, WARPGROUPS, ROWS, heads))

    with tr.role("math", warps=4, copies=WARPGROUPS, registers=208) as me:

        def select_own(x: tr.Tensor) -> tr.Tensor:
            return x.tiled(own_heads, depth)[me, 0]

        for t, b in pipeline.work:
            query = pipeline.queries.consume()
            u_transposed = tr.accumulator(tr.f32, (depth, heads))
            with weighted.produce() as stage:
                wq = find_wq(select_own(query.q), query.w.tiled(own_heads)[me])
                tr.copy(wq, select_own(stage.wq))

            with weighted.consume() as held:
                wq_strips = held.wq.tiled(heads, problem.tile.strip)
                for _ in range(get_blocks(query)):
                    with pipeline.slots.consume() as slot:
                        with pipeline.keys.consume() as stage:
                            k = stage.k.tiled(ROWS, depth)[me, 0]
                            z = tr.mma(k, query.q.T)
                            dz = find_dz(z, slot.grad.tiled(ROWS)[me])
                            tr.copy(dz, dz_buffers[me])
                            tr.mma(k.T, dz_buffers[me], u_transposed)
                            dk = tr.mma(dz, wq_strips[0, 0])
                        problem.dk_sums.add(b, slot, me, 0, dk[:])
                        for strip in range(1, problem.tile.strips):
                            dk = tr.mma(dz, wq_strips[0, strip])
                            problem.dk_sums.add(b, slot, me, strip, dk[:])

            with totals.produce() as stage:
                tr.copy(u_transposed.to(tr.bf16), stage.u[me].T)
            with totals.consume() as stage:
                u0 = tr.load(select_own(stage.u[0])).to(tr.f32)
                u1 = tr.load(select_own(stage.u[1])).to(tr.f32)
            pipeline.store_dq_dw(b, t, query, me, u0 + u1)
            query.release()
