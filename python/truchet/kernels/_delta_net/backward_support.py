"""The warps that serve `backward_by_token`'s products, and the rings between them.

The products' accumulators fill the registers of their role, so all else is done here, by four roles
of one warp each.
"""

from collections.abc import Callable
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_ending import Ending
from truchet.kernels._delta_net.backward_problem import Gradients, Place, Scanned
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.problem import Problem
from truchet.library import count_group

STRIP = 64
"""The channels of V in a stage, and those of a wide K."""
WIDEST = 128
"""A stage has all the channels of K if they are no more."""
WARPGROUPS = 2
"""Those of the products, which divide their columns."""
WARP_ROWS = 16
"""Of a product, those that one warp has."""
ROWS_AT_ONCE = 8
"""Of a stage, those that a warp with few registers loads together."""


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
        values = tr.tile(problem.q.dtype, CHUNK, STRIP)
        state = tr.tile(problem.q.dtype, STRIP, self.width)
        by_token = tr.tile(tr.f32, CHUNK)
        by_warpgroup = tr.tile(tr.f32, WARPGROUPS, CHUNK)
        by_warp = tr.tile(tr.f32, CHUNK // WARP_ROWS, CHUNK)
        keys = tr.ring(2 if problem.dk <= WIDEST else 1, q=rows, k=rows)
        strips = tr.ring(2, s=state, ds=state, do=values, u=values, dr=values, v=values)
        gates = tr.ring(3, g_sums=by_token, beta=by_token)
        terms = tr.ring(
            2, erased=by_warpgroup, read=by_warpgroup, written=by_warpgroup, paired=by_warp
        )
        dr_v = tr.ring(2, sums=by_token)
        self.keys, self.strips, self.gates, self.terms, self.dr_v = keys, strips, gates, terms, dr_v
        if self.has_decay:
            s_ds = tr.ring(2, sum=tr.tile(tr.f32, 1))
            self.s_ds = s_ds

    def _locate(self, number: tr.Int) -> Job:
        slot, head = divmod(number, self.problem.key_heads)
        return Job(Place.find(self.problem, slot), head)

    def run(self, registers: int) -> None:
        self._serve("load", self._load, registers)
        self._serve("values", self._finish_values, registers)
        if self.has_decay:
            self._serve("states", self._multiply_states, registers)
        self._serve("gates", self._finish_gates, registers)

    def _serve(self, name: str, step: Callable[[Job, tr.Int], None], registers: int) -> None:
        """A role that takes a step for each chunk and value head."""
        with tr.role(name, warps=1, registers=registers):
            for job in self.work:
                if job.place.has_chunk():
                    for member in range(self.group):
                        step(job, job.head * self.group + member)

    def _load(self, job: Job, head: tr.Int) -> None:
        problem, scanned, place = self.problem, self.scanned, job.place
        self._sum_gates(place, head)
        if head == job.head * self.group:
            self.keys.send(*[place.select(x, job.head, problem.dk) for x in (problem.q, problem.k)])
        by_chunk = scanned.states, scanned.state_gradients
        by_token = self.gradients.o, scanned.updates, scanned.residual_gradients, problem.v
        for strip in tr.range(self.key_strips * self.value_strips):
            m, n = divmod(strip, self.value_strips)
            self.strips.send(
                *[x[place.slot, head].tiled(STRIP, self.width)[n, m] for x in by_chunk],
                *[place.select(x, head, STRIP, n) for x in by_token],
            )

    def _sum_gates(self, place: Place, head: tr.Int) -> None:
        """Hands on G, to base 2, and beta."""
        gates = self.problem.gates
        assert gates.b is not None
        beta = tr.load(place.select(gates.b, head))
        g = tr.zeros((CHUNK,))
        if gates.g is not None:
            g = gates.get_log2_decay(tr.load(place.select(gates.g, head)), head)
        g = tr.where(tr.arange(CHUNK) < place.count_tokens(), g, 0)
        self.gates.send(g.cumsum(0), gates.get_beta(beta))

    def _finish_values(self, job: Job, head: tr.Int) -> None:
        """Stores dV, and hands on the rows' sums of dR * V."""
        # dV replaces dR, so it waits for the last strip of K.
        for _ in tr.range((self.key_strips - 1) * self.value_strips):
            self.strips.consume().release()
        with self.gates.consume() as gates, self.dr_v.produce() as dr_v:
            dr_v.sums[:] = 0
            for n in tr.range(self.value_strips):
                dv = job.place.select(self.gradients.v, head, STRIP, n)
                with self.strips.consume() as stage:
                    for i in tr.range(CHUNK // ROWS_AT_ONCE):
                        dr = load_rows(stage.dr, i)
                        sums = dr_v.sums.tiled(ROWS_AT_ONCE)[i]
                        sums[:] = tr.load(sums) + (dr * load_rows(stage.v, i)).sum(1)
                        beta = tr.load(gates.beta.tiled(ROWS_AT_ONCE)[i])
                        dv.tiled(ROWS_AT_ONCE, STRIP)[i, 0] = (dr * beta[:, None]).to(dv.dtype)

    def _multiply_states(self, job: Job, head: tr.Int) -> None:
        """Hands on the sum of S * dS."""
        rows = ROWS_AT_ONCE * STRIP // self.width
        sums = tr.zeros((rows, self.width // 8))
        for _ in tr.range(self.key_strips * self.value_strips):
            with self.strips.consume() as stage:
                for i in tr.range(STRIP // rows):
                    products = load_rows(stage.s, i, rows) * load_rows(stage.ds, i, rows)
                    sums += products.reshape(rows, -1, 8).sum(2)
        with self.s_ds.produce() as stage:
            stage.sum[0] = sums.sum()

    def _finish_gates(self, job: Job, head: tr.Int) -> None:
        """Each term counts for the decays that it passes through."""
        with self.gates.consume() as gates, self.terms.consume() as terms:
            erased = tr.load(terms.erased).sum(0)
            with self.dr_v.consume() as dr_v:
                self.ending.store_beta(tr.load(dr_v.sums) + erased, job.place, head)
            if self.has_decay:
                with self.s_ds.consume() as s_ds:
                    through_all = tr.load(s_ds.sum[0]) * tr.exp2(tr.load(gates.g_sums[-1]))
                # These pass through the decays up to their token's, and those through the later.
                up_to = tr.load(terms.read).sum(0) + erased * tr.load(gates.beta)
                up_to -= tr.load(terms.paired).sum(0)
                is_last = tr.arange(CHUNK) == tr.min(job.place.count_tokens(), CHUNK) - 1
                after = tr.where(is_last, 0, tr.load(terms.written).sum(0))
                steps = after - up_to
                dg = through_all + up_to.sum() + (steps.cumsum(0) - steps)
                self.ending.store_decay(dg, job.place, head)


def load_rows(x: tr.Tensor, i: tr.Int, rows: int = ROWS_AT_ONCE) -> tr.Tile:
    return tr.load(x.tiled(rows, x.shape[1])[i, 0]).to(tr.f32)
