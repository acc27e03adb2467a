"""Mistakes that mypy must flag, each with the code of its error. Nothing here is run."""
# ruff: noqa: B018

from dataclasses import dataclass

import truchet as tr
from truchet.layout import Layout, make_layout


def views(x: tr.Tensor, tile: tr.Tile) -> None:
    tiles = x.tiled(64, 64)
    x + 1  # error: operator
    x.to(tr.f32)  # error: attr-defined
    tr.persistent(x.grid)  # error: attr-defined
    tr.load(tiles)  # error: arg-type
    tr.load(x[:64], mask=tile)  # error: call-arg
    tr.copy(tiles, x)  # error: arg-type
    tr.copy(x, tile)  # error: arg-type
    tr.copy(x, x, reduce="sum")  # error: arg-type
    tr.exp(x)  # error: type-var
    tr.shared(tiles)  # error: arg-type
    x[0.5]  # error: index
    x[None]  # error: index
    tiles[0, :]  # error: index


def tiles_and_scalars(x: tr.Tensor, tile: tr.Tile, n: tr.Scalar) -> None:
    tile.astype(tr.f32)  # error: attr-defined
    tile.to("f32")  # error: arg-type
    tile[0] = 1  # error: index
    tile[n]  # error: index
    tile @ tile  # error: operator
    tile + x  # error: arg-type
    tile & 0.5  # error: arg-type
    tile.sum(dim=1)  # error: call-overload
    tile.sum().T  # error: attr-defined
    n.sum()  # error: attr-defined
    range(tile)  # error: call-overload
    x.tiled(64)[tile + 1]  # error: index
    x.shape[0].to(tr.i64)  # error: union-attr
    tr.max(tile, axis=1)  # error: call-overload
    tr.zeros(tr.f32, (64, 64))  # error: arg-type
    tr.atomic("sub", x[0], 1)  # error: call-overload
    tile.with_layout(((32, 4), (4, 1)))  # error: arg-type
    make_layout(Layout(32, 4), (4, 1))  # error: arg-type


def products(a: tr.Tensor, b: tr.Tensor) -> None:
    tr.accumulator((64, 64), tr.f32)  # error: arg-type
    tr.mma(a.tiled(64, 64), b)  # error: call-overload
    tr.mma(a, b, tr.accumulator(tr.f32, (64, 64)), accumulate=False)  # error: call-overload


def rings(x: tr.Tensor, ring: tr.Ring) -> None:
    tr.ring(2, a=x.tiled(64, 64))  # error: arg-type
    tr.copy(x, ring.a)  # error: attr-defined
    ring.acquire()  # error: attr-defined
    with ring.consume:  # error: attr-defined
        pass
    with ring.consume() as stage:
        tr.copy(x, stage)  # error: arg-type
        stage.a * 2  # error: operator
        stage.free()  # error: operator


@dataclass
class Job:
    row: tr.Scalar


def work(x: tr.Tensor, n: tr.Scalar) -> None:
    tr.persistent(n, order="dynamic")  # error: call-overload
    tr.persistent(n).select(Job)  # error: arg-type
    tr.role("load", warps=n)  # error: arg-type
    _m, _n = tr.grid(n)  # error: misc
    for _i, _j in tr.persistent(n):  # error: misc
        pass
    for job in tr.persistent(n).map(Job):
        x[job.column]  # error: attr-defined
    tr.semaphores(n)[0].signal()  # error: attr-defined
    tr.raw.sync("block")  # error: arg-type
