"""Attention's forward pass with FlashAttention-4's schedule.

One warp multiplies for two tiles of queries in turn, so that the softmax of one, which has a
warpgroup of its own, runs under the products of the other. S, P and O stay in tensor memory.
Another warpgroup corrects O when a row's maximum has grown much, and at the end divides it.
"""

import math
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.exp2 import mixed_exp2
from truchet.kernels._attention.hardware import SWIZZLE_COLUMNS, TMEM_ROWS
from truchet.kernels._attention.jobs import Job, list_query_jobs
from truchet.kernels._attention.key_blocks import find_key_blocks
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax

ROWS = TMEM_ROWS
"""The queries of a tile."""
BN = 128
"""The keys of a block. Tensor memory's 512 columns hold two S, and 256 columns of O."""
S_BUFFERS = 2
P_HEAD = 96
"""PV starts once so many columns of P are written. The others are its tail."""
P_PER_COLUMN = 2
"""A column of tensor memory has 32 bits."""
RESCALE_THRESHOLD = 8
"""A row keeps its old maximum while no element of P passes 2 to this power."""
O_STRIP = 16
"""The columns of O that are in registers at a time."""
SLOW_EXP2_TARGETS = ("sm_100a", "sm_100f")
"""From sm_103 the special function unit is twice as fast."""


class Registers(NamedTuple):
    softmax: int
    correct: int
    others: int


Config = BaseConfig[Registers]
REGISTERS = Registers(softmax=200, correct=56, others=56)
CONFIGS = {
    64: Config(bm=2 * ROWS, bn=BN, stages=8, registers=REGISTERS),
    128: Config(bm=2 * ROWS, bn=BN, stages=4, registers=REGISTERS),
    256: Config(bm=ROWS, bn=BN, stages=2, registers=REGISTERS),
}
"""For each head dim."""


def score_whole_rows(
    scoring: Scoring, qk: tr.Tile, job: Job, first_query: tr.Int, first_key: tr.Int, masked: bool
) -> tr.Tile:
    """`scoring.apply`, for threads that each hold a whole row.

    If a query sees one span of keys, each end of it takes only a comparison with a constant.
    """
    if not (masked and scoring.mask.has_exact_spans):
        return scoring.apply(qk, job, first_query, first_key, masked=masked)
    s = scoring.apply(qk, job, first_query, first_key, masked=False)
    row, column = tr.coords(s)
    i = first_query + row
    (start, end), _ = scoring.mask.keys(job, i, i)
    end = job.keys if end is None else tr.min(end, job.keys)
    is_visible = column < end - first_key
    if start is not None:
        is_visible &= column >= start - first_key
    return tr.where(is_visible, s, -math.inf)


def attend(batch: Batch, scoring: Scoring, knobs: Knobs) -> None:
    q, k, v, o, lse, offsets = batch
    heads = q.shape[-2]
    d = int(q.shape[-1])
    config = CONFIGS[d].override(knobs)
    bm = config.bm
    assert bm in (ROWS, 2 * ROWS), f"bm is {bm}, but must be {ROWS} or {2 * ROWS}"
    assert config.bn == BN, f"bn is {config.bn}, but must be {BN}"
    assert config.stages >= 2, f"stages is {config.stages}, but must be at least 2"
    tiles = bm // ROWS
    # At head dim 256 the products take long enough to hide the exponentials.
    is_bound_by_exp2 = d <= 128 and tr.target().name in SLOW_EXP2_TARGETS

    work = list_query_jobs(q, k, offsets, rows=bm, is_uneven=not scoring.mask.hides_nothing)
    queries = tr.ring(1, copies=tiles, q=tr.tile(q.dtype, ROWS, d))
    keys_values = tr.ring(config.stages, x=tr.tile(k.dtype, BN, d))
    # P overwrites the upper half of S, and goes back to the MMAs in two parts.
    p_offset = BN - BN // P_PER_COLUMN
    tail_offset = p_offset + P_HEAD // P_PER_COLUMN
    scores = tr.ring(
        S_BUFFERS // tiles,
        copies=tiles,
        path=("mma", "softmax", "mma"),
        s=tr.tile(tr.f32, ROWS, BN).in_tensor_memory(),
        p=tr.tile(v.dtype, ROWS, P_HEAD).over("s", offset=p_offset),
    )
    p_tails = tr.ring(
        S_BUFFERS // tiles,
        copies=tiles,
        p=tr.tile(v.dtype, ROWS, BN - P_HEAD).over(scores.field("s"), offset=tail_offset),
    )
    accumulators = tr.ring(1, copies=tiles, o=tr.tile(tr.f32, ROWS, d).in_tensor_memory())
    row_scales = tr.ring(1, copies=tiles, x=tr.tile(tr.f32, ROWS))
    out = tr.ring(2, o=tr.tile(o.dtype, ROWS, SWIZZLE_COLUMNS))

    def softmax_step(
        softmax: Softmax, job: Job, t: tr.Int, n: tr.Int, *, masked: bool, is_first: bool
    ) -> Softmax:
        """From S to P, for tile `t` of the job and block `n` of its keys."""
        # ptxas would move the exponentials above a later wait, and so hold the correction back.
        if not is_first:
            scales = row_scales[t].produce()
        with scores[t].consume() as stage:
            products = tr.load(stage.s)
            s = score_whole_rows(scoring, products, job, job.tile * bm + t * ROWS, n * BN, masked)
            softmax, rescale = softmax.update_max(s, threshold=RESCALE_THRESHOLD)
            if not is_first:
                scales.x[:] = rescale
                scales.release()
            exponents = softmax.subtract_max(s)
            p = mixed_exp2(exponents) if is_bound_by_exp2 else tr.exp2(exponents)
            stage.p[:] = p[:, :P_HEAD].to(v.dtype)
        with p_tails[t].produce() as stage:
            stage.p[:] = p[:, P_HEAD:].to(v.dtype)
        return softmax.update_sum(p)

    with tr.role("softmax", copies=tiles, registers=config.registers.softmax) as me:
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=BN)
            softmax = Softmax.start(scoring.scale_log2, rows=ROWS, lanes_per_row=1)
            softmax = softmax_step(softmax, job, me, blocks.high - 1, masked=True, is_first=True)
            for run in blocks.runs:
                for n in run.blocks:
                    softmax = softmax_step(softmax, job, me, n, masked=run.masked, is_first=False)
            inverse_sum, row_lse = softmax.finish()
            row_scales[me].send(inverse_sum)
            if lse is not None:
                tr.copy(row_lse, job.select_rows(lse).tiled(ROWS)[job.tile * tiles + me])

    def correct(t: int) -> None:
        rescale = row_scales[t].receive()[:, None]
        with accumulators[t].consume() as acc:
            if tr.warp_any(rescale < 1):
                for c in range(0, d, O_STRIP):
                    acc.o[:, c : c + O_STRIP] = tr.load(acc.o[:, c : c + O_STRIP]) * rescale

    def normalize(t: int) -> None:
        inverse_sum = row_scales[t].receive()[:, None]
        with accumulators[t].consume() as acc:
            for first in range(0, d, SWIZZLE_COLUMNS):
                with out.produce() as stage:
                    for c in range(0, SWIZZLE_COLUMNS, O_STRIP):
                        strip = tr.load(acc.o[:, first + c : first + c + O_STRIP]) * inverse_sum
                        stage.o[:, c : c + O_STRIP] = strip.to(o.dtype)

    with tr.role("correct", registers=config.registers.correct):
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=BN)
            for _ in range(blocks.high - blocks.low - 1):
                for t in range(tiles):
                    correct(t)
            for t in range(tiles):
                normalize(t)

    def qk(t: int, query: tr.Stage, key: tr.Stage) -> None:
        with scores[t].produce() as stage:
            tr.mma(query.q, key.x.T, stage.s, accumulate=False)

    def pv(t: int, value: tr.Stage, *, accumulate: bool | tr.Scalar) -> None:
        with accumulators[t].produce() as acc:
            with scores[t].consume() as stage:
                tr.mma(stage.p, value.x[:P_HEAD], acc.o, accumulate=accumulate)
            with p_tails[t].consume() as stage:
                tr.mma(stage.p, value.x[P_HEAD:], acc.o)

    with tr.role("mma", warps=1, registers=config.registers.others):
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=BN)
            query = [ring.consume() for ring in queries]
            with keys_values.consume() as key:
                for t in range(tiles):
                    qk(t, query[t], key)
            for step in range(blocks.high - blocks.low - 1):
                if tiles == 1:
                    # A lone tile has both buffers of S, and overlaps with its own next block.
                    with keys_values.consume() as key:
                        qk(0, query[0], key)
                    with keys_values.consume() as value:
                        pv(0, value, accumulate=step > 0)
                else:
                    value = keys_values.consume()
                    pv(0, value, accumulate=step > 0)
                    with keys_values.consume() as key:
                        qk(0, query[0], key)
                        pv(1, value, accumulate=step > 0)
                        value.release()
                        qk(1, query[1], key)
            for t in range(tiles):
                query[t].release()
            with keys_values.consume() as value:
                for t in range(tiles):
                    pv(t, value, accumulate=blocks.high - blocks.low > 1)

    with tr.role("load", warps=1, registers=config.registers.others):
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=BN)
            q_tiles = job.select_queries(q).tiled(ROWS, d)
            k_blocks = job.select_keys(k, heads).tiled(BN, d)
            v_blocks = job.select_keys(v, heads).tiled(BN, d)
            keys_values.send(k_blocks[blocks.high - 1, 0])
            for t in range(tiles):
                queries[t].send(q_tiles[job.tile * tiles + t, 0])
            for n in range(blocks.high - 1, blocks.low, -1):
                next_k = k_blocks[n - 1, 0]
                this_v = v_blocks[n, 0]
                # In the order in which the MMAs take them.
                for block in (next_k, this_v) if tiles == 1 else (this_v, next_k):
                    keys_values.send(block)
            keys_values.send(v_blocks[blocks.low, 0])

    with tr.role("store", warps=1, registers=config.registers.others):
        for job in work:
            o_tiles = job.select_queries(o).tiled(ROWS, SWIZZLE_COLUMNS)
            for t in range(tiles):
                for c in range(d // SWIZZLE_COLUMNS):
                    with out.consume() as stage:
                        tr.copy(stage.o, o_tiles[job.tile * tiles + t, c])
