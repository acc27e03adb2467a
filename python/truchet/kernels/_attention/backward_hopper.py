"""Attention's backward pass with FlashAttention-3's schedule.

Each of two warpgroups keeps dK and dV for 64 keys. P and dS are operands in its registers, and dS
also goes to shared memory, where each warpgroup reads all of it to make half of dQ.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.backward_jobs import BN, for_member
from truchet.kernels._attention.backward_pass import Cursor, Operands, Pass
from truchet.kernels._attention.backward_workspace import (
    DELTA,
    DQ_ROW,
    LSE,
    STATS,
    describe_dq_buffer,
    to_thread_order,
)
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.hardware import WARPGROUP_ROWS
from truchet.kernels._attention.scoring import Scoring

ROWS = WARPGROUP_ROWS
"""The keys of a warpgroup."""
WARPGROUPS = BN // ROWS


class Registers(NamedTuple):
    math: int
    others: int


Config = BaseConfig[Registers]
SHORT_STEPS = Config(bm=64, bn=BN, stages=2, registers=Registers(math=232, others=40))
LONG_STEPS = Config(bm=128, bn=BN, stages=2, registers=Registers(math=232, others=40))
"""The registers hold these only at head dim 64, and without a `score_mod`."""


def differentiate(
    tensors: Operands, scoring: Scoring, knobs: Knobs, *, deterministic: bool
) -> None:
    d = int(tensors.q.shape[-1])
    dtype = tensors.q.dtype
    has_score_mod = scoring.score_mod is not None
    config = (LONG_STEPS if d == 64 and not has_score_mod else SHORT_STEPS).override(knobs)
    bm = config.bm
    assert bm in (64, 128), f"bm is {bm}, but must be 64 or 128"

    bwd = Pass(tensors, scoring, bm=bm, deterministic=deterministic)
    keys_values = tr.ring(1, k=tr.tile(dtype, BN, d), v=tr.tile(dtype, BN, d))
    queries = tr.ring(config.stages, q=tr.tile(dtype, bm, d), stats=tr.tile(tr.f32, STATS, bm))
    douts = tr.ring(config.stages, do=tr.tile(dtype, bm, d))
    shared_ds = tr.ring(2, ds=tr.tile(dtype, BN, bm))
    dq_parts = tr.ring(1, dq=describe_dq_buffer(bm * d))
    out = tr.shared(tr.tile(dtype, WARPGROUPS, ROWS, d))

    with tr.role("load", warps=1, registers=config.registers.others):
        for job in bwd.work:
            keys_values.send(
                bwd.select_key_tile(tensors.k, job), bwd.select_key_tile(tensors.v, job)
            )
            for m in bwd.find_blocks(job, job.tile).downwards():
                for member in range(bwd.group):
                    step = for_member(job, member)
                    q_block = bwd.select_query_block(tensors.q, step, m)
                    queries.send(q_block, bwd.select_stats(step, m))
                    douts.send(bwd.select_query_block(tensors.dout, step, m))
        tr.launch_dependents()

    with tr.role("dq", warps=1, registers=config.registers.others):
        for job in bwd.work:
            for m in bwd.find_blocks(job, job.tile).downwards():
                turn = bwd.find_turn(job, m)
                for member in range(bwd.group):
                    step = for_member(job, member)
                    bwd.wait_turn(step, m, turn)
                    with dq_parts.consume() as stage:
                        tr.copy(stage.dq, bwd.select_dq(step, m), reduce="add")
                    bwd.pass_turn(step, m, turn)

    def start_dq(ds: tr.Tensor, k: tr.Tensor, me: tr.Int) -> tr.Accumulator:
        """A warpgroup takes half the queries if those fill a wgmma's rows, or else half of d."""
        if bm == ROWS:
            return tr.mma(ds.T, k.tiled(BN, d // WARPGROUPS)[0, me])
        return tr.mma(ds.tiled(BN, ROWS)[0, me].T, k)

    with tr.role("math", warps=4, copies=WARPGROUPS, registers=config.registers.math) as me:
        for job in bwd.work:
            blocks = bwd.find_blocks(job, job.tile)
            tile = job.tile * WARPGROUPS + me
            dk = tr.accumulator(tr.f32, (ROWS, d))
            dv = tr.accumulator(tr.f32, (ROWS, d))
            kv = keys_values.consume()
            at = Cursor(block=blocks.high - 1, member=0)

            for _ in range(bwd.count_steps(blocks)):
                query = queries.consume()
                qk = tr.mma(kv.k.tiled(ROWS, d)[me, 0], query.q.T)
                dout = douts.consume()
                # dP runs under the exponentials, unless a `score_mod` needs its registers.
                if not has_score_mod:
                    dp = tr.mma(kv.v.tiled(ROWS, d)[me, 0], dout.do.T)
                p, ds_factor = bwd.recompute_p(
                    qk,
                    query.stats[LSE],
                    for_member(job, at.member),
                    first_key=tile * ROWS,
                    first_query=at.block * bm,
                    masked=blocks.needs_mask(at.block),
                )
                if has_score_mod:
                    dp = tr.mma(kv.v.tiled(ROWS, d)[me, 0], dout.do.T)
                ds = (ds_factor * (dp[:] - tr.load(query.stats[DELTA])[None, :])).to(dtype)

                with shared_ds.produce() as stage:
                    tr.copy(ds, stage.ds.tiled(ROWS, bm)[me, 0])
                    tr.mma(p.to(dtype), dout.do, dv)
                both = shared_ds.consume()
                dq = start_dq(both.ds, kv.k, me)
                dout.release()
                tr.mma(ds, query.q, dk)
                both.release()
                with dq_parts.produce() as stage:
                    half = bm * d // WARPGROUPS // DQ_ROW
                    tr.copy(to_thread_order(dq[:]), stage.dq.tiled(half, DQ_ROW)[me, 0])
                query.release()
                at = bwd.advance(at)

            kv.release()
            for gradient, target in (dv[:], tensors.dv), (dk * scoring.scale, tensors.dk):
                tr.copy(gradient.to(dtype), out[me])
                tr.copy(out[me], bwd.select_keys(target, job).tiled(ROWS, d)[tile, 0])
