"""Reductions of tiles."""

from __future__ import annotations

from truchet._language import operators
from truchet._language.context import compute, current
from truchet._language.dtypes import i1
from truchet._language.shapes import (
    Axes,
    ir_axis,
    resized,
    spread,
)
from truchet._language.values import (
    Held,
    Scalar,
    Tile,
    bounds_of,
    check_axis,
    type_of,
    wrap,
)


def reduce(kind: str, x: Held, axis: Axes, keepdims: bool) -> Tile | Scalar:
    if x.dtype is not i1:
        operators.check_arithmetic(kind, x.dtype)
    asked = range(len(x.shape)) if axis is None else spread((axis,))
    axes = sorted({check_axis(each, x) for each in asked})
    handle, shape = x._use(), x.shape
    for each in reversed(axes):
        if shape[each] > 1:
            shape = resized(shape, each, 1)
            to, how = type_of(x.dtype, shape), current().enum("reduction", kind)
            handle = compute("truchet.reduce", handle, to=to, kind=how, axis=ir_axis(shape, each))
    kept = tuple(extent for i, extent in enumerate(shape) if keepdims or i not in axes)
    return wrap(handle, x.dtype, kept, None if kind == "sum" else bounds_of(x))
