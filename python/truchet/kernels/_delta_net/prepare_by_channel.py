"""Prefill's first launch, where each channel has a decay of its own."""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.by_channel import prepare_chunk, sum_decays
from truchet.kernels._delta_net.channel_chunk import ChannelChunk, Scratch, Source
from truchet.kernels._delta_net.prepared import (
    INVERSE,
    INVERSE_REMAINDER,
    OPERANDS,
    SCORES,
    Prepared,
    split_rounding,
)
from truchet.kernels._delta_net.problem import Problem
from truchet.library import find_head, invert_unit_lower

WARPS = 4
"""Each has 16 of a chunk's rows."""


def prepare_by_channel(problem: Problem, prepared: Prepared) -> None:
    """A CTA has one chunk of one head of the gates."""
    assert prepared.operands is not None
    dtype = problem.q.dtype
    row = tr.grid(problem.batch.slots * problem.gate_heads)
    slot, head = divmod(row, problem.gate_heads)
    operands = tr.shared(tr.tile(dtype, OPERANDS, CHUNK, problem.dk))
    lower = tr.shared(tr.tile(tr.f32, CHUNK, CHUNK))
    terms = tr.shared(tr.tile(dtype, 2, CHUNK, CHUNK).over(lower))
    scores = tr.shared(tr.tile(dtype, CHUNK, CHUNK))
    betas = tr.shared(tr.tile(tr.f32, CHUNK)) if problem.gates.w is None else None
    scratch = Scratch(problem)
    chunk = ChannelChunk(
        operands=operands, lower=lower, scores=scores, factors=prepared.factors[row], betas=betas
    )

    with tr.role("prepare", warps=WARPS):
        tr.launch_dependents()
        sequence = problem.batch.find(slot)
        n = slot - sequence.first_slot
        # A packed batch has slots without a chunk.
        if n >= 0 and n * CHUNK < sequence.length:
            key_head = find_head(head, problem.gate_heads, problem.key_heads)
            source = Source(problem, sequence, n, key_head, head)
            source.fetch(operands)
            if betas is not None:
                tr.copy(source.load_betas(), betas)
            prepare_chunk(source, sum_decays(source, WARPS), chunk, scratch, WARPS)
            tr.copy(operands, prepared.operands[row])
            tr.copy(scores, prepared.squares[row, SCORES])

            invert_unit_lower(lower)
            inverse = tr.load(lower)
            if prepared.betas is not None:
                prepared.betas[row] = 1.0 if betas is None else tr.load(betas)
            elif betas is not None:
                inverse *= tr.load(betas)
            tr.copy(tr.concat([term[None] for term in split_rounding(inverse, dtype)]), terms)
            tr.copy(terms[0], prepared.squares[row, INVERSE])
            tr.copy(terms[1], prepared.squares[row, INVERSE_REMAINDER])
