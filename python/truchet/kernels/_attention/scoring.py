"""From the products of queries and keys to masked scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import truchet as tr
from truchet.kernels._attention.alibi import Alibi
from truchet.kernels._attention.aux_tensors import MaskWithTensors, ScoreModWithTensors
from truchet.kernels._attention.aux_tensors import ScoreMod as ScoreMod
from truchet.kernels._attention.dropout import Dropout
from truchet.kernels._attention.softmax import Softmax, add_sink
from truchet.kernels._floats import LOG2E
from truchet.library import Mask, Sequence, Window
from truchet.library._masks import UNKNOWN

NO_MASK = Window()
STRIP_VALUES = 16
"""A function that reads tensors is given so many scores of each thread at a time."""


def count_strip_columns() -> int:
    """A thread holds a row of tensor memory, but of an MMA's result a quarter of two rows."""
    return STRIP_VALUES if tr.target().mma == "tcgen05" else 2 * STRIP_VALUES


def check_sinks(sinks: tr.Tensor | None, heads: tr.Int) -> None:
    if sinks is not None:
        is_float = sinks.dtype in (tr.f32, tr.f16, tr.bf16)
        assert is_float, f"sinks must be f32, f16 or bf16, not {sinks.dtype}"
        tr.require_shape(sinks, (heads,))


@dataclass(kw_only=True)
class Scoring:
    scale: tr.Float
    mask: Mask
    score_mod: ScoreMod | None
    sinks: tr.Tensor | None = None
    dropout: Dropout | None = None

    def with_tensors(
        self, aux: tuple[tr.Tensor, ...] | None, alibi_slopes: tr.Tensor | None = None
    ) -> "Scoring":
        """Shows `aux` to the mask and the `score_mod`, and adds ALiBi's bias after the latter."""
        mask, score_mod = self.mask, self.score_mod
        if aux:
            mask = MaskWithTensors(mask, aux)
            score_mod = None if score_mod is None else ScoreModWithTensors(score_mod, aux)
        if alibi_slopes is not None:
            score_mod = Alibi(alibi_slopes, first=score_mod)
        return replace(self, mask=mask, score_mod=score_mod)

    @property
    def is_light(self) -> bool:
        """Whether the way from scores to weights takes few registers besides theirs."""
        return self.score_mod is None and self.dropout is None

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
        first_key: tr.Int | tr.Tile,
        *,
        masked: bool,
    ) -> tr.Tile:
        """The scores of a block. If it is `masked`, those that are hidden become -inf.

        Where keys are not neighbours, `first_key` has each column's key, less the column's number.
        """

        def place(s: tr.Tile, first: int) -> tuple[tr.Tile, tr.Tile]:
            row, column = tr.coords(s)
            origin = first_key
            if isinstance(origin, tr.Tile):
                origin = origin[:, first : first + s.shape[1]]
            return first_query + row, origin + first + column

        def has_keys(first: int) -> bool | tr.Scalar:
            """The branch on this also keeps LLVM from loading for all the strips at once."""
            if isinstance(first_key, tr.Tile):
                return True
            return not self._has_strips(qk) or first_key + first < sequence.keys

        def modify(s: tr.Tile, first: int) -> tr.Tile:
            if self.score_mod is not None and has_keys(first):
                s = self.score_mod(s * self.scale, sequence, *place(s, first))
                is_f32_tile = getattr(s, "dtype", None) == tr.f32 and s.shape
                assert is_f32_tile, "'score' must return an f32 tile"
            return s

        s = self._map_strips(modify, qk[:])
        if not masked:
            return s
        rows, columns = s.shape
        some, every = UNKNOWN
        if not isinstance(first_query, tr.Tile):
            some, every = self.mask.classify_block(sequence, first_query, first_key, rows, columns)
        needs_mask = not (every and first_key + columns <= sequence.keys)

        # One branch round all the strips would make ptxas keep two copies of the scores.
        def hide(s: tr.Tile, first: int) -> tr.Tile:
            if needs_mask:
                if some and has_keys(first):
                    s = tr.where(self.is_visible(sequence, *place(s, first)), s, -math.inf)
                else:
                    s = tr.full(s.shape, -math.inf)
            return s

        return self._map_strips(hide, s)

    def _has_strips(self, s: tr.Tile) -> bool:
        """What a tensor holds for a whole block would not fit the registers beside the scores."""
        return isinstance(self.mask, MaskWithTensors) and s.shape[1] > count_strip_columns()

    def _map_strips(self, change: Callable[[tr.Tile, int], tr.Tile], s: tr.Tile) -> tr.Tile:
        """`change` takes some columns, and the number of the first."""
        if not self._has_strips(s):
            return change(s, 0)
        columns, width = s.shape[1], count_strip_columns()
        strips = []
        for first in range(0, columns, width):
            strips.append(change(s[:, first : min(first + width, columns)], first))
        return tr.concat(strips, 1)

    def is_visible(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        return (j < sequence.keys) & self.mask.keep(sequence, i, j)

    def drop(
        self, p: tr.Tile, sequence: Sequence, first_query: tr.Int, first_key: tr.Int
    ) -> tr.Tile:
        """Zeroes what dropout drops of a block's P, once it is summed. `finish` scales the rest."""
        if self.dropout is None:
            return p
        return self.dropout.draw(p.shape, sequence, first_query, first_key).select(p)

    def finish(self, softmax: Softmax, sequence: Sequence) -> tuple[tr.Tile, tr.Tile]:
        """What each row of O is multiplied by, and its natural LSE."""
        factor, lse = softmax.finish()
        if self.sinks is not None:
            sink = tr.gather(self.sinks, sequence.head)
            # Where heads are packed, there is a column of sinks.
            weight, lse = add_sink(lse, sink.reshape(-1) if sink.shape else sink)
            factor *= weight
        if self.dropout is not None:
            factor *= self.dropout.find_scale()
        return factor, lse
