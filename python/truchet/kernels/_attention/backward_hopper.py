"""Attention's backward pass with FlashAttention-3's schedule.

Each of two warpgroups keeps dK and dV for 64 keys. P and dS are operands in its registers, and dS
also goes to shared memory, where each warpgroup reads all of it to make half of dQ.
"""

import truchet as tr
from truchet.kernels._attention.backward_parts import KEYS, RUN, Pass, make_room, scramble
from truchet.kernels._attention.knobs import Knobs


def choose_knobs(d: int, has_score: bool) -> Knobs:
    """A step has as many queries as the registers hold. Those are of math and the other roles."""
    return Knobs(bm=128 if d == 64 and not has_score else 64, stages=2, registers=(232, 40))


def differentiate(run: Pass, knobs: Knobs) -> None:
    bm, d, dtype, has_score = run.rows, run.d, run.q.dtype, run.scoring.score is not None
    assert bm in (64, 128), f"bm is {bm}, but must be 64 or 128"
    math_registers, other_registers = knobs.registers
    owned = tr.ring(1, k=tr.tile(dtype, KEYS, d), v=tr.tile(dtype, KEYS, d))
    queries = tr.ring(knobs.stages, q=tr.tile(dtype, bm, d), stats=tr.tile(tr.f32, 2, bm))
    douts = tr.ring(knobs.stages, x=tr.tile(dtype, bm, d))
    slopes = tr.ring(2, ds=tr.tile(dtype, KEYS, bm))
    parts = tr.ring(1, dq=make_room(bm * d))
    out = tr.shared(tr.tile(dtype, 2, 64, d))

    with tr.role("load", warps=1, registers=other_registers):
        for job in run.work:
            owned.send(*run.select_operands(job))
            for m in run.find_visits(job, job.tile).blocks:
                for member in range(run.group):
                    step = run.get_member(job, member)
                    queries.send(run.select_block(run.q, step, m), run.select_stats(step, m))
                    douts.send(run.select_block(run.dout, step, m))

    with tr.role("dq", warps=1, registers=other_registers):
        for job in run.work:
            for m in run.find_visits(job, job.tile).blocks:
                turn = run.find_turn(job, m)
                for member in range(run.group):
                    step = run.get_member(job, member)
                    run.wait_turn(step, m, turn)
                    with parts.consume() as stage:
                        tr.copy(stage.dq, run.select_sums(step, m, bm * d), reduce="add")
                    run.pass_turn(step, m, turn)

    with tr.role("math", warps=4, copies=2, registers=math_registers) as me:
        for job in run.work:
            visits, tile = run.find_visits(job, job.tile), job.tile * 2 + me
            dk, dv = tr.accumulator(tr.f32, (64, d)), tr.accumulator(tr.f32, (64, d))
            held = owned.consume()
            m, member = visits.high - 1, 0
            for _ in range(run.count_steps(visits)):
                query = queries.consume()
                s = tr.mma(held.k.tiled(64, d)[me, 0], query.q.T)
                dout = douts.consume()
                if not has_score:
                    dp = tr.mma(held.v.tiled(64, d)[me, 0], dout.x.T)
                place = run.get_member(job, member), tile * 64, m * bm
                p, factor = run.weigh(s, query.stats[0], *place, visits.needs_mask(m))
                if has_score:  # Its slope has had the registers until now.
                    dp = tr.mma(held.v.tiled(64, d)[me, 0], dout.x.T)
                ds = (factor * (dp[:] - tr.load(query.stats[1])[None, :])).to(dtype)
                with slopes.produce() as stage:
                    tr.copy(ds, stage.ds.tiled(64, bm)[me, 0])
                    tr.mma(p.to(dtype), dout.x, dv)
                whole = slopes.consume()
                if bm == 64:
                    dq = tr.mma(whole.ds.T, held.k.tiled(KEYS, d // 2)[0, me])
                else:
                    dq = tr.mma(whole.ds.tiled(KEYS, 64)[0, me].T, held.k)
                dout.release()
                tr.mma(ds, query.q, dk)
                whole.release()
                with parts.produce() as stage:
                    tr.copy(scramble(dq[:]), stage.dq.tiled(bm * d // 2 // RUN, RUN)[me, 0])
                query.release()
                m, member = run.advance(m, member)
            held.release()
            for x, target in (dv[:], run.dv), (dk * run.scoring.scale, run.dk):
                tr.copy(x.to(dtype), out[me])
                tr.copy(out[me], run.select_keys(target, job).tiled(64, d)[tile, 0])
