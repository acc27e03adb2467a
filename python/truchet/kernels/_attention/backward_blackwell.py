"""Attention's backward pass with FlashAttention-4's schedule, on one CTA.

Tensor memory holds dK, dV, S and dP. P overwrites S and dS overwrites dP, and at head dim 128 dQ
then overwrites dS. While two warpgroups make one step's P, each for half the queries, the tensor
cores make dK and dQ of the step before.
"""

from typing import Any

import truchet as tr
from truchet.kernels._attention.backward_parts import KEYS, SLOT, Pass, make_room, scramble
from truchet.kernels._attention.knobs import Knobs

STRIP = 32
"""The columns that leave tensor memory at a time."""


def choose_knobs(d: int, has_score: bool) -> Knobs:
    """The registers are those of softmax, dq and the other roles."""
    return Knobs(bm=SLOT, stages=2 if d == 128 else 3, registers=(144, 136, 88))


def differentiate(run: Pass, knobs: Knobs) -> None:
    bm, d, dtype = run.rows, run.d, run.q.dtype
    assert bm == SLOT, f"bm is {bm}, but must be {SLOT}"
    assert knobs.stages >= 2, f"stages is {knobs.stages}, but must be at least 2"
    softmax_registers, dq_registers, other_registers = knobs.registers
    wide, narrow = tr.tile(tr.f32, KEYS, bm).in_tensor_memory(), tr.tile(dtype, KEYS, 2 * bm)
    gradient, and_back = tr.tile(tr.f32, KEYS, d), ("mma", "softmax", "mma")
    owned = tr.ring(1, k=tr.tile(dtype, KEYS, d), v=tr.tile(dtype, KEYS, d))
    queries = tr.ring(knobs.stages, x=tr.tile(dtype, bm, d))
    douts = tr.ring(knobs.stages - 1, x=tr.tile(dtype, bm, d))
    stats = tr.ring(2, x=tr.tile(tr.f32, 2, bm))
    scores = tr.ring(1, path=and_back, s=wide, p=narrow.over("s"))
    changes = tr.ring(1, path=and_back, dp=wide, ds=narrow.over("dp"))
    along_queries = "(128,(64,2)):(64,(1,8192))"  # A thread has a row, and stores 16 bytes of it.
    slopes = tr.ring(1, ds=tr.tile(dtype, KEYS, bm).with_layout(along_queries, swizzle=128))
    totals = tr.ring(1, dk=gradient.in_tensor_memory(), dv=gradient.in_tensor_memory())
    room = gradient.over(changes.field("dp")) if d == 128 else gradient.in_tensor_memory()
    parts = tr.ring(1, path=("mma", "dq", "mma") if d == 128 else ("mma", "dq"), dq=room)
    strips = [tr.shared(make_room(bm * STRIP)) for _ in range(2)]
    outs = [tr.shared(tr.tile(dtype, KEYS, 64).over(strip)) for strip in strips]

    def select_half(x: tr.Tensor, half: Any) -> tr.Tensor:
        """Each warpgroup overwrites only columns that it has read itself."""
        return x.tiled(KEYS, 64)[0, 2 * half]

    def add_product(a: tr.Tensor, b: tr.Tensor, total: tr.Tensor, accumulate: Any) -> None:
        tr.mma(select_half(a, 0), b[:64], total, accumulate=accumulate)
        tr.mma(select_half(a, 1), b[64:], total)

    with tr.role("load", warps=1, registers=other_registers):
        for job in run.work:
            owned.send(*run.select_operands(job))
            for m in run.find_visits(job, job.tile).blocks:
                for member in range(run.group):
                    step = run.get_member(job, member)
                    queries.send(run.select_block(run.q, step, m))
                    stats.send(run.select_stats(step, m))
                    douts.send(run.select_block(run.dout, step, m))

    def start_scores(k: tr.Tensor) -> Any:
        query = queries.consume()
        with scores.produce() as stage:
            tr.mma(k, query.x.T, stage.s, accumulate=False)
        return query

    def start_changes(v: tr.Tensor) -> Any:
        dout = douts.consume()
        with changes.produce() as stage:
            tr.mma(v, dout.x.T, stage.dp, accumulate=False)
        return dout

    def use_weights(dout: Any, total: Any, accumulate: Any) -> None:
        with scores.consume() as stage:
            add_product(stage.p, dout.x, total.dv, accumulate)
        dout.release()

    def use_slopes(k: tr.Tensor, query: Any, total: Any, accumulate: Any) -> None:
        with changes.consume() as stage:
            add_product(stage.ds, query.x, total.dk, accumulate)
        query.release()
        with slopes.consume() as stage, parts.produce() as part:
            tr.mma(stage.ds.T, k, part.dq, accumulate=False)

    def wait_for_room() -> None:
        if d == 128:
            parts.consume().release()

    with tr.role("mma", warps=1, registers=other_registers):
        for job in run.work:
            visits = run.find_visits(job, job.tile)
            steps, held = run.count_steps(visits), owned.consume()
            if steps > 0:
                query, dout = start_scores(held.k), start_changes(held.v)
                with totals.produce() as total:
                    use_weights(dout, total, False)
                    for done in range(steps - 1):
                        following = start_scores(held.k)
                        use_slopes(held.k, query, total, done > 0)
                        wait_for_room()
                        use_weights(start_changes(held.v), total, True)
                        query = following
                    use_slopes(held.k, query, total, steps > 1)
                held.release()
                wait_for_room()
            else:
                held.release()

    with tr.role("softmax", warps=4, copies=2, registers=softmax_registers) as me:
        for job in run.work:
            visits = run.find_visits(job, job.tile)
            m, member = visits.high - 1, 0
            for _ in range(run.count_steps(visits)):
                step, masked = run.get_member(job, member), visits.needs_mask(m)
                row, factors = stats.consume(), []
                with scores.consume() as stage:
                    for n in range(64 // STRIP):
                        strip = me * (64 // STRIP) + n
                        s = tr.load(stage.s.tiled(KEYS, STRIP)[0, strip])
                        lse = row.x[0].tiled(STRIP)[strip]
                        place = step, job.tile * KEYS, m * bm + strip * STRIP
                        p, factor = run.weigh(s, lse, *place, masked)
                        tr.copy(p.to(dtype), select_half(stage.p, me).tiled(KEYS, STRIP)[0, n])
                        factors.append(factor)
                with changes.consume() as stage:
                    for n, factor in enumerate(factors):
                        strip = me * (64 // STRIP) + n
                        dp = tr.load(stage.dp.tiled(KEYS, STRIP)[0, strip])
                        delta = tr.load(row.x[1].tiled(STRIP)[strip])
                        factors[n] = ds = (factor * (dp - delta[None, :])).to(dtype)
                        tr.copy(ds, select_half(stage.ds, me).tiled(KEYS, STRIP)[0, n])
                row.release()
                with slopes.produce() as stage:
                    tr.copy(tr.concat(factors, 1), stage.ds.tiled(KEYS, 64)[0, me])
                m, member = run.advance(m, member)

    def store(x: Any, buffer: tr.Tensor, target: tr.Tensor) -> None:
        tr.copy(x.to(dtype), buffer)
        tr.copy(buffer, target)

    with tr.role("dq", warps=4, registers=dq_registers):
        for job in run.work:
            visits = run.find_visits(job, job.tile)
            for m in visits.blocks:
                turn = run.find_turn(job, m)
                for member in range(run.group):
                    step = run.get_member(job, member)
                    with parts.consume() as stage:
                        views = stage.dq.tiled(bm, STRIP)
                        for n, buffer in enumerate(strips):  # The registers cannot hold them all.
                            tr.copy(scramble(tr.load(views[0, n])), buffer)
                        rest = {n: tr.load(views[0, n]) for n in range(2, d // STRIP)}
                    run.wait_turn(step, m, turn)
                    for n in range(d // STRIP):
                        if n in rest:
                            tr.copy(scramble(rest[n]), strips[n % 2])
                        sums = run.select_sums(step, m, bm * STRIP, n)
                        tr.copy(strips[n % 2], sums, reduce="add")
                    run.pass_turn(step, m, turn)
            dv, dk = (run.select_keys(x, job).tiled(KEYS, 64) for x in (run.dv, run.dk))
            if visits.high > visits.low:
                with totals.consume() as total:
                    for n in range(d // 64):
                        store(tr.load(total.dv.tiled(KEYS, 64)[0, n]), outs[0], dv[job.tile, n])
                        x = tr.load(total.dk.tiled(KEYS, 64)[0, n]) * run.scoring.scale
                        store(x, outs[1], dk[job.tile, n])
            else:
                for n in range(d // 64):
                    store(tr.zeros((KEYS, 64)), outs[0], dv[job.tile, n])
                    tr.copy(outs[0], dk[job.tile, n])
