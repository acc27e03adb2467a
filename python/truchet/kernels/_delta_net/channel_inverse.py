"""T, from the blocks of L that `channel_scores.py` has made. The products are in tf32."""

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS
from truchet.kernels._delta_net.channel_chunk import ChannelChunk
from truchet.kernels._delta_net.terms import split_rounding


def invert_chunk(chunk: ChannelChunk, *, keeps_beta: bool = False) -> None:
    """Beta goes into T's columns, unless the caller `keeps_beta` apart."""
    with tr.each_warp(BLOCKS) as row:
        invert_block(chunk.diagonal[row])
    with tr.each_warp(BLOCKS) as column:
        invert_column(chunk, column, keeps_beta)


def invert_block(block: tr.Tensor) -> None:
    """Turns a block L into the inverse of I + L, by doubling the squares that are inverted.

    The inverse of [[A, 0], [F, H]] has -H^-1 F A^-1 in the place of F. The transpose is kept too,
    since that is how an MMA's result can be the right operand of the next.
    """
    lower = tr.load(block)
    i, j = tr.coords(lower)
    identity = (i == j).to(tr.f32)
    inverse = identity - tr.where(i ^ j == 1, lower, 0)
    transpose = identity - tr.where(i ^ j == 1, tr.load(block.T), 0)
    for half in 2, 4, 8:
        f = tr.where((i ^ j) // half == 1, lower, 0)
        product = tr.mma(transpose, f.T)[:]
        inverse, transpose = (
            inverse - tr.mma(inverse, product.T),
            transpose - tr.mma(product, inverse.T),
        )
    tr.copy(inverse, block)


def invert_column(chunk: ChannelChunk, column: tr.Int, keeps_beta: bool) -> None:
    """T[i, j] = -T[i, i] * (the sum of L[i, m] * T[m, j] for j <= m < i), with j this column.

    The blocks are transposed, so that each result is the left operand of the next product. Past
    the last row come those above the diagonal, whose products are dropped.
    """
    blocks = chunk.inverse.tiled(BLOCK, BLOCK)
    first = tr.load(chunk.diagonal[column].T)
    found = [first if keeps_beta else chunk.apply_beta(first, column)]
    for distance in range(1, BLOCKS):
        row = tr.min(column + distance, BLOCKS - 1)
        total = tr.accumulator(tr.f32, (BLOCK, BLOCK))
        for index, block in enumerate(found):
            tr.mma(block, chunk.select_below(row, tr.min(column + index, row - 1)).T, total)
        found.append(-tr.mma(total[:], chunk.diagonal[row].T))
    for distance, block in enumerate(found):
        row = column + distance
        terms = split_rounding(tr.where(row < BLOCKS, block, 0), blocks.dtype)
        for index, term in enumerate(terms):
            blocks[index, row % BLOCKS, column] = term.T
