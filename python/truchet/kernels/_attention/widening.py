"""Widens a block of e4m3 in shared memory to 16 bits, for an MMA to read."""

import math

import truchet as tr
from truchet.kernels._hardware import (
    OPERAND_BYTES,
    SWIZZLE_COLUMNS,
    SWIZZLE_ROWS,
    VECTOR_OF_16_BITS,
    WARP_LANES,
)
from truchet.kernels._layouts import cut_columns
from truchet.layout import Layout, make_layout

WIDENED_COLUMNS = 64
"""So many are widened at a time, as few registers allow."""


def spread_rows(warps: int, columns: int) -> Layout:
    """Each eight lanes take one vector of eight rows, which any swizzle puts in different banks."""
    down, right = 1, warps * SWIZZLE_ROWS
    vector = VECTOR_OF_16_BITS
    across = WARP_LANES // SWIZZLE_ROWS
    threads = Layout((SWIZZLE_ROWS, across, warps), (down, vector * right, SWIZZLE_ROWS * down))
    values = Layout((vector, columns // (across * vector)), (right, across * vector * right))
    return make_layout(threads, values)


def describe_widened(dtype: tr.DType, keys: int, columns: int) -> tr.TileSpec:
    """A block of V in the layout that TMA would give it. The compiler's would be transposed."""
    strip = math.gcd(columns, SWIZZLE_COLUMNS)
    layout = cut_columns(keys, columns, strip)
    return tr.tile(dtype, keys, columns).with_layout(layout, swizzle=strip * OPERAND_BYTES)


def widen(source: tr.Tensor, target: tr.Tensor, *, warps: int) -> None:
    """Loads a piece ahead, since ptxas moves no load above a store that might overlap it."""
    keys, columns = map(int, source.shape)
    rows = warps * SWIZZLE_ROWS
    pieces = [
        (slice(row, row + rows), slice(first, min(first + WIDENED_COLUMNS, columns)))
        for row in range(0, keys, rows)
        for first in range(0, columns, WIDENED_COLUMNS)
    ]

    def load(n: int) -> tr.Tile:
        view = source[pieces[n]]
        return tr.load(view, layout=spread_rows(warps, int(view.shape[1])))

    following = load(0)
    for n, piece in enumerate(pieces):
        current = following
        if n + 1 < len(pieces):
            following = load(n + 1)
        target[piece] = current.to(target.dtype)
