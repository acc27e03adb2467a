"""L and M, from the operands that `by_channel.py` has decayed to their blocks' references."""

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS
from truchet.kernels._delta_net.channel_chunk import ChannelChunk
from truchet.kernels._delta_net.prepared import ERASE, QUERY


def score_chunk(chunk: ChannelChunk, is_steep: tr.Scalar | bool, warps: int) -> None:
    """A warp makes a row of blocks of both matrices. With eight warps, it has one matrix."""
    with tr.each_warp() as warp:
        if warps == BLOCKS:
            score_row(chunk, (QUERY, ERASE), warp, is_steep)
        elif warp < BLOCKS:
            score_row(chunk, (QUERY,), warp, is_steep)
        else:
            # So each of the SM's four schedulers has a long row and a short one.
            score_row(chunk, (ERASE,), warps - 1 - warp, is_steep)


def score_row(
    chunk: ChannelChunk, readers: tuple[int, ...], row: tr.Int, is_steep: tr.Scalar | bool
) -> None:
    """Goes from right to left, and so takes these operands back to the chunk's start."""
    dk = int(chunk.keys.shape[1])
    operands = chunk.operands.tiled(BLOCK, dk)

    def score(tiles: list[tr.Tile], column: tr.Int, *, is_diagonal: bool) -> list[tr.Tile]:
        """Returns the operands at the reference before."""
        k = tr.load(chunk.keys.tiled(BLOCK, dk)[column, 0].T)
        step = tr.load(chunk.steps[column])
        blocks = [tr.mma(x, k)[:] for x in tiles]
        for reader, block in zip(readers, blocks, strict=True):
            i, j = tr.coords(block)
            if reader == QUERY:
                chunk.store_scores(
                    tr.where(j <= i, block, 0) if is_diagonal else block, row, column
                )
            elif is_diagonal:
                chunk.diagonal[row] = chunk.apply_beta(tr.where(j < i, block, 0), row)
            else:
                tr.copy(chunk.apply_beta(block, row), chunk.select_below(row, column))
        return [x * step for x in tiles]

    tiles = [tr.load(operands[reader, row, 0]) for reader in readers]
    if not is_steep:
        tiles = score(tiles, row, is_diagonal=True)
    for column in reversed(range(row)):
        tiles = score(tiles, column, is_diagonal=False)
    for reader, x in zip(readers, tiles, strict=True):
        operands[reader, row, 0] = x
    if QUERY in readers:
        for column in range(row + 1, BLOCKS):
            chunk.scores.tiled(BLOCK, BLOCK)[row, column] = 0
