"""The gates of the four models, and their activations."""

import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.library import sigmoid, softplus

LOG2E = math.log2(math.e)
STRONGEST = -64.0
"""A token's decay is cut off at 2 to this power, which keeps their sums finite and precise."""


@dataclass
class Gates:
    """`g` is None, [B,T,Hg] or [B,T,Hg,K]. `b` is beta [B,T,Hg], or with `w` [B,T,Hg,K]."""

    g: Any
    b: Any
    w: Any
    a_log: Any
    dt_bias: Any
    activate: bool
    lower_bound: float | None
    beta_range: int

    @property
    def is_per_channel(self) -> bool:
        return self.g is not None and len(self.g.shape) == 4

    def get_log2_decay(self, g: Any, head: Any) -> Any:
        """From a head's raw gates, whose last axis is the channels if there are any."""
        g = g.to(tr.f32)
        if self.dt_bias is not None:
            channels = g.shape[-1] if self.is_per_channel else None
            bias = self.dt_bias.tiled(channels)[head] if channels else self.dt_bias[head]
            g += tr.load(bias).to(tr.f32)
        if self.activate:
            rate = 1.0 if self.a_log is None else tr.exp(tr.load(self.a_log[head]).to(tr.f32))
            is_bounded = self.lower_bound is not None
            g = self.lower_bound * sigmoid(rate * g) if is_bounded else -rate * softplus(g)
        return tr.max(g * LOG2E, STRONGEST)

    def get_beta(self, beta: Any) -> Any:
        beta = beta.to(tr.f32)
        return self.beta_range * sigmoid(beta) if self.beta_range else beta


def get_inverse_norms(x: Any) -> Any:
    """Of the rows of a tile."""
    x = x.to(tr.f32)
    return tr.rsqrt((x * x).sum(-1) + 1e-6)
