"""Attention's forward pass on tensor memory, with FlashAttention-4's roles.

Each of two tiles of queries has a softmax warpgroup. Another warpgroup corrects O when a row's
maximum has grown much, and at the end divides it. S, P and O stay in tensor memory.

FlashAttention-4 writes P over S, so a tile's next QK waits for its softmax and its PV. Here the
tiles take turns with one S, which leaves room for each to have its own P. The next QK then starts
as soon as S is in registers, and a softmax finds its next scores ready.
"""

import math

import truchet as tr
from truchet.kernels._attention.batch import Batch, count_bytes
from truchet.kernels._attention.blackwell_config import BN, ROWS, choose_config
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.descales import find_boost
from truchet.kernels._attention.exp2 import mixed_exp2
from truchet.kernels._attention.hardware import SWIZZLE_COLUMNS
from truchet.kernels._attention.jobs import Job, list_query_jobs
from truchet.kernels._attention.key_blocks import KeyBlocks, find_key_blocks
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax
from truchet.library import Sequence, find_head

RESCALE_THRESHOLD = 8
"""A row keeps its old maximum while no element of P passes 2 to this power."""
E4M3_RESCALE_THRESHOLD = 2
"""e4m3 has less range, so this comes out of the softmax's boost."""
O_STRIP = 16
"""The columns of O that are in registers at a time."""
SLOW_EXP2_TARGETS = ("sm_100a", "sm_100f")
"""From sm_103 the special function unit is twice as fast."""


def score_whole_rows(
    scoring: Scoring,
    qk: tr.Tile,
    sequence: Sequence,
    first_query: tr.Int | tr.Tile,
    first_key: tr.Int,
    *,
    masked: bool,
) -> tr.Tile:
    """`scoring.apply`, for threads that each hold a whole row.

    If a query sees one span of keys, each end of it takes only a comparison with a constant.
    """
    if not (masked and scoring.mask.has_exact_spans):
        return scoring.apply(qk, sequence, first_query, first_key, masked=masked)
    s = scoring.apply(qk, sequence, first_query, first_key, masked=False)
    row, column = tr.coords(s)
    i = first_query + row
    (start, end), _ = scoring.mask.keys(sequence, i, i)
    end = sequence.keys if end is None else tr.min(end, sequence.keys)
    is_visible = column < end - first_key
    if start is not None:
        is_visible &= column >= start - first_key
    return tr.where(is_visible, s, -math.inf)


def attend(batch: Batch, scoring: Scoring, knobs: Knobs) -> None:
    q, k, v, o, lse = batch.q, batch.k, batch.v, batch.o, batch.lse
    heads = q.shape[-2]
    config = choose_config(int(q.shape[-1]), int(v.shape[-1]), count_bytes(q.dtype), knobs)
    shapes, tiles, registers = config.shapes, config.tiles, config.registers
    depth, width, ctas = shapes.depth, shapes.width, shapes.ctas
    job_rows = ctas * config.bm
    # Wider heads' products take long enough to hide the exponentials.
    is_bound_by_exp2 = depth + width <= 256 and tr.target().name in SLOW_EXP2_TARGETS

    threshold = E4M3_RESCALE_THRESHOLD if q.dtype == tr.e4m3 else RESCALE_THRESHOLD
    boost = max(find_boost(q.dtype) - threshold, 0)

    is_uneven = not scoring.mask.hides_nothing
    work = list_query_jobs(q, k, batch.offsets, rows=job_rows, is_uneven=is_uneven, ctas=ctas)
    rank = tr.raw.block_id(0) % ctas if ctas > 1 else 0
    queries = tr.ring(1, copies=tiles, q=tr.tile(q.dtype, shapes.q_shape))
    keys = tr.ring((config.stages + 1) // 2, k=tr.tile(q.dtype, shapes.k_shape))
    values = tr.ring(config.stages // 2, v=tr.tile(q.dtype, shapes.v_shape))
    scores = tr.ring(1, copies=tiles, s=tr.tile(tr.f32, ROWS, BN).in_tensor_memory().aliased())
    weights = tr.ring(1, copies=tiles, p=tr.tile(q.dtype, ROWS, BN).in_tensor_memory())
    accumulators = tr.ring(1, copies=tiles, o=tr.tile(tr.f32, ROWS, width).in_tensor_memory())
    row_scales = tr.ring(1, copies=tiles, x=tr.tile(tr.f32, ROWS))
    out = tr.ring(config.out_stages, o=tr.tile(o.dtype, ROWS, SWIZZLE_COLUMNS))

    def find_blocks(job: Job) -> KeyBlocks:
        return find_key_blocks(job, scoring.mask, bm=job_rows, bn=BN)

    def find_tile(job: Job, t: tr.Int) -> tr.Int:
        """The number of this CTA's tile `t` among those of the sequence."""
        return (job.tile * tiles + t) * ctas + rank

    def softmax_step(
        softmax: Softmax,
        scoring: Scoring,
        job: Job,
        t: tr.Int,
        n: tr.Int,
        *,
        masked: bool,
        is_first: bool,
    ) -> Softmax:
        """From S to P, for tile `t` of the job and block `n` of its keys."""
        sequence, first_query = job.place_rows(find_tile(job, t) * ROWS, ROWS)
        # ptxas would move the exponentials above a later wait, and so hold the correction back.
        if not is_first:
            scales = row_scales[t].produce()
        products = scores[t].receive()
        s = score_whole_rows(scoring, products, sequence, first_query, n * BN, masked=masked)
        softmax, rescale = softmax.update_max(s, threshold=threshold, boost=boost)
        if not is_first:
            scales.x[:] = rescale
            scales.release()
        exponents = softmax.subtract_max(s)
        p = mixed_exp2(exponents) if is_bound_by_exp2 else tr.exp2(exponents)
        softmax = softmax.update_sum(p)
        weights[t].send(scoring.drop(p, sequence, first_query, n * BN).to(q.dtype))
        return softmax

    with tr.role("softmax", copies=tiles, registers=registers.softmax) as me:
        for job in work:
            blocks = find_blocks(job)
            kv_head = find_head(job.head, heads, k.shape[-2])
            scaled = batch.descales.scale_scores(scoring, job.batch, kv_head)
            softmax = Softmax.start(scaled.scale_log2, rows=ROWS, lanes_per_row=1)
            n = blocks.high - 1
            softmax = softmax_step(softmax, scaled, job, me, n, masked=True, is_first=True)
            for run in blocks.runs:
                for step in run.blocks:
                    n = blocks.find(step, n)
                    softmax = softmax_step(
                        softmax, scaled, job, me, n, masked=run.masked, is_first=False
                    )
            sequence, _ = job.place_rows(find_tile(job, me) * ROWS, ROWS)
            factor, row_lse = scoring.finish(softmax, sequence)
            row_scales[me].send(batch.descales.scale_output(factor, job.batch, kv_head))
            if lse is not None:
                job.store_lse(row_lse, lse, find_tile(job, me))
        # The role "qk" ends with a stage that it has no scores for.
        if tiles > 1 and me == 0:
            scores[me].consume().release()

    def correct(t: int) -> None:
        rescale = row_scales[t].receive()[:, None]
        with accumulators[t].consume() as acc:
            if tr.warp_any(rescale < 1):
                for c in range(0, width, O_STRIP):
                    acc.o[:, c : c + O_STRIP] = tr.load(acc.o[:, c : c + O_STRIP]) * rescale

    def normalize(t: int) -> None:
        factor = row_scales[t].receive()[:, None]
        with accumulators[t].consume() as acc:
            for first in range(0, shapes.dv, SWIZZLE_COLUMNS):
                with out.produce() as stage:
                    for c in range(0, min(SWIZZLE_COLUMNS, width - first), O_STRIP):
                        strip = tr.load(acc.o[:, first + c : first + c + O_STRIP]) * factor
                        stage.o[:, c : c + O_STRIP] = strip.to(o.dtype)

    with tr.role("correct", registers=registers.correct):
        for job in work:
            blocks = find_blocks(job)
            for _ in range(blocks.high - blocks.low - 1):
                for t in range(tiles):
                    correct(t)
            for t in range(tiles):
                normalize(t)

    def qk(query: tr.Stage, key: tr.Stage, stage: tr.Stage) -> None:
        with stage:
            tr.mma(query.q[:, :depth], key.k[:, :depth].T, stage.s, accumulate=False)

    with tr.role("qk", warps=1, pair=ctas == 2, registers=registers.others):
        # S is free while this role holds the stages of both tiles.
        if tiles > 1:
            first_stage = scores[0].produce()
        for job in work:
            blocks = find_blocks(job)
            query = [ring.consume() for ring in queries]
            for _ in range(blocks.high - blocks.low):
                with keys.consume() as key:
                    if tiles == 1:
                        qk(query[0], key, scores.produce())
                    else:
                        second_stage = scores[1].produce()
                        qk(query[0], key, first_stage)
                        first_stage = scores[0].produce()
                        qk(query[1], key, second_stage)
            for t in range(tiles):
                query[t].release()
        if tiles > 1:
            first_stage.release()

    with tr.role("pv", warps=1, pair=ctas == 2, registers=registers.others):
        for job in work:
            blocks = find_blocks(job)
            for step in range(blocks.high - blocks.low):
                with values.consume() as value:
                    for t in range(tiles):
                        with accumulators[t].produce() as acc, weights[t].consume() as stage:
                            own_columns = value.v[:, : width // ctas]
                            tr.mma(stage.p, own_columns, acc.o, accumulate=step > 0)

    with tr.role("load", warps=1, registers=registers.others):
        for job in work:
            blocks = find_blocks(job)
            # Of a block, each CTA of a pair has half of the keys, and half of the values' columns.
            k_parts = job.select_keys(k, heads).tiled(*shapes.k_shape)
            first = rank * (width // ctas)
            own_v = job.select_keys(v, heads)[:, first : first + shapes.v_shape[1]]
            v_blocks = own_v.tiled(*shapes.v_shape)
            n = blocks.high - 1
            keys.send(k_parts[n * ctas + rank, 0])
            for t in range(tiles):
                with queries[t].produce() as stage:
                    job.load_queries(q, find_tile(job, t), stage.q)
            # K runs a block ahead of V, as QK does of PV.
            for step in range(blocks.high - 2, blocks.low - 1, -1):
                following = blocks.find(step, n)
                keys.send(k_parts[following * ctas + rank, 0])
                values.send(v_blocks[n, 0])
                n = following
            values.send(v_blocks[n, 0])

    with tr.role("store", warps=1, registers=registers.others):
        for job in work:
            for t in range(tiles):
                for column in range(tr.cdiv(shapes.dv, SWIZZLE_COLUMNS)):
                    with out.consume() as stage:
                        job.store_output(stage.o, o, find_tile(job, t), column)
