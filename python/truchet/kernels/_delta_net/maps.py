"""What a segment does to the state that passes through it, whatever that state is.

Each chunk is affine in the state, and so is a run of them. The same holds for the gradient:

    S  on exit  = P   S  on entry + Z
    dS on entry = P.T dS on exit  + Y

`summarize` finds these maps for all segments at once, and `chain` applies them in turn.
"""

import truchet as tr
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.segments import Segments
from truchet.kernels._delta_net.terms import TERMS

TERM_DTYPE = tr.bf16
"""It has the range of the state. A map is kept in two terms, so that a chain adds little error."""


class Maps:
    """Workspaces, with a map for each segment and value head. They serve either direction."""

    def __init__(self, problem: Problem, segments: Segments) -> None:
        rows = segments.sequences, problem.value_heads, TERMS, problem.dk
        self.segments = segments
        self.transitions = tr.workspace(TERM_DTYPE, *rows, problem.dk)
        """P, or P.T."""
        self.sums = tr.workspace(TERM_DTYPE, *rows, problem.dv)
        """Z, or Y."""
