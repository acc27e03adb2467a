"""The factors that undo the quantization of q, k and v.

None of them touches a tile in the loop. Those of q and k join the softmax's scale, and that of v
joins the factor that normalizes O.
"""

from dataclasses import dataclass, replace

import truchet as tr
from truchet.kernels._attention.scoring import Scoring

LEAST_SCALE = 1e-30
"""A tensor of zeros may have a descale of zero, which would turn a masked -inf into NaN."""


@dataclass(frozen=True)
class Descales:
    """Each is [sequences, heads of k], or None for ones. Those of q and k must not be negative."""

    q: tr.Tensor | None = None
    k: tr.Tensor | None = None
    v: tr.Tensor | None = None

    def check(self, sequences: tr.Int, kv_heads: tr.Int) -> None:
        for name, x in ("q", self.q), ("k", self.k), ("v", self.v):
            assert x is None or x.dtype == tr.f32, f"{name}_descale is {x.dtype}, not f32"
            tr.require_shape(x, (sequences, kv_heads))

    def scale_scores(self, scoring: Scoring, batch: tr.Int, kv_head: tr.Int) -> Scoring:
        """The scoring of one job."""
        if self.q is None and self.k is None:
            return scoring
        scale = scoring.scale * _read(self.q, batch, kv_head) * _read(self.k, batch, kv_head)
        if scoring.score_mod is None:
            scale = tr.max(scale, LEAST_SCALE)
        return replace(scoring, scale=scale)

    def scale_output(self, factor: tr.Tile, batch: tr.Int, kv_head: tr.Int) -> tr.Tile:
        """From what normalizes each row of O to what O is multiplied by."""
        return factor if self.v is None else factor * _read(self.v, batch, kv_head)


NO_DESCALES = Descales()


def _read(descale: tr.Tensor | None, batch: tr.Int, kv_head: tr.Int) -> tr.Float:
    return 1.0 if descale is None else tr.load(descale[batch, kv_head]).item()
