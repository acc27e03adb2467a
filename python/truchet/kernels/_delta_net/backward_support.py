"""The warps that serve `backward_by_token`'s products, and the rings between them.

The products' accumulators fill the registers of their role, so all else is done here, by four roles
of one warp each.
"""

from collections.abc import Callable
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_ending import Ending
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.batch import BY_LANE, CHUNK, Place
from truchet.kernels._delta_net.problem import MOST_KEY_CHANNELS, Problem
from truchet.kernels._hardware import VECTOR_OF_16_BITS, WARP_LANES, WARP_ROWS
from truchet.kernels._sizes import count_bytes
from truchet.library import count_group

STRIP = 64
"""The channels of V in a stage, and those of a wide K."""
WIDEST = 128
"""A stage has all the channels of K if they are no more."""
WARPGROUPS = 2
"""Those of the products, which divide their columns."""
AT_ONCE = 2 * WARP_LANES * VECTOR_OF_16_BITS
"""The elements that a warp with few registers loads together."""


class Job(NamedTuple):
    """A chunk of one head of q and k, with all the value heads that share it."""

    place: Place
    head: tr.Int


class Support:
    def __init__(
        self, problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending
    ) -> None:
        self.problem = problem
        self.gradients = gradients
        self.scanned = scanned
        self.ending = ending
        self.has_decay = problem.gates.g is not None
        self.group = count_group(problem.value_heads, problem.key_heads)
        self.width = problem.dk if problem.dk <= WIDEST else STRIP
        self.key_strips = problem.dk // self.width
        self.value_strips = problem.dv // STRIP
        self.work = tr.persistent(problem.batch.slots * problem.key_heads).map(self._locate)

        rows = tr.tile(problem.q.dtype, CHUNK, problem.dk)
        strip = tr.tile(problem.q.dtype, CHUNK, STRIP)
        state = tr.tile(problem.q.dtype, STRIP, self.width)
        by_token = tr.tile(tr.f32, CHUNK)
        # Each warpgroup has a row for each strip of K, and one for the pairs within the chunk.
        by_strip = tr.tile(tr.f32, self.key_strips * WARPGROUPS, CHUNK)
        with_pairs = tr.tile(tr.f32, (self.key_strips + 1) * WARPGROUPS, CHUNK)
        by_warp = tr.tile(tr.f32, CHUNK // WARP_ROWS, CHUNK)
        # Beside the widest keys, shared memory has room for only one strip.
        stages = 2 if problem.dk < MOST_KEY_CHANNELS else 1
        keys = tr.ring(1, q=rows, k=rows)
        chunk_states = tr.ring(stages, s=state, ds=state)
        values = tr.ring(
            stages, path=("load", "products", "store"), do=strip, u=strip, dr=strip, v=strip
        )
        results = tr.ring(
            1,
            sums=tr.tile(tr.f32, self.key_strips, CHUNK * self.width),
            dq=rows.over("sums"),
            dk=rows.over("sums", offset=count_bytes(problem.q.dtype, CHUNK * problem.dk)),
        )
        gates = tr.ring(
            3 if problem.dk <= WIDEST else 2,
            path=("decays", "products", "gates"),
            g_sums=by_token,
            beta=by_token,
            erased=with_pairs,
            read=with_pairs,
            written=by_strip,
            paired=by_warp,
            dr_v=by_token,
        )
        self.keys, self.states, self.values = keys, chunk_states, values
        self.gates, self.results = gates, results
        if self.has_decay:
            s_ds = tr.ring(2, sum=tr.tile(tr.f32, 1))
            self.s_ds = s_ds

    def _locate(self, number: tr.Int) -> Job:
        slot, head = divmod(number, self.problem.key_heads)
        return Job(self.problem.batch.find(slot), head)

    def run(self, registers: int) -> None:
        self._serve("load", self._load, registers)
        self._serve("store", self._store, registers)
        self._serve("decays", self._start_gates, registers)
        self._serve("gates", self._finish_gates, registers)

    def _serve(self, name: str, step: Callable[[Job, tr.Int], None], registers: int) -> None:
        """A role that takes a step for each chunk, and each member of its group of value heads."""
        with tr.role(name, warps=1, registers=registers):
            for job in self.work:
                if job.place.has_chunk():
                    for member in range(self.group):
                        step(job, member)

    def _load(self, job: Job, member: tr.Int) -> None:
        """The values pass once for each strip of K, and again, with v, for the pairs."""
        problem, place, head = self.problem, job.place, self._find_head(job, member)
        states = self.scanned.states, self.scanned.state_gradients
        for number in tr.range((self.key_strips + 1) * self.value_strips):
            m, n = divmod(number, self.value_strips)
            if m < self.key_strips:
                self.states.send(
                    *[x[place.slot, head].tiled(STRIP, self.width)[n, m] for x in states]
                )
            with self.values.produce() as stage:
                tr.copy(place.select(self.gradients.o, head, STRIP, n), stage.do)
                tr.copy(place.select(self.scanned.updates, head, STRIP, n), stage.u)
                tr.copy(place.select(self.scanned.residual_gradients, head, STRIP, n), stage.dr)
                if m == self.key_strips:
                    tr.copy(place.select(problem.v, head, STRIP, n), stage.v)

    def _store(self, job: Job, member: tr.Int) -> None:
        """The products leave dv in the place of v."""
        gradients, place, head = self.gradients, job.place, self._find_head(job, member)
        for number in tr.range((self.key_strips + 1) * self.value_strips):
            m, n = divmod(number, self.value_strips)
            with self.values.consume() as stage:
                if m == self.key_strips:
                    tr.copy(stage.v, place.select(gradients.v, head, STRIP, n))
        if member == self.group - 1:
            with self.results.consume() as stage:
                tr.copy(stage.dq, place.select(gradients.q, job.head, self.problem.dk))
                tr.copy(stage.dk, place.select(gradients.k, job.head, self.problem.dk))

    def _select_keys(self, job: Job) -> list[tr.Tensor]:
        problem = self.problem
        return [job.place.select(x, job.head, problem.dk) for x in (problem.q, problem.k)]

    def _find_head(self, job: Job, member: tr.Int) -> tr.Int:
        return job.head * self.group + member

    def _start_gates(self, job: Job, member: tr.Int) -> None:
        """Hands on G, to base 2, and beta, and then the state's term of the decays' gradient."""
        gates, place, head = self.problem.gates, job.place, self._find_head(job, member)
        assert gates.b is not None
        if member == 0:
            for x in self._select_keys(job):
                tr.prefetch(x)
        beta = tr.load(place.select(gates.b, head), layout=BY_LANE)
        g = gates.load_scalar_decays(place, head, BY_LANE)
        with self.gates.produce() as stage:
            stage.g_sums[:] = g.cumsum(0)
            stage.beta[:] = gates.get_beta(beta)
        if self.has_decay:
            self._multiply_states()

    def _multiply_states(self) -> None:
        """Hands on the sum of S * dS."""
        rows = AT_ONCE // self.width
        sums = tr.zeros((rows, self.width // VECTOR_OF_16_BITS))
        for _ in tr.range(self.key_strips * self.value_strips):
            with self.states.consume() as stage:
                for i in tr.range(STRIP // rows):
                    products = load_rows(stage.s, i, rows) * load_rows(stage.ds, i, rows)
                    sums += products.reshape(rows, -1, VECTOR_OF_16_BITS).sum(2)
        with self.s_ds.produce() as stage:
            stage.sum[0] = sums.sum()

    def _finish_gates(self, job: Job, member: tr.Int) -> None:
        """Each term counts for the decays that it passes through."""
        head = self._find_head(job, member)
        # The keys' one stage is free only when the last job ends, which would hold up `load`.
        if member == 0:
            self.keys.send(*self._select_keys(job))
        with self.gates.consume() as gates:
            erased = tr.load(gates.erased).sum(0).with_layout(BY_LANE)
            self.ending.store_beta(tr.load(gates.dr_v) + erased, job.place, head)
            if self.has_decay:
                with self.s_ds.consume() as s_ds:
                    through_all = tr.load(s_ds.sum[0]) * tr.exp2(tr.load(gates.g_sums[-1]))
                # These pass through the decays up to their token's, and those through the later.
                up_to = tr.load(gates.read).sum(0) + erased * tr.load(gates.beta)
                up_to -= tr.load(gates.paired).sum(0)
                is_last = tr.arange(CHUNK) == tr.min(job.place.count_tokens(), CHUNK) - 1
                after = tr.where(is_last, 0, tr.load(gates.written).sum(0))
                steps = after - up_to
                dg = through_all + up_to.sum() + (steps.cumsum(0) - steps)
                self.ending.store_decay(dg, job.place, head)


def load_rows(x: tr.Tensor, i: tr.Int, rows: int) -> tr.Tile:
    return tr.load(x.tiled(rows, x.shape[1])[i, 0]).to(tr.f32)
