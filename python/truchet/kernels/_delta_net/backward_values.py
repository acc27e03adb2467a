"""What a chunk's gradients need of the channels of V, where each channel of K has its own decay.

Tensor cores add up these products, a strip of V at a time:

    dO U.T and dR U.T      which are dM and -dL below the diagonal
    S dO.T and S dR.T      the `reads`: the gradients of Q and -E through the state, transposed
    dS U.T                 the `writes`: that of K

Two more warps take dot products from the same stages, and then make dV = W * dR and dW = V * dR.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_decays import READERS, Sums
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.batch import CHUNK, Place
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._hardware import VECTOR_OF_16_BITS, WARP_LANES
from truchet.library import count_group

STRIP = 32
"""The channels of V in a stage of the products."""
WARPS = 2
"""Those of the role "values"."""
GATED_TOKENS, GATED_CHANNELS = 16, 64
"""The part of dV and dW that a stage serves."""


class Job(NamedTuple):
    """A chunk of one head of the gates."""

    place: Place
    head: tr.Int
    key_head: tr.Int
    member: tr.Int
    """Its number among the heads that share that one of q and k."""


class Values:
    """For a strip of K of this `width`. Each method belongs to one role, which it names."""

    def __init__(
        self, problem: Problem, gradients: Gradients, scanned: Scanned, width: int
    ) -> None:
        self.problem = problem
        self.gradients = gradients
        self.scanned = scanned
        self.width = width
        self.group = count_group(problem.value_heads, problem.gate_heads)
        self.stages = self.group * (problem.dv // STRIP)
        self.gated_stages = self.group * (problem.dv // GATED_CHANNELS * CHUNK // GATED_TOKENS)
        sources = scanned.residual_gradients, problem.v, problem.gates.w
        self.gated_sources = [x for x in sources if x is not None]

        dtype = problem.q.dtype
        state = tr.tile(dtype, STRIP, width)
        by_token = tr.tile(tr.f32, CHUNK)
        strips = tr.ring(
            3,
            path=("load_strips", ("math", "values")),
            s=state,
            ds=state,
            do_dr=tr.tile(dtype, READERS * CHUNK, STRIP),
            u=tr.tile(dtype, CHUNK, STRIP),
        )
        gated = tr.ring(
            3, dr_v_w=tr.tile(dtype, len(self.gated_sources), GATED_TOKENS, GATED_CHANNELS)
        )
        dots = tr.ring(2, kept=tr.tile(tr.f32, width), diagonal=by_token)
        betas = tr.ring(2, beta=by_token, dbeta=by_token)
        self._shape = width, CHUNK
        self._sums: Sums | None = None
        if tr.target().mma == "tcgen05":
            self._sums = Sums(
                *[tr.tensor_memory(tr.tile(tr.f32, self._shape)) for _ in Sums._fields]
            )
        self._strips, self._gated = strips, gated
        self.dots = dots
        """For each strip of K: the sums of S * dS over V, and the diagonal of dM."""
        self.betas = betas
        """For each job, if beta is the write gate: its gradient as that."""

    def load_strips(self, job: Job, strip: tr.Int) -> None:
        """In the role "load_strips"."""
        scanned, place = self.scanned, job.place
        by_chunk = scanned.states, scanned.state_gradients
        by_token = self.gradients.o, scanned.residual_gradients, scanned.updates
        for number in range(self.stages):
            member, n = divmod(number, self.problem.dv // STRIP)
            head = job.head * self.group + member
            sources = [x[place.slot, head].tiled(STRIP, self.width)[n, strip] for x in by_chunk]
            sources += [place.select(x, head, STRIP, n) for x in by_token]
            # The ring holds less than a chunk, so the rest waits in the L2 cache.
            for source in sources:
                tr.prefetch(source)
            with self._strips.produce() as stage:
                targets = stage.s, stage.ds, stage.do_dr[:CHUNK], stage.do_dr[CHUNK:], stage.u
                for source, target in zip(sources, targets, strict=True):
                    tr.copy(source, target)

    def multiply(self) -> tuple[tr.Accumulator, Sums]:
        """In the role "math". Returns dO U.T above dR U.T, and the reads and writes."""
        pairs = tr.accumulator(tr.f32, (READERS * CHUNK, CHUNK))
        sums = self._sums or Sums(*[tr.accumulator(tr.f32, self._shape) for _ in Sums._fields])

        def add(stage: tr.Stage, is_first: bool) -> None:
            tr.mma(stage.do_dr, stage.u.T, pairs)
            lefts = stage.s, stage.s, stage.ds
            rights = stage.do_dr[:CHUNK], stage.do_dr[CHUNK:], stage.u
            for left, right, total in zip(lefts, rights, sums, strict=True):
                if isinstance(total, tr.Tensor):
                    tr.mma(left.T, right.T, total, accumulate=not is_first)
                else:
                    tr.mma(left.T, right.T, total)

        # ptxas keeps an accumulator's registers for all time if a loop is the first to write it.
        with self._strips.consume() as stage:
            add(stage, is_first=True)
        for _ in range(1, self.stages):
            with self._strips.consume() as stage:
                add(stage, is_first=False)
        return pairs, sums

    def send_dots(self) -> None:
        """In the role "values"."""
        kept = tr.zeros((WARP_LANES * WARPS * VECTOR_OF_16_BITS // self.width, self.width))
        diagonal = tr.zeros((CHUNK,))
        for _ in range(self.stages):
            with self._strips.consume() as stage:
                s, ds = stage.s.tiled(kept.shape), stage.ds.tiled(kept.shape)
                for n in tr.range(s.grid[0]):
                    kept += load_f32(s[n, 0]) * load_f32(ds[n, 0])
                do, u = (
                    stage.do_dr.tiled(CHUNK, VECTOR_OF_16_BITS),
                    stage.u.tiled(CHUNK, VECTOR_OF_16_BITS),
                )
                for n in tr.range(u.grid[1]):
                    diagonal += (load_f32(do[0, n]) * load_f32(u[0, n])).sum(1)
        self.dots.send(kept.sum(0), diagonal)

    def load_gated(self, job: Job) -> None:
        """In the role "load"."""
        for number in range(self.gated_stages):
            with self._gated.produce() as stage:
                for index, x in enumerate(self.gated_sources):
                    tr.copy(self._select_gated(x, job, number), stage.dr_v_w[index])

    def store_gated(self, job: Job) -> None:
        """In the role "values", after the job's last `send_dots`, since dV replaces dR."""
        gates = self.problem.gates
        assert gates.b is not None
        if gates.w is None:
            with self.betas.produce() as betas:
                betas.beta[:] = gates.get_beta(tr.load(job.place.select(gates.b, job.head)))
                betas.dbeta[:] = 0
                self._gate(job, betas)
        else:
            self._gate(job, None)

    def _gate(self, job: Job, betas: tr.Stage | None) -> None:
        """dV takes the place of V in each stage, and dW that of W."""
        rows = WARP_LANES * WARPS * VECTOR_OF_16_BITS // GATED_CHANNELS
        for number in range(self.gated_stages):
            with self._gated.consume(lag=1) as stage:
                tiles = stage.dr_v_w.tiled(rows, GATED_CHANNELS)
                for n in tr.range(GATED_TOKENS // rows):
                    dr = load_f32(tiles[0, n, 0])
                    dw = dr * load_f32(tiles[1, n, 0])
                    if betas is None:
                        w = load_f32(tiles[2, n, 0])
                        tiles[2, n, 0] = dw.to(tiles.dtype)
                    else:
                        part = number % (CHUNK // GATED_TOKENS) * (GATED_TOKENS // rows) + n
                        w = tr.load(betas.beta.tiled(rows)[part])[:, None]
                        dbeta = betas.dbeta.tiled(rows)[part]
                        dbeta[:] = tr.load(dbeta) + dw.sum(1)
                    tiles[1, n, 0] = (dr * w).to(tiles.dtype)
                for index, x in enumerate((self.gradients.v, self.gradients.w), start=1):
                    if x is not None:
                        tr.copy(stage.dr_v_w[index], self._select_gated(x, job, number))

    def _select_gated(self, x: tr.Tensor, job: Job, number: tr.Int) -> tr.Tensor:
        """The part of a tensor like v that is in the job's stage of this number."""
        number, part = divmod(number, CHUNK // GATED_TOKENS)
        member, strip = divmod(number, self.problem.dv // GATED_CHANNELS)
        chunk = job.place.select(x, job.head * self.group + member, GATED_CHANNELS, strip)
        return chunk.tiled(GATED_TOKENS, GATED_CHANNELS)[part, 0]


def load_f32(x: tr.Tensor) -> tr.Tile:
    return tr.load(x).to(tr.f32)
