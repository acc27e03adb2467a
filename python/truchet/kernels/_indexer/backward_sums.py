"""The sums of dK, to which every query adds.

They are kept as `_key_sums.py` describes. For fixed point, a first launch bounds each key's terms.
"""

import truchet as tr
from truchet.kernels._floats import MAGNITUDE, invert_power
from truchet.kernels._hardware import (
    BLOCK_SIDE,
    COLUMNS_PER_LANE,
    LANES_PER_ROW,
    WARP_ROWS,
    WARPGROUP_ROWS,
    WARPGROUP_WARPS,
)
from truchet.kernels._indexer.backward_slots import BLOCK, Slots
from truchet.kernels._indexer.sizes import HeadTile
from truchet.kernels._key_sums import (
    find_factors,
    find_units,
    from_float_order,
    from_integer_order,
    to_float_order,
    to_integer_order,
)
from truchet.layout import Layout, make_layout

ROWS = WARPGROUP_ROWS
"""Those of one product for dK, which has half of a block."""


def get_product_layout(columns: int) -> Layout:
    """That of a warpgroup's MMA result, in which a tile goes to shared memory by stmatrix."""
    # The strides of a layout count elements with the rows fastest.
    row = 1
    column = ROWS
    threads = Layout(
        shape=(LANES_PER_ROW, BLOCK_SIDE, WARPGROUP_WARPS),
        stride=(COLUMNS_PER_LANE * column, row, WARP_ROWS * row),
    )
    values = Layout(
        shape=(COLUMNS_PER_LANE, WARP_ROWS // BLOCK_SIDE, columns // BLOCK_SIDE),
        stride=(column, BLOCK_SIDE * row, BLOCK_SIDE * column),
    )
    return make_layout(threads, values)


class DkSums:
    """Workspaces, whose order of the columns `convert` undoes."""

    def __init__(
        self, k: tr.Tensor, grad: tr.Tensor, tile: HeadTile, *, is_fixed_point: bool
    ) -> None:
        self.grad = grad
        self.tile = tile
        self.is_fixed_point = is_fixed_point
        dtype = tr.i64 if is_fixed_point else tr.f32
        self.values = tr.workspace(dtype, *k.shape[:2], tile.depth, zeroed=True)
        if is_fixed_point:
            self.bounds = tr.workspace(tr.i32, *k.shape[:2], zeroed=True)
            """The bits of a bound on the magnitude of each key's terms."""

    def find_bounds(self, q: tr.Tensor, w: tr.Tensor, slots: Slots) -> None:
        """The launch before the main one. A term is at most |grad| * sum(|w|) * max(|q|)."""
        batches, queries, _, _ = q.shape
        heads, depth = self.tile
        work = tr.persistent((queries, batches))

        with tr.role("bound", warps=1):
            tr.launch_dependents()
            for t, b in work:
                q_max = tr.abs(tr.load(q[b, t].tiled(heads, depth)[0, 0]).to(tr.f32)).max()
                w_sum = tr.abs(tr.load(w[b, t].tiled(heads)[0]).to(tr.f32)).sum()
                wq_bound = q_max * w_sum
                for n in range(*slots.find_blocks(b, t)):
                    rows = slots.load_rows(b, t, n)
                    bounds = tr.load(self.grad[b, t].tiled(BLOCK)[n]).to(tr.f32) * wq_bound
                    tr.atomic("max", self.bounds[b, rows], bounds.bits() & MAGNITUDE)

    def load_factors(self, b: tr.Int, rows: tr.Tile) -> tr.Tile:
        return find_factors(tr.load(self.bounds[b, rows]))

    def get_headroom(self) -> tr.Scalar:
        """A second factor. A key's sum stays below 2^63, even if every slot names that key."""
        queries = tr.f32(tr.max(self.grad.shape[1], 1))
        slots = tr.f32(tr.max(self.grad.shape[2], 1))
        return 2.0**59 * invert_power(queries * slots)

    def add(self, b: tr.Int, slot: tr.Stage, half: tr.Int, strip: int, dk: tr.Tile) -> None:
        """Adds the product for half of the slots in a stage, and for one strip of the channels."""
        width = self.tile.strip
        rows = tr.load(slot.rows.tiled(ROWS)[half])
        if self.is_fixed_point:
            dk = dk * tr.load(slot.factors.tiled(ROWS)[half])[:, None] * self.get_headroom()
            dk = to_integer_order(dk.to(tr.i64))
        else:
            dk = to_float_order(dk)
        tr.atomic("add", self.values[b, rows, strip * width : (strip + 1) * width], dk)

    def convert(self, dk: tr.Tensor, scale: tr.Float) -> None:
        """The launch after the main one."""
        batches, keys, _ = dk.shape
        width = self.tile.strip
        n, b, strip = tr.grid(tr.cdiv(keys, ROWS), batches, self.tile.strips)
        buffer = tr.shared(tr.tile(dk.dtype, ROWS, width))

        with tr.role("convert", warps=4):
            x = tr.load(self.values[b].tiled(ROWS, width)[n, strip]).to(tr.f32)
            if self.is_fixed_point:
                x = from_integer_order(x)
                units = find_units(tr.load(self.bounds[b].tiled(ROWS)[n]))
                x = x * invert_power(self.get_headroom()) * units[:, None]
            else:
                x = from_float_order(x)
            tr.copy((x.with_layout(get_product_layout(width)) * scale).to(dk.dtype), buffer)
            tr.copy(buffer, dk[b].tiled(ROWS, width)[n, strip])
