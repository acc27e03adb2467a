"""Latent attention on a pair of CTAs, which has two tiles of one query's heads.

One CTA's MMA of 64 rows runs at half the peak rate, but a pair's runs at the full rate. Its product
is folded: row r has the left half of its columns in lane r of tensor memory, and the right half in
lane 64 + r. So two threads share each row of the softmax, one for each half of a block's keys.
"""

from dataclasses import replace
from functools import partial

import truchet as tr
from truchet.kernels._attention.softmax import RESCALE_THRESHOLD, Softmax
from truchet.kernels._latent.jobs import Job, Splits
from truchet.kernels._latent.load import find_positions
from truchet.kernels._latent.pair_load import HALVES, PairOperands
from truchet.kernels._latent.problem import BN, ROWS, STRIP, Problem
from truchet.kernels._latent.results import Results, Store
from truchet.kernels._selection import NO_KEY
from truchet.layout import Layout

LANES = HALVES * ROWS
S_BUFFERS = 2
COLUMNS_AT_ONCE = 32
"""The columns of the sums that are in registers at a time."""
QUADS = Layout(shape=((4, 8, 4), (2, 4, 4)), stride=((2 * LANES, 1, 32), (LANES, 8, 8 * LANES)))
"""Those columns as `tcgen05.ld` gives them to four threads a row, which then fill whole sectors."""
WHOLE_VECTORS = Layout(shape=((4, 8, 4), (8, 4)), stride=((8 * LANES, 1, 32), (LANES, 8)))
"""The same with 8 neighbours in each thread instead of 2, for 16 bits."""


def unfold(x: tr.Tile) -> tr.Tile:
    """From [lane, column] to [row, half, column]. No element leaves its thread."""
    return x.reshape(HALVES, ROWS, -1).permute(1, 0, 2)


def load_for_lanes(factors: tr.Tensor) -> tr.Tile:
    """Gives the factor of each row to both its lanes, as a column."""
    return tr.load(factors[tr.arange(LANES) % ROWS])[:, None]


class Scorer:
    """Makes one job's folded products into its masked scores."""

    def __init__(self, problem: Problem, job: Job) -> None:
        self._problem = problem
        self._job = job

    def find(self, n: tr.Int) -> tuple[tr.Tile | None, bool | tr.Scalar]:
        """The selected keys of block `n`, and whether every row sees all its keys."""
        problem, job, bn = self._problem, self._job, self._problem.bn
        if problem.indices is None:
            return None, (n * bn >= job.full_start) & (n * bn + bn <= job.full_end)
        mask = problem.scoring.mask
        is_mask_applied = mask.hides_nothing or mask.is_same_for_all_heads
        positions = find_positions(problem, job, n, bn)
        is_full = is_mask_applied and (positions != NO_KEY).all()
        return tr.where(positions == NO_KEY, job.keys, positions), is_full

    def score(self, qk: tr.Tile, n: tr.Int, positions: tr.Tile | None, *, masked: bool) -> tr.Tile:
        problem, job = self._problem, self._job
        lane = tr.arange(LANES)[:, None]
        # `apply` adds the number of each lane to its query, and of each column to its key.
        if positions is None:
            first_key = n * problem.bn + lane // ROWS * BN + tr.zeros((1, BN), tr.i32)
        else:
            halves = tr.convert(positions).reshape(HALVES, 1, BN) - tr.arange(BN)
            first_key = (halves + tr.zeros((ROWS, 1), tr.i32)).reshape(LANES, BN)
        sequence = job.describe(job.find_heads(problem, lane))
        return problem.scoring.apply(qk, sequence, job.first_query - lane, first_key, masked=masked)


def attend(problem: Problem, splits: Splits | None, results: Results) -> None:
    dtype, strips = problem.o.dtype, problem.value_strips
    operands = PairOperands(problem, splits, roles=("mma", "softmax", "correct"))
    scores = tr.ring(S_BUFFERS, s=tr.tile(tr.f32, LANES, BN).in_tensor_memory())
    weights = tr.ring(1, p=tr.tile(dtype, ROWS, problem.bn))
    factors = tr.ring(2, factor=tr.tile(tr.f32, ROWS))
    strip_pairs = len(strips) // HALVES
    sums = tr.ring(1, o=tr.tile(tr.f32, strip_pairs, LANES, STRIP).in_tensor_memory())

    def multiply_keys(query: tr.Stage) -> None:
        with scores.produce() as stage:
            for strip in range(len(strips)):
                with operands.keys.consume() as key:
                    tr.mma(query.qv[:, strips[strip]], key.x.T, stage.s, accumulate=strip > 0)
            if problem.q is not None:
                with operands.rotary.consume() as key:
                    tr.mma(query.q, key.x.T, stage.s)

    def multiply_values(*, accumulate: bool | tr.Scalar) -> None:
        with sums.produce() as acc, weights.consume() as given:
            for half in range(HALVES):
                p = given.p.tiled(ROWS, BN)[0, half]
                for strip in range(strip_pairs):
                    with operands.values.consume() as value:
                        tr.mma(p, value.x, acc.o[strip], accumulate=half > 0 or accumulate)

    def multiply(job: Job) -> None:
        with operands.queries.consume() as query:
            multiply_keys(query)
            for n in range(job.low + 1, job.high):
                multiply_keys(query)
                multiply_values(accumulate=n > job.low + 1)
        multiply_values(accumulate=job.high > job.low + 1)

    def weigh(job: Job) -> None:
        scorer = Scorer(problem, job)
        softmax = Softmax.start(problem.scoring.scale_log2, rows=ROWS, lanes_per_row=HALVES)
        for n in range(job.low, job.high):
            positions, is_full = scorer.find(n)
            qk = scores.receive()
            if is_full:
                s = scorer.score(qk, n, positions, masked=False)
            else:
                s = scorer.score(qk, n, positions, masked=True)
            s = unfold(s).reshape(ROWS, problem.bn)
            softmax, factor = softmax.update_max(s, threshold=RESCALE_THRESHOLD)
            if n > job.low:
                factors.send(factor)
            p = tr.exp2(softmax.subtract_max(s))
            weights.send(p.to(dtype))
            softmax = replace(softmax, row_sum=softmax.row_sum + p.reshape(ROWS, HALVES, BN).sum(2))
        factors.send(results.finish(job, softmax))

    def store_columns(factors: tr.Tensor, acc: tr.Stage, store_piece: Store) -> None:
        factor = load_for_lanes(factors)
        for strip in range(strip_pairs):
            for first in range(0, STRIP, COLUMNS_AT_ONCE):
                columns = slice(first, first + COLUMNS_AT_ONCE)
                o = tr.load(acc.o[strip, :, columns], layout=QUADS) * factor
                store_piece(unfold(o), 0, (slice(HALVES * strip, HALVES * (strip + 1)), columns))

    def correct(job: Job) -> None:
        for _ in range(job.low + 1, job.high):
            with factors.consume() as given:
                has_grown = (tr.load(given.factor) < 1).any()
                with sums.consume() as acc:
                    if has_grown:
                        factor = load_for_lanes(given.factor)
                        for strip in range(strip_pairs):
                            for first in range(0, STRIP, COLUMNS_AT_ONCE):
                                view = acc.o[strip, :, first : first + COLUMNS_AT_ONCE]
                                tr.copy(tr.load(view) * factor, view)
        with factors.consume() as given, sums.consume() as acc:
            results.store(job, partial(store_columns, given.factor, acc), WHOLE_VECTORS)

    with tr.role("softmax", warps=4):
        operands.jobs.follow(weigh)
    with tr.role("correct", warps=4):
        operands.jobs.follow(correct)
    with tr.role("mma", warps=1, pair=True):
        operands.jobs.follow(multiply, pair=True)
