"""P and dS in tensor memory, which two warpgroups make, each for half of the columns.

They are 16-bit operands that overwrite the f32 products S and dP. A warpgroup may overwrite only
columns that it has read itself, so an operand takes the first and the third quarter of that room.
"""

import truchet as tr


def describe_operand(dtype: tr.DType, product: tr.TileSpec) -> tr.TileSpec:
    """All the room of a product, in 16 bits."""
    rows, columns = product.shape
    return tr.tile(dtype, rows, 2 * columns)


def select_half(operand: tr.Tensor, half: tr.Int) -> tr.Tensor:
    """One warpgroup's part."""
    rows, columns = operand.shape
    return operand.tiled(rows, columns // 4)[0, 2 * half]


def mma_by_halves(a: tr.Tensor, b: tr.Tensor, acc: tr.Tensor, accumulate: bool | tr.Scalar) -> None:
    """`tr.mma`, where `a` is such an operand."""
    half = b.shape[0] // 2
    tr.mma(select_half(a, 0), b[:half], acc, accumulate=accumulate)
    tr.mma(select_half(a, 1), b[half:], acc)
