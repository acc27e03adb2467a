"""The backward pass's results, and what its scans hand to the launch that makes them.

With S a chunk's state on entry, dS the gradient of its state on exit, and the rest as in the
forward pass, the scans leave S, dS and

    U  = T (W * V - E S)        each token's update
    dR = T.T (M.T dO + K dS)    the gradient of W * V - E S

Here W and E include beta, and T does not. The chunks' gradients then depend on no other chunk.
"""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """Each is like the tensor of its name in `Problem` or `Gates`. `o` and `final` are given."""

    o: tr.Tensor
    final: tr.Tensor | None
    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    g: tr.Tensor | None
    b: tr.Tensor
    w: tr.Tensor | None
    initial: tr.Tensor | None
    a_log: tr.Tensor | None
    dt_bias: tr.Tensor | None

    def check(self, problem: Problem) -> None:
        gates = problem.gates
        pairs = {
            "q": (problem.q, self.q),
            "k": (problem.k, self.k),
            "v": (problem.v, self.v),
            "g": (gates.g, self.g),
            "b": (gates.b, self.b),
            "w": (gates.w, self.w),
            "a_log": (gates.a_log, self.a_log),
            "dt_bias": (gates.dt_bias, self.dt_bias),
        }
        for name, (x, dx) in pairs.items():
            assert (x is None) == (dx is None), f"give both {name} and d{name}, or neither"
            if x is not None:
                tr.require_shape(dx, x.shape)
        is_uniform = all(x.dtype is problem.q.dtype for x in (self.o, self.q, self.k, self.v))
        assert is_uniform, "do, dq, dk and dv must have the type of q"
        channels = problem.key_channels, problem.value_channels
        states = (problem.batch.sequences, problem.value_heads, *channels)
        tr.require_shape(self.initial, states)
        tr.require_shape(self.final, states)


class Scanned:
    """What the scans write, in the type of q."""

    def __init__(self, problem: Problem, gradients: Gradients) -> None:
        dtype = problem.q.dtype
        states = problem.batch.slots, problem.value_heads, problem.dv, problem.dk
        self.states = tr.workspace(dtype, *states)
        """S, transposed, for each slot and value head."""
        self.state_gradients = tr.workspace(dtype, *states)
        """dS, likewise."""
        self.updates = tr.workspace(dtype, *problem.v.shape)
        """U, which is like v."""
        self.residual_gradients = gradients.v
        """dR lies where dV = W * dR will replace it."""
