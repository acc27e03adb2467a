"""Chooses the tiles, stages and CTAs of attention's forward pass on Blackwell."""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import MMA_DEPTH_BYTES
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.hardware import (
    OPERAND_BYTES,
    SWIZZLE_BYTES,
    SWIZZLE_COLUMNS,
    TMEM_ROWS,
)

ROWS = TMEM_ROWS
"""The queries of a tile."""
BN = 128
"""The keys of a block."""
TMEM_COLUMNS = 512
TMEM_COLUMN_BYTES = 4
MMA_COLUMNS = 16
"""An MMA takes multiples of these, the columns from each CTA."""
SMALL_BUFFER_BYTES = 2048
"""The shared memory that is left for the rows' scales, the barriers and the tickets."""
OUT_STAGE_BYTES = ROWS * SWIZZLE_COLUMNS * OPERAND_BYTES
DOUBLE_BUFFERED = 4
"""The stages with which both K and V have two."""
MOST_STAGES = 8


class Registers(NamedTuple):
    softmax: int
    correct: int
    others: int


REGISTERS = Registers(softmax=200, correct=56, others=56)


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The head dims, as the MMAs and the buffers round them up. TMA fills the rest with zeros."""

    d: int
    dv: int
    element_bytes: int
    """Of the MMAs' operands."""
    ctas: int
    """Two if a pair of CTAs shares each MMA, and each holds half of a block of K or V."""

    @property
    def depth(self) -> int:
        """The columns of Q and K that are multiplied."""
        return round_up(self.d, MMA_DEPTH_BYTES // self.element_bytes)

    @property
    def width(self) -> int:
        """The columns of O."""
        return round_up(self.dv, MMA_COLUMNS * self.ctas)

    @property
    def q_shape(self) -> tuple[int, int]:
        return ROWS, self._fill_swizzle(self.depth)

    @property
    def k_shape(self) -> tuple[int, int]:
        return BN // self.ctas, self._fill_swizzle(self.depth)

    @property
    def v_shape(self) -> tuple[int, int]:
        return BN, self._fill_swizzle(self.width // self.ctas)

    def count_tensor_columns(self, tiles: int) -> int:
        """One S, and for each tile a P and an O."""
        return BN + tiles * (BN * self.element_bytes // TMEM_COLUMN_BYTES + self.width)

    def count_spare_bytes(self, tiles: int, stages: int) -> int:
        """What shared memory has left for the stages of O."""
        buffers = [self.q_shape] * tiles + ([self.k_shape, self.v_shape] * stages)[:stages]
        used = sum(rows * columns for rows, columns in buffers) * self.element_bytes
        return tr.target().shared_bytes - SMALL_BUFFER_BYTES - used

    def has_room(self, tiles: int, stages: int) -> bool:
        return (
            self.count_tensor_columns(tiles) <= TMEM_COLUMNS
            and self.count_spare_bytes(tiles, stages) >= OUT_STAGE_BYTES
        )

    def _fill_swizzle(self, columns: int) -> int:
        """TMA is slow with the narrow swizzle that any other row would need."""
        widest = SWIZZLE_BYTES // self.element_bytes
        return widest // 2 if columns <= widest // 2 else round_up(columns, widest)


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    """`bm` is one CTA's. K has half of the `stages`, rounded up, and V the rest."""

    shapes: Shapes

    @property
    def tiles(self) -> int:
        return self.bm // ROWS

    @property
    def out_stages(self) -> int:
        spare = self.shapes.count_spare_bytes(self.tiles, self.stages)
        return 2 if spare >= 2 * OUT_STAGE_BYTES else 1


def round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def choose_config(d: int, dv: int, element_bytes: int, knobs: Knobs) -> Config:
    assert knobs.bm in (0, ROWS, 2 * ROWS), f"bm is {knobs.bm}, but must be {ROWS} or {2 * ROWS}"
    assert knobs.bn in (0, BN), f"bn is {knobs.bn}, but must be {BN}"
    assert knobs.stages == 0 or knobs.stages >= 2, (
        f"stages is {knobs.stages}, but must be at least 2"
    )
    assert knobs.ctas in (0, 1, 2), f"ctas is {knobs.ctas}, but must be 1 or 2"

    # A pair's hand-overs take longer. It pays where a lone CTA has no room for two tiles.
    alone = Shapes(d=d, dv=dv, element_bytes=element_bytes, ctas=1)
    ctas = knobs.ctas or (1 if alone.has_room(2, DOUBLE_BUFFERED) else 2)
    shapes = Shapes(d=d, dv=dv, element_bytes=element_bytes, ctas=ctas)
    tiles = knobs.bm // ROWS or (2 if shapes.has_room(2, DOUBLE_BUFFERED) else 1)
    fitting = [n for n in range(2, MOST_STAGES + 1) if shapes.has_room(tiles, n)]
    assert fitting, f"bm is {knobs.bm}, which is too many queries for head dims of {d} and {dv}"
    config = Config(bm=tiles * ROWS, bn=BN, stages=fitting[-1], registers=REGISTERS, shapes=shapes)
    return config.override(knobs)
