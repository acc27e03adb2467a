"""The layouts, and the reorderings of a tile, that several kernels use."""

import truchet as tr
from truchet.layout import Layout


def cut_columns(rows: int, columns: int, width: int) -> Layout:
    """Strips of so many columns, each row-major, one after another."""
    return Layout((rows, (width, columns // width)), (width, (1, rows * width)))


def transpose_columns(x: tr.Tile, outer: int, inner: int, *, run: int = 1) -> tr.Tile:
    """Takes each row as matrices [outer, inner] of short runs, and transposes those."""
    rows, columns = x.shape
    return x.reshape(rows, -1, outer, inner, run).permute(0, 1, 3, 2, 4).reshape(rows, columns)


def unpack_heads(tile: tr.Tensor, heads: int) -> tr.Tensor:
    """The [queries, heads, D] of a tile whose rows go through the heads fastest (GQA packing)."""
    rows, d = map(int, tile.shape)
    return tile.compose(Layout(shape=(rows // heads, heads, d), stride=(heads, 1, rows)))
