"""Shapes, axes and subscripts, which tiles and views check alike."""

from __future__ import annotations

import itertools
from typing import Any

from truchet._language.context import Value, show, static_int
from truchet._language.source import Refusal
from truchet._run_time_layout import RunTimeLayout
from truchet.layout import Layout, _ThreadValueLayout

Shape = tuple[int, ...]
TileLayout = Layout | str | _ThreadValueLayout
Axes = int | tuple[int, ...] | None


def squeeze(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def ir_axis(shape: Shape, axis: int) -> int:
    return len(squeeze(shape[:axis]))


def spread(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lets a function take `f(1, 2)` and `f((1, 2))` alike."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], tuple | list) else items


def check_order(order: tuple[Any, ...], rank: int) -> list[int]:
    axes = [static_int(axis, "an axis") for axis in spread(order)]
    if sorted(axes) != list(range(rank)):
        raise Refusal(f"{axes} is not an order of {rank} axes")
    return axes


def check_tile_layout(layout: object, shape: Shape) -> Layout:
    """The thread-value layout of a tile of this shape."""
    if not isinstance(layout, _ThreadValueLayout):
        return check_layout(layout)
    try:
        return layout._repeat(shape)
    except ValueError as error:
        raise Refusal(str(error)) from None


def check_layout(layout: object) -> Layout:
    """A layout that must be known at compile time."""
    if isinstance(layout, RunTimeLayout):
        raise Refusal(f"the layout {layout} has run-time values, which only a global view can take")
    if not isinstance(layout, Layout | str):
        raise Refusal(f"expected a truchet.layout.Layout or its text, not {show(layout)}")
    return Layout.parse(layout) if isinstance(layout, str) else layout


def expand_key(key: Any, rank: int) -> list[Any]:
    """The items of a subscript, with a slice for each axis that it leaves out."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        # These would pass for integers, but NumPy gives them an axis.
        if isinstance(item, bool):
            raise Refusal(f"{item} is a mask to NumPy, not an index; convert it with int()")
        if not isinstance(item, Value) and getattr(item, "ndim", None):
            raise Refusal("an array of the host cannot be an index; use an integer or a tile")
    given = sum(item is not None and item is not ... for item in items)
    dots = [i for i, item in enumerate(items) if item is ...]
    if given > rank:
        raise Refusal(f"{given} indices are too many for {rank} {'axis' if rank == 1 else 'axes'}")
    if len(dots) > 1:
        raise Refusal("a subscript may hold only one ellipsis")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (rank - given)
    return items


def static_part(item: Any, extent: int) -> range:
    def bound(value: Any, default: int, most: int) -> int:
        if value is None:
            return default
        number = static_int(value, f"an index into a tile's axis of {extent}", -extent, most)
        return number + extent if number < 0 else number

    if not isinstance(item, slice):
        position = bound(item, 0, extent - 1)
        return range(position, position + 1)
    step = 1 if item.step is None else static_int(item.step, "a step", -(2**31))
    if step == 0:
        raise Refusal("a step cannot be zero")
    first, end = (0, extent) if step > 0 else (extent - 1, -1)
    start, stop = bound(item.start, first, extent), bound(item.stop, end, extent)
    if not (part := range(start if step > 0 else min(start, first), stop, step)):
        raise Refusal(f"the slice {start}:{stop} is empty")
    return part


def resized(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(set(extents) - {1}) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes if shape)
            raise Refusal(f"the shapes {listed} do not broadcast; add an axis with [:, None]")
        result.append(max(extents))
    return tuple(reversed(result))
