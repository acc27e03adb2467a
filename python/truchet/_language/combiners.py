"""Reductions and scans with the author's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias, cast, overload

from truchet._language.context import current, emit, show
from truchet._language.reductions import check_axes, get_reduced_shape
from truchet._language.rewrite import call
from truchet._language.shapes import Axes, broadcast_shapes, ir_axis, resized
from truchet._language.source import Refusal
from truchet._language.values import (
    Float,
    Held,
    Numeric,
    Scalar,
    Tile,
    TileMethods,
    check_axis,
    expand,
    is_number,
    type_of,
    wrap,
)

Tiles: TypeAlias = tuple[Tile, ...]
Scalars: TypeAlias = tuple[Scalar, ...]
OfOne: TypeAlias = Callable[[Scalar, Scalar], Float]
"""Combines two elements of one tile."""
OfSeveral: TypeAlias = Callable[[Scalars, Scalars], tuple[Float, ...]]
"""Combines two tuples, each with an element of every tile."""


class _Combiner:
    """The arguments of `tr.reduce` or `tr.scan`, checked."""

    def __init__(self, name: str, function: OfOne | OfSeveral, x: Tile | Tiles) -> None:
        if not callable(function):
            raise Refusal(f"{name} takes a function first, not {show(function)}")
        self._name, self._function = name, function
        self._is_tuple = isinstance(x, tuple | list)
        given = x if isinstance(x, tuple | list) else (x,)
        for tile in given or [x]:
            if not isinstance(tile, TileMethods):
                raise Refusal(f"{name} needs a tile or a tuple of tiles, not {show(tile)}")
        shape = broadcast_shapes(*(tile.shape for tile in given))
        self.tiles = [expand(tile._read(), tile.dtype, shape) for tile in given]

    def pack(self, values: list[Held]) -> Held | tuple[Held, ...]:
        """In the form in which the author gave the tiles."""
        return tuple(values) if self._is_tuple else values[0]

    def apply(self, op: str, axis: int, extent: int, **attributes: object) -> None:
        """Replaces the tiles by the results of an op that leaves `extent` along the axis."""
        before = self.tiles[0].shape
        if before[axis] == 1:
            return
        trace, after = current(), resized(before, axis, extent)
        dtypes = [tile.dtype for tile in self.tiles]
        made, results = trace.create(
            op,
            [self.tiles],
            [type_of(dtype, after) for dtype in dtypes],
            {"axis": ir_axis(before, axis), **attributes},
            [[type_of(dtype) for dtype in dtypes * 2]],
        )
        region = trace.enter(f"function of {self._name}", made)
        handles = trace.builder.region_arguments(made, 0)
        elements: list[Held] = list(map(wrap, handles, dtypes * 2))
        earlier, later = elements[: len(dtypes)], elements[len(dtypes) :]
        both = call(self._function)(self.pack(earlier), self.pack(later))
        emit("truchet.combined", self._check_result(both))
        trace.leave(region)
        self.tiles = [wrap(*pair, after) for pair in zip(results, dtypes, strict=True)]

    def _check_result(self, result: object) -> list[Held]:
        what, count = f"the function of {self._name}", len(self.tiles)
        if not self._is_tuple:
            result = (result,)
        elif not isinstance(result, tuple | list) or len(result) != count:
            raise Refusal(f"{what} must return a tuple of {count}, not {show(result)}")
        for value, tile in zip(result, self.tiles, strict=True):
            suits = isinstance(value, Numeric) and not value.shape and value.dtype is tile.dtype
            if not suits and not is_number(value):
                raise Refusal(f"{what} must return a scalar of {tile.dtype}, not {show(value)}")
        return [
            expand(value, tile.dtype, ()) for value, tile in zip(result, self.tiles, strict=True)
        ]


@overload
def reduce(
    function: OfOne,
    x: Tile,
    axis: None = None,
    *,
    keepdims: Literal[False] = False,
    commutative: bool = False,
) -> Scalar: ...
@overload
def reduce(
    function: OfOne,
    x: Tile,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    commutative: bool = False,
) -> Tile: ...
@overload
def reduce(
    function: OfSeveral,
    x: Tiles,
    axis: None = None,
    *,
    keepdims: Literal[False] = False,
    commutative: bool = False,
) -> Scalars: ...
@overload
def reduce(
    function: OfSeveral,
    x: Tiles,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    commutative: bool = False,
) -> Tiles: ...
def reduce(
    function: OfOne | OfSeveral,
    x: Tile | Tiles,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    commutative: bool = False,
) -> Held | tuple[Held, ...]:
    """Combines the elements along one axis, several or all, by `function(earlier, later)`.

    The function must be associative. It takes two scalars, or for a tuple of tiles two tuples of
    them, and returns one. The elements keep their order unless it is declared `commutative`,
    which is faster.
    """
    combiner = _Combiner("tr.reduce", function, x)
    axes = check_axes(axis, combiner.tiles[0])
    for each in reversed(axes):
        combiner.apply("truchet.reduce_with", each, 1, commutative=bool(commutative))
    shape = get_reduced_shape(combiner.tiles[0].shape, axes, keepdims)
    return combiner.pack([wrap(tile._use(), tile.dtype, shape) for tile in combiner.tiles])


@overload
def scan(function: OfOne, x: Tile, axis: int) -> Tile: ...
@overload
def scan(function: OfSeveral, x: Tiles, axis: int) -> Tiles: ...
def scan(function: OfOne | OfSeveral, x: Tile | Tiles, axis: int) -> Tile | Tiles:
    """Combines each element with all those before it along the axis.

    The function is as for `tr.reduce`, and need not commute.
    """
    combiner = _Combiner("tr.scan", function, x)
    axis = check_axis(axis, combiner.tiles[0])
    combiner.apply("truchet.scan_with", axis, combiner.tiles[0].shape[axis])
    return cast("Tile | Tiles", combiner.pack(combiner.tiles))
