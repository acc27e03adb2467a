"""Latent attention with tcgen05.

A tile of 64 rows uses only half the lanes of tensor memory, so the sums are kept transposed: each
strip of 128 channels is V.T @ P.T, and all four take half of the columns. The scores and PV have a
warp each, so that neither waits behind the other's operands.
"""

import truchet as tr
from truchet.kernels._latent.jobs import Job, Splits
from truchet.kernels._latent.load import Operands, Path
from truchet.kernels._latent.problem import BN, ROWS, STRIP, Problem
from truchet.kernels._latent.results import Results
from truchet.kernels._latent.scores import RESCALE_THRESHOLD, Scorer

S_BUFFERS = 2
ROWS_AT_ONCE = 16
"""The rows of the sums that are in registers at a time."""


def attend(problem: Problem, splits: Splits | None, results: Results) -> None:
    dtype, strips = problem.o.dtype, problem.value_strips
    is_absorbed = problem.qv is not None
    path: Path = (("qk", "pv"),) if is_absorbed else ("pv",)
    operands = Operands(
        problem,
        splits,
        roles=("qk", "softmax", "pv", "correct"),
        multiplier="qk",
        scorer="softmax",
        value_paths=[path] * len(strips),
        registers=None,
    )
    scores = tr.ring(S_BUFFERS, s=tr.tile(tr.f32, ROWS, BN).in_tensor_memory())
    weights = tr.ring(1, p=tr.tile(dtype, ROWS, BN))
    factors = tr.ring(2, factor=tr.tile(tr.f32, ROWS))
    sums = tr.ring(1, o=tr.tile(tr.f32, len(strips), STRIP, ROWS).in_tensor_memory())
    row_groups = tr.cdiv(problem.live_rows, ROWS_AT_ONCE)

    def multiply_keys(job: Job) -> None:
        key_strips = problem.key_strips
        with operands.queries.consume() as query:
            for _ in range(job.low, job.high):
                with scores.produce() as stage:
                    for strip in range(len(key_strips)):
                        with operands.keys.consume() as key:
                            q = query.q[:, key_strips[strip]]
                            tr.mma(q, key.k.T, stage.s, accumulate=strip > 0)
                    for strip in range(len(strips) if is_absorbed else 0):
                        with operands.values[strip].consume() as value:
                            adds = strip > 0 or len(key_strips) > 0
                            tr.mma(query.qv[:, strips[strip]], value.v.T, stage.s, accumulate=adds)

    def weigh(job: Job) -> None:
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

    def multiply_values(job: Job) -> None:
        for n in range(job.low, job.high):
            with sums.produce() as acc, weights.consume() as given:
                for strip, ring in enumerate(operands.values):
                    with ring.consume() as value:
                        tr.mma(value.v.T, given.p.T, acc.o[strip], accumulate=n > job.low)

    def select_group(acc: tr.Stage, strip: int, group: tr.Int) -> tr.Tensor:
        return acc.o[strip].tiled(STRIP, ROWS_AT_ONCE)[0, group]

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
            for group in range(row_groups):
                factor = tr.load(given.factor.tiled(ROWS_AT_ONCE)[group])
                for strip in range(len(strips)):
                    o = tr.load(select_group(acc, strip, group)) * factor[None, :]
                    results.store(job, o.T, first_row=group * ROWS_AT_ONCE, channels=strips[strip])

    with tr.role("softmax", warps=4):
        operands.jobs.follow(weigh)
    with tr.role("correct", warps=4):
        operands.jobs.follow(correct)
    with tr.role("qk", warps=1):
        operands.jobs.follow(multiply_keys)
    with tr.role("pv", warps=1):
        operands.jobs.follow(multiply_values)
