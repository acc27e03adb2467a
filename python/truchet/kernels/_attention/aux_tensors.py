"""Shows a kernel's `aux` tensors to its mask and its score function.

A job cannot hold tensors, as it is passed between roles. So these wrappers add them at each call.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, cast

import truchet as tr
from truchet.library import Mask, Sequence
from truchet.library._masks import AuxTensor, Position, Span, Verdict

ScoreMod = Callable[[tr.Tile, Sequence, tr.Tile, tr.Tile], tr.Tile]
"""Changes the scaled scores `s` of the queries `i` and the keys `j`, as `library.Softcap` does."""


class HasSlope(Protocol):
    slope: ScoreMod


def add_tensors(sequence: Sequence, aux: tuple[tr.Tensor, ...]) -> Sequence:
    return replace(sequence, aux_tensors=tuple(map(AuxTensor, aux)))


def clamp_spans(spans: tuple[Span, Span], length: tr.Int) -> tuple[Span, Span]:
    """What was read from memory may be anything, and a schedule's sums of it could wrap."""

    def clamp(limit: Position | None) -> Position | None:
        return None if limit is None else tr.clamp(limit, 0, length)

    some, every = [(clamp(start), clamp(end)) for start, end in spans]
    return some, every


@dataclass(frozen=True)
class MaskWithTensors(Mask):
    """A ragged block's `last` is cut to the sequence's, at which a tensor can be read."""

    mask: Mask
    aux: tuple[tr.Tensor, ...]

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        return self.mask.keep(add_tensors(sequence, self.aux), i, j)

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        last = tr.min(last, sequence.queries - 1)
        spans = self.mask.keys(add_tensors(sequence, self.aux), first, last)
        return clamp_spans(spans, sequence.keys)

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        last = tr.min(last, sequence.keys - 1)
        spans = self.mask.queries(add_tensors(sequence, self.aux), first, last)
        return clamp_spans(spans, sequence.queries)

    def classify_block(
        self, sequence: Sequence, i: Position, j: Position, rows: int, columns: int
    ) -> Verdict:
        return self.mask.classify_block(add_tensors(sequence, self.aux), i, j, rows, columns)

    @property
    def hides_nothing(self) -> bool:
        return self.mask.hides_nothing

    @property
    def has_exact_spans(self) -> bool:
        return self.mask.has_exact_spans

    @property
    def has_empty_blocks(self) -> bool:
        return self.mask.has_empty_blocks

    @property
    def is_same_for_all_heads(self) -> bool:
        return self.mask.is_same_for_all_heads

    @property
    def lookback_bound(self) -> int | None:
        return self.mask.lookback_bound


@dataclass(frozen=True)
class ScoreModWithTensors:
    score_mod: ScoreMod
    aux: tuple[tr.Tensor, ...]

    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        return self.score_mod(s, add_tensors(sequence, self.aux), i, j)

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        return cast(HasSlope, self.score_mod).slope(s, add_tensors(sequence, self.aux), i, j)
