"""Each chunk's gradients, where a token has one decay for all channels, or none.

With D[i, j] = exp(G[i] - G[j]), and the norms, the scale and beta in Q and E:

    dM = D * (dO U.T)    for j <= i         dL = -D * (dR U.T)    for j < i
    dQ = exp(G) * (dO S.T) + dM K
    dE = -exp(G) * (dR S.T) + dL K
    dK = exp(G[-1] - G) * (U dS.T) + dM.T Q + dL.T E + beta * dE

Each of these terms passes through the decays of a run of tokens, and adds its own size to the
gradient of each. Terms that pass through none are left out rather than cancelled, since under a
strong decay their rounding errors would be larger than the gradient.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_ending import Ending, remove_radial_part
from truchet.kernels._delta_net.backward_problem import Gradients, Place, Scanned
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem
from truchet.library import count_group

STRIP = 64
"""The channels of V in a stage."""
WARPS = 8


class Job(NamedTuple):
    """A chunk of one head of q and k, with all the value heads that share it."""

    place: Place
    head: tr.Int


class Products(NamedTuple):
    """The sums over the channels of V."""

    do_s: tr.Accumulator
    dr_s: tr.Accumulator
    u_ds: tr.Accumulator
    do_u: tr.Accumulator
    dr_u: tr.Accumulator


class ByToken:
    def __init__(
        self, problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending
    ) -> None:
        tr.require(problem.gate_heads == problem.value_heads, "the gates must have the heads of v")
        self.problem = problem
        self.gradients = gradients
        self.scanned = scanned
        self.ending = ending
        self.group = count_group(problem.value_heads, problem.key_heads)
        self.rescales = problem.normalize and problem.q.dtype is tr.f16
        """f16 lacks the range to keep a row apart from its norm."""
        self.work = tr.persistent(problem.batch.slots * problem.key_heads).map(self._locate)

        dtype, dk = problem.q.dtype, problem.dk
        rows = tr.tile(dtype, CHUNK, dk)
        values = tr.tile(dtype, CHUNK, STRIP)
        state = tr.tile(dtype, STRIP, dk)
        by_token = tr.tile(tr.f32, CHUNK)
        is_wide = dk > 128
        keys = tr.ring(1 if is_wide else 2, q=rows, k=rows)
        strips = tr.ring(
            1 if is_wide else 2, s=state, ds=state, do=values, u=values, dr=values, v=values
        )
        gates = tr.ring(2, g_sums=by_token, beta=by_token)
        terms = tr.ring(2, dbeta=by_token, up_to=by_token, after=by_token)
        dm = tr.shared(tr.tile(dtype, CHUNK, CHUNK))
        dl = tr.shared(tr.tile(dtype, CHUNK, CHUNK))
        q_norms = tr.shared(by_token)
        k_norms = tr.shared(by_token)
        self.keys, self.strips, self.gates, self.terms = keys, strips, gates, terms
        self.dm, self.dl, self.q_norms, self.k_norms = dm, dl, q_norms, k_norms

    def _locate(self, number: tr.Int) -> Job:
        slot, head = divmod(number, self.problem.key_heads)
        return Job(Place.find(self.problem, slot), head)

    def run(self) -> None:
        # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 40 + 2 * 232.
        with tr.role("math", warps=WARPS, registers=232):
            for job in self.work:
                if job.place.has_chunk():
                    self._differentiate(job)
        for name, serve in ("load", self._load), ("gates", self._sum_gates), ("end", self._end):
            with tr.role(name, warps=1, registers=40):
                for job in self.work:
                    if job.place.has_chunk():
                        serve(job)

    def _load(self, job: Job) -> None:
        problem, scanned, place = self.problem, self.scanned, job.place
        self.keys.send(*[place.select(x, job.head, problem.dk) for x in (problem.q, problem.k)])
        by_chunk = scanned.states, scanned.state_gradients
        by_token = self.gradients.o, scanned.updates, scanned.residual_gradients, problem.v
        for member in range(self.group):
            head = job.head * self.group + member
            for n in tr.range(problem.dv // STRIP):
                self.strips.send(
                    *[x[place.slot, head].tiled(STRIP, problem.dk)[n, 0] for x in by_chunk],
                    *[place.select(x, head, STRIP, n) for x in by_token],
                )

    def _sum_gates(self, job: Job) -> None:
        """Hands on G, to base 2, and beta."""
        gates, place = self.problem.gates, job.place
        assert gates.b is not None
        for member in range(self.group):
            head = job.head * self.group + member
            g = tr.zeros((CHUNK,))
            if gates.g is not None:
                g = gates.get_log2_decay(tr.load(place.select(gates.g, head)), head)
            g = tr.where(tr.arange(CHUNK) < place.count_tokens(), g, 0)
            self.gates.send(g.cumsum(0), gates.get_beta(tr.load(place.select(gates.b, head))))

    def _end(self, job: Job) -> None:
        """A token's term counts for the decays `up_to` it, or for those `after` it."""
        for member in range(self.group):
            head = job.head * self.group + member
            with self.terms.consume() as stage:
                self.ending.store_beta(tr.load(stage.dbeta), job.place, head)
                if self.problem.gates.g is not None:
                    up_to = tr.load(stage.up_to)
                    after = tr.load(stage.after)
                    dg = up_to.sum() + (after - up_to).cumsum(0) - (after - up_to)
                    self.ending.store_decay(dg, job.place, head)

    def _differentiate(self, job: Job) -> None:
        problem = self.problem
        with self.keys.consume() as keys:
            pairs = (keys.q, self.q_norms), (keys.k, self.k_norms)
            if problem.normalize:
                for x, norms in pairs:
                    norms[:] = get_inverse_norms(tr.load(x))
                    if self.rescales:
                        x[:] = (tr.load(x).to(tr.f32) * tr.load(norms)[:, None]).to(x.dtype)

            dq = tr.accumulator(tr.f32, (CHUNK, problem.dk))
            dk = tr.accumulator(tr.f32, (CHUNK, problem.dk))
            for member in range(self.group):
                with self.gates.consume() as gates:
                    self._add_head(dq, dk, keys, gates, job.place, job.head * self.group + member)

            targets = (dq, self.gradients.q), (dk, self.gradients.k)
            for (x, norms), (total, target) in zip(pairs, targets, strict=True):
                dx = tr.load(total)
                if self.rescales:
                    dx = remove_radial_part(dx, tr.load(x).to(tr.f32), 1.0)
                    dx *= tr.load(norms)[:, None]
                elif problem.normalize:
                    dx = remove_radial_part(dx, tr.load(x).to(tr.f32), tr.load(norms))
                x[:] = dx.to(x.dtype)
                tr.copy(x, job.place.select(target, job.head, problem.dk))

    def _get_scales(self, norms: tr.Tensor, factor: tr.Float = 1.0) -> tr.Tile:
        """What the rows of q or k in shared memory are still to be multiplied by."""
        if self.problem.normalize and not self.rescales:
            return tr.load(norms) * factor
        return tr.full((CHUNK,), factor, tr.f32)

    def _add_head(
        self,
        dq: tr.Accumulator,
        dk: tr.Accumulator,
        keys: tr.Stage,
        gates: tr.Stage,
        place: Place,
        head: tr.Int,
    ) -> None:
        """Adds a value head's part to dq and dk, and makes its other gradients."""
        problem = self.problem
        dtype = problem.q.dtype
        has_decay = problem.gates.g is not None
        wide, square = (CHUNK, problem.dk), (CHUNK, CHUNK)
        x = Products(*[tr.accumulator(tr.f32, shape) for shape in [wide] * 3 + [square] * 2])
        dr_v = tr.zeros((CHUNK,))
        s_ds = tr.f32(0)
        for n in tr.range(problem.dv // STRIP):
            with self.strips.consume() as stage:
                tr.mma(stage.do, stage.s, x.do_s)
                tr.mma(stage.dr, stage.s, x.dr_s)
                tr.mma(stage.u, stage.ds, x.u_ds)
                tr.mma(stage.do, stage.u.T, x.do_u)
                tr.mma(stage.dr, stage.u.T, x.dr_u)
                dr = tr.load(stage.dr).to(tr.f32)
                dr_v += (dr * tr.load(stage.v).to(tr.f32)).sum(1)
                dv = dr * tr.load(gates.beta)[:, None]
                tr.copy(dv.to(dtype), place.select(self.gradients.v, head, STRIP, n))
                if has_decay:
                    s_ds += (tr.load(stage.s).to(tr.f32) * tr.load(stage.ds).to(tr.f32)).sum()

        g = tr.load(gates.g_sums)
        g_last = tr.load(gates.g_sums[-1])
        beta = tr.load(gates.beta)
        q_scales = self._get_scales(self.q_norms, problem.scale)
        k_scales = self._get_scales(self.k_norms)
        query = tr.exp2(g) * q_scales
        erase = -tr.exp2(g) * k_scales
        write = tr.exp2(g_last - g) * k_scales
        k = tr.load(keys.k).to(tr.f32)
        erased = (x.dr_s * k).sum(1) * erase
        written = (x.u_ds * k).sum(1) * write
        read = (x.do_s * tr.load(keys.q).to(tr.f32)).sum(1) * query
        dq += x.do_s * query[:, None]
        dk += x.dr_s * (erase * beta)[:, None] + x.u_ds * write[:, None]

        kk = tr.mma(keys.k, keys.k.T)
        qk = tr.mma(keys.q, keys.k.T)
        i, j = tr.coords(kk)
        decay = tr.exp2(g[:, None] - tr.load(gates.g_sums)) * self._get_scales(self.k_norms)
        dm = tr.where(j <= i, x.do_u * decay * q_scales[:, None], 0)
        dl = tr.where(j < i, x.dr_u * decay * -k_scales[:, None], 0)
        self.dm[:] = dm.to(dtype)
        self.dl[:] = (dl * beta[:, None]).to(dtype)
        by_beta = dl * kk
        by_decay = tr.where(j < i, dm * qk, 0) + by_beta * beta[:, None]
        tr.mma(self.dm, keys.k, dq)
        tr.mma(self.dm.T, keys.q, dk)
        tr.mma(self.dl, keys.k, dk)
        tr.mma(self.dl.T, keys.k, dk)

        with self.terms.produce() as terms:
            terms.dbeta[:] = dr_v + erased + by_beta.sum(1)
            if has_decay:
                # The last token's write passes through no decay, and the state through all.
                is_last = tr.arange(CHUNK) == tr.min(place.count_tokens(), CHUNK) - 1
                kept = tr.where(is_last, s_ds * tr.exp2(g_last), 0)
                terms.up_to[:] = read + erased * beta + kept + by_decay.sum(1) - by_decay.sum(0)
                terms.after[:] = tr.where(is_last, 0, written)


def differentiate(problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending) -> None:
    ByToken(problem, gradients, scanned, ending).run()
