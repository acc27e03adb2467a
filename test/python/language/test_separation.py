"""Accesses that lie apart get no barrier or wait, and a release no wider fence than it needs."""

import re

import numpy as np
import pytest
import truchet as tr


def count(pattern, kernel, *arguments, **constants):
    return len(re.findall(pattern, kernel.compile(*arguments, **constants).ptx))


BARRIER = r"\bbar(?:rier)?(?:\.cta)?\.sync"
PEERS = {
    "constant": lambda rank, i: i,
    "rotated": lambda rank, i: (rank + i) % 4,
    "flipped": lambda rank, i: rank ^ i,
}


@pytest.mark.parametrize("order", PEERS)
def test_stores_to_different_peers(order):
    @tr.kernel
    def share(x, y):
        rank = tr.grid(4, cluster=4) % 4
        parts = tr.ring(1, v=tr.tile(tr.f32, 4))
        with tr.role("all"):
            mine = tr.load(x[rank])
            with parts.produce() as stage:
                for i in range(4):
                    stage.v.in_peer(PEERS[order](rank, i))[rank] = mine
            y[rank] = parts.receive().sum()

    x, y = np.arange(1, 5, dtype=np.float32), np.zeros(4, np.float32)
    share(x, y)
    assert (y == 10).all()
    assert count(BARRIER, share, x, y) == 0
    (fence,) = [r for r in share.report(x, y)["remarks"] if r["kind"] == "fence"]
    assert "reaches into a peer's stage" in fence["message"]


# Where trip `i` of `n` stores its two tiles, and whether all of those lie apart.
PLACES = {
    "neighbours": (lambda i, n, k: (k + 2 * i, k + 2 * i + 1), True),
    "halves": (lambda i, n, k: (i, n + i), True),
    "overlapping": (lambda i, n, k: (k + i, k + i + 1), False),
    "unknown": (lambda i, n, k: (i, k + i), False),
}


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize("places", PLACES)
def test_stores_to_different_tiles(places, by_tma):
    place, are_apart = PLACES[places]

    @tr.kernel
    def fill(y, n, k):
        tr.require(n <= 1000, "few tiles")
        tiles = y.tiled(8, 128)
        buffers = [tr.shared(tiles.tile) for _ in range(2)]
        with tr.role("all"):
            sources = [tr.full((8, 128), value, tr.f32) for value in (1, 2)]
            if by_tma:
                for source, buffer in zip(sources, buffers, strict=True):
                    tr.copy(source, buffer)
                sources = buffers
            for i in range(n):
                for source, row in zip(sources, place(i, n, k), strict=True):
                    tiles[row, 0] = source

    y, expected = np.zeros((2, 64, 128), np.float32)
    for i in range(3):
        for value, row in zip((1, 2), place(i, 3, 1), strict=True):
            expected[8 * row : 8 * row + 8] = value
    fill(y, 3, 1)
    np.testing.assert_array_equal(y, expected)
    steps = count(r"cp\.async\.bulk\.wait_group\s" if by_tma else BARRIER, fill, y, 3, 1)
    assert (steps == 0) == are_apart


def test_a_warp_s_neighbour_is_not_apart():
    @tr.kernel
    def rotate(y):
        slots = tr.shared(tr.tile(tr.i32, 5, 128))
        with tr.role("all"):
            slots[:] = tr.zeros((5, 128), tr.i32)
            warp = tr.raw.warp_id()
            slots[warp + 1, :] = tr.full((128,), 1, tr.i32)
            y[:128] = tr.load(slots[warp, :].compose("(32,4):(4,1)")).reshape(128)

    rotate(np.zeros(128, np.int32))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_multicast_ring_needs_no_fence_of_the_gpu(in_place):
    @tr.kernel
    def scale(x, s, y):
        x, s, y = x.tiled(8, 128), s.tiled(1, 128), y.tiled(8, 128)
        m = tr.grid(2, cluster=2)
        ring = tr.ring(2, x=x.tile, s=s.tile)
        with tr.role("load", warps=1):
            for k in range(x.grid[0]):
                with ring.produce() as stage:
                    tr.copy(x[k, 0], stage.x, multicast=0)
                    tr.copy(s[m, 0], stage.s)
        with tr.role("math"):
            total = tr.load(y[m, 0]) if in_place else tr.zeros((8, 128))
            for _ in range(x.grid[0]):
                with ring.consume() as stage:
                    total += tr.load(stage.x) * tr.load(stage.s)
            y[m, 0] = total

    x, y = np.ones((40, 128), np.float32), np.ones((16, 128), np.float32)
    s = np.repeat(np.float32([[2], [3]]), 128, 1)
    scale(x, s, y)
    np.testing.assert_array_equal(y, np.repeat(s, 8, 0) * 5 + in_place)
    assert count(r"arrive\.release\.cluster|fence\.\w+\.(cluster|gpu);", scale, x, s, y) == 0
    assert count(r"fence\.acq_rel\.cta", scale, x, s, y) == in_place
