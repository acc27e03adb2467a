"""The gates of the four models, and their activations."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Place
from truchet.kernels._floats import LOG2E
from truchet.layout import Layout
from truchet.library import sigmoid, softplus

STRONGEST_DECAY = -64.0
"""A token's decay is cut off at 2 to this power, which keeps their sums finite and precise."""
NORM_EPSILON = 1e-6
"""That of flash-linear-attention's L2 norm."""


@dataclass(frozen=True)
class Gates:
    """The gates' shapes choose the model. They have Hg heads.

    | model          | g          | b          | w          |
    | DeltaNet       | None       | [B,T,Hg]   | None       |
    | Gated DeltaNet | [B,T,Hg]   | [B,T,Hg]   | None       |
    | KDA            | [B,T,Hg,K] | [B,T,Hg]   | None       |
    | GDN2           | [B,T,Hg,K] | [B,T,Hg,K] | [B,T,HV,V] |
    """

    g: tr.Tensor | None
    """The logarithm of the decay."""
    b: tr.Tensor | None
    """The erase gate. Without `w` it is beta, which gates the write as well."""
    w: tr.Tensor | None
    """The write gate."""
    activate: bool
    """Whether `g` is raw, and becomes `-exp(a_log) * softplus(g + dt_bias)`."""
    a_log: tr.Tensor | None
    dt_bias: tr.Tensor | None
    lower_bound: float | None
    """With one, a raw `g` becomes `lower_bound * sigmoid(exp(a_log) * (g + dt_bias))` instead."""
    beta_range: int
    """Unless this is 0, beta is raw, and becomes `beta_range * sigmoid(beta)`."""

    @property
    def is_per_channel(self) -> bool:
        """Whether each channel of a key has a decay of its own."""
        return self.g is not None and len(self.g.shape) == 4

    def get_log2_decay(self, g: tr.Tile, head: tr.Int, strip: tr.Int = 0) -> tr.Tile:
        """From a head's raw gates, whose last axis is the channels if there are any."""
        g = g.to(tr.f32)
        if self.dt_bias is not None:
            width = g.shape[-1] if self.is_per_channel else 1
            g += tr.load(self.select_bias(self.dt_bias, head, width, strip)).to(tr.f32)
        if self.activate:
            rate = 1.0 if self.a_log is None else tr.exp(tr.load(self.a_log[head]).to(tr.f32))
            if self.lower_bound is None:
                g = -rate * softplus(g)
            else:
                g = self.lower_bound * sigmoid(rate * g)
        return tr.max(g * LOG2E, STRONGEST_DECAY)

    def load_scalar_decays(
        self, place: Place, head: tr.Int, layout: Layout | None = None
    ) -> tr.Tile:
        """The log decays of a chunk's tokens, to base 2, where all the channels share them."""
        g = tr.zeros((CHUNK,))
        if self.g is not None:
            g = self.get_log2_decay(tr.load(place.select(self.g, head), layout=layout), head)
        # Beyond the sequence a gate reads as 0, which its activation may have changed.
        return tr.where(tr.arange(CHUNK) < place.count_tokens(), g, 0)

    def select_bias(self, x: tr.Tensor, head: tr.Int, width: int, strip: tr.Int = 0) -> tr.Tensor:
        """A head's part of `dt_bias` or of its gradient. Of its channels, if any, one strip."""
        if self.g is None or not self.is_per_channel:
            return x[head]
        return x.reshape(*self.g.shape[2:]).tiled(width)[head, strip]

    def get_beta(self, beta: tr.Tile) -> tr.Tile:
        beta = beta.to(tr.f32)
        return self.beta_range * sigmoid(beta) if self.beta_range else beta


def get_inverse_norms(x: tr.Tile) -> tr.Tile:
    """Of the rows of a tile."""
    x = x.to(tr.f32)
    return tr.rsqrt((x * x).sum(-1) + NORM_EPSILON)
