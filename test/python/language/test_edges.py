"""A slice has an edge of its own, for TMA as for ordinary accesses."""

import mmap

import numpy as np
import pytest
import truchet as tr

ROWS, TILE, TRIPS = 40, 16, 3
MOST = 2**31 - 1
WITHIN = [(5, 20), (0, 40), (7, 0), (9, 1), (8, 16), (30, 25), (0, MOST), (39, MOST), (40, 5)]
WITHIN += [(90, 5), (MOST - 3, 9), (5, -3), (5, -MOST), (-60, 10), (-16, 21), (-MOST, 5)]
EARLY = [(-3, 20), (-3, 16), (-20, 90)]

# The tensor's shape, and a sequence within it.
FORMS = {
    "matrix": ((ROWS, 64), lambda x, rows, i: x[rows]),
    "packed": ((ROWS, 3, 64), lambda x, rows, i: x[rows, i]),
    "padded": ((2, ROWS, 3, 64), lambda x, rows, i: x[i, rows, 2]),
    "heads first": ((3, 2, ROWS, 64), lambda x, rows, i: x[2, i, rows]),
    "five modes": ((2, 2, ROWS, 2, 64), lambda x, rows, i: x[1, i, rows, i]),
}


def numbers(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def rows_of(start, length):
    """Pairs of a row of the tiles and the tensor's row that it stands for."""
    pairs = [(i, start + i) for i in range(TILE * TRIPS) if i < length and 0 <= start + i < ROWS]
    return tuple(np.array(pairs, int).reshape(-1, 2).T)


@tr.kernel
def gather(x, out, start, length, index, *, pick, tma=True):
    x = pick(x, slice(start, start + length), index).tiled(TILE, 64)
    buffer = tr.shared(x.tile.with_layout(swizzle=128))
    with tr.role("main"):
        for i in tr.range(TRIPS):
            tr.copy(x[i, 0] if tma else tr.load(x[i, 0]), buffer)
            tr.copy(buffer, out.tiled(TILE, 64)[i, 0])


@tr.kernel
def scatter(x, source, start, length, index, *, pick, tma=True):
    x = pick(x, slice(start, start + length), index).tiled(TILE, 64)
    buffer = tr.shared(x.tile)
    with tr.role("main"):
        for i in tr.range(TRIPS):
            tr.copy(source.tiled(TILE, 64)[i, 0], buffer)
            tr.copy(buffer if tma else tr.load(buffer), x[i, 0])


def gathered(x, start, length, index=1, **options):
    out = np.full((TILE * TRIPS, 64), np.nan, np.float32)
    gather(x, out, start, length, index, **options)
    return out


def padded(sequence, start, length):
    own, tensor = rows_of(start, length)
    expected = np.zeros((TILE * TRIPS, 64), np.float32)
    expected[own] = sequence[tensor]
    return expected


CASES = [(form, True) for form in FORMS] + [("padded", False)]


@pytest.mark.parametrize(("form", "tma"), CASES)
def test_loads_give_zero_beyond_a_slice(form, tma):
    shape, pick = FORMS[form]
    x = numbers(*shape)
    for start, length in WITHIN + EARLY:
        expected = padded(pick(x, slice(None), 1), start, length)
        out = gathered(x, start, length, pick=pick, tma=tma)
        np.testing.assert_array_equal(out, expected, f"{start=}, {length=}")


@pytest.mark.parametrize(("form", "tma"), CASES)
def test_stores_are_dropped_beyond_a_slice(form, tma):
    shape, pick = FORMS[form]
    source = numbers(TILE * TRIPS, 64)
    for start, length in WITHIN + ([] if tma else EARLY):
        x, expected = np.zeros((2, *shape), np.float32)
        own, tensor = rows_of(start, length)
        pick(expected, slice(None), 1)[tensor] = source[own]
        scatter(x, source, start, length, 1, pick=pick, tma=tma)
        np.testing.assert_array_equal(x, expected, f"{start=}, {length=}")


@pytest.mark.parametrize("form", ["packed", "padded", "heads first", "five modes"])
def test_an_index_beyond_another_mode_reaches_nothing(form):
    shape, pick = FORMS[form]
    x = numbers(*shape)
    for index in (-1, 3, MOST):
        assert not gathered(x, 5, 20, index, pick=pick).any()
    scatter(x, np.zeros((TILE * TRIPS, 64), np.float32), 5, 20, 3, pick=pick)
    np.testing.assert_array_equal(x, numbers(*shape))


@pytest.mark.parametrize("rows", [0, 1])
def test_a_tensor_of_hardly_any_rows(rows):
    x = numbers(ROWS, 3, 64)
    out = gathered(x[:rows], 0, 20, pick=FORMS["packed"][1])
    np.testing.assert_array_equal(out, padded(x[:, 1], 0, rows))


@pytest.mark.parametrize(
    ("form", "strides"),
    [("packed", (2**29 + 16, 256, 4)), ("padded", (256, 768, 2**33 + 2**20, 4))],
)
def test_a_sequence_far_into_a_tensor(tmp_path, form, strides):
    shape, pick = FORMS[form]
    with open(tmp_path / "sparse", "w+b") as file:
        file.truncate(5 << 32)
        x = np.ndarray(shape, np.float32, mmap.mmap(file.fileno(), 0), 0, strides)
    sequence = pick(x, slice(None), 1)
    sequence[...] = expected = numbers(ROWS, 64)
    with tr.emulate(check=False):
        for start in (1, 35):
            out = gathered(x, start, 4, pick=pick)
            np.testing.assert_array_equal(out, padded(expected, start, 4))
        scatter(x, np.zeros((TILE * TRIPS, 64), np.float32), 35, 4, 1, pick=pick)
    expected[35:39] = 0
    np.testing.assert_array_equal(sequence, expected)


def test_what_tma_cannot_clip_is_reported():
    x, pick = numbers(ROWS, 64), FORMS["matrix"][1]
    with pytest.raises(tr.CheckError, match="load must not overhang both ends of a slice"):
        gathered(x, -3, 10, pick=pick)
    with pytest.raises(tr.CheckError, match="store must not overhang the start of a slice"):
        scatter(x, numbers(TILE * TRIPS, 64), -3, 20, 0, pick=pick)


def test_a_slice_of_a_slice_has_both_edges():
    def pick(x, rows, i):
        return x[i : 3 * i][rows]

    x = numbers(ROWS, 64)
    for start, length in [(2, 5), (2, 30), (-3, 30), (25, 5), (0, 20)]:
        inside = x.copy()
        inside[:10] = inside[30:] = 0
        out = gathered(x, start, length, 10, pick=pick)
        np.testing.assert_array_equal(out, padded(inside, 10 + start, length))


@pytest.mark.parametrize("static", [(), (0, 1)], ids=["run-time shape", "static shape"])
@pytest.mark.parametrize("columns", [slice(0, 40), slice(8, 44)], ids=str)
def test_tiles_need_not_divide_a_static_slice(static, columns):
    @tr.kernel(static={"x": static, "written": static})
    def move(x, seen, written):
        x, written = x[5:25, columns].tiled(16, 32), written[5:25, columns].tiled(16, 32)
        i, j = tr.grid(x.grid)
        buffer = tr.shared(x.tile)
        with tr.role("main"):
            tr.copy(x[i, j], buffer)
            seen.tiled(16, 32)[i, j] = tr.load(buffer)
            buffer[...] = 1.0
            tr.copy(buffer, written[i, j])

    x = numbers(ROWS, 64)
    seen, written, ones = np.zeros((3, ROWS, 64), np.float32)
    move(x, seen, written)
    part = x[5:25, columns]
    np.testing.assert_array_equal(seen, np.pad(part, [(0, 20), (0, 64 - part.shape[1])]))
    ones[5:25, columns] = 1
    np.testing.assert_array_equal(written, ones)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_paged_cache_is_multicast_up_to_its_live_rows(arch):
    @tr.kernel
    def read(cache, pages, out, length):
        me = tr.grid(2, cluster=2)
        ring = tr.ring(2, k=tr.tile(cache.dtype, 32, 64))
        with tr.role("load", warps=1):
            for i in range(pages.shape[0]):
                live = cache[tr.load(pages[i]), : length - 32 * i, 1]
                with ring.produce() as stage:
                    tr.copy(live.tiled(32, 64)[0, 0], stage.k, multicast=0)
        with tr.role("use"):
            for i in range(pages.shape[0]):
                with ring.consume() as stage:
                    out[me, i, :32, :64] = tr.load(stage.k)

    pages = np.array([3, 0, 2], np.int32)
    for length in (0, 7, 32, 55, 96):
        expected = numbers(96, 64).astype(np.float16)
        expected[length:] = np.nan
        cache = np.full((4, 32, 2, 64), np.nan, np.float16)
        cache[pages, :, 1] = expected.reshape(3, 32, 64)
        out = np.ones((2, 3, 32, 64), np.float16)
        with tr.emulate(arch=arch, strict=True):
            read(cache, pages, out, length)
        np.testing.assert_array_equal(out.reshape(2, 96, 64), [np.nan_to_num(expected)] * 2)


def test_a_scalar_beyond_the_edge_is_zero():
    @tr.kernel
    def at(x, out, i):
        with tr.role("main"):
            out[0] = tr.load(x[i])

    x, out = np.array([4, 5, 6], np.int32), np.zeros(1, np.int32)
    for i, expected in [(0, 4), (3, 0), (2, 6), (-1, 0), (MOST, 0)]:
        at(x, out, i)
        assert out[0] == expected
    assert at.compile(x, out, 0).ptx.count("ld.global") == 1


@pytest.mark.parametrize("shape", [(0, 64), (32, 0), (20, 64)], ids=str)
def test_a_static_extent_may_be_zero(shape):
    @tr.kernel(static={"x": (1, 2)})
    def total(x, out):
        assert x.shape[1:] == shape
        x = x[1].tiled(16, 32)
        buffer = tr.shared(x.tile)
        with tr.role("main"):
            result = tr.zeros((16, 32))
            for i in tr.range(2):
                for j in tr.range(2):
                    tr.copy(x[i, j], buffer)
                    result += tr.load(buffer) + tr.load(x[i, j])
            out[:16, :32] = result

    whole, out = np.zeros((2, 32, 64), np.float32), np.ones((16, 32), np.float32)
    x = whole[:, : shape[0], : shape[1]]
    x[...] = 1
    total(x, out)
    np.testing.assert_array_equal(out, 2 * whole[1].reshape(2, 16, 2, 32).sum((0, 2)))
