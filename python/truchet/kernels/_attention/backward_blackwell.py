"""Attention's backward pass with FlashAttention-4's schedule, on one CTA.

Tensor memory holds dK, dV, S and dP. P overwrites S and dS overwrites dP, and if there is no room
dQ then overwrites dS. While two warpgroups make one step's P, each for half the queries, the tensor
cores make dK and dQ of the step before.
"""

import math
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.backward_halves import describe_operand, mma_by_halves, select_half
from truchet.kernels._attention.backward_jobs import BN, for_member
from truchet.kernels._attention.backward_pass import FusedPass
from truchet.kernels._attention.backward_sweeps import Cursor, Operands, Part, Widths
from truchet.kernels._attention.backward_workspace import STATS, describe_dq_buffer, to_thread_order
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._hardware import SWIZZLE_BYTES, SWIZZLE_COLUMNS, TMEM_COLUMNS, TMEM_ROWS
from truchet.kernels._layouts import cut_columns

BM = TMEM_ROWS
"""The queries of a step, which are the rows of dQ."""
HALF = BM // 2
"""The queries of a softmax warpgroup."""
STRIP = 32
"""The columns that leave tensor memory at a time."""
DQ_BUFFERS = 2
"""Each holds a strip of dQ in shared memory."""

DS_LAYOUT = cut_columns(BN, BM, SWIZZLE_COLUMNS)
"""dS in shared memory. Queries are contiguous, since a thread has a row and stores 16 bytes."""


class Registers(NamedTuple):
    softmax: int
    dq: int
    others: int


REGISTERS = Registers(softmax=144, dq=136, others=88)
GRADIENT_COLUMNS = TMEM_COLUMNS - 2 * BM
"""What S and dP leave of tensor memory."""


def fits(widths: Widths, scoring: Scoring, *, deterministic: bool) -> bool:
    """dQ must be able to lie over dP."""
    return max(widths) <= BM


def load_strip(x: tr.Tensor, strip: tr.Int) -> tr.Tile:
    return tr.load(x.tiled(TMEM_ROWS, STRIP)[0, strip])


def differentiate(
    tensors: Operands, scoring: Scoring, knobs: Knobs, *, deterministic: bool
) -> None:
    d, value_d = tensors.widths
    dtype = tensors.q.dtype
    stages = 3 if max(d, value_d) == 64 else 2
    config = BaseConfig(bm=BM, bn=BN, stages=stages, registers=REGISTERS).override(knobs)
    dq_overwrites_ds = 2 * d + value_d > GRADIENT_COLUMNS
    assert config.bm == BM, f"bm is {config.bm}, but must be {BM}"
    assert config.stages >= 2, f"stages is {config.stages}, but must be at least 2"

    bwd = FusedPass(tensors, scoring, bm=BM, deterministic=deterministic)
    keys_values = tr.ring(1, k=tr.tile(dtype, BN, d), v=tr.tile(dtype, BN, value_d))
    queries = tr.ring(config.stages, q=tr.tile(dtype, BM, d))
    douts = tr.ring(config.stages - 1, do=tr.tile(dtype, BM, value_d))
    stats = tr.ring(2, x=tr.tile(tr.f32, STATS, BM))

    product = tr.tile(tr.f32, BN, BM).in_tensor_memory()
    operand = describe_operand(dtype, product)
    scores = tr.ring(1, path=("mma", "softmax", "mma"), s=product, p=operand.over("s"))
    dscores = tr.ring(1, path=("mma", "softmax", "mma"), dp=product, ds=operand.over("dp"))
    # dQ needs dS transposed, which an MMA can read only from shared memory.
    shared_ds = tr.ring(1, ds=tr.tile(dtype, BN, BM).with_layout(DS_LAYOUT, swizzle=SWIZZLE_BYTES))

    gradient = tr.tile(tr.f32, TMEM_ROWS, d)
    dv_total = tr.tile(tr.f32, TMEM_ROWS, value_d).in_tensor_memory()
    accumulators = tr.ring(1, dk=gradient.in_tensor_memory(), dv=dv_total)
    if dq_overwrites_ds:
        dq_parts = tr.ring(1, path=("mma", "dq", "mma"), dq=gradient.over(dscores.field("dp")))
    else:
        dq_parts = tr.ring(1, path=("mma", "dq"), dq=gradient.in_tensor_memory())
    dq_buffers = [tr.shared(describe_dq_buffer(BM * STRIP)) for _ in range(DQ_BUFFERS)]
    # dK and dV leave in strips of this width.
    out_columns = math.gcd(d, value_d, SWIZZLE_COLUMNS)
    dv_buffer = tr.shared(tr.tile(dtype, BN, out_columns).over(dq_buffers[0]))
    dk_buffer = tr.shared(tr.tile(dtype, BN, out_columns).over(dq_buffers[1]))

    def load_step(step: Job, m: tr.Int) -> None:
        q_block, dout_block = bwd.select_blocks(step, m)
        queries.send(q_block)
        stats.send(bwd.select_stats(step, m))
        douts.send(dout_block)

    with tr.role("load", warps=1, registers=config.registers.others):
        for job in bwd.work:
            keys_values.send(*bwd.select_tiles(job, BN, job.tile))
            bwd.for_each_step(job, load_step)
        tr.launch_dependents()

    def start_qk(k: tr.Tensor) -> tr.Stage:
        """Returns Q's stage, which dK needs too."""
        query = queries.consume()
        with scores.produce() as stage:
            tr.mma(k, query.q.T, stage.s, accumulate=False)
        return query

    def start_dp(v: tr.Tensor) -> tr.Stage:
        """Returns dO's stage, which dV needs too."""
        dout = douts.consume()
        with dscores.produce() as stage:
            tr.mma(v, dout.do.T, stage.dp, accumulate=False)
        return dout

    def start_dv(dout: tr.Stage, acc: tr.Stage, *, accumulate: bool | tr.Scalar) -> None:
        with scores.consume() as stage:
            mma_by_halves(stage.p, dout.do, acc.dv, accumulate)
        dout.release()

    def start_dk_dq(
        k: tr.Tensor, query: tr.Stage, acc: tr.Stage, *, accumulate: bool | tr.Scalar
    ) -> None:
        with dscores.consume() as stage:
            mma_by_halves(stage.ds, query.q, acc.dk, accumulate)
        query.release()
        with shared_ds.consume() as stage, dq_parts.produce() as part:
            tr.mma(stage.ds.T, k, part.dq, accumulate=False)

    def wait_until_dp_is_free() -> None:
        if dq_overwrites_ds:
            dq_parts.consume().release()

    with tr.role("mma", warps=1, registers=config.registers.others):
        for job in bwd.work:
            steps = bwd.count_steps(bwd.find_blocks(job, job.tile))
            kv = keys_values.consume()
            if steps > 0:
                query = start_qk(kv.k)
                dout = start_dp(kv.v)
                with accumulators.produce() as acc:
                    start_dv(dout, acc, accumulate=False)
                    for done in range(steps - 1):
                        next_query = start_qk(kv.k)
                        start_dk_dq(kv.k, query, acc, accumulate=done > 0)
                        wait_until_dp_is_free()
                        start_dv(start_dp(kv.v), acc, accumulate=True)
                        query = next_query
                    start_dk_dq(kv.k, query, acc, accumulate=steps > 1)
                kv.release()
                wait_until_dp_is_free()
            else:
                kv.release()

    def softmax_step(step: Job, m: tr.Int, me: tr.Int, masked: bool | tr.Scalar) -> None:
        """From S to P and from dP to dS, for one half of block `m`."""
        strips = HALF // STRIP
        row_stats = stats.consume()
        parts = [Part(column=me * strips + n) for n in range(strips)]
        all_weights = []
        with scores.consume() as stage:
            for n, part in enumerate(parts):
                qk = load_strip(stage.s, part.column)
                weights = bwd.recompute_p(qk, row_stats.x, step, m, part, masked=masked)
                tr.copy(weights.p.to(dtype), select_half(stage.p, me).tiled(BN, STRIP)[0, n])
                all_weights.append(weights)

        ds_strips = []
        with dscores.consume() as stage:
            for n, part in enumerate(parts):
                dp = load_strip(stage.dp, part.column)
                ds = bwd.find_ds(all_weights[n], dp, bwd.load_delta(row_stats.x, dp, part))
                tr.copy(ds, select_half(stage.ds, me).tiled(BN, STRIP)[0, n])
                ds_strips.append(ds)
        row_stats.release()
        with shared_ds.produce() as stage:
            tr.copy(tr.concat(ds_strips, 1), stage.ds.tiled(BN, HALF)[0, me])

    with tr.role("softmax", warps=4, copies=2, registers=config.registers.softmax) as me:
        for job in bwd.work:
            blocks = bwd.find_blocks(job, job.tile)
            at = Cursor(block=blocks.find_first(), member=0)
            for _ in range(bwd.count_steps(blocks)):
                softmax_step(for_member(job, at.member), at.block, me, blocks.needs_mask(at.block))
                at = bwd.advance(at, blocks)

    def add_dq(step: Job, m: tr.Int, turn: tr.Int) -> None:
        strips = d // STRIP
        # To free tensor memory soon, the strips wait in the buffers, and then in registers.
        with dq_parts.consume() as stage:
            for n in range(DQ_BUFFERS):
                tr.copy(to_thread_order(load_strip(stage.dq, n)), dq_buffers[n])
            in_registers = {n: load_strip(stage.dq, n) for n in range(DQ_BUFFERS, strips)}
        bwd.wait_turn(step, m, turn)
        for n in range(strips):
            buffer = dq_buffers[n % DQ_BUFFERS]
            if n in in_registers:
                tr.copy(to_thread_order(in_registers[n]), buffer)
            tr.copy(buffer, bwd.select_dq(step, m, piece=n, pieces=strips), reduce="add")
        bwd.pass_turn(step, m, turn)

    def store_gradients(job: Job, acc: tr.Stage | None) -> None:
        """Without accumulators, no query sees these keys, and no MMA has written the gradients."""
        for n in range(max(d, value_d) // out_columns):
            for name, width, buffer, target in (
                ("dv", value_d, dv_buffer, tensors.dv),
                ("dk", d, dk_buffer, tensors.dk),
            ):
                if n * out_columns >= width:
                    continue
                if acc is None:
                    strip = tr.zeros((BN, out_columns))
                else:
                    strip = tr.load(acc[name].tiled(BN, out_columns)[0, n])
                    strip = strip * scoring.scale if name == "dk" else strip
                tr.copy(strip.to(dtype), buffer)
                tr.copy(buffer, bwd.select_own(target, job).tiled(BN, out_columns)[job.tile, n])

    with tr.role("dq", warps=4, registers=config.registers.dq):
        for job in bwd.work:
            blocks = bwd.find_blocks(job, job.tile)
            bwd.for_each_turn(job, blocks, add_dq)
            if blocks.high > blocks.low:
                with accumulators.consume() as acc:
                    store_gradients(job, acc)
            else:
                store_gradients(job, None)
