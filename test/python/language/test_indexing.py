"""Subscripts of views and tiles have NumPy's shapes and values, or are refused."""

import math

import hypothesis
import numpy as np
import pytest
import truchet as tr
from hypothesis import strategies as st

EXTENTS = st.sampled_from([1, 1, 2, 3, 4, 8])


def shapes(least=1, most=3):
    return st.lists(EXTENTS, min_size=least, max_size=most).map(tuple)


def numbered(shape, start=1):
    return np.arange(start, start + math.prod(shape), dtype=np.int32).reshape(shape)


def whole(shape):
    return tuple(slice(0, extent) for extent in shape)


def positions(extent):
    return st.integers(-extent, extent - 1)


@st.composite
def slices(draw, extent):
    """Not empty, and within the extent, with each end in any of its spellings."""
    start = draw(st.integers(0, extent - 1))
    stop = draw(st.integers(start + 1, extent))
    return slice(
        draw(st.sampled_from([start or None, start, start - extent])),
        draw(st.sampled_from([stop, stop - extent or None])),
    )


@st.composite
def abbreviated(draw, items):
    """The subscript, perhaps with an ellipsis for some of its axes."""
    if draw(st.booleans()):
        return tuple(items)
    start = draw(st.integers(0, len(items)))
    stop = start
    while stop < len(items) and isinstance(items[stop], slice) and draw(st.booleans()):
        stop += 1
    return (*items[:start], ..., *items[stop:])


@st.composite
def view_keys(draw):
    """A shape and a subscript that the manual allows. An array stands for a tile of indices."""
    shape = draw(shapes())
    items = [draw(positions(extent) | slices(extent)) for extent in shape]
    if draw(st.integers(0, 3)):
        mode = draw(st.integers(0, len(shape) - 1))
        tile = draw(shapes().filter(lambda tile: 1 < math.prod(tile) <= 32))
        count = math.prod(tile)
        shape = (*shape[:mode], count + 1, *shape[mode + 1 :])
        rows = np.array(draw(st.permutations(range(count + 1)))[:count], np.int32).reshape(tile)
        items[: mode + 1] = [*(draw(positions(extent)) for extent in shape[:mode]), rows]
    return shape, draw(abbreviated(items))


@st.composite
def broadcastable(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([extent, 1])) for extent in kept)


@pytest.mark.slow
def test_views_are_read_and_written_as_in_numpy(property_settings):
    @property_settings(60)
    @hypothesis.given(st.data())
    def check(data):
        shape, key = data.draw(view_keys())
        act = data.draw(st.sampled_from(["load", "store", "atomic"]))
        in_shared = data.draw(st.booleans())
        x = numbered(shape)
        before = np.array(x[key])
        value = numbered(data.draw(broadcastable(before.shape)), 1000)
        rows = next((item for item in key if isinstance(item, np.ndarray)), numbered((1,)))
        expected = x.copy()
        if act != "load":
            expected[key] = value if act == "store" else before + value

        @tr.kernel
        def kernel(x, indices, values, out):
            buffer = tr.shared(tr.tile(tr.i32, *shape))
            with tr.role("all", warps=1):
                memory = x[whole(shape)]
                if in_shared:
                    buffer[...] = tr.load(memory)
                tile = tr.load(indices[whole(rows.shape)])
                subscript = tuple([tile if item is rows else item for item in key])
                view = (buffer if in_shared else memory)[subscript]
                assert view.shape == before.shape
                operand = tr.load(values[(0, *whole(value.shape))])
                if act == "load":
                    result = tr.load(view)
                    assert result.shape == before.shape
                    out[(0, *whole(before.shape))] = result
                elif act == "store":
                    tr.copy(operand, view)
                else:
                    assert tr.atomic("add", view, operand).shape == before.shape
                if in_shared:
                    memory[...] = tr.load(buffer)

        out = np.zeros((1, *before.shape), np.int32)
        kernel(x, rows, value[None], out)
        np.testing.assert_array_equal(x, expected)
        if act == "load":
            np.testing.assert_array_equal(out[0], before)

    check()


@st.composite
def tile_steps(draw, shape):
    """A function of an array or a tile of this shape."""
    axes = st.integers(-len(shape), len(shape) - 1)
    kind = draw(st.sampled_from(["index", "index", "reduce", "reshape", "permute", "concat", "at"]))
    hypothesis.note(kind)
    if kind == "index":
        items = []
        for extent in shape:
            items += [None] * draw(st.sampled_from([0, 0, 0, 1]))
            item = draw(positions(extent) | slices(extent))
            if isinstance(item, slice):
                step = draw(st.sampled_from([None, 1, 2, 3, 4, -1, -3]))
                forwards = slice(item.start, item.stop, step)
                item = forwards if (step or 1) > 0 else slice(item.start, None, step)
            items.append(item)
        key = draw(abbreviated(items))
        return lambda x: x[key]
    if kind == "reduce":
        several = st.lists(axes, unique_by=lambda axis: axis % len(shape)).map(tuple)
        axis, keepdims = draw(st.none() | axes | several), draw(st.booleans())
        name = draw(st.sampled_from(["sum", "max", "min"]))
        return lambda x: getattr(x, name)(axis, keepdims=keepdims)
    if kind == "reshape":
        extents = list(draw(st.permutations([*shape, 1])))
        extents[:2] = [draw(st.sampled_from([-1, extents[0] * extents[1]]))]
        return lambda x: x.reshape(extents)
    if kind == "permute":
        order = draw(st.permutations(range(len(shape))))
        return lambda x: x.permute(order) if isinstance(x, tr.Tile) else x.transpose(order)
    axis = draw(axes)
    if kind == "concat":
        return lambda x: (tr.concat if isinstance(x, tr.Tile) else np.concatenate)([x, -x], axis)
    return lambda x: (
        x + (tr.coords(x) if isinstance(x, tr.Tile) else np.indices(shape, sparse=True))[axis]
    )


@pytest.mark.slow
def test_tiles_are_rearranged_as_in_numpy(property_settings):
    @property_settings(60)
    @hypothesis.given(st.data())
    def check(data):
        x = numbered(data.draw(shapes()))
        expected, steps = x, []
        while expected.shape and len(steps) < 2:
            steps.append(data.draw(tile_steps(expected.shape)))
            expected = np.array(steps[-1](expected))

        @tr.kernel
        def kernel(source, out):
            with tr.role("all", warps=1):
                tile = tr.load(source[whole(x.shape)])
                for step in steps:
                    tile = step(tile)
                assert tile.shape == expected.shape
                out[(0, *whole(expected.shape))] = tile

        out = np.zeros((1, *expected.shape), np.int32)
        kernel(x, out)
        np.testing.assert_array_equal(out[0], expected)

    check()


@pytest.mark.parametrize("form", ["column of indices", "unit mode"])
def test_a_column_scales_rows(form):
    @tr.kernel
    def kernel(scales, rows, out):
        with tr.role("all", warps=1):
            indices = tr.load(rows[:32])
            view = scales[indices[:, None], 0] if form != "unit mode" else scales[indices, :1]
            out[:32, :32] = tr.full((32, 32), 1) * tr.load(view)

    scales, rows, out = numbered((40, 1)), numbered((32,)), np.zeros((32, 32), np.int32)
    kernel(scales, rows, out)
    np.testing.assert_array_equal(out, np.broadcast_to(scales[rows], (32, 32)))


def test_a_striped_view_keeps_its_unit_modes():
    @tr.kernel
    def kernel(out):
        room = tr.shared(tr.tile(tr.i32, 32))
        with tr.role("all", warps=1):
            tr.copy(tr.arange(32)[:, None], room.striped(32, 1))
            out[:32] = tr.load(room.striped(32, 1))[:, 0]

    out = np.zeros(32, np.int32)
    kernel(out)
    np.testing.assert_array_equal(out, np.arange(32))


def test_cp_async_takes_indices_with_unit_axes():
    @tr.kernel(static={"x": [1]})
    def kernel(x, out):
        buffer = tr.shared(tr.tile(tr.i32, 32, 1, 32))
        with tr.role("all", warps=1):
            tr.copy(x[tr.arange(32)[:, None] + 3], buffer)
            out[:32, :1, :32] = tr.load(buffer)

    x, out = numbered((40, 32)), np.zeros((32, 1, 32), np.int32)
    kernel(x, out)
    np.testing.assert_array_equal(out, x[3:35, None])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda s, t: s[True], "True is a mask to NumPy"),
        (lambda s, t: t[:, False], "False is a mask to NumPy"),
        (lambda s, t: s[np.True_], "must be an integer"),
        (lambda s, t: s[np.array([1])], "an array of the host"),
        (lambda s, t: t[np.array([1])], "an array of the host"),
        (lambda s, t: s[[0, 1]], "must be an integer"),
        (lambda s, t: s[t > 0], "takes no mask"),
        (lambda s, t: s[t[:1, :1]], "holds only one index"),
        (lambda s, t: s[None], "cannot take a new axis"),
        (lambda s, t: s[:1, t], "before any mode that is sliced"),
        (lambda s, t: s[::-1], "cannot have a step"),
        (lambda s, t: t[::0], "a step cannot be zero"),
        (lambda s, t: s[-9:], "outside an extent of 8"),
        (lambda s, t: tr.load(s[4:9]), "lies outside its extent of 8"),
        (lambda s, t: t[:9], "must be at most 8"),
        (lambda s, t: t[4:2], "is empty"),
        (lambda s, t: s[t[:, :1]].T, "has no parts"),
        (lambda s, t: tr.copy(t[:, :1], s[t[:, :1]]), "the shapes differ"),
    ],
)
def test_other_subscripts_are_errors_at_their_line(act, message):
    @tr.kernel
    def kernel():
        buffer = tr.shared(tr.tile(tr.i32, 8, 8))
        with tr.role("all", warps=1):
            act(buffer, tr.load(buffer))

    with pytest.raises(tr.CompileError, match=f"py:{act.__code__.co_firstlineno}:.*{message}"):
        kernel.compile()
