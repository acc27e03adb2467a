"""TMA copies through composed layouts: how many instructions, and what they do at edges."""

import re

import numpy as np
import pytest
import truchet as tr
from truchet.layout import Layout, size

TRANSFERS = re.compile(r"cp\.(?:reduce\.)?async\.bulk\.tensor")


def numbered(count, dtype=np.int16):
    return (np.arange(count) % 30011 + 1).astype(dtype)


def offsets(text):
    """The layout's table, with an axis for each mode."""
    modes = [[mode(i) for i in range(size(mode))] for mode in Layout.parse(text).modes]
    return sum(np.ix_(*modes))


def tma_remarks(report):
    return [remark["message"] for remark in report["remarks"] if remark["kind"] == "tma"]


@tr.kernel(static={"x": [0]})
def unpack(x, out, *, layout, tile):
    x, out = x.compose(layout).tiled(tile), out.tiled(tile)
    i, j = tr.grid(x.grid)
    buffer = tr.shared(x.tile)
    with tr.role("all", warps=1):
        tr.copy(x[i, j], buffer)
        out[i, j] = tr.load(buffer)


LAYOUTS = {
    "row-major": ("(64,128):(128,1)", 8192, (32, 64)),
    "two strips": ("(64,128):(128,1)", 8192, (32, 128)),
    "blocked": ("((8,8),(64,2)):((64,1024),(1,512))", 8192, (32, 64)),
    "padded, narrow": ("(64,96):(104,1)", 6656, (32, 32)),
    "short runs": ("(64,(16,8)):(16,(1,1024))", 8192, (32, 64)),
    "ragged": ("(50,72):(80,1)", 4000, (32, 64)),
    "last row cut": ("(64,96):(104,1)", 6648, (32, 32)),
    "broadcast": ("(64,128):(0,1)", 128, (32, 64)),
    "overlapping": ("(64,128):(8,1)", 640, (32, 64)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_tile_is_one_instruction(name):
    layout, length, tile = LAYOUTS[name]
    x, expected = numbered(length), offsets(layout)
    out = np.zeros(expected.shape, np.int16)
    unpack(x, out, layout=layout, tile=tile)
    np.testing.assert_array_equal(out, x[expected])
    ptx = unpack.compile(x, out, layout=layout, tile=tile).ptx
    assert len(TRANSFERS.findall(ptx)) == 1


@pytest.mark.parametrize("reduce", [None, "add"])
def test_stores_and_reductions(reduce):
    layout = "((8,8),(32,2)):((32,512),(1,256))"

    @tr.kernel(static={"out": [0]})
    def pack(x, out):
        x, out = x.tiled(32, 32), out.compose(layout).tiled(32, 32)
        i, j = tr.grid(out.grid)
        buffer = tr.shared(x.tile)
        with tr.role("all", warps=1):
            tr.copy(tr.load(x[i, j]), buffer)
            tr.copy(buffer, out[i, j], reduce=reduce)

    x, out = numbered(4096, np.int32).reshape(64, 64), np.ones(4096, np.int32)
    pack(x, out)
    np.testing.assert_array_equal(out[offsets(layout)], x + bool(reduce))
    assert len(TRANSFERS.findall(pack.compile(x, out).ptx)) == 1


@tr.kernel
def shift(x, out, *, whole_rows=False):
    """Moves blocks of a vector as matrices. Both ends of both vectors may cut them."""
    if whole_rows:
        tr.require((x.shape[0] % 64 == 0) & (out.shape[0] % 64 == 0), "rows must be whole")
    x, out = x.tiled(2048), out.tiled(2048)
    (i,) = tr.grid(out.grid)
    buffer = tr.shared(tr.tile(tr.i16, 32, 64))
    with tr.role("all", warps=1):
        tr.copy(x[i].compose("(32,64):(64,1)"), buffer)
        tr.copy(buffer, out[i].reshape(32, 64))


@pytest.mark.parametrize(("length", "room"), [(4096, 4096), (2048 + 203, 4096 + 8), (40, 72)])
def test_an_edge_within_a_row(length, room):
    x, out = numbered(length), np.full(room + 64, -1, np.int16)
    shift(x, out[:room])
    np.testing.assert_array_equal(out, [*x, *[0] * (room - length), *[-1] * 64])


def test_a_requirement_removes_the_path_for_edges():
    x = numbered(2048 + 64)
    general = shift.compile(x, x)
    assert len(TRANSFERS.findall(general.ptx)) == 4
    assert "takes 32 TMA instructions rather than 1" in tma_remarks(shift.report(x, x.copy()))[0]

    out = np.zeros_like(x)
    shift(x, out, whole_rows=True)
    np.testing.assert_array_equal(out, x)
    special = shift.compile(x, x, whole_rows=True)
    assert len(TRANSFERS.findall(special.ptx)) == 2
    assert not tma_remarks(shift.report(x, out, whole_rows=True))


@pytest.mark.parametrize("length", [2048, 1000])
def test_multicast(length):
    @tr.kernel
    def spread(x, out):
        i = tr.grid(2, cluster=2)
        ring = tr.ring(1, x=tr.tile(tr.i16, 32, 64))
        with tr.role("load", warps=1), ring.produce() as stage:
            tr.copy(x.tiled(2048)[0].reshape(32, 64), stage.x, multicast=0)
        with tr.role("store", warps=1), ring.consume() as stage:
            out[i, :32, :64] = tr.load(stage.x)

    x, out = numbered(length), np.zeros((2, 32, 64), np.int16)
    spread(x, out)
    np.testing.assert_array_equal(out.reshape(2, -1), [np.pad(x, (0, 2048 - length))] * 2)


def test_a_copy_that_stays_split_says_why():
    layout = "((2,2,2,2,2),64):((1024,512,256,128,64),1)"
    x, out = numbered(2048), np.zeros((32, 64), np.int16)
    unpack(x, out, layout=layout, tile=(32, 64))
    np.testing.assert_array_equal(out, x[offsets(layout)])
    (message,) = tma_remarks(unpack.report(x, out, layout=layout, tile=(32, 64)))
    assert re.search(r"takes \d TMA instructions, because .* the 5 dimensions", message)


@tr.kernel
def long_rows(x, out, *, width):
    buffer = tr.shared(tr.tile(x.dtype, 4, width))
    with tr.role("all"):
        tr.copy(x[:4, :width], buffer)
        out[:4, :width] = tr.load(buffer)


def test_a_long_row_is_two_dimensions_of_one_box():
    x, out = numbered(3000).reshape(3, 1000), np.ones((4, 1000), np.int16)
    long_rows(x, out, width=1000)
    np.testing.assert_array_equal(out, np.pad(x, ((0, 1), (0, 0))))
    assert len(TRANSFERS.findall(long_rows.compile(x, out, width=1000).ptx)) == 1


def test_a_long_row_that_no_box_divides():
    with pytest.raises(tr.CompileError, match="rows of 1001 elements do not divide into boxes"):
        long_rows.compile("i16[4,1008]", "i16[4,1008]", width=1001)
