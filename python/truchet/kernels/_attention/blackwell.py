"""Attention's forward pass on tensor memory, with FlashAttention-4's roles.

One warp multiplies for two tiles of queries in turn, and each tile has a softmax warpgroup. Another
warpgroup corrects O when a row's maximum has grown much, and at the end divides it.

Tensor memory has no room for P beside two S and two O. FlashAttention-4 writes a tile's P over its
own S, so that its next QK must wait for its softmax and its PV. Here P goes over the other tile's
S, which by then is in registers. The MMAs then run in this order:

    QK of tile 0, block n + 1    into S0
    PV of tile 0, block n        from S1
    QK of tile 1, block n + 1    into S1
    PV of tile 1, block n        from S0

So each softmax finds its next scores ready, and has the time of three products rather than two. A
lone tile has both buffers, and writes P over its own S.

The order runs on from one job to the next. So a CTA's first QKs have no block before them, and the
roles start by passing on empty stages of V and P. Likewise the last P goes over an empty S.
"""

import math

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.blackwell_config import (
    BN,
    ROWS,
    S_BUFFERS,
    choose_config,
    choose_polynomial_groups,
)
from truchet.kernels._attention.blackwell_operands import CONVERTING_WARPS, Operands
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.exp2 import mixed_exp2
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.key_blocks import KeyBlocks, find_key_blocks
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax, find_threshold_and_boost
from truchet.kernels._hardware import SWIZZLE_COLUMNS
from truchet.library import Sequence, find_head

P_STRIP = 32
"""The columns of P in one store. A wider one needs a long run of free registers, and may spill."""
O_STRIP = 16
"""The columns of O that are in registers at a time."""
NO_STEP = -1
"""Comes before a CTA's first block."""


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
    config = choose_config(batch, knobs)
    shapes, tiles, registers = config.shapes, config.tiles, config.registers
    depth, width, ctas = shapes.depth, shapes.width, shapes.ctas
    job_rows = ctas * config.bm
    polynomial_groups = choose_polynomial_groups(shapes)
    threshold, boost = find_threshold_and_boost(shapes.pv_dtype)

    # The role that converts takes the last spare warps.
    fetcher = "load" if shapes.is_converted else "fetch"
    work = batch.sequences.list_jobs(scoring.mask, rows=job_rows, ctas=ctas, fetcher=fetcher)
    operands = Operands(batch, config)
    scores = tr.ring(
        S_BUFFERS // tiles,
        copies=tiles,
        path=("mma", *["softmax"] * tiles, "mma"),
        s=tr.tile(tr.f32, ROWS, BN).in_tensor_memory(),
        p=tr.tile(shapes.pv_dtype, ROWS, BN).over("s"),
    )
    accumulators = tr.ring(1, copies=tiles, o=tr.tile(tr.f32, ROWS, width).in_tensor_memory())
    row_scales = tr.ring(1, copies=tiles, x=tr.tile(tr.f32, ROWS))
    out = tr.shared(tr.tile(batch.o.dtype, config.out_buffers, ROWS, SWIZZLE_COLUMNS))

    def find_blocks(job: Job) -> KeyBlocks:
        return find_key_blocks(job, scoring.mask, bm=job_rows, bn=BN)

    def select_weights(t: tr.Int) -> tr.Ring:
        """The copy of `scores` that gets tile t's P."""
        return scores[tiles - 1 - t]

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
        first_row = config.find_tile(job, t) * ROWS
        sequence, first_query = job.place_rows(first_row, ROWS)
        # ptxas would move the exponentials above a later wait, and so hold the correction back.
        if not is_first:
            scales = row_scales[t].produce()
        stage = scores[t].consume(visit=0)
        products = tr.load(stage.s)
        if tiles == 2:
            stage.release()
        s = score_whole_rows(scoring, products, sequence, first_query, n * BN, masked=masked)
        softmax, rescale = softmax.update_max(s, threshold=threshold, boost=boost)
        if not is_first:
            scales.x[:] = rescale
            scales.release()
        exponents = softmax.subtract_max(s)
        p = mixed_exp2(exponents, polynomial_groups) if polynomial_groups else tr.exp2(exponents)
        softmax = softmax.update_sum(p)
        # Dropout packs no heads, so its rows are queries.
        weights = scoring.drop(p, sequence, first_row, n * BN).to(shapes.pv_dtype)
        if tiles == 2:
            stage = select_weights(t).consume(visit=1)
        with stage:
            for c in range(0, BN, P_STRIP):
                stage.p[:, c : c + P_STRIP] = weights[:, c : c + P_STRIP]
        return softmax

    with tr.role("softmax", copies=tiles, registers=registers.softmax) as me:
        if me == tiles - 1:
            scores[me].consume(visit=0).release()
        if tiles == 2:
            select_weights(me).consume(visit=1).release()
        for job in work:
            blocks = find_blocks(job)
            kv_head = find_head(job.head, batch.q.shape[-2], batch.k.shape[-2])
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
            tile = config.find_tile(job, me)
            sequence, _ = job.place_rows(tile * ROWS, ROWS)
            factor, lse = scoring.finish(softmax, sequence)
            row_scales[me].send(batch.descales.scale_output(factor, job.batch, kv_head))
            if batch.lse is not None:
                job.store_lse(lse, batch.lse, tile)
        if tiles == 2 and me == 0:
            scores[me].consume(visit=0).release()

    def correct(t: int) -> None:
        rescale = row_scales[t].receive()[:, None]
        with accumulators[t].consume() as acc:
            if tr.warp_any(rescale < 1):
                for c in range(0, width, O_STRIP):
                    acc.o[:, c : c + O_STRIP] = tr.load(acc.o[:, c : c + O_STRIP]) * rescale

    def store(job: Job, t: int) -> None:
        factor = row_scales[t].receive()[:, None]
        acc = accumulators[t].consume()

        def normalize(c: int) -> tr.Tile:
            strip = tr.load(acc.o[:, c : c + O_STRIP])
            if c + O_STRIP >= shapes.dv:
                acc.release()
            return (strip * factor).to(out.dtype)

        # With all of O in registers, the next PV need not wait for the stores.
        columns = range(0, shapes.dv, O_STRIP)
        early = {c: normalize(c) for c in columns} if config.holds_output else {}
        parts = tr.cdiv(shapes.dv, SWIZZLE_COLUMNS)
        for c in columns:
            part, first = divmod(c, SWIZZLE_COLUMNS)
            buffer = out[(t * parts + part) % config.out_buffers]
            buffer[:, first : first + O_STRIP] = early[c] if early else normalize(c)
            if first + O_STRIP == SWIZZLE_COLUMNS or c == columns[-1]:
                job.store_output(buffer, batch.o, config.find_tile(job, t), part)

    with tr.role("correct", registers=registers.correct):
        for job in work:
            blocks = find_blocks(job)
            for _ in range(blocks.high - blocks.low - 1):
                for t in range(tiles):
                    correct(t)
            for t in range(tiles):
                store(job, t)

    # Few MMAs can be queued, so a wait between a QK and a PV may leave the tensor cores idle.
    takes_values_early = config.v_stages > 1

    def pv(t: int, value: tr.Stage, step: tr.Int) -> None:
        with select_weights(t).consume() as stage:
            if step != NO_STEP:
                with accumulators[t].produce() as acc:
                    tr.mma(stage.p, value.v[:, : width // ctas], acc.o, accumulate=step > 0)

    def multiply(held: list[tr.Stage], earlier_step: tr.Int, *, is_last: bool) -> list[tr.Stage]:
        """QK for a block, and PV for the one before. Takes the job's Q, unless it is `held`."""
        key = operands.keys.consume()
        if takes_values_early:
            value = operands.values.consume()
        query = []
        for t in range(tiles):
            query.append(held[t] if held else operands.queries[t].consume())
            with scores[t].produce() as stage:
                tr.mma(query[t].q[:, :depth], key.k[:, :depth].T, stage.s, accumulate=False)
            # The next job's Q is needed three products from now.
            if is_last:
                query[t].release()
            if t == tiles - 1:
                key.release()
            if t == 0 and not takes_values_early:
                value = operands.values.consume()
            pv(t, value, earlier_step)
        value.release()
        return query

    with tr.role("mma", warps=1, pair=ctas == 2, registers=registers.others):
        scores[tiles - 1].produce().release()
        last_step: tr.Int = NO_STEP
        for job in work:
            blocks = find_blocks(job)
            steps = blocks.high - blocks.low
            if steps == 1:
                multiply([], last_step, is_last=True)
            else:
                query = multiply([], last_step, is_last=False)
                for step in range(steps - 2):
                    multiply(query, step, is_last=False)
                multiply(query, steps - 2, is_last=True)
            last_step = steps - 1
        if tiles == 2:
            scores[0].produce().release()
        with operands.values.consume() as value:
            for t in range(tiles):
                pv(t, value, last_step)

    with tr.role("load", warps=operands.load_warps, registers=registers.others):
        if not shapes.is_converted:
            operands.values.produce().release()
        for job in work:
            operands.load(job, find_blocks(job), scoring.mask)

    if shapes.is_converted:
        with tr.role("convert", warps=CONVERTING_WARPS, registers=registers.others):
            operands.values.produce().release()
            for job in work:
                operands.convert(find_blocks(job))
    else:
        with tr.role("fetch", warps=1, registers=registers.others):
            for job in work:
                operands.look_ahead(job)
