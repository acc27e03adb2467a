"""Latent attention with tcgen05.

A tile of 64 rows uses only half the lanes of tensor memory, so the sums are kept transposed: each
strip of 128 channels is V.T @ P.T, and all four take half of the columns. Half of qv lies there
too, which frees shared memory for a third stage of the strips that it is multiplied with. So most
of the next block's scores can be computed during this block's softmax.
"""

from functools import partial

import truchet as tr
from truchet.kernels._attention.softmax import RESCALE_THRESHOLD
from truchet.kernels._latent.jobs import Job, Splits
from truchet.kernels._latent.load import Operands
from truchet.kernels._latent.problem import BN, ROWS, STRIP, WHOLE_VECTORS, Problem
from truchet.kernels._latent.results import Results, Store
from truchet.kernels._latent.scores import Scorer

S_BUFFERS = 2
RESIDENT_STRIPS = 2
"""Of qv, in the columns of tensor memory that S and O leave."""
ROWS_AT_ONCE = 16
"""The rows of the sums that are in registers at a time."""


def attend(problem: Problem, splits: Splits | None, results: Results) -> None:
    dtype, strips = problem.o.dtype, problem.value_strips
    is_absorbed = problem.qv is not None
    resident = RESIDENT_STRIPS if is_absorbed and len(strips) > RESIDENT_STRIPS else 0
    operands = Operands(
        problem,
        splits,
        roles=("mma", "softmax", "correct"),
        multiplier="mma",
        scorer="softmax",
        value_paths=[("mma",)] * len(strips),
        resident_strips=resident,
    )
    if resident:
        residents = tr.ring(1, qv=tr.tile(dtype, ROWS, resident * STRIP).in_tensor_memory())
    scores = tr.ring(S_BUFFERS, s=tr.tile(tr.f32, ROWS, BN).in_tensor_memory())
    weights = tr.ring(1, p=tr.tile(dtype, ROWS, BN))
    factors = tr.ring(2, factor=tr.tile(tr.f32, ROWS))
    sums = tr.ring(1, o=tr.tile(tr.f32, len(strips), STRIP, ROWS).in_tensor_memory())
    row_groups = tr.cdiv(problem.live_rows, ROWS_AT_ONCE)

    # The last strip arrives last, so it is multiplied after the PV of the block before.
    key_strips = range(len(strips) if is_absorbed else 0)
    early_strips, late_strips = key_strips[:-1], key_strips[-1:]
    # The strips that have only two stages are freed first.
    value_order = [*range(resident, len(strips)), *range(resident)]

    def start_scores(query: tr.Stage, qv: list[tr.Tensor], s: tr.Tensor) -> list[tr.Stage]:
        for strip in range(len(problem.key_strips)):
            with operands.keys.consume() as key:
                tr.mma(query.q[:, problem.key_strips[strip]], key.k.T, s, accumulate=strip > 0)
        return add_scores(qv, s, early_strips)

    def add_scores(qv: list[tr.Tensor], s: tr.Tensor, some: range) -> list[tr.Stage]:
        """Returns the stages of v, which PV needs again."""
        held = []
        for strip in some:
            held.append(operands.values[strip].consume())
            tr.mma(qv[strip], held[-1].v.T, s, accumulate=strip > 0 or problem.q is not None)
        return held

    def multiply_values(held: list[tr.Stage], *, accumulate: bool | tr.Scalar) -> None:
        with sums.produce() as acc, weights.consume() as given:
            for strip in value_order:
                value = held[strip] if held else operands.values[strip].consume()
                tr.mma(value.v.T, given.p.T, acc.o[strip], accumulate=accumulate)
                value.release()

    def multiply(job: Job) -> None:
        query = operands.queries.consume()
        qv = [query.qv[:, strips[strip - resident]] for strip in key_strips[resident:]]
        if resident:
            near = residents.consume()
            qv = [near.qv[:, strips[strip]] for strip in range(resident)] + qv
        with scores.produce() as stage:
            held = start_scores(query, qv, stage.s) + add_scores(qv, stage.s, late_strips)
        for n in range(job.low + 1, job.high):
            with scores.produce() as stage:
                early = start_scores(query, qv, stage.s)
                if is_absorbed:
                    multiply_values(held, accumulate=n > job.low + 1)
                    held = early + add_scores(qv, stage.s, late_strips)
            if not is_absorbed:
                multiply_values(held, accumulate=n > job.low + 1)
        query.release()
        if resident:
            near.release()
        multiply_values(held, accumulate=job.high > job.low + 1)

    def load_residents(job: Job) -> None:
        assert problem.qv is not None
        views = [job.select_rows(problem, problem.qv, strips[strip]) for strip in range(resident)]
        loaded = [tr.load(view).reshape(ROWS, STRIP).with_layout(WHOLE_VECTORS) for view in views]
        with residents.produce() as stage:
            for strip, qv in enumerate(loaded):
                tr.copy(tr.convert(qv), stage.qv[:, strips[strip]])

    def weigh(job: Job) -> None:
        if resident:
            load_residents(job)
        scorer = Scorer(problem, operands, job)
        softmax = scorer.start()
        for n in range(job.low, job.high):
            block = scorer.find(n)
            s = scorer.score(scores.receive(), block)
            softmax, factor = softmax.update_max(s, threshold=RESCALE_THRESHOLD)
            if n > job.low:
                factors.send(factor)
            p = tr.exp2(softmax.subtract_max(s))
            weights.send(p.to(dtype))
            softmax = softmax.update_sum(p)
        factors.send(results.finish(job, softmax))

    def select_group(acc: tr.Stage, strip: int, group: tr.Int) -> tr.Tensor:
        return acc.o[strip].tiled(STRIP, ROWS_AT_ONCE)[0, group]

    def store_groups(factors: tr.Tensor, acc: tr.Stage, store_piece: Store) -> None:
        for group in range(row_groups):
            factor = tr.load(factors.tiled(ROWS_AT_ONCE)[group])
            for strip in range(len(strips)):
                o = tr.load(select_group(acc, strip, group)) * factor[None, :]
                store_piece(o.T, group * ROWS_AT_ONCE, strips[strip])

    def correct(job: Job) -> None:
        for _ in range(job.low + 1, job.high):
            with factors.consume() as given:
                has_grown = (tr.load(given.factor) < 1).any()
                with sums.consume() as acc:
                    if has_grown:
                        for group in range(row_groups):
                            factor = tr.load(given.factor.tiled(ROWS_AT_ONCE)[group])
                            for strip in range(len(strips)):
                                view = select_group(acc, strip, group)
                                tr.copy(tr.load(view) * factor[None, :], view)
        with factors.consume() as given, sums.consume() as acc:
            results.store(job, partial(store_groups, given.factor, acc))

    with tr.role("softmax", warps=4):
        operands.jobs.follow(weigh)
    with tr.role("correct", warps=4):
        operands.jobs.follow(correct)
    with tr.role("mma", warps=1):
        operands.jobs.follow(multiply)
