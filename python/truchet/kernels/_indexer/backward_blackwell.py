"""The indexer's backward pass on Blackwell, in five roles.

Beside those that load and gather, one multiplies, one makes A, and one adds dK to its sums.
Tensor memory holds two blocks' products of keys and heads, two halves of a block of dK, and U.
dK has 64 rows at a time because four lanes then share each row, so their atomics fill sectors.
"""

from typing import Any

import truchet as tr
from truchet.kernels._indexer.backward_parts import Pass, count_blocks, find_slopes, weigh
from truchet.kernels._indexer.backward_sums import BLOCK, D


def differentiate(run: Pass) -> None:
    heads = run.q.shape[2]
    work, queries, slots, keys = run.feed(["mma", "slopes", "scatter"], ["slopes", "scatter"], 64)
    weighted = tr.ring(1, q=tr.tile(tr.bf16, heads, D))
    scores = tr.ring(2, z=tr.tile(tr.f32, BLOCK, heads).in_tensor_memory())
    slopes = tr.ring(2, a=tr.tile(tr.bf16, BLOCK, heads))
    parts = tr.ring(2, dk=tr.tile(tr.f32, 64, D).in_tensor_memory())
    totals = tr.ring(1, u=tr.tile(tr.f32, D, heads).in_tensor_memory())
    turned = tr.shared(tr.tile(tr.bf16, heads, D))

    def start_scores(query: Any) -> Any:
        held = keys.consume()
        with scores.produce() as stage:
            tr.mma(held.k, query.q.T, stage.z, accumulate=False)
        return held

    def use_slopes(held: Any, q: tr.Tensor, u: tr.Tensor, accumulate: Any) -> None:
        with slopes.consume() as stage:
            tr.mma(held.k.T, stage.a, u, accumulate=accumulate)
            held.release()
            for half in range(2):
                with parts.produce() as part:
                    tr.mma(stage.a.tiled(64, heads)[half, 0], q, part.dk, accumulate=False)

    with tr.role("mma", warps=1, registers=64):
        for _ in work:
            with queries.consume() as query:
                blocks, held = tr.load(query.blocks[0]), start_scores(query)
                with weighted.consume() as stage, totals.produce() as total:
                    for done in range(blocks - 1):
                        following = start_scores(query)
                        use_slopes(held, stage.q, total.u, done > 0)
                        held = following
                    use_slopes(held, stage.q, total.u, blocks > 1)

    with tr.role("slopes", warps=4, registers=192):
        for t, b in work:
            with queries.consume() as query:
                with weighted.produce() as stage:
                    tr.copy(weigh(query.q, query.w), stage.q)
                for _ in range(tr.load(query.blocks[0])):
                    with slots.consume() as slot, scores.consume() as stage:
                        a = find_slopes(tr.load(stage.z), slot.grad)
                    slopes.send(a)
                with totals.consume() as total:
                    tr.copy(tr.load(total.u).to(tr.bf16), turned.T)
                for part in range(heads // 32):
                    u = tr.load(turned.tiled(32, D)[part, 0])
                    run.finish(b, t, query, part, u.to(tr.f32))

    with tr.role("scatter", warps=4, registers=192):
        for _, b in work:
            for _ in range(count_blocks(queries)):
                with slots.consume() as slot:
                    for half in range(2):
                        run.sums.add(b, slot, half, parts.receive())
