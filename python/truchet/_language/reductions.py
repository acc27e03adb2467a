"""Reductions and scans of tiles, by the built-in operations."""

from __future__ import annotations

import math
from typing import cast

from truchet._language import operators
from truchet._language.context import compute, current
from truchet._language.dtypes import f32, i1, i32
from truchet._language.facts import Facts
from truchet._language.shapes import (
    Axes,
    Shape,
    ir_axis,
    resized,
    spread,
)
from truchet._language.values import (
    Held,
    Scalar,
    Tile,
    apply,
    bounds_of,
    check_axis,
    constant,
    type_of,
    wrap,
)


def check_axes(axis: Axes, x: Held) -> list[int]:
    """The axes to reduce, in order."""
    asked = range(len(x.shape)) if axis is None else spread((axis,))
    return sorted({check_axis(each, x) for each in asked})


def get_reduced_shape(shape: Shape, axes: list[int], keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def _is_byte(x: Held) -> bool:
    """Whether `x` holds integers that the device can only combine in a wider type."""
    return x.dtype.bits == 8 and not x.dtype.is_float


def reduce(kind: str, x: Held, axis: Axes, keepdims: bool) -> Tile | Scalar:
    if x.dtype is not i1:
        operators.check_arithmetic(kind, x.dtype)
    if _is_byte(x):
        return reduce(kind, operators.convert(x, i32), axis, keepdims).to(x.dtype)
    axes = check_axes(axis, x)
    name = "u" + kind if x.dtype._is_unsigned and kind != "sum" else kind
    handle, shape = x._use(), x.shape
    for each in reversed(axes):
        if shape[each] > 1:
            shape = resized(shape, each, 1)
            to, how = type_of(x.dtype, shape), current().enum("reduction", name)
            handle = compute("truchet.reduce", handle, to=to, kind=how, axis=ir_axis(shape, each))
    kept = get_reduced_shape(shape, axes, keepdims)
    return wrap(handle, x.dtype, kept, None if kind == "sum" else bounds_of(x))


def cumsum(x: Held, axis: int) -> Tile:
    x, axis = operators.convert(x, i32) if x.dtype is i1 else x, check_axis(axis, x)
    operators.check_arithmetic("cumsum", x.dtype)
    if x.shape[axis] == 1:
        return cast(Tile, x)
    if _is_byte(x):
        return cumsum(operators.convert(x, i32), axis).to(x.dtype)
    return cast(Tile, apply("truchet.cumsum", x.dtype, x, axis=ir_axis(x.shape, axis)))


def _make_places(shape: Shape, axis: int) -> Held:
    """The index along one axis, in a tile that broadcasts to `shape`."""
    if shape[axis] == 1:
        return constant(0, i32)
    line = tuple(extent if other == axis else 1 for other, extent in enumerate(shape))
    handle = compute("truchet.iota", to=type_of(i32, line))
    return wrap(handle, i32, line, Facts.between(0, shape[axis] - 1))


def find_extreme(kind: str, x: Held, axis: int | None, keepdims: bool) -> Tile | Scalar:
    """The first index at which `x` has its "max" or its "min".

    Two plain reductions take fewer instructions than one of pairs, and the second is of integers,
    which a warp reduces in one.
    """
    axes = check_axes(axis if axis is None else check_axis(axis, x), x)
    if x.dtype.bits <= 8:
        x = operators.convert(x, f32 if x.dtype.is_float else i32)
    is_extreme = operators.compare("==", x, reduce(kind, x, tuple(axes), keepdims=True))
    if x.dtype.is_float:
        # If there is a NaN, it is the extreme, and nothing equals that.
        is_extreme = is_extreme | operators.compare("!=", x, x)
    place = _make_places(x.shape, axes[0])
    for each in axes[1:]:
        place = place * x.shape[each] + _make_places(x.shape, each)
    last = math.prod(x.shape[each] for each in axes) - 1
    return reduce("min", operators.select(is_extreme, place, last), tuple(axes), keepdims)
