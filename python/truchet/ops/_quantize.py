"""The host side of the quantizers."""

import dataclasses
import itertools
import math
from typing import cast

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT, TensorInfo
from truchet._language import dtypes
from truchet._native import runtime
from truchet.kernels._hardware import SCALE_COLUMNS, SCALE_ROWS
from truchet.kernels._quantize.formats import FORMATS, Format
from truchet.kernels._quantize.quantize import get_scales_shape
from truchet.kernels._sizes import ceil_power_of_two
from truchet.ops import _views
from truchet.ops._arguments import check_dtype, check_tensor, get_index
from truchet.ops._matmul_operands import View

_GROUP_SIZES = (32, 64, 128)
_SQUARE = 128
"""The side of a tile that holds a block of any format, or a tile of blocked scales."""
_TILE_ELEMENTS = 8192
"""Four loads of 16 bytes in each thread, for 16-bit elements."""
_WIDEST = 1024
_SECTOR_ROWS = 16
"""So many 16-bit elements fill a sector, where the rows are the contiguous mode."""


def choose_format(
    name: object, dtype: str, blocked: bool, out_dtype: object, group_size: object
) -> Format:
    """For an input of `dtype`. It checks that the options suit the format."""
    if not isinstance(name, str) or name not in FORMATS:
        raise ValueError(f"argument 'format' is {name!r}, but must be one of {', '.join(FORMATS)}")
    check_dtype(dtype, "x", ("f16", "bf16", "f32"))
    format = FORMATS[name]
    if blocked and format.scales.bits != dtypes.u8.bits:
        raise ValueError(f"argument 'blocked' is for mxfp8, mxfp4 and nvfp4, not for {name}")
    if out_dtype is not None:
        if format.data is not dtypes.e4m3:
            raise ValueError(f"argument 'out_dtype' is for the formats of fp8, not for {name}")
        data = _arrays.get_dtype_name(out_dtype, "out_dtype")
        check_dtype(data, "out_dtype", ("e4m3", "e5m2"))
        format = dataclasses.replace(format, data=dtypes.BY_NAME[data])
    if group_size is not None:
        if name != "int4":
            raise ValueError(f"argument 'group_size' is for int4, not for {name}")
        if (size := get_index(group_size, "group_size")) not in _GROUP_SIZES:
            raise ValueError(f"argument 'group_size' is {size}, but must be one of {_GROUP_SIZES}")
        format = dataclasses.replace(format, columns=size)
    if name == "int4" and dtype == "f16":
        format = dataclasses.replace(format, scales=dtypes.f16)
    return format


def is_transposed(shape: tuple[int, ...], axis: object) -> bool:
    """Whether K, which is `axis`, comes before the rows."""
    rank = len(shape)
    if rank < 2:
        raise ValueError(f"argument 'x' has shape {shape}, but must have at least two modes")
    if (mode := get_index(axis, "axis")) not in (-2, -1, rank - 2, rank - 1):
        raise ValueError(f"argument 'axis' is {mode}, but must be one of the last two modes")
    return mode in (-2, rank - 2)


def allocate(
    x: ArrayT, shape: tuple[int, ...], format: Format, blocked: bool
) -> tuple[ArrayT, ArrayT]:
    """The data and the scales of an `x` of this shape, which has K last."""
    *batch, rows, columns = shape
    is_packed = format.data in (dtypes.e2m1, dtypes.u8)
    if is_packed and columns % 2:
        raise ValueError(
            f"argument 'x' has {columns} elements along the axis, but two share a byte, "
            "so that must be even"
        )
    stored = columns // 2 if format.data is dtypes.u8 else columns
    data = _arrays.empty((*batch, rows, stored), format.data.name, x)
    extents: tuple[int, ...] = ()
    if format.rows is not None:
        blocks = 1 if format.columns is None else -(-columns // format.columns)
        if blocked:
            size = -(-rows // SCALE_ROWS) * SCALE_ROWS * -(-blocks // SCALE_COLUMNS)
            extents = (*batch, size * SCALE_COLUMNS)
        else:
            extents = (*batch, -(-rows // format.rows), blocks)
    return data, _arrays.empty(extents, format.scales.name, x)


def _choose_tile(format: Format, columns: int, is_across: bool, blocked: bool) -> tuple[int, int]:
    """`is_across` says that K is not the contiguous mode."""
    if blocked or format.rows not in (1, None):
        return _SQUARE, _SQUARE
    if is_across:
        # Where a CTA takes all of K, fewer rows leave more CTAs.
        rows = _SECTOR_ROWS if format.columns is None else 2 * _SECTOR_ROWS
        return rows, _TILE_ELEMENTS // rows
    # With more rows to a CTA, those being read twice would not stay in the cache.
    widest = _TILE_ELEMENTS if format.columns is None else _WIDEST
    width = min(max(ceil_power_of_two(columns), _SQUARE), widest)
    return _TILE_ELEMENTS // width, width


def _merge_batch(info: TensorInfo) -> tuple[int, int]:
    """The extent and the stride of one mode that runs through all but the last two."""
    modes = [(n, s) for n, s in zip(info.shape[:-2], info.strides, strict=False) if n != 1]
    if 0 not in info.shape and any(
        s != n * step for (_, s), (n, step) in itertools.pairwise(modes)
    ):
        raise ValueError(
            f"argument 'x' has the strides {info.strides}, but its modes before the last two must "
            "follow one another in memory"
        )
    return math.prod(info.shape[:-2]), modes[-1][1] if modes else 0


def _view_dense(tensor: object, shape: tuple[int, ...]) -> runtime.Strided:
    return View.dense(shape).of(tensor)


def quantize(
    x: ArrayT,
    format: str,
    *,
    axis: int = -1,
    blocked: bool = False,
    out_dtype: object = None,
    group_size: int | None = None,
    global_scale: Array | None = None,
) -> tuple[ArrayT, ...]:
    """Returns `(data, scales)` as `matmul` takes them, where `data * scales` is about `x`.

    For "nvfp4" a third result, an f32 without modes, multiplies the scales.

    Args:
        x: `[..., M, K]` in f16, bf16 or f32, with any strides in the last two modes.
        format: "fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "mxfp8", "mxfp4", "nvfp4" or
            "int4".
        axis: The mode K, along which the blocks lie and the data is contiguous: -1, or -2 for
            the `[K, N]` of a product's second operand.
        blocked: Whether the scales of "mxfp8", "mxfp4" or "nvfp4" come in the tensor cores'
            layout, as one padded run for each matrix.
        out_dtype: e4m3 or e5m2, for the formats of fp8. By default e4m3.
        group_size: How many elements of "int4" share a scale: 32, 64 or, by default, 128.
        global_scale: For "nvfp4", a known third result, which saves a pass over `x`.
    """
    info = _arrays.describe(x, "x")
    chosen = choose_format(format, info.dtype, blocked, out_dtype, group_size)
    transposed = is_transposed(info.shape, axis)
    order = (-1, -2) if transposed else (-2, -1)
    rows, columns = (info.shape[mode] for mode in order)
    row_stride, column_stride = (info.strides[mode] for mode in order)
    batches, batch_stride = _merge_batch(info)
    outer = cast("ArrayT | None", global_scale)
    if global_scale is not None:
        if not chosen.has_global_scale:
            raise ValueError(f"argument 'global_scale' is for nvfp4, not for {format}")
        check_tensor(global_scale, "global_scale", ("f32",), (), info)
    elif chosen.has_global_scale:
        outer = _arrays.empty((), "f32", x)

    data, scales = allocate(x, (*info.shape[:-2], rows, columns), chosen, blocked)
    shape = batches, rows, columns
    kernels.quantize(
        runtime.Strided(x, shape, (batch_stride, row_stride, column_stride)),
        _view_dense(data, (batches, rows, columns // 2 if chosen.data is dtypes.u8 else columns)),
        _view_dense(scales, tuple(map(int, get_scales_shape(shape, chosen, blocked)))),
        outer,
        format=chosen,
        tile=_choose_tile(chosen, columns, row_stride == 1 != column_stride, blocked),
        blocked=bool(blocked),
        finds_global_scale=global_scale is None,
    )
    results = orient(data, scales, chosen, blocked, transposed)
    return results if outer is None else (*results, outer)


def orient(
    data: ArrayT, scales: ArrayT, format: Format, blocked: bool, transposed: bool
) -> tuple[ArrayT, ArrayT]:
    """Puts the modes of what `allocate` gave in the order of `x`."""
    if not transposed:
        return data, scales
    has_modes = format.rows is not None and not blocked
    turned = _views.transpose(data), _views.transpose(scales) if has_modes else scales
    return cast(tuple[ArrayT, ArrayT], turned)
