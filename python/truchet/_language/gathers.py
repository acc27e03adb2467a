"""Reads the elements of a view that several tiles name together."""

from __future__ import annotations

import math
from types import EllipsisType

from truchet._language.accesses import load
from truchet._language.context import current, show
from truchet._language.dtypes import i32
from truchet._language.functions import where
from truchet._language.shapes import Shape, broadcast_shapes, squeeze
from truchet._language.source import Refusal
from truchet._language.values import Int, Scalar, Tile, TileMethods, full
from truchet._language.views import Tensor, check_indices


def _find_axes(tile: Tile, rank: int) -> list[int]:
    """Those along which it varies, once it is broadcast to this rank."""
    return [axis for axis, n in enumerate(tile.shape, rank - len(tile.shape)) if n > 1]


def _as_slice(tile: Tile) -> slice:
    start: Scalar = i32(0)
    for sign, term in tile._ramp or ():
        start = start + term if sign > 0 else start - term
    return slice(start, start + math.prod(tile.shape))


def _flatten(tiles: list[Tile], extents: tuple[Int, ...]) -> Tile:
    """One index into modes that are merged, which is -1 where any of `tiles` is out of range."""
    flat, is_inside = tiles[0], (tiles[0] >= 0) & (tiles[0] < extents[0])
    for tile, extent in zip(tiles[1:], extents[1:], strict=True):
        flat = flat * extent + tile
        is_inside &= (tile >= 0) & (tile < extent)
    return where(is_inside, flat, -1)


def _load_by_tiles(view: Tensor, tiles: list[Tile], shape: Shape) -> Tile:
    """Each mode has a tile. One that counts up along an axis of its own becomes a slice."""
    axes = [_find_axes(tile, len(shape)) for tile in tiles]
    uses = [axis for own in axes for axis in own]
    sliced = [m for m, it in enumerate(tiles) if it._ramp is not None and uses.count(*axes[m]) == 1]
    taken = [mode for mode in range(len(tiles)) if mode not in sliced]
    key: list[Tile | slice] = [_as_slice(tiles[mode]) for mode in sliced]
    if taken:
        view = view.permute(*taken, *sliced)
        rows = tiles[taken[0]]
        if len(taken) > 1:
            rows = _flatten([tiles[mode] for mode in taken], view.shape[: len(taken)])
            view = view.reshape(-1, *view.shape[len(taken) :])
        key.insert(0, rows.reshape(squeeze(rows.shape)))
    order = sorted({axis for mode in taken for axis in axes[mode]})
    order += [axes[mode][0] for mode in sliced]
    return load(view[tuple(key)]).permute(*map(order.index, sorted(order))).reshape(shape)


def gather(view: Tensor, *indices: Tile | Int) -> Tile:
    """Reads NumPy's `view[i, j, ...]`, with an index for each mode. Tiles broadcast together.

    What lies outside a tensor reads as zero. A tile that is `tr.arange` or `tr.coords` plus scalars
    is read in vectors, like a slice. If several tiles are not, their modes must be able to merge,
    as in `reshape`.
    """
    current().role("tr.gather")
    if not isinstance(view, Tensor):
        raise Refusal(f"tr.gather reads a view of memory, not {show(view)}")
    if len(indices) != len(view.shape):
        what = f"argument '{view._name}'" if view._name else repr(view)
        raise Refusal(f"{what} has rank {len(view.shape)}, but got {len(indices)} indices")
    shape: Shape = ()
    key: list[Int | slice] = []
    tiles: list[Tile] = []
    for index in indices:
        if isinstance(index, slice | EllipsisType):
            raise Refusal("an index of a gather is a tile or an integer; write tr.arange(n)")
        if not isinstance(index, TileMethods):
            key.append(index)
            continue
        tile = check_indices(index)
        shape = broadcast_shapes(shape, tile.shape)
        key.append(slice(None) if squeeze(tile.shape) else tile.item())
        tiles += [tile] if squeeze(tile.shape) else []
    if tiles:
        return _load_by_tiles(view[tuple(key)], tiles, shape)
    element = load(view[tuple(key)])
    return full(shape, element) if shape else element
