"""What prefill's first launch hands to its second."""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.problem import Problem

# The order of a chunk's operands, or of the factors that make them, by what they are for.
QUERY = 0
"""Q * exp(G), which reads the state for the output."""
ERASE = 1
"""E * exp(G), which reads what the state holds under each key."""
WRITE = 2
"""K * exp(G[-1] - G), under which the updates are written."""
WRITE_REMAINDER = 3
"""What rounding took from that operand. It is no factor.

A rounded key points a little to one side. What is written there no later token with the same key
erases, so it would pile up.
"""
STATE = 3
"""exp(G[-1]), the decay of the state over the whole chunk. It is a factor, but no operand."""
OPERANDS = 4
FACTORS = 4

# The order of a chunk's square matrices.
INVERSE = 0
"""T, the inverse of I + L."""
SCORES = 1
"""M."""
INVERSE_REMAINDER = 2
"""What rounding took from T. Where keys are alike, the terms of T R all but cancel."""
SQUARES = 3


class Prepared:
    """Workspaces, with a row for each slot and each head of the gates.

    A decay for each channel needs `operands` of its own, and `factors` is the state's decay.
    Otherwise q and k serve as they are, and `factors` scales the products, a token at a time.

    But f16 lacks the range to keep a key apart from its norm, so there the first launch `rescales`
    the keys. If they are not among the operands, it leaves them in `keys`.

    The backward pass needs beta's gradient even where beta is 0, so it `keeps_beta` apart from T.
    """

    def __init__(self, problem: Problem, *, keeps_beta: bool = False) -> None:
        dtype = problem.q.dtype
        rows = problem.batch.slots * problem.gate_heads
        self.rescales = problem.normalize and dtype is tr.f16
        self.squares = tr.workspace(dtype, rows, SQUARES, CHUNK, CHUNK)
        self.betas = tr.workspace(tr.f32, rows, CHUNK) if keeps_beta else None
        self.operands: tr.Tensor | None = None
        self.keys: tr.Tensor | None = None
        if problem.gates.is_per_channel:
            self.factors = tr.workspace(tr.f32, rows, problem.dk)
            self.operands = tr.workspace(dtype, rows, OPERANDS, CHUNK, problem.dk)
        else:
            self.factors = tr.workspace(tr.f32, rows, FACTORS, CHUNK)
            if self.rescales:
                self.keys = tr.workspace(dtype, rows, CHUNK, problem.dk)


def count_operands(problem: Problem) -> int:
    """Those in shared memory. With a scalar decay, k stands for both ERASE and WRITE."""
    return OPERANDS if problem.gates.is_per_channel else 2
