"""T = inverse(diag(1 / c) - N), for a strictly lower N, by single warps and in blocks of 16.

`library.invert_unit_lower` takes four warps, and goes through shared memory after each product.
In one launch the scan needs both the warps and that bandwidth.

N and T are each kept as two 16-bit terms, the second being what rounding took from the first.
T replaces N. A product of two such blocks is three MMAs.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS, CHUNK
from truchet.kernels._delta_net.terms import TERMS, Terms, split_rounding
from truchet.layout import Layout, make_layout

HALF = BLOCK // 2


def substitute(diagonal: tr.Tensor, square: tr.Tensor) -> None:
    """One warp makes all of T's diagonal blocks. A lane has a row in each half of one block.

    `diagonal` has N's diagonal blocks in f32, one below the other, with c on their diagonals.
    """
    with tr.each_warp():
        for first in HALF, 0:
            substitute_rows(diagonal, square, first)


def substitute_rows(diagonal: tr.Tensor, square: tr.Tensor, first: int) -> None:
    """Half the rows of each block, from this one."""
    by_block = diagonal.reshape(BLOCKS, BLOCK, BLOCK // HALF, HALF)
    pieces = square.reshape(TERMS, CHUNK * BLOCKS, BLOCK)
    in_every_lane = make_layout(Layout((HALF, BLOCKS), (0, 1)), Layout(HALF, BLOCKS))
    one_for_each_lane = make_layout(Layout((HALF, BLOCKS), (BLOCKS, 1)), Layout(1, 0))
    block, row = tr.coords(tr.zeros((BLOCKS, HALF)))

    # Column i is c[i] * (e[i] + the sum of column m * N[m, i] for m > i).
    width = first + HALF
    columns = [tr.zeros((BLOCKS, HALF)).with_layout(one_for_each_lane)] * width
    for i in reversed(range(width)):
        if i >= first:
            columns[i] = tr.where(first + row == i, 1, columns[i])
        for half in reversed(range(i // HALF + 1)):
            factors = tr.load(by_block[:, i, half], layout=in_every_lane)
            for j in reversed(range(half * HALF, min((half + 1) * HALF, i + 1))):
                product = columns[i] * factors[:, j % HALF][:, None]
                columns[j] = product if j == i else columns[j] + product
            # Without this, ptxas would load all the rows first, and spill them.
            tr.raw.sync("warp")

    rows = tr.concat([column[:, :, None] for column in columns], axis=2)
    places = (block * BLOCK + first + row) * BLOCKS + block
    for index, term in enumerate(split_rounding(rows, square.dtype)):
        pieces[index, places, :width] = term


def merge(square: tr.Tensor) -> None:
    """One warp makes T[i, j] = T[i, i] * (the sum of N[i, m] * T[m, j] for j <= m < i).

    The blocks are transposed, so that each result is the next product's left operand.
    """
    blocks = square.tiled(BLOCK, BLOCK)

    def load(i: int, j: int) -> Terms:
        return Terms(*(tr.load(blocks[index, i, j].T) for index in range(TERMS)))

    def multiply(a: Terms, b: Terms, total: tr.Accumulator) -> None:
        tr.mma(a.rounded, b.rounded, total)
        tr.mma(a.remainder, b.rounded, total)
        tr.mma(a.rounded, b.remainder, total)

    # No later column reads the blocks of N that this one replaces.
    with tr.each_warp():
        for j in range(BLOCKS - 1):
            newest = load(j, j)
            for i in range(j + 1, BLOCKS):
                total, product = (tr.accumulator(tr.f32, (BLOCK, BLOCK)) for _ in range(2))
                multiply(newest, load(i, i - 1), total)
                for m in range(j, i - 1):
                    multiply(load(m, j), load(i, m), total)
                multiply(split_rounding(total[:], square.dtype), load(i, i), product)
                newest = split_rounding(product[:], square.dtype)
                for index, term in enumerate(newest):
                    blocks[index, i, j] = term.T
