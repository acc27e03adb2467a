"""The types that mypy must infer. `Any` matches none of them. Nothing here is run."""

from typing import Annotated, assert_type

import truchet as tr

Pair = tuple[tr.Scalar, tr.Scalar]


def arithmetic(tile: tr.Tile, n: Annotated[tr.Scalar, tr.i64], i: tr.Int, scale: tr.Float) -> None:
    assert_type(2 * n + 1, tr.Scalar)
    assert_type(i * 64 + i // 2, tr.Int)
    assert_type(i < n, tr.Scalar)
    assert_type(divmod(n, i), Pair)
    assert_type(n * tile, tr.Tile)
    assert_type(scale * -tile, tr.Tile)
    assert_type(i < tile, tr.Tile)
    assert_type(~(n == tile), tr.Tile)
    assert_type(tile != 0, tr.Tile)
    assert_type(tile.to(tr.f16).T[:, None], tr.Tile)
    assert_type(tile.sum(1), tr.Tile)
    assert_type(tile.max(), tr.Scalar)
    assert_type(tile[0].item(), tr.Scalar)
    assert_type(tr.i64(i), tr.Scalar)
    assert_type(tr.f32(tile), tr.Tile)


def functions(tile: tr.Tile, n: tr.Scalar, i: tr.Int, scale: tr.Float) -> None:
    assert_type(tr.cdiv(7, 2), int)
    assert_type(tr.cdiv(i, 2), tr.Int)
    assert_type(tr.max(i, 0), tr.Int)
    assert_type(tr.max(i, n), tr.Scalar)
    assert_type(tr.min(0.0, tile), tr.Tile)
    assert_type(tr.clamp(n, 0, i), tr.Scalar)
    assert_type(tr.clamp(i, 0, tile), tr.Tile)
    assert_type(tr.where(n > 0, 1, i), tr.Scalar)
    assert_type(tr.where(i > 0, 1, i), tr.Int)
    assert_type(tr.where(n > 0, 0, tile), tr.Tile)
    assert_type(tr.abs(i), tr.Int)
    assert_type(tr.exp2(1), float)
    assert_type(tr.exp2(n), tr.Scalar)
    assert_type(tr.exp2(tile), tr.Tile)
    assert_type(tile * tr.rsqrt(scale), tr.Tile)
    assert_type(tr.zeros((64, i)), tr.Tile)
    assert_type(tr.coords(tile)[0], tr.Tile)


def memory(x: tr.Tensor, ring: tr.Ring, i: tr.Int) -> None:
    assert_type(x.shape[0], tr.Int)
    assert_type(x[i, i : i + 64], tr.Tensor)
    assert_type(x.tiled(64, 64), tr.Tiled)
    assert_type(x.tiled(64, 64).tile, tr.TileSpec)
    assert_type(tr.load(x[tr.arange(64)]), tr.Tile)
    assert_type(tr.atomic("add", x[0], 1), tr.Scalar)
    assert_type(ring[i].receive(), tr.Tile)
    with ring.consume() as stage:
        assert_type(stage, tr.Stage)
        acc = assert_type(tr.mma(stage.a, stage.b.T), tr.Accumulator)
        assert_type(tr.mma(stage.a, stage.b, stage.acc, accumulate=i > 0), tr.Tensor)
    acc *= 2
    assert_type(acc, tr.Accumulator)
    assert_type(tr.exp(acc), tr.Tile)
    assert_type(acc + 1, tr.Tile)


def schedules(x: tr.Tiled, i: tr.Int) -> None:
    def locate(m: tr.Scalar, n: tr.Scalar) -> tuple[tr.Scalar, Pair]:
        return m <= n, (m, n)

    assert_type(tr.grid(i), tr.Scalar)
    assert_type(tr.grid(*x.grid), tuple[tr.Scalar, ...])
    assert_type(tr.persistent(i), tr.Work[tr.Scalar])
    assert_type(tr.persistent(x.grid).select(locate), tr.Work[Pair])
    with tr.role("math", copies=2) as me:
        assert_type(me, tr.Int)
        for m, _ in tr.persistent(x.grid):
            assert_type(m, tr.Scalar)
        for k in reversed(tr.range(i)):
            assert_type(k, tr.Scalar)
