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
from truchet.kernels._delta_net.backward_ending import Ending
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.backward_support import WARP_ROWS, WARPGROUPS, Job, Support
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem


class Totals(NamedTuple):
    """dq and dk over the value heads so far, by strips of K. The norms count as constants."""

    dq: list[tr.Tile]
    dk: list[tr.Tile]


def sum_rows(x: tr.Tile) -> tr.Tile:
    """Over each warpgroup's own columns, so that it waits for no other."""
    return x.reshape(CHUNK, WARPGROUPS, -1).sum(2)


class Products:
    def __init__(self, support: Support) -> None:
        self.support = support
        self.problem = support.problem
        self.dtype = self.problem.q.dtype
        self.rescales = self.problem.normalize and self.dtype is tr.f16
        """f16 lacks the range to keep a row apart from its norm."""
        dm = tr.shared(tr.tile(self.dtype, CHUNK, CHUNK))
        dl = tr.shared(tr.tile(self.dtype, CHUNK, CHUNK))
        self.dm, self.dl = dm, dl
        q_norms = tr.shared(tr.tile(tr.f32, CHUNK))
        k_norms = tr.shared(tr.tile(tr.f32, CHUNK))
        self.q_norms, self.k_norms = q_norms, k_norms

    def differentiate(self, job: Job) -> None:
        support = self.support
        with support.keys.consume() as keys:
            if self.problem.normalize:
                self._find_norms(keys.q, self.q_norms)
                self._find_norms(keys.k, self.k_norms)
            zeros = [tr.zeros((CHUNK, support.width)) for _ in range(support.key_strips)]
            totals = Totals(zeros, list(zeros))
            for _ in range(support.group):
                with support.gates.consume() as gates, support.terms.produce() as terms:
                    totals = self._add_head(totals, keys, gates, terms)
            self._store(totals.dq, keys.q, self.q_norms, support.gradients.q, job)
            self._store(totals.dk, keys.k, self.k_norms, support.gradients.k, job)

    def _find_norms(self, x: tr.Tensor, norms: tr.Tensor) -> None:
        norms[:] = get_inverse_norms(tr.load(x))
        if self.rescales:
            x[:] = (tr.load(x).to(tr.f32) * tr.load(norms)[:, None]).to(x.dtype)

    def _get_scales(self, norms: tr.Tensor, factor: tr.Float = 1.0) -> tr.Tile:
        """What the rows of q or k in shared memory are still to be multiplied by."""
        if self.problem.normalize and not self.rescales:
            return tr.load(norms) * factor
        return tr.full((CHUNK,), factor, tr.f32)

    def _store(
        self, strips: list[tr.Tile], x: tr.Tensor, norms: tr.Tensor, target: tr.Tensor, job: Job
    ) -> None:
        """Takes a gradient through the norm. It leaves by way of the room of `x`."""
        parts = [self._select(x, m) for m in range(len(strips))]
        if self.problem.normalize:
            pairs = zip(strips, parts, strict=True)
            radial = sum([dx * tr.load(part).to(tr.f32) for dx, part in pairs]).sum(1)
            radial *= self._get_scales(norms) * self._get_scales(norms)
        for dx, part in zip(strips, parts, strict=True):
            if self.problem.normalize:
                dx -= tr.load(part).to(tr.f32) * radial[:, None]
            if self.rescales:
                dx *= tr.load(norms)[:, None]
            part[:] = dx.to(self.dtype)
        tr.copy(x, job.place.select(target, job.head, self.problem.dk))

    def _select(self, x: tr.Tensor, strip: int) -> tr.Tensor:
        return x.tiled(CHUNK, self.support.width)[0, strip]

    def _add_head(self, totals: Totals, keys: tr.Stage, gates: tr.Stage, terms: tr.Stage) -> Totals:
        """Adds a value head's part to the totals, and leaves the terms of its gates' gradients."""
        support = self.support
        dq, dk = list(totals.dq), list(totals.dk)
        read = erased = written = tr.zeros((CHUNK, WARPGROUPS))
        do_u = tr.accumulator(tr.f32, (CHUNK, CHUNK))
        dr_u = tr.accumulator(tr.f32, (CHUNK, CHUNK))
        for m in range(support.key_strips):
            do_s = tr.accumulator(tr.f32, (CHUNK, support.width))
            dr_s = tr.accumulator(tr.f32, (CHUNK, support.width))
            u_ds = tr.accumulator(tr.f32, (CHUNK, support.width))
            for _ in tr.range(support.value_strips):
                with support.strips.consume() as stage:
                    tr.mma(stage.do, stage.s, do_s)
                    tr.mma(stage.dr, stage.s, dr_s)
                    tr.mma(stage.u, stage.ds, u_ds)
                    if m == support.key_strips - 1:
                        tr.mma(stage.do, stage.u.T, do_u)
                        tr.mma(stage.dr, stage.u.T, dr_u)

            g = tr.load(gates.g_sums)[:, None]
            query = tr.exp2(g) * self._get_scales(self.q_norms, self.problem.scale)[:, None]
            x = tr.load(do_s)
            read += sum_rows(x * tr.load(self._select(keys.q, m)).to(tr.f32)) * query
            dq[m] += x * query

            k_scales = self._get_scales(self.k_norms)[:, None]
            k = tr.load(self._select(keys.k, m)).to(tr.f32)
            erase = -tr.exp2(g) * k_scales
            x = tr.load(dr_s)
            erased += sum_rows(x * k) * erase
            dk[m] += x * (erase * tr.load(gates.beta)[:, None])

            write = tr.exp2(tr.load(gates.g_sums[-1]) - g) * k_scales
            x = tr.load(u_ds)
            written += sum_rows(x * k) * write
            dk[m] += x * write

        kk = tr.mma(keys.k, keys.k.T)
        qk = tr.mma(keys.q, keys.k.T)
        i, j = tr.coords(kk)
        beta = tr.load(gates.beta)[:, None]
        decay = tr.exp2(tr.load(gates.g_sums)[:, None] - tr.load(gates.g_sums))
        decay *= self._get_scales(self.k_norms)
        q_scales = self._get_scales(self.q_norms, self.problem.scale)[:, None]
        dm = tr.where(j <= i, do_u * decay * q_scales, 0)
        dl = tr.where(j < i, dr_u * decay * -self._get_scales(self.k_norms)[:, None], 0)
        self.dm[:] = dm.to(self.dtype)
        self.dl[:] = (dl * beta).to(self.dtype)

        erased_pairs = dl * kk
        terms.erased[:] = (erased + sum_rows(erased_pairs)).T
        if support.has_decay:
            read_pairs = tr.where(j < i, dm * qk, 0)
            terms.read[:] = (read + sum_rows(read_pairs)).T
            terms.written[:] = written.T
            pairs = read_pairs + erased_pairs * beta
            terms.paired[:] = pairs.reshape(-1, WARP_ROWS, CHUNK).sum(1)

        for m in range(support.key_strips):
            q, k = self._select(keys.q, m), self._select(keys.k, m)
            dq_within = tr.mma(self.dm, k)
            dk_within = tr.mma(self.dm.T, q)
            tr.mma(self.dl, k, dk_within)
            tr.mma(self.dl.T, k, dk_within)
            dq[m] += dq_within
            dk[m] += dk_within
        return Totals(dq, dk)


def differentiate(problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending) -> None:
    """A launch that makes the gradients of all the tensors with tokens."""
    tr.require(problem.gate_heads == problem.value_heads, "the gates must have the heads of v")
    support = Support(problem, gradients, scanned, ending)
    products = Products(support)
    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 40 + 2 * 232.
    with tr.role("products", warps=4 * WARPGROUPS, registers=232):
        for job in support.work:
            if job.place.has_chunk():
                products.differentiate(job)
    support.run(registers=40)
