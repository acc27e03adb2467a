"""Prefill's first launch: what a chunk needs that does not depend on the state.

With G the running sum of a chunk's log decays, and E = B * K the keys that erase:

    L[i, j] = sum(E[i] * K[j] * exp(G[i] - G[j])) for j < i
    M[i, j] = sum(Q[i] * K[j] * exp(G[i] - G[j])) for j <= i, the scores
    T = inverse(I + L), the UT transform

With a scalar decay, norms, the scale and beta multiply rows and columns afterwards, which spares a
rounding.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.chunk import Chunk
from truchet.kernels._delta_net.gates import get_inverse_norms
from truchet.kernels._delta_net.prepare_by_channel import prepare_by_channel
from truchet.kernels._delta_net.prepared import (
    ERASE,
    INVERSE,
    INVERSE_REMAINDER,
    QUERY,
    SCORES,
    STATE,
    WRITE,
    Prepared,
)
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.terms import split_rounding
from truchet.library import find_head, invert_unit_lower

WARPS = 4
"""Each has 16 of a chunk's rows."""


def prepare(problem: Problem, prepared: Prepared) -> None:
    if problem.gates.is_per_channel:
        prepare_by_channel(problem, prepared)
    else:
        prepare_by_token(problem, prepared)


def prepare_by_token(problem: Problem, prepared: Prepared) -> None:
    """A CTA has one chunk of one head of the gates."""
    gates = problem.gates
    assert gates.b is not None, "b must be a tensor, not None"
    row = tr.grid(problem.batch.slots * problem.gate_heads)
    slot, head = divmod(row, problem.gate_heads)
    chunk = Chunk(problem)

    with tr.role("prepare", warps=WARPS):
        tr.launch_dependents()
        place = problem.batch.find(slot)
        # A packed batch has slots without a chunk.
        if place.n >= 0 and place.n * CHUNK < place.sequence.length:
            key_head = find_head(head, problem.gate_heads, problem.key_heads)
            tr.copy(place.select(problem.q, key_head, problem.dk), chunk.q)
            tr.copy(place.select(problem.k, key_head, problem.dk), chunk.k)

            tr.copy(gates.load_scalar_decays(place, head).cumsum(0), chunk.g_sums)

            chunk.beta[:] = gates.get_beta(tr.load(place.select(gates.b, head)))
            find_scales(chunk, problem)
            if prepared.rescales:
                rescale_keys(chunk)
            if prepared.keys is not None:
                tr.copy(chunk.k, prepared.keys[row])

            score_by_token(chunk, prepared.factors[row])
            tr.copy(chunk.square, prepared.squares[row, SCORES])

            # With beta in T's columns, the scan need not apply it to V and E.
            invert_unit_lower(chunk.lower)
            inverse = tr.load(chunk.lower)
            if prepared.betas is None:
                inverse *= tr.load(chunk.beta)
            else:
                prepared.betas[row] = tr.load(chunk.beta)
            terms = split_rounding(inverse, chunk.dtype)
            for index, term in zip((INVERSE, INVERSE_REMAINDER), terms, strict=True):
                tr.copy(term, chunk.square)
                tr.copy(chunk.square, prepared.squares[row, index])


def find_scales(chunk: Chunk, problem: Problem) -> None:
    if problem.normalize:
        chunk.q_scales[:] = problem.scale * get_inverse_norms(tr.load(chunk.q))
        chunk.k_scales[:] = get_inverse_norms(tr.load(chunk.k))
    else:
        chunk.q_scales[:] = problem.scale
        chunk.k_scales[:] = 1


def rescale_keys(chunk: Chunk) -> None:
    """Applies the keys' norms now, at the cost of a rounding."""
    k = tr.load(chunk.k).to(tr.f32) * tr.load(chunk.k_scales)[:, None]
    chunk.k[:] = k.to(chunk.dtype)
    chunk.k_scales[:] = 1


def score_by_token(chunk: Chunk, factors: tr.Tensor) -> None:
    """A scalar decay comes out of the sum over channels, so L and M are scaled plain products."""
    kk = tr.mma(chunk.k, chunk.k.T)
    qk = tr.mma(chunk.q, chunk.k.T)

    g = tr.load(chunk.g_sums)
    g_last = tr.load(chunk.g_sums[-1])
    k_scales = tr.load(chunk.k_scales)
    factors[QUERY] = tr.exp2(g) * tr.load(chunk.q_scales)
    factors[ERASE] = tr.exp2(g) * k_scales
    factors[WRITE] = tr.exp2(g_last - g) * k_scales
    factors[STATE] = tr.exp2(g_last)

    # G is loaded again for the rows and for the columns, since each needs its own layout.
    i, j = tr.coords(kk)
    decay = tr.exp2(tr.load(chunk.g_sums)[:, None] - tr.load(chunk.g_sums))
    lower = tr.where(j < i, kk * decay, 0)
    scores = tr.where(j <= i, qk * decay, 0)
    chunk.store(lower, scores)
