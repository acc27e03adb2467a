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

from functools import reduce
from operator import add
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.backward_ending import Ending
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.backward_support import WARPGROUPS, Support
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._hardware import WARP_ROWS, WARPGROUP_WARPS


class Head(NamedTuple):
    """The stages that the products hold for a chunk of one value head."""

    keys: tr.Stage
    gates: tr.Stage
    dq: list[tr.Tensor]
    """The sum over the group so far, by strips of K. Only that of dk fits in registers."""


def sum_rows(x: tr.Tile) -> tr.Tile:
    """Over each warpgroup's own columns, so that it waits for no other."""
    return x.reshape(CHUNK, WARPGROUPS, -1).sum(2)


def store_sums(sums: tr.Tile, field: tr.Tensor, part: int) -> None:
    field.tiled(WARPGROUPS, CHUNK)[part, 0] = sums.T


def start_from(x: tr.Tile) -> tr.Accumulator:
    accumulator = tr.accumulator(tr.f32, x.shape)
    accumulator[:] = x
    return accumulator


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

    def differentiate(self) -> None:
        support = self.support
        strips = range(support.key_strips)
        with support.keys.consume() as keys:
            if self.problem.normalize:
                self._find_norms(keys.q, self.q_norms)
                self._find_norms(keys.k, self.k_norms)
            with support.results.produce() as results:
                dq = [results.sums[m].striped(CHUNK, support.width) for m in strips]
                dk = [tr.zeros((CHUNK, support.width)) for _ in strips]
                for sums in dq:
                    tr.copy(tr.zeros((CHUNK, support.width)), sums)
                for _ in range(support.group):
                    with support.gates.consume() as gates:
                        head = Head(keys, gates, dq)
                        dk = self._add_states(dk, head)
                        dk = self._add_pairs(dk, head)
                self._store([tr.load(x) for x in dq], keys.q, self.q_norms, results.dq)
                self._store(dk, keys.k, self.k_norms, results.dk)

    def _find_norms(self, x: tr.Tensor, norms: tr.Tensor) -> None:
        norms[:] = get_inverse_norms(tr.load(x))
        if self.rescales:
            x[:] = (tr.load(x).to(tr.f32) * tr.load(norms)[:, None]).to(x.dtype)

    def _get_scales(self, norms: tr.Tensor, factor: tr.Float = 1.0) -> tr.Tile:
        """What the rows of q or k in shared memory are still to be multiplied by."""
        if self.problem.normalize and not self.rescales:
            return tr.load(norms) * factor
        return tr.full((CHUNK,), factor, tr.f32)

    def _store(self, dx: list[tr.Tile], x: tr.Tensor, norms: tr.Tensor, target: tr.Tensor) -> None:
        """Takes the strips of a gradient through the norm, which has counted as a constant."""

        def load_rows(m: int) -> tr.Tile:
            """Each use loads them again, since those of a wide K do not fit beside dq and dk."""
            return tr.load(self._select(x, m)).to(tr.f32)

        if self.problem.normalize:
            radial = reduce(add, [strip * load_rows(m) for m, strip in enumerate(dx)]).sum(1)
            radial *= self._get_scales(norms) * self._get_scales(norms)
        for m, strip in enumerate(dx):
            if self.problem.normalize:
                strip -= load_rows(m) * radial[:, None]
            scaled = strip * tr.load(norms)[:, None] if self.rescales else strip
            self._select(target, m)[:] = scaled.to(self.dtype)

    def _select(self, x: tr.Tensor, strip: int) -> tr.Tensor:
        return x.tiled(CHUNK, self.support.width)[0, strip]

    def _add_pairs(self, dk: list[tr.Tile], head: Head) -> list[tr.Tile]:
        """Adds what passes between two tokens of the chunk, and makes dV."""
        support, keys, gates = self.support, head.keys, head.gates
        do_u = tr.accumulator(tr.f32, (CHUNK, CHUNK))
        dr_u = tr.accumulator(tr.f32, (CHUNK, CHUNK))
        dr_v = tr.zeros((CHUNK,))
        for _ in range(support.value_strips):
            with support.values.consume() as stage:
                tr.mma(stage.do, stage.u.T, do_u)
                tr.mma(stage.dr, stage.u.T, dr_u)
                dr = tr.load(stage.dr).to(tr.f32)
                dr_v += (dr * tr.load(stage.v).to(tr.f32)).sum(1)
                stage.v[:] = (dr * tr.load(gates.beta)[:, None]).to(self.dtype)
        gates.dr_v[:] = dr_v
        kk = tr.mma(keys.k, keys.k.T)
        qk = tr.mma(keys.q, keys.k.T) if support.has_decay else None

        i, j = tr.coords(do_u)
        beta = tr.load(gates.beta)[:, None]
        decay = tr.exp2(tr.load(gates.g_sums)[:, None] - tr.load(gates.g_sums))
        decay *= self._get_scales(self.k_norms)
        q_scales = self._get_scales(self.q_norms, self.problem.scale)[:, None]
        dm = tr.where(j <= i, do_u * decay * q_scales, 0)
        dl = tr.where(j < i, dr_u * decay * -self._get_scales(self.k_norms)[:, None], 0)
        self.dm[:] = dm.to(self.dtype)
        self.dl[:] = (dl * beta).to(self.dtype)

        erased = dl * kk
        store_sums(sum_rows(erased), gates.erased, support.key_strips)
        if qk is not None:
            read = tr.where(j < i, dm * qk, 0)
            store_sums(sum_rows(read), gates.read, support.key_strips)
            gates.paired[:] = (read + erased * beta).reshape(-1, WARP_ROWS, CHUNK).sum(1)

        added = []
        for m in range(support.key_strips):
            q, k = self._select(keys.q, m), self._select(keys.k, m)
            total = start_from(dk[m])
            dq = tr.mma(self.dm, k)
            tr.mma(self.dm.T, q, total)
            tr.mma(self.dl, k, total)
            tr.mma(self.dl.T, k, total)
            tr.copy(tr.load(head.dq[m]) + dq, head.dq[m])
            added.append(tr.load(total))
        return added

    def _add_states(self, dk: list[tr.Tile], head: Head) -> list[tr.Tile]:
        """Adds what passes through the state, a strip of K at a time."""
        support, keys, gates = self.support, head.keys, head.gates
        added = []
        for m in range(support.key_strips):
            do_s, dr_s, u_ds = self._multiply_states()
            g = tr.load(gates.g_sums)[:, None]
            query = tr.exp2(g) * self._get_scales(self.q_norms, self.problem.scale)[:, None]
            x = tr.load(do_s)
            if support.has_decay:
                q = tr.load(self._select(keys.q, m)).to(tr.f32)
                store_sums(sum_rows(x * q) * query, gates.read, m)
            tr.copy(tr.load(head.dq[m]) + x * query, head.dq[m])

            k = tr.load(self._select(keys.k, m)).to(tr.f32)
            k_scales = self._get_scales(self.k_norms)[:, None]
            erase = -tr.exp2(g) * k_scales
            write = tr.exp2(tr.load(gates.g_sums[-1]) - g) * k_scales
            erased, written = sum_rows(dr_s * k) * erase, sum_rows(u_ds * k) * write
            beta = tr.load(gates.beta)[:, None]
            added.append(dk[m] + dr_s * (erase * beta) + u_ds * write)
            store_sums(erased, gates.erased, m)
            if support.has_decay:
                store_sums(written, gates.written, m)
        return added

    def _multiply_states(self) -> list[tr.Accumulator]:
        """dO S.T, dR S.T and U dS.T."""
        support = self.support
        do_s, dr_s, u_ds = [tr.accumulator(tr.f32, (CHUNK, support.width)) for _ in range(3)]
        # After a loop on the device, ptxas would not free the accumulators' registers.
        for _ in range(support.value_strips):
            with support.states.consume() as states, support.values.consume() as values:
                tr.mma(values.do, states.s, do_s)
                tr.mma(values.dr, states.s, dr_s)
                tr.mma(values.u, states.ds, u_ds)
        return [do_s, dr_s, u_ds]


def differentiate(problem: Problem, gradients: Gradients, scanned: Scanned, ending: Ending) -> None:
    """A launch that makes the gradients of all the tensors with tokens."""
    tr.require(problem.gate_heads == problem.value_heads, "the gates must have the heads of v")
    support = Support(problem, gradients, scanned, ending)
    products = Products(support)
    # A CTA's warpgroups share 3 * 168 registers a thread: 88 + 2 * 208.
    with tr.role("products", warps=WARPGROUP_WARPS * WARPGROUPS, registers=208):
        for job in support.work:
            if job.place.has_chunk():
                products.differentiate()
    support.run(registers=88)
