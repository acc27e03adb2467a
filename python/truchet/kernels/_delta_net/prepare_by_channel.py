"""Prefill's first launch, where each channel has a decay of its own."""

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCKS, CHUNK
from truchet.kernels._delta_net.by_channel import decay_chunk, load_gates, sum_decays
from truchet.kernels._delta_net.channel_chunk import BELOW, DIAGONAL, ChannelChunk, Scales, Source
from truchet.kernels._delta_net.channel_inverse import invert_chunk
from truchet.kernels._delta_net.channel_scores import score_chunk
from truchet.kernels._delta_net.prepared import (
    INVERSE,
    INVERSE_REMAINDER,
    OPERANDS,
    SCORES,
    Prepared,
)
from truchet.kernels._delta_net.problem import MOST_KEY_CHANNELS, Problem
from truchet.kernels._delta_net.terms import TERMS
from truchet.library import find_head


def prepare_by_channel(problem: Problem, prepared: Prepared) -> None:
    """A CTA has one chunk of one head of the gates."""
    assert prepared.operands is not None
    dtype = problem.q.dtype
    dk = problem.dk
    # A thread holds its share of the decays, which must leave it registers to work with.
    warps = 2 * BLOCKS if dk == MOST_KEY_CHANNELS else BLOCKS
    row = tr.grid(problem.batch.slots * problem.gate_heads)
    slot, head = divmod(row, problem.gate_heads)
    operands = tr.shared(tr.tile(dtype, OPERANDS, CHUNK, dk))
    room = tr.shared(tr.tile(dtype, CHUNK, max(dk, TERMS * CHUNK)))
    scores = tr.shared(tr.tile(dtype, CHUNK, CHUNK))
    chunk = ChannelChunk(
        operands=operands,
        sums=tr.shared(tr.tile(tr.f32, CHUNK, CHUNK).over(room)),
        keys=tr.shared(tr.tile(dtype, CHUNK, dk).over(room)),
        inverse=tr.shared(tr.tile(dtype, TERMS, CHUNK, CHUNK).over(room)),
        totals=tr.shared(tr.tile(tr.f32, BLOCKS, dk).over(scores)),
        scores=scores,
        diagonal=tr.shared(DIAGONAL),
        below=tr.shared(BELOW),
        steps=tr.shared(tr.tile(dtype, BLOCKS, dk)),
        factors=prepared.factors[row],
        betas=tr.shared(tr.tile(tr.f32, CHUNK)) if problem.gates.w is None else None,
    )
    scales = Scales()

    with tr.role("prepare", warps=warps):
        tr.launch_dependents()
        place = problem.batch.find(slot)
        # A packed batch has slots without a chunk.
        if place.n >= 0 and place.n * CHUNK < place.sequence.length:
            key_head = find_head(head, problem.gate_heads, problem.key_heads)
            source = Source(problem, place.sequence, place.n, key_head, head)
            source.fetch(operands)
            betas = 1.0 if chunk.betas is None else problem.gates.get_beta(source.load_betas())
            decays = sum_decays(source, load_gates(source, warps))
            if chunk.betas is not None:
                tr.copy(betas, chunk.betas)
            if prepared.betas is not None:
                tr.copy(betas, prepared.betas[row])
            decay_chunk(source, decays, chunk, scales, warps)
            score_chunk(chunk, decays.is_steep, warps)
            tr.copy(operands, prepared.operands[row])
            tr.copy(scores, prepared.squares[row, SCORES])
            invert_chunk(chunk, keeps_beta=prepared.betas is not None)
            tr.copy(chunk.inverse[0], prepared.squares[row, INVERSE])
            tr.copy(chunk.inverse[1], prepared.squares[row, INVERSE_REMAINDER])
