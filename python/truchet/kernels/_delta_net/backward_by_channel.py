"""Each chunk's gradients, where each channel has a decay of its own.

A CTA takes a chunk of one head of q and k. For each head of the gates that shares it, and each
strip of the channels of K, `backward_values.py` adds up what needs no decay, and
`backward_decays.py` applies the decays. Then the gradients go back through the norms and the gates.
"""

from collections.abc import Callable

import truchet as tr
from truchet.kernels._delta_net import backward_values
from truchet.kernels._delta_net.backward_decays import (
    OPERAND,
    READERS,
    Decays,
    Inputs,
    Pairs,
    References,
    Results,
    Sums,
)
from truchet.kernels._delta_net.backward_ending import Ending, remove_radial_part
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.backward_values import Job, Values
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._hardware import VECTOR_OF_16_BITS, VECTOR_OF_32_BITS, WARP_LANES, WARP_ROWS
from truchet.layout import Layout, make_layout, row_major
from truchet.library import count_group

WARP_CHANNELS = WARP_ROWS
"""The channels of K for each warp: the rows of its part of an MMA."""
REGISTERS = {"wgmma": (232, 40), "tcgen05": (224, 56)}
"""Of a thread of the two warpgroups that multiply, and of the third, by the kind of MMA."""
ROW_LANES = 8
"""The lanes that share a row of q or k where its channels are summed."""


class ByChannel:
    def __init__(
        self, problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending
    ) -> None:
        gates = problem.gates
        assert gates.g is not None and gates.b is not None
        self.problem = problem
        self.gradients = gradients
        self.ending = ending
        self.g, self.b = gates.g, gates.b
        self.has_beta = gates.w is None
        self.width = 128 if problem.dk == 128 else 64
        """Of a strip of K. A wider K leaves less room beside its gradients."""
        self.warps = self.width // WARP_CHANNELS
        self.strips = problem.dk // self.width
        self.group = count_group(problem.gate_heads, problem.key_heads)
        chunks = problem.batch.slots * problem.key_heads
        self.work = tr.persistent(chunks)
        shared_chunks = chunks * tr.clamp(self.group - 1, 0, 1)
        self.group_sums = tr.workspace(tr.f32, shared_chunks, 2, CHUNK, problem.dk)
        """dq and dk so far, if several heads of the gates add to them."""
        self.values = Values(problem, gradients, scanned, self.width)

        rows = self._describe(CHUNK, self.width)
        raw_g = tr.tile(gates.g.dtype, rows.shape)
        decays = tr.ring(1, g_sums=References.describe(self.width), g=raw_g.over("g_sums"))
        keys = tr.ring(1, q=rows, k=rows, b=rows)
        pairs = tr.shared(tr.tile(OPERAND, len(Pairs._fields), READERS * CHUNK, CHUNK))
        whole_rows = self._describe(2, CHUNK, problem.dk)
        dq_dk = tr.shared(whole_rows.over(pairs) if self.strips == 1 else whole_rows)
        inverse_norms = tr.shared(tr.tile(tr.f32, 2, CHUNK))
        beta = tr.shared(tr.tile(tr.f32, CHUNK))
        self.decays, self.keys, self.dq_dk = decays, keys, dq_dk
        self.inverse_norms, self.beta = inverse_norms, beta
        self.held: tr.Tensor | None = None
        if tr.target().mma == "tcgen05":
            self.held = tr.tensor_memory(tr.tile(OPERAND, len(Sums._fields), self.width, CHUNK))
        self.pairs = Pairs(pending=pairs[0], parted=pairs[1])

    def _describe(self, *shape: int) -> tr.TileSpec:
        """Rows like q's. They need no swizzle where each thread has one channel."""
        rows = tr.tile(self.problem.q.dtype, shape)
        if tr.target().mma != "tcgen05" or self.width < 128:
            return rows
        return rows.with_layout(row_major(*shape))

    def run(self) -> None:
        many, few = REGISTERS[tr.target().mma]
        with tr.role("math", warps=self.warps, registers=many):
            self._serve(self._differentiate)
        with tr.role("values", warps=backward_values.WARPS, registers=few):
            self._serve(self._differentiate_values)
        with tr.role("load_strips", warps=1, registers=few):
            self._serve(self._load_strips)
        with tr.role("load", warps=1, registers=few):
            self._serve(self._load)

    def _serve(self, do: Callable[[Job], None]) -> None:
        for number in self.work:
            slot, key_head = divmod(number, self.problem.key_heads)
            place = self.problem.batch.find(slot)
            if place.has_chunk():
                for member in range(self.group):
                    head = key_head * self.group + member
                    do(Job(place=place, head=head, key_head=key_head, member=member))

    def _load_strips(self, job: Job) -> None:
        for strip in tr.range(self.strips):
            self.values.load_strips(job, strip)

    def _load(self, job: Job) -> None:
        problem, place = self.problem, job.place
        for strip in tr.range(self.strips):
            g = place.select(self.g, job.head, self.width, strip)
            sources = {
                "q": place.select(problem.q, job.key_head, self.width, strip),
                "k": place.select(problem.k, job.key_head, self.width, strip),
            }
            if not self.has_beta:
                sources["b"] = place.select(self.b, job.head, self.width, strip)
            # The only stage is in use until the chunk before has ended.
            for source in g, *sources.values():
                tr.prefetch(source)
            with self.decays.produce() as stage:
                tr.copy(g, stage.g)
            with self.keys.produce() as stage:
                for name, source in sources.items():
                    tr.copy(source, stage[name])
        self.values.load_gated(job)

    def _differentiate_values(self, job: Job) -> None:
        for _ in tr.range(self.strips):
            self.values.send_dots()
        self.values.store_gated(job)

    def _differentiate(self, job: Job) -> None:
        problem, place = self.problem, job.place
        if self.has_beta:
            self.beta[:] = problem.gates.get_beta(tr.load(place.select(self.b, job.head)))
        # No stage has whole rows of q and k if there are several strips.
        whole_rows = [place.select(x, job.key_head, problem.dk) for x in (problem.q, problem.k)]
        if self.strips > 1:
            self._find_norms(whole_rows)
        dbeta = tr.zeros((CHUNK,))
        for strip in tr.range(self.strips):
            products, sums = self.values.multiply()
            self.pairs.store(products, place.count_tokens())
            with self.keys.consume() as keys, self.decays.consume() as decays:
                if self.strips == 1:
                    self._find_norms([keys.q, keys.k])
                self._apply_decays(job, strip, sums, keys, decays)
                if self.has_beta:
                    layout = get_row_layout(CHUNK, self.width, self.warps)
                    dbeta += tr.load(keys.b, layout=layout).to(tr.f32).sum(1)
                if self.strips == 1:
                    self._end_keys(job, [keys.q, keys.k])
        if self.strips > 1:
            self._end_keys(job, whole_rows)
        if self.has_beta:
            with self.values.betas.consume() as betas:
                self.ending.store_beta(dbeta + tr.load(betas.dbeta), place, job.head)

    def _find_norms(self, q_and_k: list[tr.Tensor]) -> None:
        if self.problem.normalize:
            rows = WARP_LANES * self.warps // ROW_LANES
            layout = get_row_layout(rows, self.problem.dk, self.warps)
            for part in tr.range(CHUNK // rows):
                for index, x in enumerate(q_and_k):
                    raw = tr.load(x.tiled(rows, self.problem.dk)[part, 0], layout=layout)
                    self.inverse_norms.tiled(rows)[index, part] = get_inverse_norms(raw)

    def _apply_decays(
        self, job: Job, strip: tr.Int, sums: Sums, keys: tr.Stage, stage: tr.Stage
    ) -> None:
        """Stores a strip of dg and of db, and leaves those of dq and dk in shared memory."""
        problem, place = self.problem, job.place
        layout = get_run_layout(self.width, self.warps)
        g = problem.gates.get_log2_decay(tr.load(stage.g, layout=layout), job.head, strip)
        if problem.gates.activate:
            # Beyond the sequence a gate reads as 0, which its activation has changed.
            g = tr.where(tr.coords(g)[0] < place.count_tokens(), g, 0)
        references = References(stage.g_sums)
        references.store(g.cumsum(0))
        state_decay = tr.exp2(tr.load(references.g_sums[-1]))

        inputs = Inputs(
            q=keys.q,
            k=keys.k,
            b=self.beta if self.has_beta else keys.b,
            scale=problem.scale,
            inverse_norms=self.inverse_norms if problem.normalize else None,
        )
        decays = Decays(
            inputs=inputs, pairs=self.pairs, sums=sums, references=references, held=self.held
        )
        added = decays.add_pairs()

        # The steps of dg take the place of G. The one before the first token starts the sum.
        dq, dk = [self.dq_dk.tiled(CHUNK, self.width)[n, 0, strip] for n in range(2)]
        results = Results(dq=dq, dk=dk, db=keys.b, dg_steps=references.g_sums)
        with self.values.dots.consume() as dots:
            stage.g_sums[0] = added.state_reads + state_decay * tr.load(dots.kept)
            decays.store(added, dots.diagonal, results)
        if not self.has_beta:
            tr.copy(keys.b, place.select(self.gradients.b, job.head, self.width, strip))
        dg = tr.load(stage.g_sums[:-1], layout=layout).cumsum(0)
        self.ending.store_decay(dg, place, job.head, strip, through=stage.g)

    def _end_keys(self, job: Job, q_and_k: list[tr.Tensor]) -> None:
        """Takes dq and dk back through the scales, and adds them to those of the group."""
        problem, place = self.problem, job.place
        rows = WARP_LANES * self.warps // ROW_LANES
        shape = rows, problem.dk
        layout = get_row_layout(*shape, self.warps)
        number = place.slot * problem.key_heads + job.key_head
        is_last = job.member == self.group - 1
        for part in tr.range(CHUNK // rows):
            for index, scale in enumerate((problem.scale, 1.0)):
                gradient = self.dq_dk.tiled(shape)[index, part, 0]
                dx = tr.load(gradient, layout=layout).to(tr.f32) * scale
                if problem.normalize:
                    inverse_norms = tr.load(self.inverse_norms.tiled(rows)[index, part])
                    x = tr.load(q_and_k[index].tiled(shape)[part, 0]).to(tr.f32)
                    dx = remove_radial_part(dx * inverse_norms[:, None], x, inverse_norms)
                so_far = self.group_sums.tiled(shape)[number, index, part, 0]
                if job.member > 0:
                    dx += tr.load(so_far)
                if not is_last:
                    so_far[:] = dx
                gradient[:] = dx.to(gradient.dtype)
        if is_last:
            for index, target in enumerate((self.gradients.q, self.gradients.k)):
                tr.copy(self.dq_dk[index], place.select(target, job.key_head, problem.dk))


def get_run_layout(width: int, warps: int) -> Layout:
    """A thread has a run of tokens, which it sums by itself, of 16 bytes of channels in f32."""
    channels = VECTOR_OF_32_BITS
    runs = WARP_LANES * warps * channels // width
    threads = Layout(shape=(width // channels, runs), stride=(channels * CHUNK, CHUNK // runs))
    values = Layout(shape=(channels, CHUNK // runs), stride=(CHUNK, 1))
    return make_layout(threads, values)


def get_row_layout(rows: int, channels: int, warps: int) -> Layout:
    """Few lanes share each row, so that its sum takes few shuffles."""
    rows_at_once = WARP_LANES * warps // ROW_LANES
    run = ROW_LANES * VECTOR_OF_16_BITS
    threads = Layout(shape=(ROW_LANES, rows_at_once), stride=(VECTOR_OF_16_BITS * rows, 1))
    values = Layout(
        shape=(VECTOR_OF_16_BITS, channels // run, rows // rows_at_once),
        stride=(rows, run * rows, rows_at_once),
    )
    return make_layout(threads, values)


def differentiate(problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending) -> None:
    ByChannel(problem, gradients, scanned, ending).run()
