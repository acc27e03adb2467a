"""Chooses the tiles, stages and CTAs of attention's forward pass on Blackwell."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import MMA_DEPTH_BYTES, Batch
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.exp2 import MORE_POLYNOMIAL_GROUPS, POLYNOMIAL_GROUPS
from truchet.kernels._attention.jobs import Job
from truchet.kernels._hardware import (
    F32_BYTES,
    SWIZZLE_BYTES,
    SWIZZLE_COLUMNS,
    TMEM_COLUMNS,
    TMEM_ROWS,
)
from truchet.kernels._sizes import count_bytes, round_up

ROWS = TMEM_ROWS
"""The queries of a tile."""
BN = 128
"""The keys of a block."""
S_BUFFERS = 2
MMA_COLUMNS = 16
"""An MMA has a multiple of so many."""
PAIR_COLUMNS = 64
"""Half of a multiple of so many is a row of V that TMA and the MMAs read well."""
SMALL_BUFFER_BYTES = 2048
"""The shared memory that is left for the rows' scales, the barriers and the tickets."""
DOUBLE_BUFFERED = 4
"""The stages with which both K and V have two."""
MOST_STAGES = 8
WORKING_REGISTERS = 56
"""What the role that corrects needs for a strip of O, and everything else."""
SLOW_EXP2_TARGETS = ("sm_100a", "sm_100f")
"""From sm_103 the special function unit is twice as fast."""
BALANCED_BYTES = 512
"""If a row of K and one of V have so many, their products take as long as the exponentials."""


class Registers(NamedTuple):
    softmax: int
    correct: int
    others: int


REGISTERS = {
    1: Registers(softmax=208, correct=208, others=88),
    2: Registers(softmax=200, correct=56, others=56),
}
"""For each number of tiles."""


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The head dims, as the MMAs and the buffers round them up. TMA fills the rest with zeros."""

    d: int
    dv: int
    qk_dtype: tr.DType
    pv_dtype: tr.DType
    o_dtype: tr.DType
    is_converted: bool
    """Whether K and V arrive in e4m3, and are multiplied in 16 bits."""
    ctas: int
    """Two if a pair of CTAs shares each MMA, and each holds half of a block of K or V."""

    @property
    def out_buffer_bytes(self) -> int:
        return count_bytes(self.o_dtype, ROWS * SWIZZLE_COLUMNS)

    @property
    def depth(self) -> int:
        """The columns of Q and K that are multiplied."""
        return round_up(self.d, MMA_DEPTH_BYTES // count_bytes(self.qk_dtype))

    @property
    def width(self) -> int:
        """The columns of O."""
        return round_up(self.dv, MMA_COLUMNS if self.ctas == 1 else PAIR_COLUMNS)

    @property
    def q_shape(self) -> tuple[int, int]:
        return ROWS, self._fill_swizzle(self.depth)

    @property
    def k_shape(self) -> tuple[int, int]:
        return BN // self.ctas, self._fill_swizzle(self.depth)

    @property
    def v_shape(self) -> tuple[int, int]:
        return BN, self._fill_swizzle(self.width) if self.ctas == 1 else self.width // self.ctas

    def count_spare_bytes(self, tiles: int, stages: int) -> int:
        """What shared memory has left for O."""
        blocks = ([self.k_shape, self.v_shape] * stages)[:stages]
        streamed = sum(map(math.prod, blocks))
        used = count_bytes(self.qk_dtype, tiles * math.prod(self.q_shape) + streamed)
        if self.is_converted:
            used += count_bytes(tr.e4m3, streamed)
        return tr.target().shared_bytes - SMALL_BUFFER_BYTES - used

    def has_room(self, tiles: int, stages: int) -> bool:
        return (
            S_BUFFERS * BN + tiles * self.width <= TMEM_COLUMNS
            and self.count_spare_bytes(tiles, stages) >= self.out_buffer_bytes
        )

    def _fill_swizzle(self, columns: int) -> int:
        """TMA is slow with the narrow swizzle that any other row would need."""
        widest = SWIZZLE_BYTES // count_bytes(self.qk_dtype)
        return widest // 2 if columns <= widest // 2 else round_up(columns, widest)


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    """`bm` is one CTA's, and `stages` are those of K and V together."""

    shapes: Shapes

    @property
    def tiles(self) -> int:
        return self.bm // ROWS

    @property
    def k_stages(self) -> int:
        return self.stages - self.v_stages

    @property
    def v_stages(self) -> int:
        return self.stages // 2

    @property
    def out_buffers(self) -> int:
        spare = self.shapes.count_spare_bytes(self.tiles, self.stages)
        return 2 if spare >= 2 * self.shapes.out_buffer_bytes else 1

    @property
    def holds_output(self) -> bool:
        """Whether the role that corrects has registers for a whole row of O, once rounded."""
        row_registers = count_bytes(self.shapes.o_dtype, self.shapes.width) // F32_BYTES
        return self.registers.correct >= row_registers + WORKING_REGISTERS

    def find_rank(self) -> tr.Int:
        """This CTA's place in its pair."""
        return tr.raw.block_id(0) % 2 if self.shapes.ctas == 2 else 0

    def find_tile(self, job: Job, t: tr.Int) -> tr.Int:
        """The number of this CTA's tile `t` among those of the sequence."""
        return (job.tile * self.tiles + t) * self.shapes.ctas + self.find_rank()


def choose_polynomial_groups(shapes: Shapes) -> tuple[int, ...]:
    """Which of a block's exponentials are taken off the special function unit."""
    row_bytes = count_bytes(shapes.qk_dtype, shapes.d + shapes.dv)
    if tr.target().name not in SLOW_EXP2_TARGETS or row_bytes > BALANCED_BYTES:
        return ()
    # Head dim 64 keeps the loop of 128, until a GPU has shown that a longer one is faster.
    is_plain_64 = shapes.qk_dtype.bits == 16 and shapes.d == shapes.dv == 64
    return (
        POLYNOMIAL_GROUPS if row_bytes == BALANCED_BYTES or is_plain_64 else MORE_POLYNOMIAL_GROUPS
    )


def choose_config(batch: Batch, knobs: Knobs) -> Config:
    assert knobs.bm in (0, ROWS, 2 * ROWS), f"bm is {knobs.bm}, but must be {ROWS} or {2 * ROWS}"
    assert knobs.bn in (0, BN), f"bn is {knobs.bn}, but must be {BN}"
    assert not knobs.stages or knobs.stages >= 2, (
        f"stages is {knobs.stages}, but must be at least 2"
    )
    assert knobs.ctas in (0, 1, 2), f"ctas is {knobs.ctas}, but must be 1 or 2"
    d, dv = int(batch.q.shape[-1]), int(batch.v.shape[-1])
    is_converted = batch.k.dtype != batch.q.dtype
    # One instruction widens e4m3 to f16, but none to bf16.
    pv_dtype = tr.f16 if is_converted else batch.v.dtype
    alone = Shapes(
        d=d,
        dv=dv,
        qk_dtype=batch.q.dtype,
        pv_dtype=pv_dtype,
        o_dtype=batch.o.dtype,
        is_converted=is_converted,
        ctas=1,
    )

    # A pair's hand-overs take longer. It pays where a lone CTA has no room for two tiles.
    shapes = replace(alone, ctas=knobs.ctas or (1 if alone.has_room(2, DOUBLE_BUFFERED) else 2))
    tiles = knobs.bm // ROWS or (2 if shapes.has_room(2, DOUBLE_BUFFERED) else 1)
    fitting = [n for n in range(2, MOST_STAGES + 1) if shapes.has_room(tiles, n)]
    assert fitting, (
        f"head dims of {d} and {dv} leave no room for bm={tiles * ROWS} with ctas={shapes.ctas}"
    )
    config = Config(
        bm=tiles * ROWS, bn=BN, stages=fitting[-1], registers=REGISTERS[tiles], shapes=shapes
    )
    return config.override(knobs)
