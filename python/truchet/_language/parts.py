"""Takes parts of tiles, and joins them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from truchet._language.context import compute, current, show
from truchet._language.facts import Facts
from truchet._language.shapes import (
    ir_axis,
    resized,
    squeeze,
)
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Tile,
    TileMethods,
    bounds_of,
    check_axis,
    type_of,
)
from truchet._native.builder import Handle


def take(x: Tile, axis: int, part: range) -> Tile:
    """These indices of one axis."""
    extent, shape = x.shape[axis], resized(x.shape, axis, len(part))
    if part.step < 0 and len(part) > 1:
        forwards = take(x, axis, part[::-1])
        to, at = type_of(x.dtype, shape), ir_axis(shape, axis)
        return Tile(compute("truchet.flip", forwards, to=to, axis=at), x.dtype, shape, bounds_of(x))
    if len(part) == extent:
        return x
    at, to = ir_axis(x.shape, axis), type_of(x.dtype, shape)
    if len(part) == 1:
        handle = compute("truchet.pick", x, to=to, index=part.start, axis=at)
    elif part.step == 1:
        offsets = [part.start if other == at else 0 for other in range(len(squeeze(shape)))]
        handle = compute("truchet.extract", x, to=to, offsets=offsets)
    else:
        return _take_steps(x, axis, part)
    return Tile(handle, x.dtype, shape, bounds_of(x))


def _take_steps(x: Tile, axis: int, part: range) -> Tile:
    """Cuts the axis into groups as long as the step, and takes one element of each."""
    extent, span = x.shape[axis], len(part) * part.step
    if span > extent:
        return concat([take(x, axis, part[:-1]), take(x, axis, part[-1:])], axis)
    if extent % part.step:
        start = min(part.start, extent - span)
        window = take(x, axis, range(start, start + span))
        return _take_steps(window, axis, range(part.start - start, span, part.step))
    first, phase = divmod(part.start, part.step)
    groups = x.reshape(resized(x.shape, axis, extent // part.step, part.step))
    return groups[(*[slice(None)] * axis, slice(first, first + len(part)), phase)]


def concat(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    """Tiles of one type, side by side along an axis."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise Refusal(f"tr.concat needs a list of one or more tiles, not {show(tiles)}")
    for tile in tiles:
        if not isinstance(tile, TileMethods):
            raise Refusal(f"tr.concat joins tiles, not {show(tile)}")
    first, *_ = parts = [x._read() for x in tiles]
    axis = check_axis(axis, first)
    for x in parts:
        others_agree = resized(x.shape, axis, 1) == resized(first.shape, axis, 1)
        if x.dtype is not first.dtype or len(x.shape) != len(first.shape) or not others_agree:
            raise Refusal(f"cannot join {first!r} and {x!r} along axis {axis}")
    if len(parts) == 1:
        return cast(Tile, first)
    shape = resized(first.shape, axis, sum(x.shape[axis] for x in parts))
    at = ir_axis(shape, axis)

    def with_axis(x: Held) -> Handle:
        if x.shape[axis] > 1:
            return x._use()
        to = current().type(x.dtype._mlir, resized(squeeze(shape), at, 1))
        if squeeze(x.shape):
            return compute("truchet.broadcast", x, to=to, axis=at)
        return compute("truchet.splat", x, to=to)

    handles, to = [with_axis(x) for x in parts], type_of(first.dtype, shape)
    facts = Facts.between(min(x._facts.low for x in parts), max(x._facts.high for x in parts))
    return Tile(compute("truchet.concat", handles, to=to, axis=at), first.dtype, shape, facts)
