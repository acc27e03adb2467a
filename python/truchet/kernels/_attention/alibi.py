"""Attention with linear biases (Press, Smith and Lewis, 2022), as FlashAttention applies them."""

from dataclasses import dataclass
from typing import cast

import truchet as tr
from truchet.kernels._attention.aux_tensors import HasSlope, ScoreMod
from truchet.library import Sequence


@dataclass(frozen=True)
class Alibi:
    """Lowers a score by its head's slope times the distance of the key from the query's own."""

    slopes: tr.Tensor
    """[H] or [B, H]."""
    first: ScoreMod | None
    """What is applied before, such as a softcap."""

    def __post_init__(self) -> None:
        dtype, rank = self.slopes.dtype, len(self.slopes.shape)
        assert dtype == tr.f32, f"alibi_slopes must be f32, not {dtype}"
        assert rank in (1, 2), f"alibi_slopes has rank {rank}, but must be [H] or [B, H]"

    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        place = (sequence.batch, sequence.head)[-len(self.slopes.shape) :]
        # Converting before the tiles broadcast takes one instruction a row or a column.
        own = (i + (sequence.keys - sequence.queries)).to(tr.f32)
        changed = s if self.first is None else self.first(s, sequence, i, j)
        return changed - tr.gather(self.slopes, *place) * tr.abs(own - j.to(tr.f32))

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | float:
        """The derivative of the result by `s`."""
        return 1.0 if self.first is None else cast(HasSlope, self.first).slope(s, sequence, i, j)
