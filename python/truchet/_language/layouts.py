"""Moves a tile to another thread-value layout."""

from __future__ import annotations

from typing import cast

from truchet._language.context import show
from truchet._language.dtypes import DType
from truchet._language.shapes import TileLayout, squeeze
from truchet._language.source import Refusal
from truchet._language.values import Tile, TileMethods, apply, bounds_of


def convert(tile: TileMethods, layout: TileLayout | None = None) -> Tile:
    """The same elements, in `layout`, or without one in whichever layout their uses need.

    They move between threads here: by shuffles if each stays in its warp, and otherwise through
    shared memory. To change their type, use `tile.to`.
    """
    if not isinstance(tile, TileMethods):
        raise Refusal(f"tr.convert changes the layout of a tile, not of {show(tile)}")
    if isinstance(layout, DType):
        raise Refusal(f"tr.convert takes a tile's layout; to change its type, write .to({layout})")
    x = cast(Tile, tile._read())
    if squeeze(x.shape):
        x = cast(Tile, apply("truchet.convert_layout", x.dtype, x, facts=bounds_of(x)))
    return x if layout is None else x.with_layout(layout)
