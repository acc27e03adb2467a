"""The sums of dK, to which every query adds.

They are f32, or for a result that does not depend on the order, 64-bit fixed point. Each key then
has a unit of its own, a power of two that a first launch derives from the largest term it can get.
"""

import math

import truchet as tr
from truchet.kernels._indexer.float_bits import FRACTION_BITS, INFINITY, MAGNITUDE, invert_power
from truchet.kernels._indexer.sizes import HEAD_DIM
from truchet.layout import Layout, make_layout

BLOCK = 128
"""The slots of a step."""
ROWS = 64
"""Those of one product for dK, which has half of a block."""
QUAD = 4
"""The lanes that share a row of a product. They take its columns in turn, a pair each."""

# The bits of the least and the greatest power of two whose inverses are normal numbers too.
LEAST_POWER = 1 << FRACTION_BITS
GREATEST_POWER = 253 << FRACTION_BITS


def get_product_layout() -> Layout:
    """That of a warpgroup's MMA result, in which a tile goes to shared memory by stmatrix."""
    # The strides of a layout count elements with the rows fastest.
    row = 1
    column = ROWS
    threads = Layout(shape=(QUAD, 8, 4), stride=(2 * column, row, 16 * row))
    values = Layout(shape=(2, 2, HEAD_DIM // 8), stride=(column, 8 * row, 8 * column))
    return make_layout(threads, values)


def load_rows(indices: tr.Tensor, n: tr.Int, keys: tr.Int) -> tr.Tile:
    """The rows of k for block `n` of a query's slots, with -1 for an empty slot."""
    rows = tr.load(indices.tiled(BLOCK)[n])
    is_valid = (rows >= 0) & (rows < rows.dtype(keys))
    is_slot = tr.arange(BLOCK) < indices.shape[0] - n * BLOCK
    return tr.where(is_valid & is_slot, rows.to(tr.i32), -1)


def get_factors(bounds: tr.Tile) -> tr.Tile:
    """What makes each key's terms less than 2, but for rounding."""
    return invert_power(tr.clamp(bounds, LEAST_POWER, GREATEST_POWER).bits(tr.f32))


class DkSums:
    """Workspaces, in which a key's columns are in an order of their own.

    The lanes that share a row of a product then add to neighbouring places: 16 bytes each, or one
    integer. `convert` undoes that order.
    """

    def __init__(self, k: tr.Tensor, indices: tr.Tensor, *, is_fixed_point: bool) -> None:
        self.indices = indices
        self.is_fixed_point = is_fixed_point
        self.values = tr.workspace(tr.i64 if is_fixed_point else tr.f32, *k.shape, zeroed=True)
        if is_fixed_point:
            self.bounds = tr.workspace(tr.i32, *k.shape[:2], zeroed=True)
            """The bits of a bound on the magnitude of each key's terms."""

    def find_bounds(self, q: tr.Tensor, w: tr.Tensor, grad: tr.Tensor) -> None:
        """The launch before the main one. A term is at most |grad| * sum(|w|) * max(|q|)."""
        batches, queries, heads, _ = q.shape
        keys = self.values.shape[1]
        work = tr.persistent((queries, batches))

        with tr.role("bound", warps=1):
            tr.launch_dependents()
            for t, b in work:
                q_max = tr.abs(tr.load(q[b, t]).to(tr.f32)).max()
                w_sum = tr.abs(tr.load(w[b, t, :heads]).to(tr.f32)).sum()
                wq_bound = q_max * w_sum
                for n in range(tr.cdiv(grad.shape[2], BLOCK)):
                    rows = load_rows(self.indices[b, t], n, keys)
                    bounds = tr.load(grad[b, t].tiled(BLOCK)[n]).to(tr.f32) * wq_bound
                    tr.atomic("max", self.bounds[b, rows], bounds.bits() & MAGNITUDE)

    def load_factors(self, b: tr.Int, rows: tr.Tile) -> tr.Tile:
        return get_factors(tr.load(self.bounds[b, rows]))

    def get_headroom(self) -> tr.Scalar:
        """A second factor. A key's sum stays below 2^63, even if every slot names that key."""
        queries = tr.f32(tr.max(self.indices.shape[1], 1))
        slots = tr.f32(tr.max(self.indices.shape[2], 1))
        return 2.0**59 * invert_power(queries * slots)

    def add(self, b: tr.Int, slot: tr.Stage, half: tr.Int, dk: tr.Tile) -> None:
        """Adds the product for half of the slots in a stage."""
        rows = tr.load(slot.rows.tiled(ROWS)[half])
        if self.is_fixed_point:
            dk = dk * tr.load(slot.factors.tiled(ROWS)[half])[:, None] * self.get_headroom()
            # The first columns of the lanes' pairs come together, and then the second.
            dk = dk.to(tr.i64).reshape(ROWS, -1, QUAD, 2).permute(0, 1, 3, 2)
        else:
            # Two of a lane's pairs come together.
            dk = dk.reshape(ROWS, -1, 2, QUAD, 2).permute(0, 1, 3, 2, 4)
        tr.atomic("add", self.values[b, rows], dk.reshape(ROWS, HEAD_DIM))

    def convert(self, dk: tr.Tensor, scale: tr.Float) -> None:
        """The launch after the main one."""
        batches, keys, _ = dk.shape
        n, b = tr.grid(tr.cdiv(keys, ROWS), batches)
        buffer = tr.shared(tr.tile(dk.dtype, ROWS, HEAD_DIM))

        with tr.role("convert", warps=4):
            x = tr.load(self.values[b].tiled(ROWS, HEAD_DIM)[n, 0]).to(tr.f32)
            if self.is_fixed_point:
                x = x.reshape(ROWS, -1, 2, QUAD).permute(0, 1, 3, 2).reshape(ROWS, HEAD_DIM)
                bounds = tr.load(self.bounds[b].tiled(ROWS)[n])
                # Integers cannot carry a term that was not finite, but its bound does.
                units = tr.where(bounds < INFINITY, invert_power(get_factors(bounds)), math.nan)
                x = x * invert_power(self.get_headroom()) * units[:, None]
            else:
                x = x.reshape(ROWS, -1, QUAD, 2, 2).permute(0, 1, 3, 2, 4).reshape(ROWS, HEAD_DIM)
            tr.copy((x.with_layout(get_product_layout()) * scale).to(dk.dtype), buffer)
            tr.copy(buffer, dk[b].tiled(ROWS, HEAD_DIM)[n, 0])
