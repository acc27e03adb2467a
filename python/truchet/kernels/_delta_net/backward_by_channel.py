"""Each chunk's gradients, where each channel has a decay of its own.

A CTA takes a chunk of one head of q and k. For each head of the gates that shares it, and each
strip of the channels of K, it first adds up what needs no decay, over the channels of V:

    dO U.T and dR U.T      which are dM and -dL below the diagonal
    S dO.T and S dR.T      the gradients of Q and -E through the state, transposed
    dS U.T                 that of K

`backward_blocks.py` then applies the decays.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_blocks import (
    BLOCK,
    BLOCKS,
    READERS,
    Operands,
    Pairs,
    Results,
    Sweeps,
    count_splits,
)
from truchet.kernels._delta_net.backward_ending import Ending, remove_radial_part
from truchet.kernels._delta_net.backward_problem import Gradients, Place, Scanned
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem
from truchet.layout import Layout, make_layout
from truchet.library import count_group

VALUE_STRIP = 32
"""The channels of V in a stage."""
WARP_CHANNELS = 16
"""The channels of K for each warp: the rows of its part of an MMA."""
ENDED_TOKENS = 32
"""The rows of dq and dk that pass through the norms at once."""


class Job(NamedTuple):
    """A chunk of one head of q and k."""

    place: Place
    head: tr.Int


class Products(NamedTuple):
    """The sums over the channels of V."""

    pairs: tr.Accumulator
    reads: tr.Accumulator
    writes: tr.Accumulator
    kept: tr.Tile
    """Of S * dS, for each channel of K."""
    dbeta: tr.Tile
    """As the write gate."""


class ByChannel:
    def __init__(
        self, problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending
    ) -> None:
        self.problem = problem
        self.gradients = gradients
        self.scanned = scanned
        self.ending = ending
        gates, dtype, dk = problem.gates, problem.q.dtype, problem.dk
        assert gates.g is not None
        self.has_b = gates.w is not None
        self.width = 128 if dk == 128 else 64
        """Of a strip of K. A wider K leaves less room beside its gradients."""
        self.strips = dk // self.width
        self.gate_group = count_group(problem.gate_heads, problem.key_heads)
        self.value_group = count_group(problem.value_heads, problem.gate_heads)
        jobs = problem.batch.slots * problem.key_heads
        self.work = tr.persistent(jobs).map(self._locate)
        shared_jobs = jobs * tr.min(tr.max(self.gate_group - 1, 0), 1)
        self.group_sums = tr.workspace(tr.f32, shared_jobs, 2, CHUNK, dk)
        """dq and dk so far, if several heads of the gates add to them."""

        rows = tr.tile(dtype, CHUNK, self.width)
        raw_g = tr.tile(gates.g.dtype, CHUNK, self.width).over("g_sums")
        state = tr.tile(dtype, VALUE_STRIP, self.width)
        keys = tr.ring(1, q=rows, k=rows, b=rows, g_sums=tr.tile(tr.f32, rows.shape), g=raw_g)
        values = tr.ring(
            2,
            s=state,
            ds=state,
            do_dr=tr.tile(dtype, READERS * CHUNK, VALUE_STRIP),
            u=tr.tile(dtype, CHUNK, VALUE_STRIP),
            v_w=tr.tile(dtype, 2 if self.has_b else 1, CHUNK, VALUE_STRIP),
        )
        dq, dk_rows = tr.shared(tr.tile(dtype, CHUNK, dk)), tr.shared(tr.tile(dtype, CHUNK, dk))
        q_scales = tr.shared(tr.tile(tr.f32, CHUNK))
        k_scales = tr.shared(tr.tile(tr.f32, CHUNK))
        beta = tr.shared(tr.tile(tr.f32, CHUNK))
        self.keys, self.values, self.dq, self.dk = keys, values, dq, dk_rows
        self.q_scales, self.k_scales, self.beta = q_scales, k_scales, beta
        self.pairs = Pairs(dtype)

    def _locate(self, number: tr.Int) -> Job:
        slot, head = divmod(number, self.problem.key_heads)
        return Job(Place.find(self.problem, slot), head)

    def run(self) -> None:
        # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 40 + 2 * 232.
        with tr.role("math", warps=self.width // WARP_CHANNELS, registers=232):
            for job in self.work:
                if job.place.has_chunk():
                    for member in range(self.gate_group):
                        self._differentiate(job, member)
        with tr.role("load", warps=1, registers=40):
            for job in self.work:
                if job.place.has_chunk():
                    for member in range(self.gate_group):
                        for strip in tr.range(self.strips):
                            self._load(job, job.head * self.gate_group + member, strip)

    def _load(self, job: Job, gate_head: tr.Int, strip: tr.Int) -> None:
        problem, scanned, place = self.problem, self.scanned, job.place
        gates = problem.gates
        assert gates.g is not None and gates.b is not None
        for member in range(self.value_group):
            head = gate_head * self.value_group + member
            for n in tr.range(problem.dv // VALUE_STRIP):
                with self.values.produce() as stage:
                    for x, target in (scanned.states, stage.s), (scanned.state_gradients, stage.ds):
                        tr.copy(x[place.slot, head].tiled(target.shape)[n, strip], target)
                    copies = [
                        (self.gradients.o, stage.do_dr[:CHUNK]),
                        (scanned.residual_gradients, stage.do_dr[CHUNK:]),
                        (scanned.updates, stage.u),
                        (problem.v, stage.v_w[0]),
                        *([] if gates.w is None else [(gates.w, stage.v_w[1])]),
                    ]
                    for x, target in copies:
                        tr.copy(place.select(x, head, VALUE_STRIP, n), target)
        with self.keys.produce() as stage:
            tr.copy(place.select(gates.g, gate_head, self.width, strip), stage.g)
            tr.copy(place.select(problem.q, job.head, self.width, strip), stage.q)
            tr.copy(place.select(problem.k, job.head, self.width, strip), stage.k)
            if self.has_b:
                tr.copy(place.select(gates.b, gate_head, self.width, strip), stage.b)

    def _differentiate(self, job: Job, member: tr.Int) -> None:
        """For one head of the gates."""
        problem, place = self.problem, job.place
        gates = problem.gates
        assert gates.b is not None
        head = job.head * self.gate_group + member
        if not self.has_b:
            self.beta[:] = gates.get_beta(tr.load(place.select(gates.b, head)))
        dbeta = tr.zeros((CHUNK,))
        if self.strips > 1:
            self._find_scales(*self._select_keys(job))
        for strip in tr.range(self.strips):
            products = self._multiply(place, head, strip)
            self.pairs.stacked[:] = products.pairs.to(problem.q.dtype)
            with self.keys.consume() as stage:
                if self.strips == 1:
                    self._find_scales(stage.q, stage.k)
                self._apply_decays(products, stage, place, head, strip)
                if self.has_b:
                    tr.copy(stage.b, place.select(self.gradients.b, head, self.width, strip))
                else:
                    dbeta += products.dbeta + tr.load(stage.b).to(tr.f32).sum(1)
                if self.strips == 1:
                    self._end_keys(job, member, stage.q, stage.k)
        if self.strips > 1:
            self._end_keys(job, member, *self._select_keys(job))
        if not self.has_b:
            self.ending.store_beta(dbeta, place, head)

    def _select_keys(self, job: Job) -> list[tr.Tensor]:
        """Whole rows of q and k, which no stage has if there are several strips."""
        problem = self.problem
        return [job.place.select(x, job.head, problem.dk) for x in (problem.q, problem.k)]

    def _find_scales(self, q: tr.Tensor, k: tr.Tensor) -> None:
        problem = self.problem
        if problem.normalize:
            self.q_scales[:] = problem.scale * get_inverse_norms(tr.load(q))
            self.k_scales[:] = get_inverse_norms(tr.load(k))
        else:
            self.q_scales[:] = problem.scale
            self.k_scales[:] = 1

    def _multiply(self, place: Place, gate_head: tr.Int, strip: tr.Int) -> Products:
        """Sums over the value heads that share the gates, and makes their dv and dw."""
        pairs = tr.accumulator(tr.f32, (READERS * CHUNK, CHUNK))
        reads = tr.accumulator(tr.f32, (self.width, READERS * CHUNK))
        writes = tr.accumulator(tr.f32, (self.width, CHUNK))
        kept = tr.zeros((VALUE_STRIP, self.width))
        dbeta = tr.zeros((CHUNK, VALUE_STRIP))
        for member in range(self.value_group):
            head = gate_head * self.value_group + member
            for n in tr.range(self.problem.dv // VALUE_STRIP):
                with self.values.consume() as stage:
                    tr.mma(stage.do_dr, stage.u.T, pairs)
                    tr.mma(stage.s.T, stage.do_dr.T, reads)
                    tr.mma(stage.ds.T, stage.u.T, writes)
                    kept += tr.load(stage.s).to(tr.f32) * tr.load(stage.ds).to(tr.f32)
                    # dv replaces dR, which every strip needs.
                    if strip == self.strips - 1:
                        dbeta += self._end_values(stage, place, head, n)
        return Products(pairs, reads, writes, kept.sum(0), dbeta.sum(1))

    def _end_values(self, stage: tr.Stage, place: Place, head: tr.Int, n: tr.Int) -> tr.Tile:
        """Stores a strip of dv, and of dw if there is one. Returns dw."""
        gradients = self.gradients
        dr = tr.load(stage.do_dr[CHUNK:]).to(tr.f32)
        w = tr.load(stage.v_w[1]).to(tr.f32) if self.has_b else tr.load(self.beta)[:, None]
        dw = dr * tr.load(stage.v_w[0]).to(tr.f32)
        for gradient, target in (dr * w, gradients.v), (dw, gradients.w):
            if target is not None:
                tr.copy(gradient.to(target.dtype), place.select(target, head, VALUE_STRIP, n))
        return dw

    def _apply_decays(
        self, products: Products, stage: tr.Stage, place: Place, head: tr.Int, strip: tr.Int
    ) -> None:
        """Stores a strip of dg, and leaves those of dq, dk and db in shared memory."""
        layout = get_block_layout(self.width)
        g = self.problem.gates.get_log2_decay(tr.load(stage.g, layout=layout), head, strip)
        # Beyond the sequence a gate reads as 0, which its activation may have changed.
        g = tr.where(tr.coords(g)[0] < place.count_tokens(), g, 0)
        g_sums = g.reshape(BLOCKS, BLOCK, self.width).cumsum(1)
        stage.g_sums[:] = g_sums.reshape(CHUNK, self.width)
        splits = count_splits(g_sums, stage.q.dtype)
        self.pairs.part(splits)

        operands = Operands(
            q=stage.q,
            k=stage.k,
            b=stage.b if self.has_b else None,
            g_sums=stage.g_sums,
            q_scales=self.q_scales,
            k_scales=self.k_scales,
            beta=self.beta,
        )
        dq, dk = [x.tiled(CHUNK, self.width)[0, strip] for x in (self.dq, self.dk)]
        results = Results(dq=dq, dk=dk, db=stage.b, dg_steps=stage.g_sums)
        sweeps = Sweeps(operands, self.pairs, splits)
        first_dg = sweeps.run(products.reads, products.writes, tr.convert(products.kept), results)

        # A step is added only after its token. Taking it away again would leave its rounding error.
        previous = tr.load(results.dg_steps[tr.arange(CHUNK) - 1], layout=layout)
        self.ending.store_decay(tr.convert(first_dg) + previous.cumsum(0), place, head, strip)

    def _end_keys(self, job: Job, member: tr.Int, q: tr.Tensor, k: tr.Tensor) -> None:
        """Takes dq and dk back through the scales, and adds them to those of the group."""
        problem, place = self.problem, job.place
        shape = ENDED_TOKENS, problem.dk
        number = place.slot * problem.key_heads + job.head
        keys = (
            (q, self.dq, self.q_scales, self.gradients.q),
            (k, self.dk, self.k_scales, self.gradients.k),
        )
        for part in tr.range(CHUNK // ENDED_TOKENS):
            for index, (x, scaled, scales, target) in enumerate(keys):
                dx = tr.load(scaled.tiled(shape)[part, 0]).to(tr.f32)
                dx *= tr.load(scales.tiled(ENDED_TOKENS)[part])[:, None]
                if problem.normalize:
                    rows = tr.load(x.tiled(shape)[part, 0]).to(tr.f32)
                    dx = remove_radial_part(dx, rows, get_inverse_norms(rows))
                so_far = self.group_sums[number, index].tiled(shape)[part, 0]
                if member > 0:
                    dx += tr.load(so_far)
                if member < self.gate_group - 1:
                    so_far[:] = dx
                else:
                    chunk = place.select(target, job.head, problem.dk)
                    chunk.tiled(shape)[part, 0] = dx.to(target.dtype)


def get_block_layout(width: int) -> Layout:
    """A thread has a block's tokens of two channels, so that it sums them by itself."""
    threads = Layout(shape=(width // 2, BLOCKS), stride=(2 * CHUNK, BLOCK))
    values = Layout(shape=(2, BLOCK), stride=(CHUNK, 1))
    return make_layout(threads, values)


def differentiate(problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending) -> None:
    ByChannel(problem, gradients, scanned, ending).run()
