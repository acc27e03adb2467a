"""The rings that bring Q, K and V to the decoding kernel's MMAs, and widen an 8-bit cache.

`mma.sync` takes its operands in registers, so the math role converts what it loads. wgmma and
tcgen05 take them in shared memory, so another role converts each block into a second buffer.
Either way K gets the type of Q. V becomes f16, for which one instruction converts two elements.
With 8-bit queries K stays as it is, and on tcgen05 so does V.
"""

from collections.abc import Callable

import truchet as tr
from truchet.kernels._attention.decode_config import NARROW_HEAD, Config
from truchet.kernels._attention.decode_job import Job
from truchet.kernels._attention.widening import describe_widened
from truchet.kernels._floats import INFINITY
from truchet.kernels._hardware import (
    BLOCK_SIDE,
    COLUMNS_PER_LANE,
    LANES_PER_ROW,
    VECTOR_OF_16_BITS,
    WARP_LANES,
    WARPGROUP_WARPS,
)
from truchet.kernels._layouts import cut_columns, transpose_columns
from truchet.kernels._sizes import floor_power_of_two
from truchet.layout import make_layout_tv, row_major

WORD_ELEMENTS = 4
"""Of 8 bits."""
DEPTH = LANES_PER_ROW * WORD_ELEMENTS
"""The columns of Q and K that one 16-bit MMA takes."""
HIGHEST_F16_POWER = 2.0**15
LEAST_ROW = 2.0**-100
"""A row of zeros is scaled as if it held this."""
WIDENED_ELEMENTS = 8192
"""So many of a block pass through a warpgroup's registers at a time."""


def reorder_depth(x: tr.Tile) -> tr.Tile:
    """Orders the columns of Q or K so that the four which a lane multiplies were neighbours.

    The lane then loads 8-bit keys in whole words. The order of a sum's terms does not matter.
    """
    runs = WORD_ELEMENTS // COLUMNS_PER_LANE
    return transpose_columns(x, LANES_PER_ROW, runs, run=COLUMNS_PER_LANE)


def scale_to_f16(x: tr.Tile) -> tuple[tr.Tile, tr.Tile]:
    """Brings each row of bf16 into the range of f16. Also gives the powers of two that undo that.

    Every element down to 2^-30 of its row's largest is exact.
    """
    wide = x.to(tr.f32)
    largest = tr.max(tr.abs(wide).max(1, keepdims=True), LEAST_ROW)
    factors = (largest.bits() & INFINITY).bits(tr.f32) * (1 / HIGHEST_F16_POWER)
    return (wide * tr.rcp(factors)).to(tr.f16), factors


class Operands:
    def __init__(self, q: tr.DType, cache: tr.DType, config: Config) -> None:
        bm, bn, d, dv = config.bm, config.bn, config.d, config.dv
        self._config = config
        self._is_q_reordered = config.is_widened_by_math and q != cache
        # K takes four instructions a pair to become bf16, so Q becomes f16 if registers hold it.
        self._is_q_scaled = self._is_q_reordered and q == tr.bf16 and max(d, dv) <= NARROW_HEAD
        self._qk_dtype = tr.f16 if self._is_q_scaled else q

        q_tile = tr.tile(q, bm, d)
        if self._is_q_reordered:
            # Each MMA's columns lie together, so that loading them in fours has no bank conflict.
            q_tile = q_tile.with_layout(cut_columns(bm, d, DEPTH), swizzle=0)
        self.queries = tr.ring(config.q_stages, q=q_tile)
        self.cached_keys = self.keys = tr.ring(config.k_stages, x=tr.tile(cache, bn, d))
        self.cached_values = self.values = tr.ring(config.v_stages, x=tr.tile(cache, bn, dv))
        if config.is_staged:
            if cache != q:
                self.keys = tr.ring(1, x=tr.tile(q, bn, d))
            self.values = tr.ring(1, x=describe_widened(config.p_dtype, bn, dv))

    def widen_blocks(self, job: Job) -> None:
        """Converts a job's blocks, if that is not the math role's task. K goes a block ahead."""
        if not self._config.is_staged:
            return
        if job.high > job.low:
            self._widen(self.cached_keys, self.keys)
        for n in range(job.low, job.high):
            if n + 1 < job.high:
                self._widen(self.cached_keys, self.keys)
            self._widen(self.cached_values, self.values)

    def bind_queries(self, stage: tr.Stage) -> Callable[[tr.Tensor | tr.Tile], tr.Tile]:
        """What multiplies a job's queries by the result of `take_keys`."""
        if not self._is_q_reordered:
            return lambda k: tr.mma(stage.q, k.T)
        if not self._is_q_scaled:
            return lambda k: tr.mma(reorder_depth(tr.load(stage.q)), k.T)
        q, factors = scale_to_f16(reorder_depth(tr.load(stage.q)))
        return lambda k: tr.mma(q, k.T) * factors

    def take_keys(self, stage: tr.Stage, copy: tr.Int) -> tr.Tensor | tr.Tile:
        """Those of one copy of the math role."""
        k = stage.x.tiled(self._config.own_keys, self._config.d)[copy, 0]
        return reorder_depth(tr.load(k).to(self._qk_dtype)) if self._is_q_reordered else k

    def take_values(self, stage: tr.Stage, copy: tr.Int) -> tr.Tensor | tr.Tile:
        v = stage.x.tiled(self._config.own_keys, self._config.dv)[copy, 0]
        if not self._config.is_widened_by_math:
            return v
        # In this order of the columns, a lane loads whole words of V too.
        return transpose_columns(tr.load(v), BLOCK_SIDE, WORD_ELEMENTS).to(tr.f16)

    def restore_columns(self, o: tr.Tile) -> tr.Tile:
        """Undoes for O what `take_values` did to the order of V's columns."""
        if not self._config.is_widened_by_math:
            return o
        return transpose_columns(o, WORD_ELEMENTS, BLOCK_SIDE)

    def _widen(self, source: tr.Ring, target: tr.Ring) -> None:
        if source is target:
            return
        with source.consume() as narrow, target.produce() as wide:
            keys, columns = map(int, narrow.x.shape)
            step = min(floor_power_of_two(WIDENED_ELEMENTS // columns), keys)
            # A thread stores whole vectors, and a warp whole rows of the swizzle.
            lanes = (columns & -columns) // VECTOR_OF_16_BITS
            threads = row_major(WARPGROUP_WARPS * WARP_LANES // lanes, lanes)
            layout = make_layout_tv(threads, row_major(1, VECTOR_OF_16_BITS))
            for first in range(0, keys, step):
                rows = slice(first, first + step)
                wide.x[rows] = tr.load(narrow.x[rows], layout=layout).to(wide.x.dtype)
