"""Dropout, decided by a pure function of (seed, offset, batch, head, query, key).

Each score gets a random byte, and is dropped if that is below `round(256 * probability)`. One call
of Philox makes the bytes of a *patch* of 4 queries by 4 keys. Of 16 neighbouring positions, a patch
has 2n, 2n + 1, 2n + 8 and 2n + 9, which are the columns that one lane holds of an MMA's result.
Queries and keys are treated alike, so the backward pass's transposed tiles cost the same.

A patch's 128 bits are 8 planes of 16: plane n holds bit n of every byte. So bitwise operations
compare all 16 bytes at once, and leave one word of decisions, which the lanes that need it share.
"""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._hardware import TMEM_ROWS
from truchet.layout import Layout, make_layout
from truchet.library import Sequence, philox

LEVELS = 256
"""The probability is rounded to a multiple of 1 / LEVELS."""
SIDE = 4
"""Of a patch."""
BAND = 16
"""So many neighbouring positions are dealt out to SIDE patches."""
PLANE_BITS = SIDE * SIDE
OFFSET_STEP = 0x9E3779B97F4A7C15
"""Philox's key is the seed plus this times the offset. It is odd, so all offsets differ."""


def spread_patches(rows: int, columns: int) -> Layout:
    """Deals a tile's patches out among the lanes that hold their scores, so none is made twice."""
    row_bands, column_bands = rows // BAND, columns // BAND
    # The steps to the next patch, and to the next band, along each axis.
    down, right = 1, row_bands * SIDE
    band_down, band_right = SIDE * down, SIDE * right
    if tr.target().mma == "tcgen05" and rows == TMEM_ROWS:
        # A lane has a whole row, so four lanes share each patch.
        threads = Layout((2, SIDE, 2, row_bands), (right, down, 2 * right, band_down))
        values = Layout(column_bands, band_right)
    else:
        # A lane has two rows of a patch, and the lane of the next row has the other two.
        sharers = 1 if column_bands % 2 else 2
        threads = Layout(
            (SIDE, 2, SIDE, row_bands), (right, (sharers - 1) * band_right, down, band_down)
        )
        values = Layout(column_bands // sharers, sharers * band_right)
    return make_layout(threads, values)


def number_within_patch(positions: tr.Tile) -> tr.Tile:
    """From 0 to 3."""
    return (positions // (BAND // 2) % 2 * 2 + positions % 2).to(tr.u32)


def repeat_for_positions(x: tr.Tile, axis: int) -> tr.Tile:
    """From an element for each patch along this axis to one for each position."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    bands = x.shape[axis] // SIDE
    x = x.reshape(*before, bands, 1, SIDE, 1, *after)
    return tr.full((*before, bands, 2, SIDE, 2, *after), x).reshape(*before, -1, *after)


@dataclass(frozen=True)
class Kept:
    """The decisions for a block of scores. They stay packed until they are used."""

    words: tr.Tile
    """For each row, one for each patch that it crosses."""
    column_step: int
    """The bits from one of a patch's columns to the next."""
    scale: tr.Float

    def select(self, x: tr.Tile) -> tr.Tile:
        """Zeroes what is dropped."""
        _, column = tr.coords(x)
        bit = 1 << number_within_patch(column) * self.column_step + PLANE_BITS
        return tr.where(repeat_for_positions(self.words, 1) & bit != 0, x, 0)

    def rescale(self, x: tr.Tile) -> tr.Tile:
        """Also scales up what is kept."""
        return self.select(x) * self.scale


@dataclass(frozen=True)
class Dropout:
    probability: tr.Float
    seed: tr.Tensor
    """The seed and the offset."""

    @staticmethod
    def describe(probability: tr.Float | None, seed: tr.Tensor | None) -> "Dropout | None":
        """From a kernel's arguments. Without a seed there is none."""
        if seed is None:
            return None
        assert probability is not None, "a seed needs a rate of dropout"
        assert seed.dtype == tr.i64, f"seed must be i64, not {seed.dtype}"
        tr.require_shape(seed, (2,))
        return Dropout(probability, seed)

    def find_scale(self) -> tr.Float:
        """The inverse of the true probability of being kept, or 0 if nothing is to be kept."""
        kept = tr.f32(LEVELS - self._find_threshold())
        return tr.where(self.probability >= 1, 0.0, LEVELS * tr.rcp(kept))

    def draw(
        self,
        shape: tuple[int, ...],
        sequence: Sequence,
        first_query: tr.Int,
        first_key: tr.Int,
        *,
        transposed: bool = False,
    ) -> Kept:
        """Which scores of a block are kept. It starts and ends at multiples of BAND."""
        rows, columns = shape
        assert rows % BAND == columns % BAND == 0, f"dropout needs blocks in multiples of {BAND}"
        layout = spread_patches(rows, columns)
        patches = (rows // SIDE, columns // SIDE)
        row, column = [tr.full(patches, x).with_layout(layout) for x in tr.coords(patches)]
        query, key = (column, row) if transposed else (row, column)
        query += tr.shift_right_logical(first_query, 2)
        key += tr.shift_right_logical(first_key, 2)
        planes = philox(self._load_key(), key, query, sequence.batch, sequence.head)
        decisions = tr.convert(self._compare(planes).with_layout(layout))

        # A score's bit is SIDE times its query's number in the patch, plus its key's.
        row_step, column_step = (1, SIDE) if transposed else (SIDE, 1)
        row, _ = tr.coords(shape)
        # A row's shift depends on the lane, but a column's bit is a constant for each register.
        by_row = repeat_for_positions(decisions, 0) >> number_within_patch(row) * row_step
        return Kept(words=by_row, column_step=column_step, scale=self.find_scale())

    def _load_key(self) -> tr.Scalar:
        seed, offset = [tr.load(self.seed[n]).item().to(tr.u64) for n in range(2)]
        return seed + offset * OFFSET_STEP

    def _find_threshold(self) -> tr.Scalar:
        return tr.clamp(tr.i32(tr.round(tr.f32(self.probability) * LEVELS)), 0, LEVELS - 1)

    def _compare(self, words: tuple[tr.Tile, ...]) -> tr.Tile:
        """Whether each byte reaches the threshold, in the upper half of a word.

        Word n has plane n in its lower half, and plane n + 4 in its upper half.
        """
        threshold = self._find_threshold()

        def compare_half(reaches: tr.Tile, first_plane: int) -> tr.Tile:
            for plane, word in enumerate(words, first_plane):
                # All ones where the threshold's bit is zero.
                is_zero = ((threshold >> plane & 1) - 1).to(tr.u32)
                # Where the bits differ, this plane decides. It is a majority, so one instruction.
                reaches = word & reaches | is_zero & (word | reaches)
            return reaches

        lower = compare_half(~tr.zeros(words[0].shape, tr.u32), first_plane=0)
        return compare_half(lower << PLANE_BITS, first_plane=len(words))
