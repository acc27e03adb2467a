"""The roles that prepare chunks with a scalar decay, within prefill's one launch.

A stage goes through four roles before the state's, so they work on different chunks at once:

    load         copies q and k, and sums the decays
    score        multiplies q and k by k, and scales the products
    substitute   inverts the four diagonal blocks
    merge        fills in the blocks below them

A key's inverse norm n scales its update, so that the products need factors only for their rows:

    N[i, j] = -n[i] * sum(K[i] * K[j]) * exp(G[i] - G[j]) for j < i
    T = inverse(diag(1 / (beta * n)) - N)

`prepare.py` gives a chunk a whole CTA, and so can score and invert it in a simpler way.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net import blocked_inverse
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS, BY_LANE, CHUNK, get_place
from truchet.kernels._delta_net.gates import NORM_EPSILON
from truchet.kernels._delta_net.jobs import Job
from truchet.kernels._delta_net.prepared import ERASE, FACTORS, QUERY, STATE, WRITE
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.step import PreparedChunk
from truchet.kernels._delta_net.terms import TERMS, split_rounding

STAGES = 3


class Registers(NamedTuple):
    """Those of a thread of each role. The four roles of one warp share a warpgroup."""

    state: int
    score: int
    others: int


def divide_registers(state_warpgroups: int) -> Registers:
    """A CTA's warpgroups have 512 registers a thread between them."""
    if tr.target().mma == "tcgen05":
        return Registers(state=136, score=152, others=88)
    if state_warpgroups == 1:
        return Registers(state=216, score=176, others=104)
    return Registers(state=192, score=72, others=56)


class ByToken:
    is_state_tight = False

    def __init__(self, problem: Problem, state_warpgroups: int, stages: int | None) -> None:
        dtype = problem.q.dtype
        self._problem = problem
        self._is_cramped = state_warpgroups > 1
        self._registers = divide_registers(state_warpgroups)
        self.state_registers = self._registers.state
        self.load_registers = self._registers.others
        self._chunks = tr.ring(
            stages or STAGES,
            path=("load", "score", "substitute", "merge", "state"),
            operands=tr.tile(dtype, 2, CHUNK, problem.dk),
            inverse=tr.tile(dtype, TERMS, CHUNK, CHUNK),
            scores=tr.tile(dtype, CHUNK, CHUNK),
            diagonal=tr.tile(tr.f32, CHUNK, BLOCK),
            factors=tr.tile(tr.f32, FACTORS, CHUNK),
            g_sums=tr.tile(tr.f32, CHUNK),
            beta=tr.tile(tr.f32, CHUNK),
        )

    def consume(self) -> tuple[tr.Stage, PreparedChunk]:
        stage = self._chunks.consume()
        inverse, remainder = stage.inverse[0], stage.inverse[1]
        return stage, PreparedChunk(stage.operands, inverse, stage.scores, stage.factors, remainder)

    def run(self, work: tr.Work[Job]) -> None:
        def serve(step: Callable[[tr.Stage], None]) -> None:
            for job in work:
                for _ in range(job.chunks):
                    with self._chunks.consume() as stage:
                        step(stage)

        with tr.role("score", warps=4, registers=self._registers.score):
            serve(self._score)
        with tr.role("substitute", warps=1, registers=self.load_registers):
            serve(lambda stage: blocked_inverse.substitute(stage.diagonal, stage.inverse))
        with tr.role("merge", warps=1, registers=self.load_registers):
            serve(lambda stage: blocked_inverse.merge(stage.inverse))
        with tr.role("load", warps=1, registers=self.load_registers):
            for job in work:
                for n in range(job.chunks):
                    self._load(job, n)

    def _load(self, job: Job, n: tr.Int) -> None:
        problem, gates = self._problem, self._problem.gates
        assert gates.b is not None, "b must be a tensor, not None"

        place = get_place(job.sequence, n)

        def select(x: tr.Tensor) -> tr.Tensor:
            return place.select(x, job.key_head, problem.dk)

        # These are on their way while the role waits for a stage.
        tr.prefetch(select(problem.q))
        tr.prefetch(select(problem.k))
        beta = gates.get_beta(tr.load(place.select(gates.b, job.gate_head), layout=BY_LANE))
        g_sums = gates.load_scalar_decays(place, job.gate_head, BY_LANE).cumsum(0)
        with self._chunks.produce() as stage:
            tr.copy(select(problem.q), stage.operands[QUERY])
            tr.copy(select(problem.k), stage.operands[ERASE])
            tr.copy(g_sums, stage.g_sums)
            tr.copy(beta, stage.beta)

    def _score(self, stage: tr.Stage) -> None:
        """It works on a strip of columns at a time, which takes few registers."""
        problem = self._problem
        q, k = stage.operands[QUERY], stage.operands[ERASE]
        rescales = problem.normalize and k.dtype is tr.f16
        if rescales:
            rescale(k)
        kk = tr.mma(k, k.T)
        with tr.each_warp(1):
            g_last = tr.load(stage.g_sums[-1])
            stage.factors[WRITE] = tr.exp2(g_last - tr.load(stage.g_sums))
            stage.factors[STATE, 0] = tr.exp2(g_last)
        i, j = tr.coords(cut(kk, 0))
        g = tr.load(stage.g_sums)

        def find_decay(strip: int) -> tr.Tile:
            decay = tr.exp2(g[:, None] - tr.load(stage.g_sums.tiled(BLOCK)[strip]))
            return tr.where(strip * BLOCK <= i - j, decay, 0)

        def pick_diagonal(strips: list[tr.Tile]) -> tr.Tile:
            """For each row, its part of the diagonal block."""
            own = strips[0]
            for strip in range(1, BLOCKS):
                own = tr.where(i >= strip * BLOCK, strips[strip], own)
            return own

        def store_lower(decays: Iterable[tr.Tile]) -> None:
            scales = tr.full((CHUNK,), 1.0)
            if problem.normalize and not rescales:
                squares = pick_diagonal([cut(kk, strip) for strip in range(BLOCKS)])
                scales = tr.rsqrt(tr.where(i % BLOCK == j, squares, 0).sum(1) + NORM_EPSILON)
            stage.factors[ERASE] = tr.exp2(g) * scales
            strips = []
            for strip, decay in enumerate(decays):
                strips.append(cut(kk, strip) * decay * -scales[:, None])
                for index, term in enumerate(split_rounding(strips[-1], q.dtype)):
                    stage.inverse.tiled(CHUNK, BLOCK)[index, 0, strip] = term
            c = tr.load(stage.beta) * scales
            stage.diagonal[:] = tr.where(i % BLOCK == j, c[:, None], pick_diagonal(strips))

        def find_query_scales() -> tr.Tile:
            scales = problem.scale * tr.full((CHUNK,), 1.0)
            if problem.normalize:
                scales *= find_inverse_norms(q)
            stage.factors[QUERY] = tr.exp2(g) * scales
            return scales

        def store_scores(scales: tr.Tile, qk: tr.Accumulator, decays: Iterable[tr.Tile]) -> None:
            for strip, decay in enumerate(decays):
                scores = cut(qk, strip) * decay * scales[:, None]
                stage.scores.tiled(CHUNK, BLOCK)[0, strip] = scores.to(q.dtype)

        if self._is_cramped:
            # There is room for one product at a time, and none to keep the decays.
            store_lower(map(find_decay, range(BLOCKS)))
            store_scores(find_query_scales(), tr.mma(q, k.T), map(find_decay, range(BLOCKS)))
        else:
            qk = tr.mma(q, k.T)
            scales = find_query_scales()
            decays = [find_decay(strip) for strip in range(BLOCKS)]
            store_lower(decays)
            store_scores(scales, qk, decays)


def cut(x: tr.Tile, strip: int) -> tr.Tile:
    return x[:, strip * BLOCK : (strip + 1) * BLOCK]


def list_strips(rows: tr.Tensor) -> list[tr.Tensor]:
    return [rows.tiled(CHUNK, BLOCK)[0, strip] for strip in range(int(rows.shape[1]) // BLOCK)]


def find_inverse_norms(rows: tr.Tensor) -> tr.Tile:
    """A strip at a time, which takes few registers, and one FMA for each element."""
    squares = tr.zeros((CHUNK, BLOCK))
    for strip in list_strips(rows):
        x = tr.load(strip).to(tr.f32)
        squares += x * x
    return tr.rsqrt(squares.sum(1) + NORM_EPSILON)


def rescale(keys: tr.Tensor) -> None:
    """f16 lacks the range to keep a key apart from its norm."""
    scales = find_inverse_norms(keys)[:, None]
    for strip in list_strips(keys):
        strip[:] = (tr.load(strip).to(tr.f32) * scales).to(keys.dtype)
