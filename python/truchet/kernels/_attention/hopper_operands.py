"""The rings that bring K and V to the forward pass's MMAs, and what is done to e4m3 on the way.

Beside 16-bit queries, both are widened. Beside e4m3 queries K is read as it is, but V must be
transposed, since an 8-bit operand has to be contiguous along the keys.

The transposition also permutes each 16 keys and each 16 columns, so that no element of P or O has
to leave its thread, and no access has a bank conflict:

- Of 16 keys, a lane holds the scores 2t, 2t + 1, 2t + 8 and 2t + 9, but an 8-bit MMA takes 4t up to
  4t + 3 from it. The order of a sum's terms is free, so V's keys are put in the lanes' order.
- `ldmatrix` transposes pairs of bytes, so a lane gets two neighbouring columns, and `stmatrix`
  stores the eight even ones at once. They need rows that lie in different banks.
"""

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.hopper_config import TRANSPOSING_WARPS, Config
from truchet.kernels._attention.widening import describe_widened, widen
from truchet.kernels._hardware import BLOCK_SIDE, COLUMNS_PER_LANE, LANES_PER_ROW
from truchet.kernels._layouts import transpose_columns
from truchet.layout import Layout, make_layout

BAND = 2 * BLOCK_SIDE
"""So many neighbouring keys or columns are permuted among themselves."""
STRIP = TRANSPOSING_WARPS * BAND
"""So many columns of V are transposed at a time."""
WIDEST_SUM = 192
"""Four warpgroups start with 128 registers a thread, and ptxas fits each MMA into that many."""


def reorder_keys(x: tr.Tile) -> tr.Tile:
    """Along the last axis, makes neighbours of the four that a lane holds of an MMA's result."""
    return transpose_columns(x, BAND // BLOCK_SIDE, LANES_PER_ROW, run=COLUMNS_PER_LANE)


def swap_columns(x: tr.Tile) -> tr.Tile:
    """Exchanges columns 2t + 1 and 2t + 8 of each band. Doing so twice changes nothing."""
    bands = x.reshape(x.shape[0], -1, 2, LANES_PER_ROW, COLUMNS_PER_LANE)
    return bands.permute(0, 1, 4, 3, 2).reshape(*x.shape)


def spread_strip(keys: int) -> Layout:
    """A strip of V, as a transposing `ldmatrix` deals it out. Each warp has a band of columns."""
    down, right = 1, keys
    threads = Layout(
        (LANES_PER_ROW, BLOCK_SIDE, TRANSPOSING_WARPS), (2 * down, 2 * right, BAND * right)
    )
    values = Layout((2, 2, keys // BLOCK_SIDE), (right, down, BLOCK_SIDE * down))
    return make_layout(threads, values)


def transpose(source: tr.Tensor, target: tr.Tensor) -> None:
    keys, columns = map(int, source.shape)
    for first in range(0, columns, STRIP):
        strip = tr.load(source[:, first : first + STRIP], layout=spread_strip(keys))
        target[first : first + STRIP] = reorder_keys(swap_columns(strip).T)


class KeysAndValues:
    """The load role fills the `loaded_` rings. The MMAs read the others, which may be the same."""

    def __init__(self, batch: Batch, config: Config) -> None:
        x, stages, bn = config.operands, config.stages, config.bn
        self._is_transposed = x.pv == tr.e4m3
        self._is_widened = x.pv != batch.v.dtype
        self._p_dtype = x.pv
        self._warps = config.convert_warps

        keys = tr.ring(stages, k=tr.tile(x.qk, bn, x.d))
        if self._is_transposed:
            v_tile = tr.tile(x.pv, x.dv, bn)
        elif self._is_widened:
            v_tile = describe_widened(x.pv, bn, x.dv)
        else:
            v_tile = tr.tile(x.pv, bn, x.dv)
        values = tr.ring(stages, v=v_tile)
        self.loaded_keys = self.keys = keys
        self.loaded_values = self.values = values
        if self._is_widened:
            loaded_keys = tr.ring(config.loaded_stages, k=tr.tile(batch.k.dtype, bn, x.d))
            self.loaded_keys = loaded_keys
        if batch.v.dtype == tr.e4m3:
            loaded_values = tr.ring(config.loaded_stages, v=tr.tile(batch.v.dtype, bn, x.dv))
            self.loaded_values = loaded_values

    def convert_blocks(self, count: tr.Int) -> None:
        for _ in range(count):
            if self._is_widened:
                with self.loaded_keys.consume() as loaded, self.keys.produce() as ready:
                    widen(loaded.k, ready.k, warps=self._warps)
            with self.loaded_values.consume() as loaded, self.values.produce() as ready:
                if self._is_widened:
                    widen(loaded.v, ready.v, warps=self._warps)
                else:
                    transpose(loaded.v, ready.v)

    def round_weights(self, p: tr.Tile) -> tr.Tile:
        """P, for `add_values`. In e4m3 it is packed, or a loop would carry each byte by itself."""
        if self._is_transposed:
            return reorder_keys(p).to(tr.e4m3).bits(tr.u32)
        return p.to(self._p_dtype)

    def add_values(self, p: tr.Tile, stage: tr.Stage, acc: tr.Accumulator) -> None:
        if self._is_transposed:
            tr.mma(p.bits(tr.e4m3), stage.v.T, acc)
        elif self._is_widened and acc.shape[1] > WIDEST_SUM:
            tr.mma(p, stage.v[:, :WIDEST_SUM], acc[:, :WIDEST_SUM])
            tr.mma(p, stage.v[:, WIDEST_SUM:], acc[:, WIDEST_SUM:])
        else:
            tr.mma(p, stage.v, acc)

    def restore_columns(self, o: tr.Tile) -> tr.Tile:
        return swap_columns(o) if self._is_transposed else o
