"""Turns a matrix into narrow elements and the scales that multiply them.

A CTA reads a tile once, and finds its blocks' scales in registers. A scale for a whole row takes a
second pass, which has the row in cache, and one for the whole tensor takes a launch before.
"""

from typing import cast

import truchet as tr
from truchet.kernels._floats import MAGNITUDE
from truchet.kernels._hardware import SCALE_COLUMNS, SCALE_ROWS
from truchet.kernels._quantize.formats import Format, find_format
from truchet.kernels._targets import ALL_TARGETS
from truchet.layout import Layout

WARPS = 8
BLOCKED_BYTES = SCALE_ROWS * SCALE_COLUMNS
"""Of a tile of scales, as the tensor cores read them."""
BLOCKED_LANES = 32
"""Such a tile has its rows in this many lines, so that rows r, r + 32 and so on are neighbours."""
STAGING_PADDING = 64
"""The bytes between two such tiles in shared memory, so that each starts in another bank."""

EXAMPLE = {"x": "bf16[1,64,2048]", "data": "e4m3[1,64,2048]", "scales": "e8m0[1,64,64]"}


@tr.kernel(example=EXAMPLE, targets=ALL_TARGETS, dependent_launch=True)
def quantize(
    x: tr.Tensor,
    data: tr.Tensor,
    scales: tr.Tensor,
    global_scale: tr.Tensor | None = None,
    *,
    format: str | Format = "mxfp8",
    tile: tuple[int, int] = (8, 1024),
    blocked: bool = False,
    finds_global_scale: bool = True,
) -> None:
    """data[B,M,K] and scales[B,M/rows,K/columns], such that their product is about x[B,M,K]

    If `blocked`, the scales are [B,M/128,K/columns/4,512]. A scale for the whole tensor has no
    modes, and neither has `global_scale`, which is written if `finds_global_scale` and else read.
    `format` is one of the names that `ops.quantize` takes.
    """
    format = find_format(format)
    tr.require_shape(x, (None, None, None))
    batches, rows, columns = x.shape
    tr.require_shape(data, (batches, rows, columns // 2 if format.data is tr.u8 else columns))
    tr.require_shape(scales, get_scales_shape(x.shape, format, blocked))
    tr.require_shape(global_scale, ())
    assert (global_scale is not None) == format.has_global_scale, "only nvfp4 has a global scale"
    assert tile[0] % (format.rows or 1) == tile[1] % (format.columns or 1) == 0, (
        "a tile must hold whole blocks"
    )
    assert tile[0] == SCALE_ROWS or not blocked, "blocked scales need tiles of 128 rows"
    inputs = x.tiled(*tile)
    outputs = data.tiled(tile[0], tile[1] // 2 if format.data is tr.u8 else tile[1])

    if format.rows is None:
        largest = tr.workspace(tr.i32, 1, zeroed=True)
        tr.launches(
            lambda: find_largest(inputs, largest),
            lambda: scale_tensor(inputs, outputs, scales, largest, format),
        )
    elif format.columns is None:
        scale_rows(inputs, outputs, scales, format)
    elif global_scale is not None and finds_global_scale:
        largest = tr.workspace(tr.i32, 1, zeroed=True)
        tr.launches(
            lambda: find_largest(inputs, largest),
            lambda: scale_blocks(inputs, outputs, scales, format, global_scale, largest),
        )
    else:
        scale_blocks(inputs, outputs, scales, format, global_scale)


def get_scales_shape(
    shape: tuple[tr.Int, ...], format: Format, blocked: bool
) -> tuple[tr.Int, ...]:
    """Those of an `x` of this shape."""
    if format.rows is None:
        return ()
    batches, rows, columns = shape
    blocks = 1 if format.columns is None else tr.cdiv(columns, format.columns)
    if not blocked:
        return batches, tr.cdiv(rows, format.rows), blocks
    tiles = tr.cdiv(rows, SCALE_ROWS), tr.cdiv(blocks, SCALE_COLUMNS)
    return batches, *tiles, BLOCKED_BYTES


def launch_each(*extents: tr.Int) -> tuple[tr.Scalar, ...]:
    """Launches a CTA for each position, with the last axis fastest, and at least one."""
    count: tr.Int = 1
    for extent in extents:
        count *= extent
    rest = tr.grid(tr.max(count, 1))
    position = []
    for extent in reversed(extents[1:]):
        rest, index = divmod(rest, tr.max(extent, 1))
        position.append(index)
    return rest, *reversed(position)


def is_first(place: tuple[tr.Scalar, ...]) -> tr.Scalar:
    batch, m, n = place
    return batch | m | n == 0


def find_largest(inputs: tr.Tiled, largest: tr.Tensor) -> None:
    """The bits of magnitudes are in their order, with NaN on top."""
    work = tr.persistent(inputs.grid[::-1], group=1)
    with tr.role("find", warps=2 * WARPS):
        magnitudes = tr.zeros(inputs.tile.shape, inputs.dtype)
        for n, m, batch in work:
            magnitudes = tr.max(magnitudes, abs(tr.load(inputs[batch, m, n])))
        tr.atomic("max", largest[0], magnitudes.max().to(tr.f32).bits() & MAGNITUDE)


def scale_tensor(
    inputs: tr.Tiled, outputs: tr.Tiled, scales: tr.Tensor, largest: tr.Tensor, format: Format
) -> None:
    place = launch_each(*inputs.grid)
    with tr.role("scale", warps=WARPS):
        x = tr.load(inputs[place])
        scale = format.find_scale(tr.load(largest[0]).bits(tr.f32))
        outputs[place] = format.encode(x.to(tr.f32) * format.invert(scale))
        if is_first(place):
            tr.copy(scale, scales)


def scale_rows(inputs: tr.Tiled, outputs: tr.Tiled, scales: tr.Tensor, format: Format) -> None:
    batches, row_tiles, steps = inputs.grid
    batch, m = launch_each(batches, row_tiles)
    with tr.role("scale", warps=WARPS):
        magnitudes = tr.zeros(inputs.tile.shape, inputs.dtype)
        for n in range(steps):
            magnitudes = tr.max(magnitudes, abs(tr.load(inputs[batch, m, n])))
        scale = format.find_scale(magnitudes.max(1, keepdims=True).to(tr.f32))
        scales.tiled(*scale.shape)[batch, m, 0] = scale
        factor = format.invert(scale)
        for n in range(steps):
            outputs[batch, m, n] = format.encode(tr.load(inputs[batch, m, n]).to(tr.f32) * factor)


def scale_blocks(
    inputs: tr.Tiled,
    outputs: tr.Tiled,
    scales: tr.Tensor,
    format: Format,
    global_scale: tr.Tensor | None,
    largest: tr.Tensor | None = None,
) -> None:
    """With `largest`, which is the tensor's magnitude, it writes `global_scale`."""
    assert format.rows is not None and format.columns is not None
    rows, columns = inputs.tile.shape
    place = launch_each(*inputs.grid)
    is_blocked = len(scales.shape) > len(inputs.shape)
    staging = make_staging(columns // format.columns, scales.dtype) if is_blocked else None
    with tr.role("scale", warps=WARPS):
        # Nothing uses this before the tile's load has started, so the two waits overlap.
        known = global_scale if largest is None else largest[0]
        outer = 1.0 if known is None else tr.load(known)
        x = tr.load(inputs[place])
        x = x.reshape(-1, format.rows, columns // format.columns, format.columns)
        if global_scale is not None and largest is not None:
            outer = format.find_global_scale(cast(tr.Tile, outer).bits(tr.f32))
            if is_first(place):
                tr.copy(outer, global_scale)

        scale = format.find_scale(abs(x).max((1, 3)).to(tr.f32), outer)
        scaled = x.to(tr.f32) * format.invert(scale, outer)[:, None, :, None]
        outputs[place] = format.encode(scaled.reshape(rows, columns))
        if staging is None:
            scales.tiled(*scale.shape)[place] = scale
        else:
            _, m, n = place
            row, block = tr.coords(scale)
            is_row = m * rows + row < inputs.shape[1]
            is_block = n * columns + block * format.columns < inputs.shape[2]
            # The least e8m0, which is nearest to zero, has the bits of zero too.
            tr.copy(to_blocked(tr.where(is_row & is_block, scale, 0)), staging)
            scales.tiled(*staging.shape)[(*place, 0)] = tr.load(staging)


def make_staging(blocks: int, dtype: tr.DType) -> tr.Tensor:
    """Gathers tiles of scales, which then leave in whole sectors."""
    shape = blocks // SCALE_COLUMNS, BLOCKED_BYTES
    return tr.shared(
        tr.tile(dtype, shape).with_layout(Layout(shape, (BLOCKED_BYTES + STAGING_PADDING, 1)))
    )


def to_blocked(scales: tr.Tile) -> tr.Tile:
    """A row for each tile of scales, in the tensor cores' order."""
    digits = scales.reshape(SCALE_ROWS // BLOCKED_LANES, BLOCKED_LANES, -1, SCALE_COLUMNS)
    return digits.permute(2, 1, 0, 3).reshape(-1, BLOCKED_BYTES)
