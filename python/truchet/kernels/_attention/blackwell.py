"""Attention's forward pass with FlashAttention-4's schedule.

One warp multiplies for two tiles of queries in turn, so that the softmax of one, which has a
warpgroup of its own, runs under the products of the other. Scores, weights and sums stay in tensor
memory. Another warpgroup rescales the sums when a maximum has grown much, and at the end divides
them.
"""

import itertools
import math
from typing import Any

import truchet as tr
from truchet.kernels._attention.jobs import Job, find_blocks, list_jobs
from truchet.kernels._attention.knobs import Knobs
from truchet.kernels._attention.softmax import Scoring, Softmax
from truchet.library import Window

SIZE = 128
"""The queries of a tile, and the keys of a block."""
EARLY = 96
"""The product with the values starts once so many of a block's weights are written."""
SLACK = 8
"""A row keeps its old maximum while no weight passes 2 to this power."""
SPARED = (44, 60, 76, 92)
"""Four columns from each of these get a polynomial, to spare the special function unit."""
DEFAULTS = {
    64: Knobs(bm=2 * SIZE, bn=SIZE, stages=8, registers=(192, 72, 56)),
    128: Knobs(bm=2 * SIZE, bn=SIZE, stages=4, registers=(192, 72, 56)),
    256: Knobs(bm=SIZE, bn=SIZE, stages=2, registers=(192, 72, 56)),
}
"""For each head dim. The registers are those of softmax, correct and the other roles."""


def polynomial_exp2(x: Any) -> Any:
    """Good to 1.1e-4 below 128. It gives 0 for -inf, but no NaN for NaN."""
    x = tr.max(x, -127.0)
    # Adding this leaves the nearest integer in the low bits.
    shifted = x + 1.5 * 2**23
    f = x - (shifted - 1.5 * 2**23)
    y = ((0.05500893 * f + 0.24221096) * f + 0.69328293) * f + 1.0
    return (y.bits() + (shifted.bits() << 23)).bits(tr.f32)


def mixed_exp2(x: Any) -> Any:
    """A NaN makes its row's maximum NaN, and so reaches the columns that keep it."""
    ways = {c: polynomial_exp2 if c in SPARED else tr.exp2 for c in range(0, SIZE, 4)}
    return tr.concat([way(x[:, c : c + 4]) for c, way in ways.items()], 1)


def adjust(scoring: Scoring, s: Any, job: Job, row: Any, column: Any, masked: bool) -> Any:
    """A thread holds a whole row, so each side of a window is one comparison with a constant."""
    if not masked or type(scoring.mask) is not Window:
        return scoring.adjust(s, job, row, column, masked)
    s, (i, j) = scoring.adjust(s, job, row, column, False), tr.coords(s)
    start, end = scoring.mask.keys(job, row + i, row + i)[0]
    seen = j < (job.keys if end is None else tr.min(end, job.keys)) - column
    return tr.where(seen if start is None else seen & (j >= start - column), s, -math.inf)


def attend(
    q: Any, k: Any, v: Any, o: Any, lse: Any, cu_q: Any, cu_k: Any, scoring: Scoring, knobs: Knobs
) -> None:
    heads, d = q.shape[-2:]
    knobs = knobs.complete(DEFAULTS[d])
    assert knobs.bm in (SIZE, 2 * SIZE), f"bm is {knobs.bm}, but must be {SIZE} or {2 * SIZE}"
    assert knobs.bn == SIZE, f"bn is {knobs.bn}, but must be {SIZE}"
    tiles, stages = knobs.bm // SIZE, knobs.stages
    assert stages >= 2, f"stages is {stages}, but must be at least 2"
    softmax_registers, correct_registers, other_registers = knobs.registers
    # The special function unit keeps up with long products, and is twice as fast from sm_103.
    is_spared = d <= 128 and tr.target().name in ("sm_100a", "sm_100f")
    bm, exp2 = SIZE * tiles, mixed_exp2 if is_spared else tr.exp2
    work = list_jobs(q, k, cu_q, cu_k, bm, scoring.mask != Window())
    queries = tr.ring(1, copies=tiles, x=tr.tile(q.dtype, SIZE, d))
    operands = tr.ring(stages, x=tr.tile(k.dtype, SIZE, d))
    # The weights overwrite the upper half of the scores, and go back to the MMAs in two parts.
    square = tr.tile(tr.f32, SIZE, SIZE).in_tensor_memory()
    early = tr.tile(v.dtype, SIZE, EARLY).over("s", offset=SIZE // 2)
    scores = tr.ring(2 // tiles, copies=tiles, path=("mma", "softmax", "mma"), s=square, p=early)
    late = tr.tile(v.dtype, SIZE, SIZE - EARLY).over(scores.field("s"), offset=(SIZE + EARLY) // 2)
    tails = tr.ring(2 // tiles, copies=tiles, p=late)
    sums = tr.ring(1, copies=tiles, o=tr.tile(tr.f32, SIZE, d).in_tensor_memory())
    factors = tr.ring(1, copies=tiles, x=tr.tile(tr.f32, SIZE))
    out = tr.ring(2, x=tr.tile(o.dtype, SIZE, 64))

    def list_blocks(job: Job) -> Any:
        return find_blocks(job, scoring.mask, bm, SIZE)

    def weigh(state: Softmax, job: Job, t: Any, n: Any, masked: bool, is_first: bool) -> Softmax:
        with scores[t].consume() as stage:
            s = adjust(scoring, tr.load(stage.s), job, job.tile * bm + t * SIZE, n * SIZE, masked)
            state, rescale = state.grow(s, SLACK)
            if not is_first:
                factors[t].send(rescale)
            weights = exp2(state.get_exponents(s))
            stage.p[:] = weights[:, :EARLY].to(v.dtype)
        with tails[t].produce() as stage:
            stage.p[:] = weights[:, EARLY:].to(v.dtype)
        return state.add(weights)

    def score(t: int, held: Any, key: Any) -> None:
        with scores[t].produce() as stage:
            tr.mma(held[t].x, key.x.T, stage.s, accumulate=False)

    def gather(t: int, value: Any, accumulate: Any) -> None:
        with sums[t].produce() as total:
            with scores[t].consume() as stage:
                tr.mma(stage.p, value.x[:EARLY], total.o, accumulate=accumulate)
            with tails[t].consume() as stage:
                tr.mma(stage.p, value.x[EARLY:], total.o)

    with tr.role("softmax", copies=tiles, registers=softmax_registers) as me:
        for job in work:
            blocks, state = list_blocks(job), Softmax.start(scoring.factor, SIZE, 1)
            state = weigh(state, job, me, blocks.high - 1, True, True)
            for run, masked in blocks.runs:
                for n in run:
                    state = weigh(state, job, me, n, masked, False)
            inverse, logarithm = state.finish()
            factors[me].send(inverse)
            if lse is not None:
                tr.copy(logarithm, job.select_rows(lse).tiled(SIZE)[job.tile * tiles + me])

    with tr.role("correct", registers=correct_registers):
        for job in work:
            blocks = list_blocks(job)
            for _ in range(blocks.high - blocks.low - 1):
                for t in range(tiles):
                    factor = factors[t].receive()[:, None]
                    with sums[t].consume() as total:
                        if tr.warp_any(factor < 1):
                            for c in range(0, d, 16):
                                total.o[:, c : c + 16] = tr.load(total.o[:, c : c + 16]) * factor
            for t in range(tiles):
                factor = factors[t].receive()[:, None]
                with sums[t].consume() as total:
                    for first in range(0, d, 64):
                        with out.produce() as stage:
                            for c in range(0, 64, 16):
                                part = tr.load(total.o[:, first + c : first + c + 16]) * factor
                                stage.x[:, c : c + 16] = part.to(o.dtype)

    with tr.role("mma", warps=1, registers=other_registers):
        for job in work:
            blocks, held = list_blocks(job), [ring.consume() for ring in queries]
            with operands.consume() as key:
                for t in range(tiles):
                    score(t, held, key)
            for n in range(blocks.high - blocks.low - 1):
                if tiles == 1:
                    # A lone tile has both buffers of scores, and overlaps with its own next block.
                    with operands.consume() as key:
                        score(0, held, key)
                    with operands.consume() as value:
                        gather(0, value, n > 0)
                    continue
                value = operands.consume()
                gather(0, value, n > 0)
                with operands.consume() as key:
                    score(0, held, key)
                    gather(1, value, n > 0)
                    value.release()
                    score(1, held, key)
            for stage in held:
                stage.release()
            with operands.consume() as value:
                for t in range(tiles):
                    gather(t, value, blocks.high - blocks.low > 1)

    with tr.role("load", warps=1, registers=other_registers):
        for job in work:
            blocks, own_q = list_blocks(job), job.select_queries(q).tiled(SIZE, d)
            own_k, own_v = (job.select_keys(x, heads).tiled(SIZE, d) for x in (k, v))
            operands.send(own_k[blocks.high - 1, 0])
            for t in range(tiles):
                queries[t].send(own_q[job.tile * tiles + t, 0])
            for n in range(blocks.high - 1, blocks.low, -1):
                key, value = own_k[n - 1, 0], own_v[n, 0]
                for x in (key, value) if tiles == 1 else (value, key):
                    operands.send(x)
            operands.send(own_v[blocks.low, 0])

    with tr.role("store", warps=1, registers=other_registers):
        for job in work:
            own_o = job.select_queries(o).tiled(SIZE, 64)
            for t, c in itertools.product(range(tiles), range(d // 64)):
                with out.consume() as stage:
                    tr.copy(stage.x, own_o[job.tile * tiles + t, c])
