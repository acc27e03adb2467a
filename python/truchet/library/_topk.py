"""The few largest elements along an axis, as a mixture of experts routes by."""

import math
import numbers

import truchet as tr


def topk(x: tr.Tile, k: int, axis: int = -1) -> tuple[tr.Tile, tr.Tile]:
    """The `k` largest elements along an axis, largest first, and their i32 indices.

    Of equal elements the first wins, and NaN ranks above every number. Each of the `k` costs two
    reductions, so it suits a small `k`.
    """
    tr.require(isinstance(x, tr.Tile), f"topk needs a tile, not {x!r}")
    for name, number in ("k", k), ("axis", axis):
        is_static = isinstance(number, numbers.Integral)
        tr.require(is_static, f"topk's {name} must be a compile-time integer, not {number!r}")
    rank, axis, k = len(x.shape), int(axis), int(k)
    tr.require(-rank <= axis < rank, f"{x!r} has no axis {axis}")
    extent = x.shape[axis]
    tr.require(1 <= k <= extent, f"k must be from 1 to {extent}, the length of the axis, not {k}")

    shape = list(x.shape)
    shape[axis] = k
    values, indices = tr.zeros(shape, x.dtype), tr.zeros(shape, tr.i32)
    turns, places = tr.coords(shape)[axis], tr.coords(x)[axis]
    lowest = -math.inf if x.dtype.is_float else x.min(axis, keepdims=True)
    for turn in range(k):
        value = x.max(axis, keepdims=True)
        is_best = (x == value) | (x != x)
        index = tr.where(is_best, places, extent).min(axis, keepdims=True)
        values = tr.where(turns == turn, value, values)
        indices = tr.where(turns == turn, index, indices)
        # An element that is taken may still tie with the lowest, so it loses its place too.
        is_taken = places == index
        x, places = tr.where(is_taken, lowest, x), tr.where(is_taken, extent, places)
    return values, indices
