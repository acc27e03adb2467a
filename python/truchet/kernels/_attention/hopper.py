"""Attention's forward pass with FlashAttention-3's schedule.

A warpgroup starts the scores of one block and the values of the block before, and then does the
softmax while the second product runs. Warpgroups take turns to start theirs, so that one's softmax
also runs under another's products.
"""

import contextlib
from typing import Any

import truchet as tr
from truchet.kernels._attention.jobs import find_blocks, list_jobs
from truchet.kernels._attention.knobs import Knobs
from truchet.kernels._attention.softmax import Scoring, Softmax
from truchet.library import Window

DEFAULTS = {
    64: Knobs(bm=192, bn=128, stages=2, registers=(160, 32)),
    128: Knobs(bm=128, bn=128, stages=2, registers=(232, 40)),
    256: Knobs(bm=128, bn=80, stages=2, registers=(232, 40)),
}
"""For each head dim. The registers are those of math and load."""
BARRIER_BYTES = 1024


def attend(
    q: Any, k: Any, v: Any, o: Any, lse: Any, cu_q: Any, cu_k: Any, scoring: Scoring, knobs: Knobs
) -> None:
    heads, d = q.shape[-2:]
    knobs = knobs.complete(DEFAULTS[d])
    bm, bn, (math_registers, load_registers) = knobs.bm, knobs.bn, knobs.registers
    assert bm in (128, 192), f"bm is {bm}, but must be 128 or 192"
    groups, turn = bm // 64, tr.turn if d <= 128 else contextlib.nullcontext
    work = list_jobs(q, k, cu_q, cu_k, bm, scoring.mask != Window())
    queries = tr.ring(1, x=tr.tile(q.dtype, bm, d))
    keys = tr.ring(knobs.stages, x=tr.tile(k.dtype, bn, d))
    values = tr.ring(knobs.stages, x=tr.tile(v.dtype, bn, d))
    has_room = 4 * d * (bm + knobs.stages * bn) + BARRIER_BYTES <= tr.target().shared_bytes
    # Where there is no room for this, the output leaves from where the queries were.
    out = tr.shared(tr.tile(o.dtype, groups, 64, d)) if has_room else None

    def weigh(state: Softmax, s: Any) -> tuple[Softmax, Any, Any]:
        state, rescale = state.grow(s)
        weights = tr.exp2(state.get_exponents(s))
        return state.add(weights), weights, rescale

    with tr.role("load", warps=1, registers=load_registers):
        for job in work:
            blocks = find_blocks(job, scoring.mask, bm, bn)
            own_k, own_v = (job.select_keys(x, heads).tiled(bn, d) for x in (k, v))
            keys.send(own_k[blocks.high - 1, 0])
            queries.send(job.select_queries(q).tiled(bm, d)[job.tile, 0])
            for n in range(blocks.high - 2, blocks.low - 1, -1):
                keys.send(own_k[n, 0])
                values.send(own_v[n + 1, 0])
            values.send(own_v[blocks.low, 0])

    with tr.role("math", warps=4, copies=groups, registers=math_registers) as me:
        for job in work:
            blocks, tile = find_blocks(job, scoring.mask, bm, bn), job.tile * groups + me
            held = queries.consume()
            mine = held.x.tiled(64, d)[me, 0]
            acc = tr.accumulator(tr.f32, (64, d))
            with keys.consume() as stage:
                s = tr.mma(mine, stage.x.T)
            s = scoring.adjust(s, job, tile * 64, (blocks.high - 1) * bn, True)
            state, weights, _ = weigh(Softmax.start(scoring.factor, 64, 4), s)
            p = weights.to(v.dtype)
            for run, masked in blocks.runs:
                for n in run:
                    key = keys.consume()
                    with turn():
                        s = tr.mma(mine, key.x.T)
                        value = values.consume()
                        tr.mma(p, value.x, acc)
                    key.release()
                    s = scoring.adjust(s, job, tile * 64, n * bn, masked)
                    state, weights, rescale = weigh(state, s)
                    value.release()
                    p = weights.to(v.dtype)
                    acc *= rescale[:, None]
            if out is not None:
                held.release()
            with values.consume() as stage:
                tr.mma(p, stage.x, acc)
                inverse, sums = state.finish()
            if lse is not None:
                tr.copy(sums, job.select_rows(lse).tiled(64)[tile])
            buffer = mine if out is None else out[me]
            tr.copy((acc * inverse[:, None]).to(o.dtype), buffer)
            tr.copy(buffer, job.select_queries(o).tiled(64, d)[tile, 0])
            if out is None:
                held.release()
