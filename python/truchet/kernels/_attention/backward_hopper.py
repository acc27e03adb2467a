"""Attention's backward pass with FlashAttention-3's schedule.

Each of two warpgroups keeps dK and dV for 64 keys. P and dS are operands in its registers, and dS
also goes to shared memory, where each warpgroup reads all of it to make half of dQ.
"""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.backward_jobs import BN, for_member
from truchet.kernels._attention.backward_pass import FusedPass
from truchet.kernels._attention.backward_sweeps import Cursor, Operands, Part, Widths
from truchet.kernels._attention.backward_workspace import (
    DQ_ROW,
    STATS,
    describe_dq_buffer,
    to_thread_order,
)
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._hardware import SWIZZLE_COLUMNS, WARPGROUP_ROWS
from truchet.library import Window

ROWS = WARPGROUP_ROWS
"""The keys of a warpgroup."""
WARPGROUPS = BN // ROWS


class Registers(NamedTuple):
    math: int
    others: int


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    is_dq_late: bool = False
    """A step makes the dQ of the one before. The warpgroups then need not wait for each other, so
    one's products run under the other's exponentials."""
    is_tight: bool = False
    """For where dK and dV leave too few registers for S and dP at once, and fill shared memory."""


REGISTERS = Registers(math=232, others=40)
SHORT_STEPS = Config(bm=64, bn=BN, stages=2, registers=REGISTERS)
LONG_STEPS = Config(bm=128, bn=BN, stages=2, registers=REGISTERS, is_dq_late=True)
TIGHT_STEPS = Config(
    bm=64, bn=BN, stages=2, registers=Registers(math=240, others=24), is_tight=True
)

NARROW = 128
"""The widest heads that need no tight steps."""
WIDEST = Widths(qk=192, vo=128)
"""Tight steps have the registers for a dQ of this width, and for a dK and dV of this sum."""


def fits(widths: Widths, scoring: Scoring, *, deterministic: bool) -> bool:
    if max(widths) <= NARROW:
        return True
    # Tight steps leave no role the registers for more than this.
    is_plain = scoring.is_light and type(scoring.mask) is Window and not deterministic
    return is_plain and widths.qk <= WIDEST.qk and sum(widths) <= sum(WIDEST)


def choose_config(widths: Widths, scoring: Scoring) -> Config:
    if max(widths) > NARROW:
        return TIGHT_STEPS
    return LONG_STEPS if max(widths) == 64 and scoring.is_light else SHORT_STEPS


def differentiate(
    tensors: Operands, scoring: Scoring, knobs: Knobs, *, deterministic: bool
) -> None:
    d, value_d = tensors.widths
    dtype = tensors.q.dtype
    config = choose_config(tensors.widths, scoring).override(knobs)
    bm = config.bm
    assert bm in (64, 128), f"bm is {bm}, but must be 64 or 128"
    # dP runs under the exponentials, if there are registers for it.
    is_dp_early = scoring.is_light and not config.is_tight

    bwd = FusedPass(tensors, scoring, bm=bm, deterministic=deterministic)
    keys_values = tr.ring(1, k=tr.tile(dtype, BN, d), v=tr.tile(dtype, BN, value_d))
    queries = tr.ring(config.stages, q=tr.tile(dtype, bm, d), stats=tr.tile(tr.f32, STATS, bm))
    douts = tr.ring(config.stages, do=tr.tile(dtype, bm, value_d))
    nearly_done = tr.ring(1)
    dq_parts = tr.ring(1, dq=describe_dq_buffer(bm * d))
    if config.is_tight:
        strips = tr.tile(dtype, WARPGROUPS, ROWS, SWIZZLE_COLUMNS)
        shared_ds = tr.ring(1, ds=tr.tile(dtype, BN, bm), out=strips.over("ds"))
    else:
        shared_ds = tr.ring(2, ds=tr.tile(dtype, BN, bm))
        out = tr.shared(tr.tile(dtype, WARPGROUPS, ROWS, max(d, value_d)))

    def load_step(step: Job, m: tr.Int) -> None:
        q_block, dout_block = bwd.select_blocks(step, m)
        queries.send(q_block, bwd.select_stats(step, m))
        douts.send(dout_block)

    def add_dq(step: Job, m: tr.Int, turn: tr.Int) -> None:
        bwd.wait_turn(step, m, turn)
        with dq_parts.consume() as stage:
            tr.copy(stage.dq, bwd.select_dq(step, m), reduce="add")
        bwd.pass_turn(step, m, turn)

    # Each small role has a warp of its own, since one would lack the registers for all of them.
    with tr.role("load", warps=1, registers=config.registers.others):
        for _ in bwd.work:
            # This role draws the jobs. It draws the next one late, so that they are spread evenly.
            nearly_done.consume().release()

    with tr.role("keys", warps=1, registers=config.registers.others):
        for job in bwd.work:
            keys_values.send(*bwd.select_tiles(job, BN, job.tile))

    with tr.role("queries", warps=1, registers=config.registers.others):
        for job in bwd.work:
            bwd.for_each_step(job, load_step)
            nearly_done.produce().release()
        tr.launch_dependents()

    with tr.role("dq", warps=1, registers=config.registers.others):
        for job in bwd.work:
            bwd.for_each_turn(job, bwd.find_blocks(job, job.tile), add_dq)

    def start_dq(ds: tr.Tensor, k: tr.Tensor, me: tr.Int) -> tr.Accumulator:
        """A warpgroup takes half the queries if those fill a wgmma's rows, or else half of d."""
        if bm == ROWS:
            return tr.mma(ds.T, k.tiled(BN, d // WARPGROUPS)[0, me])
        return tr.mma(ds.tiled(BN, ROWS)[0, me].T, k)

    def send_dq(dq: tr.Accumulator, me: tr.Int) -> None:
        half = bm * d // WARPGROUPS // DQ_ROW
        with dq_parts.produce() as stage:
            tr.copy(to_thread_order(dq[:]), stage.dq.tiled(half, DQ_ROW)[me, 0])

    def make_late_dq(k: tr.Tensor, me: tr.Int) -> None:
        with shared_ds.consume() as both:
            dq = start_dq(both.ds, k, me)
        send_dq(dq, me)

    def store_gradients(job: Job, dk: tr.Tile, dv: tr.Tile, buffer: tr.Tensor, me: tr.Int) -> None:
        for gradient, target in (dv[:], tensors.dv), (dk * scoring.scale, tensors.dk):
            width = min(int(gradient.shape[1]), int(buffer.shape[1]))
            tiles = bwd.select_own(target, job).tiled(ROWS, width)
            for n in range(gradient.shape[1] // width):
                tr.copy(gradient[:, n * width : (n + 1) * width].to(dtype), buffer[:, :width])
                tr.copy(buffer[:, :width], tiles[job.tile * WARPGROUPS + me, n])

    with tr.role("math", warps=4, copies=WARPGROUPS, registers=config.registers.math) as me:
        for job in bwd.work:
            blocks = bwd.find_blocks(job, job.tile)
            part = Part(row=me)
            dk = tr.accumulator(tr.f32, (ROWS, d))
            dv = tr.accumulator(tr.f32, (ROWS, value_d))
            kv = keys_values.consume()
            at = Cursor(block=blocks.find_first(), member=0)

            steps = bwd.count_steps(blocks)
            for done in range(steps):
                query = queries.consume()
                qk = tr.mma(kv.k.tiled(ROWS, d)[me, 0], query.q.T)
                dout = douts.consume()
                if is_dp_early:
                    dp = tr.mma(kv.v.tiled(ROWS, value_d)[me, 0], dout.do.T)
                step = for_member(job, at.member)
                masked = blocks.needs_mask(at.block)
                weights = bwd.recompute_p(qk, query.stats, step, at.block, part, masked=masked)
                if config.is_tight:
                    weights = weights._replace(ds_factor=weights.ds_factor.to(dtype))
                if not is_dp_early:
                    dp = tr.mma(kv.v.tiled(ROWS, value_d)[me, 0], dout.do.T)
                ds = bwd.find_ds(weights, dp[:], bwd.load_delta(query.stats, dp, part))

                with shared_ds.produce() as stage:
                    tr.copy(ds, stage.ds.tiled(ROWS, bm)[me, 0])
                    tr.mma(weights.p.to(dtype), dout.do, dv)
                if config.is_dq_late:
                    tr.mma(ds, query.q, dk)
                    if done > 0:
                        make_late_dq(kv.k, me)
                    dout.release()
                else:
                    both = shared_ds.consume()
                    if config.is_tight:
                        # dQ takes the registers of P and dS.
                        dout.release()
                        dq = start_dq(both.ds, kv.k, me)
                        tr.mma(both.ds.tiled(ROWS, bm)[me, 0], query.q, dk)
                        send_dq(dq, me)
                        both.release()
                    else:
                        dq = start_dq(both.ds, kv.k, me)
                        dout.release()
                        tr.mma(ds, query.q, dk)
                        both.release()
                        send_dq(dq, me)
                query.release()
                at = bwd.advance(at, blocks)

            if config.is_dq_late and steps > 0:
                make_late_dq(kv.k, me)
            kv.release()
            if config.is_tight:
                with shared_ds.produce() as stage:
                    store_gradients(job, dk, dv, stage.out[me], me)
                shared_ds.consume().release()
            else:
                store_gradients(job, dk, dv, out[me], me)
