"""The sums of dK, to which every query adds.

They are f32, or for a result that does not depend on the order, 64-bit fixed point. Each key then
has a unit of its own, a power of two that a first launch derives from the largest term it can get.
"""

import math

import truchet as tr
from truchet.kernels._indexer.backward_slots import BLOCK, Slots
from truchet.kernels._indexer.float_bits import FRACTION_BITS, INFINITY, MAGNITUDE, invert_power
from truchet.kernels._indexer.sizes import HeadTile
from truchet.layout import Layout, make_layout

ROWS = 64
"""Those of one product for dK, which has half of a block."""
QUAD = 4
"""The lanes that share a row of a product. They take its columns in turn, a pair each."""

# The bits of the least and the greatest power of two whose inverses are normal numbers too.
LEAST_POWER = 1 << FRACTION_BITS
GREATEST_POWER = 253 << FRACTION_BITS


def get_product_layout(columns: int) -> Layout:
    """That of a warpgroup's MMA result, in which a tile goes to shared memory by stmatrix."""
    # The strides of a layout count elements with the rows fastest.
    row = 1
    column = ROWS
    threads = Layout(shape=(QUAD, 8, 4), stride=(2 * column, row, 16 * row))
    values = Layout(shape=(2, 2, columns // 8), stride=(column, 8 * row, 8 * column))
    return make_layout(threads, values)


def get_factors(bounds: tr.Tile) -> tr.Tile:
    """What makes each key's terms less than 2, but for rounding."""
    return invert_power(tr.clamp(bounds, LEAST_POWER, GREATEST_POWER).bits(tr.f32))


class DkSums:
    """Workspaces, in which a key's columns are in an order of their own.

    The lanes that share a row of a product then add to neighbouring places: 16 bytes each, or one
    integer. `convert` undoes that order.
    """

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
        return get_factors(tr.load(self.bounds[b, rows]))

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
            # The first columns of the lanes' pairs come together, and then the second.
            dk = dk.to(tr.i64).reshape(ROWS, -1, QUAD, 2).permute(0, 1, 3, 2)
        else:
            # Two of a lane's pairs come together.
            dk = dk.reshape(ROWS, -1, 2, QUAD, 2).permute(0, 1, 3, 2, 4)
        sums = self.values[b, rows, strip * width : (strip + 1) * width]
        tr.atomic("add", sums, dk.reshape(ROWS, width))

    def convert(self, dk: tr.Tensor, scale: tr.Float) -> None:
        """The launch after the main one."""
        batches, keys, _ = dk.shape
        width = self.tile.strip
        n, b, strip = tr.grid(tr.cdiv(keys, ROWS), batches, self.tile.strips)
        buffer = tr.shared(tr.tile(dk.dtype, ROWS, width))

        with tr.role("convert", warps=4):
            x = tr.load(self.values[b].tiled(ROWS, width)[n, strip]).to(tr.f32)
            if self.is_fixed_point:
                x = x.reshape(ROWS, -1, 2, QUAD).permute(0, 1, 3, 2).reshape(ROWS, width)
                bounds = tr.load(self.bounds[b].tiled(ROWS)[n])
                # Integers cannot carry a term that was not finite, but its bound does.
                units = tr.where(bounds < INFINITY, invert_power(get_factors(bounds)), math.nan)
                x = x * invert_power(self.get_headroom()) * units[:, None]
            else:
                x = x.reshape(ROWS, -1, QUAD, 2, 2).permute(0, 1, 3, 2, 4).reshape(ROWS, width)
            tr.copy((x.with_layout(get_product_layout(width)) * scale).to(dk.dtype), buffer)
            tr.copy(buffer, dk[b].tiled(ROWS, width)[n, strip])
