"""Attention's forward pass with FlashAttention-3's schedule.

A warpgroup starts QK for one block and PV for the block before, and then does the softmax while PV
runs. Warpgroups take turns to start theirs (ping-pong), so that one's softmax also runs under
another's products.
"""

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.hardware import LANES_PER_ROW, OPERAND_BYTES, WARPGROUP_ROWS
from truchet.kernels._attention.jobs import list_query_jobs
from truchet.kernels._attention.key_blocks import find_key_blocks
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax


class Registers(NamedTuple):
    math: int
    load: int


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    ping_pong: bool


CONFIGS = {
    64: Config(bm=192, bn=128, stages=2, registers=Registers(math=160, load=32), ping_pong=True),
    128: Config(bm=128, bn=128, stages=2, registers=Registers(math=232, load=40), ping_pong=True),
    256: Config(bm=128, bn=80, stages=2, registers=Registers(math=232, load=40), ping_pong=False),
}
"""For each head dim."""
BARRIER_BYTES = 1024
"""The shared memory that is left for the rings' barriers and the tickets."""


def has_room_for_output(config: Config, d: int) -> bool:
    """Whether shared memory holds O as well as Q, K and V."""
    rows = 2 * config.bm + 2 * config.stages * config.bn
    return rows * d * OPERAND_BYTES + BARRIER_BYTES <= tr.target().shared_bytes


def attend(batch: Batch, scoring: Scoring, knobs: Knobs) -> None:
    q, k, v, o, lse, offsets = batch
    heads = q.shape[-2]
    d = int(q.shape[-1])
    config = CONFIGS[d].override(knobs)
    bm = config.bm
    bn = config.bn
    assert bm in (128, 192), f"bm is {bm}, but must be 128 or 192"
    rows = WARPGROUP_ROWS
    warpgroups = bm // rows
    turn = tr.turn if config.ping_pong else contextlib.nullcontext

    work = list_query_jobs(q, k, offsets, rows=bm, is_uneven=not scoring.mask.hides_nothing)
    queries = tr.ring(1, q=tr.tile(q.dtype, bm, d))
    keys = tr.ring(config.stages, k=tr.tile(k.dtype, bn, d))
    values = tr.ring(config.stages, v=tr.tile(v.dtype, bn, d))
    # Without a buffer of its own, O leaves from where Q was.
    out = None
    if has_room_for_output(config, d):
        out = tr.shared(tr.tile(o.dtype, warpgroups, rows, d))

    with tr.role("load", warps=1, registers=config.registers.load):
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=bn)
            k_blocks = job.select_keys(k, heads).tiled(bn, d)
            v_blocks = job.select_keys(v, heads).tiled(bn, d)
            keys.send(k_blocks[blocks.high - 1, 0])
            queries.send(job.select_queries(q).tiled(bm, d)[job.tile, 0])
            n = blocks.high - 1
            for step in range(blocks.high - 2, blocks.low - 1, -1):
                previous, n = n, blocks.find(step, n)
                keys.send(k_blocks[n, 0])
                values.send(v_blocks[previous, 0])
            values.send(v_blocks[n, 0])

    with tr.role("math", warps=4, copies=warpgroups, registers=config.registers.math) as me:
        for job in work:
            blocks = find_key_blocks(job, scoring.mask, bm=bm, bn=bn)
            tile = job.tile * warpgroups + me
            query = queries.consume()
            own_q = query.q.tiled(rows, d)[me, 0]
            acc = tr.accumulator(tr.f32, (rows, d))

            # The first block has no PV to run under.
            with keys.consume() as key:
                qk = tr.mma(own_q, key.k.T)
            n = blocks.high - 1
            s = scoring.apply(qk, job, tile * rows, n * bn, masked=True)
            softmax = Softmax.start(scoring.scale_log2, rows=rows, lanes_per_row=LANES_PER_ROW)
            softmax, p_f32, _ = softmax.step(s)
            p = scoring.drop(p_f32, job, tile * rows, n * bn).to(v.dtype)

            for run in blocks.runs:
                for step in run.blocks:
                    n = blocks.find(step, n)
                    key = keys.consume()
                    with turn():
                        qk = tr.mma(own_q, key.k.T)
                        value = values.consume()
                        tr.mma(p, value.v, acc)
                    key.release()
                    s = scoring.apply(qk, job, tile * rows, n * bn, masked=run.masked)
                    softmax, p_f32, rescale = softmax.step(s)
                    p_f32 = scoring.drop(p_f32, job, tile * rows, n * bn)
                    value.release()
                    p = p_f32.to(v.dtype)
                    acc *= rescale[:, None]

            if out is not None:
                query.release()
            with values.consume() as value:
                tr.mma(p, value.v, acc)
                inverse_sum, row_lse = scoring.finish(softmax, job)
            if lse is not None:
                tr.copy(row_lse, job.select_rows(lse).tiled(rows)[tile])
            buffer = own_q if out is None else out[me]
            tr.copy((acc * inverse_sum[:, None]).to(o.dtype), buffer)
            tr.copy(buffer, job.select_queries(o).tiled(rows, d)[tile, 0])
            if out is None:
                query.release()
