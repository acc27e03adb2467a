"""From the products of queries and keys to masked scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import truchet as tr
from truchet.library import Mask, Sequence, Window

LOG2E = math.log2(math.e)
NO_MASK = Window()

ScoreMod = Callable[[tr.Tile, Sequence, tr.Tile, tr.Tile], tr.Tile]
"""Changes the scaled scores `s` of the queries `i` and the keys `j`, as `library.Softcap` does."""


@dataclass(kw_only=True)
class Scoring:
    scale: tr.Float
    mask: Mask
    score_mod: ScoreMod | None

    @property
    def scale_log2(self) -> tr.Float:
        """From what `apply` gives to an exponent of 2. It must be positive.

        Without a `score_mod` the scale waits until here, where it costs no instruction.
        """
        return LOG2E * (self.scale if self.score_mod is None else 1)

    def apply(
        self,
        qk: tr.Tile,
        sequence: Sequence,
        first_query: tr.Int | tr.Tile,
        first_key: tr.Int,
        *,
        masked: bool,
    ) -> tr.Tile:
        """The scores of a block. If it is `masked`, those that are hidden become -inf."""
        row, column = tr.coords(qk)
        i = first_query + row
        j = first_key + column
        s = qk[:]
        if self.score_mod is not None:
            s = self.score_mod(s * self.scale, sequence, i, j)
        assert getattr(s, "dtype", None) == tr.f32 and s.shape, "'score' must return an f32 tile"
        if not masked:
            return s
        return tr.where(self.is_visible(sequence, i, j), s, -math.inf)

    def is_visible(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        return (j < sequence.keys) & self.mask.keep(sequence, i, j)
