"""Layouts with run-time extents and strides, and reshapes of views."""

import re

import numpy as np
import pytest
import truchet as tr
from numpy.lib.stride_tricks import as_strided
from truchet.layout import Layout, composition, cosize, make_layout, row_major, size

X = np.arange(1, 6001, dtype=np.int32)


def move(source, destination, tma):
    """Copies one matrix to another, tile by tile."""
    source, destination = source.tiled(16, 32), destination.tiled(16, 32)
    i, j = tr.grid(destination.grid)
    buffer = tr.shared(source.tile)
    with tr.role("all", warps=1):
        if tma:
            tr.copy(source[i, j], buffer)
            tr.copy(buffer, destination[i, j])
        else:
            tr.copy(source[i, j], destination[i, j])


@tr.kernel
def read(x, out, m, n, ld, *, tma=False):
    move(x.compose(Layout((m, n), (ld, 1))), out, tma)


@tr.kernel
def write(x, out, ld, *, tma=False):
    move(x, out.compose(Layout(x.shape, (ld, 1))), tma)


@pytest.mark.parametrize(
    ("m", "n", "ld", "tma"),
    [
        (20, 40, 44, True),
        (20, 40, 44, False),
        (33, 37, 41, False),
        (5, 9, 0, False),
        (0, 4, 8, True),
    ],
)
def test_a_pitched_matrix_is_read(m, n, ld, tma):
    out = np.full((40, 48), -1, np.int32)
    read(X, out, m, n, ld, tma=tma)
    expected = np.zeros_like(out)
    expected[:m, :n] = as_strided(X, (m, n), (4 * ld, 4))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("ld", "tma"), [(48, True), (48, False), (45, False)])
def test_a_pitched_matrix_is_written(ld, tma):
    x, out = X[:800].reshape(20, 40), np.zeros(19 * ld + 40, np.int32)
    write(x, out, ld, tma=tma)
    np.testing.assert_array_equal(out, np.pad(x, [(0, 0), (0, ld - 40)]).ravel()[: out.size])


def test_aligned_rows_keep_their_vectors():
    arguments = X, np.zeros((4, 4), np.int32), 1, 1, 1
    assert "ld.global.v4" in read.compile(*arguments).ptx
    remarks = [remark["message"] for remark in read.report(*arguments)["remarks"]]
    assert any("its strides and its rows' length are multiples of 4" in it for it in remarks)


def test_a_requirement_leaves_only_vectors():
    @tr.kernel
    def aligned(x, out, n, ld):
        tr.require((n % 4 == 0) & (ld % 4 == 0), "rows must be whole vectors")
        move(x.compose(Layout((8, n), (ld, 1))), out, tma=False)

    ptx = aligned.compile(X, np.zeros((4, 4), np.int32), 4, 4).ptx
    assert set(re.findall(r"ld\.global\S*", ptx)) == {"ld.global.v4.b32"}


@pytest.mark.parametrize(
    ("m", "n", "ld", "tma", "message"),
    [
        (100, 61, 60, False, r"layout \(\?,\?\):\(\?,1\) reaches outside 'x'"),
        (65537, 1, 65536, False, "reaches outside 'x'"),
        (4, 4, -4, False, "must not have a negative extent or stride"),
        (4, 4, 6, True, "has the stride 6, but TMA needs a multiple of 4"),
    ],
)
def test_the_launch_checks_the_layout(m, n, ld, tma, message):
    with pytest.raises(ValueError, match=message):
        read(X, np.zeros((16, 32), np.int32), m, n, ld, tma=tma)


@pytest.mark.parametrize("tma", [False, True], ids=["registers", "TMA"])
@pytest.mark.parametrize("static_height", [False, True], ids=["run-time radix", "static radix"])
def test_nested_modes(static_height, tma):
    @tr.kernel
    def images(x, out, height, count, pitch):
        rows = Layout((8 if static_height else height, count), (pitch, 2000))
        move(x.compose(make_layout(rows, Layout(out.shape[1], 1))), out, tma)

    height = 8 if static_height else 32 if tma else 7
    out = np.zeros((3 * height, 36), np.int32)
    images(X, out, height, 3, 40)
    expected = as_strided(X, (3, height, 36), (8000, 160, 4))
    np.testing.assert_array_equal(out, expected.reshape(out.shape))
    if tma and not static_height:
        with pytest.raises(ValueError, match=r"inner extent .* a multiple of 16"):
            images(X, out, 7, 3, 40)


@tr.kernel
def described(x, table, out):
    """Only the device knows the layout."""
    with tr.role("all", warps=1):
        start, m, ld = (tr.load(table[i]).item() for i in range(3))
        out[:8, :16] = x[start:].compose(Layout((m, 16), (ld, 1)))[:8, :16]


@pytest.mark.parametrize(
    ("start", "m", "ld", "fits"),
    [
        (3, 5, 21, True),
        (8, 8, 16, True),
        (5990, 1, 0, False),
        (0, 8, -16, False),
        (-4, 8, 16, False),
    ],
)
def test_a_layout_from_memory_stays_in_its_tensor(start, m, ld, fits):
    out, expected = np.full((8, 16), -1, np.int32), np.zeros((8, 16), np.int32)
    arguments = X, np.array([start, m, ld], np.int32), out
    if fits:
        expected[:m] = as_strided(X[start:], (m, 16), (4 * ld, 4))
    else:
        with pytest.raises(tr.CheckError, match="assertion failed"):
            described(*arguments)
    described.compile(*arguments)(*arguments)  # As for a GPU, without assertions.
    np.testing.assert_array_equal(out, expected)


def test_run_time_layouts_are_measured_and_evaluated():
    @tr.kernel
    def measure(out, m, n):
        layout = row_major(m, 3, n)
        with tr.role("all", warps=1):
            for i, value in enumerate([size(layout), cosize(layout), layout(1, 2, 3), layout(23)]):
                out[i] = value

    out, static = np.zeros(4, np.int32), row_major(4, 3, 5)
    measure(out, 4, 5)
    assert out.tolist() == [60, 60, static(1, 2, 3), static(23)]


RESHAPES = {
    "merge": lambda x, k: x.reshape(-1, x.shape[2]),
    "merge by a product": lambda x, k: x.reshape(x.shape[1] * x.shape[0], -1),
    "merge the last": lambda x, k: x.reshape(x.shape[0], -1),
    "regroup": lambda x, k: x.reshape(-1, 4 * k),
    "split": lambda x, k: x[1].reshape(x.shape[1], k, -1)[:, 1],
    "twice": lambda x, k: x.reshape(-1).reshape(-1, 80),
    "units": lambda x, k: x[1:2].reshape(1, -1, 1, 32)[0, :, 0],
    "a slice": lambda x, k: x[k - 1 : 2 * k - 2].reshape(-1, x.shape[2]),
    "static parts": lambda x, k: x[:2, :8, :32].reshape(2, 2, 4, 32)[1].reshape(8, 32),
}


@pytest.mark.parametrize(
    ("static", "tma"), [((), False), ((), True), ((0, 1, 2), False)], ids=["plain", "TMA", "static"]
)
@pytest.mark.parametrize("name", RESHAPES)
def test_reshapes_mean_what_numpy_means(name, static, tma):
    x = X[:2400].reshape(5, 10, 48)
    expected = RESHAPES[name](x, 3)

    @tr.kernel(static={"x": static})
    def reshaped(x, out, k):
        view = RESHAPES[name](x, k)
        if name == "static parts":
            view, out = view.tiled(8, 32)[0, 0], out[:8, :32]
            with tr.role("all", warps=1):
                tr.copy(view, out)
        else:
            move(view, out, tma)

    out = np.zeros(expected.shape, np.int32)
    reshaped(x, out, 3)
    np.testing.assert_array_equal(out, expected)


@tr.kernel
def flatten(x, out, n):
    move(x.reshape(-1, n), out, tma=False)


def test_composing_a_row_major_tensor_names_the_cure():
    @tr.kernel
    def composed(x, out, n):
        move(x.compose(Layout((12, n), (n, 1))), out, tma=False)

    with pytest.raises(ValueError, match=r"write \.reshape\(-1\)\.compose"):
        composed(X[:96].reshape(12, 8), np.zeros((12, 8), np.int32), 8)


def test_the_launch_checks_a_reshape():
    x, out = X[:96].reshape(2, 6, 8), np.zeros((12, 8), np.int32)
    with pytest.raises(ValueError, match="the strides of 'x' do not let these modes merge"):
        flatten(x[:, :5], out, 8)
    with pytest.raises(ValueError, match=r"cannot reshape 'x' to \[-1, \?\]"):
        flatten(x, out, 7)
    # The stride of a mode of one entry does not matter.
    flatten(x[1:], out, 8)
    np.testing.assert_array_equal(out[:6], x[1])


def test_splitting_takes_any_strides():
    @tr.kernel
    def heads(x, out, h):
        move(x.reshape(x.shape[0], h, -1)[:, 1], out, tma=False)

    x, out = X[:2400].reshape(20, 120)[::2, 3:99:2], np.zeros((10, 16), np.int32)
    heads(x, out, 3)
    np.testing.assert_array_equal(out, x[:, 16:32])


def test_shared_memory_is_reshaped():
    @tr.kernel
    def halves(x, out):
        buffer = tr.shared(tr.tile(tr.i32, 16, 64))
        with tr.role("all", warps=1):
            tr.copy(x[:16, :64], buffer)
            out[:8, :64] = tr.load(buffer.reshape(8, -1)[:, 64:])

    x, out = X[:1024].reshape(16, 64), np.zeros((8, 64), np.int32)
    halves(x, out)
    np.testing.assert_array_equal(out, x[1::2])


def test_a_reshape_is_ordered_with_its_tensor():
    @tr.kernel
    def mirror(x, out):
        with tr.role("all"):
            x[512:1024] = tr.arange(512)
            out[:16, :32] = x.reshape(-1, 32)[16:32, :32]
            out[16:48, :16] = x.reshape(-1, 32)[16:32, :32].T

    x, out = np.zeros(1024, np.int32), np.zeros((48, 32), np.int32)
    mirror(x, out)
    np.testing.assert_array_equal(out[16:, :16].T, np.arange(512).reshape(16, 32))


MISTAKES = {
    "cannot reshape a shared view i32.6, 4. to .5, -1.": lambda x, s, n: s.reshape(5, -1),
    "only whole parts of modes": lambda x, s, n: s.reshape(4, 6),
    "only the modes of a global view": lambda x, s, n: s.reshape(n, -1),
    "only one extent of a reshape can be -1": lambda x, s, n: x.reshape(-1, -1),
    "only a global view can take": lambda x, s, n: s.compose(Layout(n, 1)),
    "a layout's extent must be an integer": lambda x, s, n: x.compose(Layout(n.to(tr.f32), 1)),
    "negative extent or stride": lambda x, s, n: x.compose(Layout(n, -1)),
    "composition takes only static layouts": lambda x, s, n: composition(
        Layout(n, 1), Layout(2, 1)
    ),
    "the host builds its tensor map": lambda x, s, n: tr.copy(
        x.compose(Layout((tr.load(x[0]).item(), 4), (4, 1)))[:6, :4], s
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    @tr.kernel(example={"x": "i32[64]", "n": 4})
    def wrong(x, n):
        buffer = tr.shared(tr.tile(tr.i32, 6, 4))
        with tr.role("all", warps=1):
            MISTAKES[message](x, buffer, n)

    with pytest.raises(tr.CompileError, match=rf"test_run_time_layouts.py:\d+:\d+: .*{message}"):
        wrong.compile()


@tr.kernel
def interleave_halves(x, y, *, mode=0):
    half = x.shape[0] // 2
    rows = x.compose(Layout(((2, half),), ((half, 1),)), mode=mode)
    buffer = tr.shared(tr.tile(x.dtype, 16, 8))
    with tr.role("all", warps=1):
        buffer[:] = tr.load(rows[:16, :8])
        y[:16, :8] = tr.load(buffer.compose("(4,2):(2,1)", mode=-1)).reshape(16, 8)


@pytest.mark.parametrize("order", "CF")
def test_one_mode_is_composed_whatever_the_strides_of_the_others(order):
    x = np.arange(120, dtype=np.int32).reshape(12, 10, order=order)[:, :8]
    y = np.full((16, 8), -1, np.int32)
    interleave_halves(x, y)
    assert (y[0:12:2] == x[:6]).all() and (y[1:12:2] == x[6:]).all() and not y[12:].any()
    with pytest.raises(ValueError, match="reaches outside"):
        interleave_halves(x, y, mode=1)
    with pytest.raises(tr.CompileError, match="a mode of"):
        interleave_halves(x, y, mode=2)
