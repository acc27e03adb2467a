"""The roles that prepare chunks with a decay by channel, within prefill's one launch.

A chunk stays in one stage, where each role works on it in place. Two stages of 128 channels take
most of shared memory, so all the warps that prepare work on the same chunk.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCKS, CHUNK
from truchet.kernels._delta_net.by_channel import decay_chunk, load_gates, sum_decays
from truchet.kernels._delta_net.channel_chunk import BELOW, DIAGONAL, ChannelChunk, Scales, Source
from truchet.kernels._delta_net.channel_inverse import invert_chunk
from truchet.kernels._delta_net.channel_scores import score_chunk
from truchet.kernels._delta_net.jobs import Job
from truchet.kernels._delta_net.prepared import OPERANDS
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.step import PreparedChunk
from truchet.kernels._delta_net.terms import TERMS

STAGES = 2
LOAD_REGISTERS = 24


class Team(NamedTuple):
    """How the roles share a CTA's registers. The counts are those of a thread."""

    warps: int
    """Those of the role "prepare"."""
    prepare: int
    invert: int | None
    """None where "prepare" inverts too."""
    state: int
    is_state_tight: bool = False


def choose_team(problem: Problem, state_warpgroups: int) -> Team:
    if state_warpgroups > 1:
        # A state in registers leaves room for only one more warpgroup.
        return Team(warps=4, prepare=136, invert=None, state=176, is_state_tight=problem.dk > CHUNK)
    if tr.target().mma == "wgmma":
        return Team(warps=4, prepare=184, invert=96, state=208)
    if problem.dk == CHUNK:
        return Team(warps=4, prepare=152, invert=80, state=112)
    return Team(warps=8, prepare=96, invert=72, state=96, is_state_tight=True)


class ByChannel:
    def __init__(self, problem: Problem, state_warpgroups: int, stages: int | None) -> None:
        dtype = problem.q.dtype
        self._problem = problem
        self._team = choose_team(problem, state_warpgroups)
        self.state_registers = self._team.state
        self.is_state_tight = self._team.is_state_tight
        self.load_registers = LOAD_REGISTERS
        preparers = ("prepare",) if self._team.invert is None else ("prepare", "invert")
        self._chunks = tr.ring(
            stages or STAGES,
            path=("load", *preparers, "state"),
            operands=tr.tile(dtype, OPERANDS, CHUNK, problem.dk),
            inverse=tr.tile(dtype, TERMS, CHUNK, CHUNK),
            keys=tr.tile(dtype, CHUNK, problem.dk).over("inverse"),
            sums=tr.tile(tr.f32, CHUNK, CHUNK).over("inverse"),
            scores=tr.tile(dtype, CHUNK, CHUNK),
            totals=tr.tile(tr.f32, BLOCKS, problem.dk).over("scores"),
            diagonal=DIAGONAL,
            steps=tr.tile(dtype, BLOCKS, problem.dk),
            factors=tr.tile(tr.f32, problem.dk),
            betas=tr.tile(tr.f32, CHUNK),
        )
        self._scales = Scales()
        self._below = tr.shared(BELOW)
        self._below_turns = None if self._team.invert is None else tr.ring(1, path=preparers)
        """Hands over `_below`, for which there is no room in each stage."""

    def consume(self) -> tuple[tr.Stage, PreparedChunk]:
        stage = self._chunks.consume()
        inverse, remainder = stage.inverse[0], stage.inverse[1]
        return stage, PreparedChunk(stage.operands, inverse, stage.scores, stage.factors, remainder)

    def run(self, work: tr.Work[Job]) -> None:
        with tr.role("prepare", warps=self._team.warps, registers=self._team.prepare):
            for job in work:
                self._prepare(job)
        if self._below_turns is not None:
            with tr.role("invert", warps=BLOCKS, registers=self._team.invert):
                for job in work:
                    for _ in range(job.chunks):
                        with self._below_turns.consume(), self._chunks.consume() as stage:
                            invert_chunk(self._view(stage))
        with tr.role("load", warps=1, registers=self.load_registers):
            for job in work:
                for n in range(job.chunks):
                    source = self._locate(job, n)
                    source.prefetch()
                    with self._chunks.produce() as stage:
                        source.fetch(stage.operands)

    def _locate(self, job: Job, n: tr.Int) -> Source:
        return Source(self._problem, job.sequence, n, job.key_head, job.gate_head)

    def _view(self, stage: tr.Stage) -> ChannelChunk:
        return ChannelChunk(
            operands=stage.operands,
            sums=stage.sums,
            keys=stage.keys,
            inverse=stage.inverse,
            totals=stage.totals,
            scores=stage.scores,
            diagonal=stage.diagonal,
            below=self._below,
            steps=stage.steps,
            factors=stage.factors,
            betas=stage.betas if self._problem.gates.w is None else None,
        )

    def _prepare(self, job: Job) -> None:
        gates = self._problem.gates
        warps = self._team.warps

        def load(n: tr.Int) -> tuple[tr.Tile, tr.Tile | None]:
            source = self._locate(job, n)
            return load_gates(source, warps), source.load_betas() if gates.w is None else None

        g, betas = load(0)
        for n in range(job.chunks):
            source = self._locate(job, n)
            decays = sum_decays(source, g)
            with self._chunks.consume() as stage:
                chunk = self._view(stage)
                if betas is not None:
                    tr.copy(gates.get_beta(betas), stage.betas)
                decay_chunk(source, decays, chunk, self._scales, warps)
                if self._below_turns is None:
                    score_chunk(chunk, decays.is_steep, warps)
                    # The next gates are on their way during a step that has registers to spare.
                    g, betas = load(n + 1)
                    invert_chunk(chunk)
                else:
                    with self._below_turns.produce():
                        score_chunk(chunk, decays.is_steep, warps)
                    g, betas = load(n + 1)
