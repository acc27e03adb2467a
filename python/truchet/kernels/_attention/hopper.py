"""Attention's forward pass with FlashAttention-3's schedule.

A warpgroup starts QK for one block and PV for the block before, and then does the softmax while PV
runs. Warpgroups take turns to start theirs (ping-pong), so that one's softmax also runs under
another's products. On sm_120a an MMA is over when the next line starts, so only the turns overlap.
"""

import contextlib
import math

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.cache_reader import CacheReader
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.hopper_config import Config, choose_config
from truchet.kernels._attention.hopper_operands import KeysAndValues
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.key_blocks import find_key_blocks
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax, find_boost
from truchet.kernels._hardware import LANES_PER_ROW, SWIZZLE_BYTES, WARPGROUP_ROWS
from truchet.kernels._sizes import count_bytes
from truchet.library import find_head

ROWS = WARPGROUP_ROWS


def describe_output(dtype: tr.DType, *shape: int) -> tr.TileSpec:
    """The compiler would rather have bank conflicts than the narrowest swizzle."""
    swizzle = math.gcd(count_bytes(dtype, shape[-1]), SWIZZLE_BYTES)
    return tr.tile(dtype, *shape).with_layout(swizzle=swizzle)


def declare_queries(config: Config, o_tile: tr.TileSpec) -> tr.Ring:
    """A ring for each warpgroup. If O has no buffer, it shares the storage of Q."""
    q_tile = tr.tile(config.operands.qk, ROWS, config.operands.d)
    copies = config.warpgroups
    if config.has_output_buffer:
        queries = tr.ring(1, copies=copies, q=q_tile)
    elif count_bytes(q_tile.dtype, q_tile.shape[1]) >= count_bytes(o_tile.dtype, o_tile.shape[1]):
        queries = tr.ring(1, copies=copies, q=q_tile, o=o_tile.over("q"))
    else:
        queries = tr.ring(1, copies=copies, o=o_tile, q=q_tile.over("o"))
    return queries


def attend(batch: Batch, scoring: Scoring, knobs: Knobs) -> None:
    q, k, v, o, sequences = batch.q, batch.k, batch.v, batch.o, batch.sequences
    config = choose_config(batch, scoring, knobs)
    bm, bn, dv, warpgroups = config.bm, config.bn, config.operands.dv, config.warpgroups
    boost = find_boost(config.operands.pv)
    turn = tr.turn if config.ping_pong else contextlib.nullcontext

    work = sequences.list_jobs(scoring.mask, rows=bm)
    queries = declare_queries(config, describe_output(o.dtype, ROWS, dv))
    rings = KeysAndValues(batch, config)
    out = None
    if config.has_output_buffer:
        out = tr.shared(describe_output(o.dtype, warpgroups, ROWS, dv))

    def load_blocks(reader: CacheReader, of_k: tr.Int, of_v: tr.Int) -> None:
        if sequences.cache.is_gathered:
            # A release waits for the gather, so both start before either is released.
            key_block, value_block = reader.find(of_k), reader.find(of_v)
            with rings.loaded_keys.produce() as key:
                key_block.load(k, key.k)
                with rings.loaded_values.produce() as value:
                    value_block.load(v, value.v)
        else:
            reader.send(k, of_k, rings.loaded_keys, "k")
            reader.send(v, of_v, rings.loaded_values, "v")

    def load(job: Job) -> None:
        blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=bn)
        reader = sequences.read(job, scoring.mask, bn=bn, warps=config.load_warps)
        n = blocks.high - 1
        reader.send(k, n, rings.loaded_keys, "k")
        for t in range(warpgroups):
            with queries[t].produce() as query:
                job.load_queries(q, job.tile * warpgroups + t, query.q)
        # The MMAs take V a block behind K, but a V that is to be converted needs that time.
        is_v_behind = not config.convert_warps
        if not is_v_behind:
            reader.send(v, n, rings.loaded_values, "v")
        for step in range(blocks.high - 2, blocks.low - 1, -1):
            previous, n = n, blocks.find(step, n)
            load_blocks(reader, n, previous if is_v_behind else n)
        if is_v_behind:
            reader.send(v, n, rings.loaded_values, "v")

    def compute(job: Job, me: tr.Int) -> None:
        blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=bn)
        tile = job.tile * warpgroups + me
        sequence, origin = job.place_rows(tile * ROWS, ROWS)
        kv_head = find_head(job.head, q.shape[-2], k.shape[-2])
        scaled = batch.descales.scale_scores(scoring, job.batch, kv_head)

        def weigh(
            softmax: Softmax, qk: tr.Tile, n: tr.Int, *, masked: bool
        ) -> tuple[Softmax, tr.Tile, tr.Tile]:
            s = scaled.apply(qk, sequence, origin, n * bn, masked=masked)
            softmax, p, rescale = softmax.step(s, boost=boost)
            return softmax, scaled.drop(p, job, tile * ROWS, n * bn), rescale

        query = queries[me].consume()
        acc = tr.accumulator(tr.f32, (ROWS, dv))
        # Otherwise the loop would keep a flag that lets the first PV overwrite.
        acc[:] = 0

        # The first block has no PV to run under.
        with rings.keys.consume() as key:
            qk = tr.mma(query.q, key.k.T)
        n = blocks.high - 1
        softmax = Softmax.start(scaled.scale_log2, rows=ROWS, lanes_per_row=LANES_PER_ROW)
        softmax, p_f32, _ = weigh(softmax, qk, n, masked=True)
        p = rings.round_weights(p_f32)

        for run in blocks.runs:
            for step in run.blocks:
                n = blocks.find(step, n)
                key = rings.keys.consume()
                with turn():
                    qk = tr.mma(query.q, key.k.T)
                    value = rings.values.consume()
                    rings.add_values(p, value, acc)
                key.release()
                softmax, p_f32, rescale = weigh(softmax, qk, n, masked=run.masked)
                value.release()
                p = rings.round_weights(p_f32)
                acc *= rescale[:, None]

        if out is not None:
            query.release()
        with rings.values.consume() as value:
            rings.add_values(p, value, acc)
            factor, lse = scaled.finish(softmax, sequence)
            factor = batch.descales.scale_output(factor, job.batch, kv_head)
        if batch.lse is not None:
            job.store_lse(lse, batch.lse, tile)
        buffer = query.o if out is None else out[me]
        tr.copy(rings.restore_columns(acc * factor[:, None]).to(o.dtype), buffer)
        job.store_output(buffer, o, tile)
        if out is None:
            query.release()

    with tr.role("load", warps=config.load_warps, registers=config.registers.load):
        for job in work:
            load(job)

    if config.convert_warps:
        with tr.role("convert", warps=config.convert_warps, registers=config.registers.load):
            for job in work:
                blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=bn)
                rings.convert_blocks(blocks.high - blocks.low)

    with tr.role("math", copies=warpgroups, registers=config.registers.math) as me:
        for job in work:
            compute(job, me)
