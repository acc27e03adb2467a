"""Latent attention with wgmma.

The sums of 512 channels take the registers of two warpgroups. The leader computes the scores, the
softmax and the first half of PV. Its helper may start the second half only once the leader has
started the next block's scores, so that it fills the tensor cores during that block's softmax.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.softmax import RESCALE_THRESHOLD
from truchet.kernels._latent.jobs import Job, Splits
from truchet.kernels._latent.load import Operands, Path
from truchet.kernels._latent.problem import BN, ROWS, STRIP, WHOLE_VECTORS, Problem
from truchet.kernels._latent.results import Results, Store
from truchet.kernels._latent.scores import Scorer


class Registers(NamedTuple):
    leader: int
    helper: int
    load: int


WITH_TMA = Registers(leader=232, helper=184, load=88)
WITH_GATHERS = Registers(leader=208, helper=160, load=72)


def rescale(sums: list[tr.Accumulator], factor: tr.Tile) -> None:
    if tr.warp_any(factor < 1):
        for acc in sums:
            acc *= factor[:, None]


def release(stages: list[tr.Stage]) -> None:
    for stage in stages:
        stage.release()


def attend(problem: Problem, splits: Splits | None, results: Results) -> None:
    dtype, strips = problem.o.dtype, problem.value_strips
    registers = WITH_GATHERS if problem.is_gathered else WITH_TMA
    own_strips = range(tr.cdiv(len(strips), 2))
    other_strips = range(len(own_strips), len(strips))
    is_absorbed = problem.qv is not None
    own_path: Path = ("leader",)
    other_path: Path = ("leader", "helper") if is_absorbed else ("helper",)
    operands = Operands(
        problem,
        splits,
        roles=("leader", "helper") if other_strips else ("leader",),
        multiplier="leader",
        scorer="leader",
        value_paths=[own_path] * len(own_strips) + [other_path] * len(other_strips),
        registers=registers.load,
    )
    values = operands.values
    if other_strips:
        weights = tr.ring(1, p=tr.tile(dtype, ROWS, BN), factor=tr.tile(tr.f32, ROWS))
        go = tr.ring(1)
        final_factors = tr.ring(1, factor=tr.tile(tr.f32, ROWS))

    def store(job: Job, own: range, sums: list[tr.Accumulator], factor: tr.Tile) -> None:
        def store_strips(store_piece: Store) -> None:
            for strip, acc in zip(own, sums, strict=True):
                store_piece(acc * factor[:, None], 0, strips[strip])

        results.store(job, store_strips, WHOLE_VECTORS)

    def multiply_keys(query: tr.Stage, qk: tr.Accumulator) -> list[tr.Stage]:
        """Returns the stages that it holds: those of v, or without qv the last of k."""
        keys: list[tr.Stage] = []
        for strip in range(len(problem.key_strips)):
            key = operands.keys.consume()
            tr.mma(query.q[:, problem.key_strips[strip]], key.k.T, qk)
            # A release waits for its stage's MMAs, so it comes after the next have been started.
            release(keys)
            keys = [key]
        held = []
        for strip in range(len(strips) if is_absorbed else 0):
            held.append(values[strip].consume())
            tr.mma(query.qv[:, strips[strip]], held[-1].v.T, qk)
            release(keys)
            keys = []
        return held + keys

    def lead(job: Job) -> None:
        scorer = Scorer(problem, operands, job)
        softmax = scorer.start()
        sums = [tr.accumulator(tr.f32, (ROWS, STRIP)) for _ in own_strips]
        kept = len(own_strips) if is_absorbed else 0
        with operands.queries.consume() as query:
            for n in range(job.low, job.high):
                qk = tr.accumulator(tr.f32, (ROWS, BN))
                held = multiply_keys(query, qk)
                if other_strips:
                    go.send()
                block = scorer.find(n)
                release(held[kept:])
                s = scorer.score(qk, block)
                softmax, p, factor = softmax.step(s, threshold=RESCALE_THRESHOLD)
                rounded, factor = p.to(dtype), tr.where(n > job.low, factor, 1)
                rescale(sums, factor)
                own = held[:kept] or [values[strip].consume() for strip in own_strips]
                for stage, acc in zip(own, sums, strict=True):
                    tr.mma(rounded, stage.v, acc)
                if other_strips:
                    weights.send(rounded, factor)
                release(own)
        if other_strips:
            go.send()
        factor = results.finish(job, softmax)
        if other_strips:
            final_factors.send(factor)
        store(job, own_strips, sums, factor)

    def assist(job: Job) -> None:
        sums = [tr.accumulator(tr.f32, (ROWS, STRIP)) for _ in other_strips]
        # No PV comes before the first block's scores.
        go.consume().release()
        for _ in range(job.low, job.high):
            own = [values[strip].consume() for strip in other_strips]
            with weights.consume() as given:
                rescale(sums, tr.load(given.factor))
                with go.consume():
                    for stage, acc in zip(own, sums, strict=True):
                        tr.mma(given.p, stage.v, acc)
                release(own)
        store(job, other_strips, sums, final_factors.receive())

    with tr.role("leader", warps=4, registers=registers.leader):
        operands.jobs.follow(lead)
    if other_strips:
        with tr.role("helper", warps=4, registers=registers.helper):
            operands.jobs.follow(assist)
