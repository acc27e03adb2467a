"""The roles that prepare chunks with a scalar decay, within prefill's one launch."""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.chunk import Chunk
from truchet.kernels._delta_net.jobs import Job
from truchet.kernels._delta_net.prepare import find_scales, rescale_keys, score_by_token
from truchet.kernels._delta_net.prepared import ERASE, FACTORS, QUERY
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.step import PreparedChunk
from truchet.library import invert_unit_lower


class ByToken:
    def __init__(self, problem: Problem, state_warpgroups: int, stages: int) -> None:
        dtype = problem.q.dtype
        self.problem = problem
        self.splits = state_warpgroups == 1
        by_token = tr.tile(tr.f32, CHUNK)
        square = tr.tile(dtype, CHUNK, CHUNK)
        self.chunks = tr.ring(
            stages,
            path=("load", "prepare", "invert", "state") if self.splits else ("load", "prepare", "state"),
            operands=tr.tile(dtype, 2, CHUNK, problem.dk),
            lower=tr.tile(tr.f32, CHUNK, CHUNK),
            inverse=square.over("lower"),
            scores=square,
            factors=tr.tile(tr.f32, FACTORS, CHUNK),
            g_sums=by_token, beta=by_token, q_scales=by_token, k_scales=by_token,
        )

    def consume(self) -> tuple[tr.Stage, PreparedChunk]:
        stage = self.chunks.consume()
        return stage, PreparedChunk(stage.operands, stage.inverse, stage.scores, stage.factors)

    def run(self, work: tr.Work[Job]) -> None:
        problem = self.problem
        with tr.role("prepare", warps=4):
            for job in work:
                for _ in range(job.chunks):
                    with self.chunks.consume() as stage:
                        self._score(stage)
                        if not self.splits:
                            self._invert(stage)
        if self.splits:
            with tr.role("invert", warps=4):
                for job in work:
                    for _ in range(job.chunks):
                        with self.chunks.consume() as stage:
                            self._invert(stage)
        with tr.role("load", warps=1):
            for job in work:
                for n in range(job.chunks):
                    self._load(job, n)

    def _load(self, job, n):
        problem, gates = self.problem, self.problem.gates
        def load_gate(x):
            return tr.load(job.sequence.select(x, job.gate_head).tiled(CHUNK)[n])
        beta = load_gate(gates.b)
        g = None if gates.g is None else load_gate(gates.g)
        with self.chunks.produce() as stage:
            for index, x in (QUERY, problem.q), (ERASE, problem.k):
                tr.copy(job.sequence.select(x, job.key_head).tiled(CHUNK, problem.dk)[n, 0], stage.operands[index])
            g = tr.zeros((CHUNK,)) if g is None else gates.get_log2_decay(g, job.gate_head)
            is_token = tr.coords(g)[0] < job.sequence.length - n * CHUNK
            tr.copy(tr.where(is_token, g, 0).cumsum(0), stage.g_sums)
            tr.copy(gates.get_beta(beta), stage.beta)

    def _score(self, stage):
        import copy
        c = Chunk.__new__(Chunk)
        c.__dict__.update(dtype=self.problem.q.dtype, dk=self.problem.dk, has_b=False, q=stage.operands[QUERY], k=stage.operands[ERASE], g_sums=stage.g_sums, beta=stage.beta, q_scales=stage.q_scales, k_scales=stage.k_scales, lower=stage.lower, square=stage.scores)
        find_scales(c, self.problem)
        score_by_token(c, stage.factors)

    def _invert(self, stage):
        invert_unit_lower(stage.lower)
        tr.copy((tr.load(stage.lower) * tr.load(stage.beta)).to(stage.inverse.dtype), stage.inverse)
