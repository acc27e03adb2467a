"""Tiles that their threads do not divide: the padding never shows, and costs little."""

import re

import numpy as np
import pytest
import truchet as tr
from truchet.testing import assert_clean

RANDOM = np.random.default_rng(0)
UNTOUCHED = 77


def integers(*shape, dtype=np.float32):
    return RANDOM.integers(1, 9, shape).astype(dtype)


def list_padding(kernel, *arguments, **options):
    remarks = kernel.report(*arguments, **options)["remarks"]
    return [remark["message"] for remark in remarks if remark["kind"] == "padding"]


def check(function, x, warps=4):
    """Compares `function(x, numpy)` with `function(tile, truchet)`. Both tiles are the corners of
    larger tensors, so that no edge hides the padding.
    """
    expected = function(x, np)

    def corner(shape):
        return tuple(slice(extent) for extent in shape)

    @tr.kernel
    def apply(a, out):
        with tr.role("main", warps=warps):
            result = function(tr.load(a[corner(x.shape)]), tr)
            out[corner(expected.shape)] = result.to(out.dtype)

    def enlarge(array):
        margins = [(0, 8 + -extent % 8) for extent in array.shape]
        return np.pad(array, margins, constant_values=UNTOUCHED)

    a, out = enlarge(x), enlarge(np.zeros_like(expected, np.float32))
    apply(a, out)
    np.testing.assert_array_equal(out, enlarge(expected.astype(np.float32)))
    assert "is padded to" in "".join(list_padding(apply, a, out))
    return apply.compile(a, out).ptx


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "warps"),
    [((2880,), 4), ((999,), 4), ((1105,), 3), ((5, 333), 4), ((37, 24), 2), ((3, 5, 67), 1)],
    ids=str,
)
def test_no_reduction_or_scan_sees_the_padding(shape, warps):
    def function(x, xp):
        # Zeros in the padding would be the largest, the smallest and false. They give NaN here.
        ones = x / x
        total = (-x).max(-1, keepdims=True) + 2 * x.min(0, keepdims=True) + (ones + x).sum()
        votes = xp.where((x > 0).all(), 100.0, 0.0) + xp.where((x == 0).any(), 200.0, 0.0)
        first = (tr.f32 if xp is tr else np.float32)((-x).argmax())
        return total + votes + (ones + x).cumsum(-1) + first + x[..., -1:]

    check(function, integers(*shape), warps)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int64, np.uint32, np.float16])
def test_each_type_has_its_own_identities(dtype):
    check(lambda x, _: x + x.min() + (x * 0 + 3).max() + (0 - x).max(), integers(999, dtype=dtype))


def concat(xp, parts, axis=0):
    return (np.concatenate if xp is np else tr.concat)(parts, axis)


@pytest.mark.parametrize(
    ("shape", "function", "is_free"),
    [
        ((2880,), lambda x, _: x.reshape(90, 32) - x.reshape(90, 32).max(1)[:, None], True),
        ((2880,), lambda x, _: x[:2048], True),
        ((37, 64), lambda x, _: x[:, :32] * x[:, 32:], True),
        ((5, 333), lambda x, _: x.T, True),
        ((2880,), lambda x, _: x[:1440] * x[1440:], False),
        ((999,), lambda x, _: x[1:] - x[:-1], False),
        ((999,), lambda x, xp: xp.where(concat(xp, [x > 4, x[:500] > 2]), 1.0, 2.0), False),
        ((5, 333), lambda x, _: x.reshape(333, 5), False),
        ((999,), lambda x, _: x[::3], False),
        ((5, 333), lambda x, _: x[:, ::-1], False),
    ],
    ids=[
        "groups",
        "head",
        "halves",
        "transposed",
        "odd halves",
        "shift",
        "joined",
        "recut",
        "step",
        "flipped",
    ],
)
def test_rearranging_moves_no_padding_into_a_tile(shape, function, is_free):
    ptx = check(function, integers(*shape))
    assert not (is_free and "st.shared" in ptx)


def test_coordinates_and_loops_keep_their_meaning():
    @tr.kernel
    def accumulate(x, out):
        with tr.role("main", warps=4):
            i, j = tr.coords((3, 333))
            total = (i * 1000 + j).to(tr.f32)
            for row in range(0, x.shape[0], 3):
                if row != 3:
                    total += tr.load(x[row : row + 3, :333])
            out[:3, :333] = total - total.min()

    x, out = integers(9, 333), np.zeros((3, 333), np.float32)
    accumulate(x, out)
    total = np.arange(3)[:, None] * 1000 + np.arange(333) + x[:3] + x[6:]
    np.testing.assert_array_equal(out, total - total.min())


def test_shared_rows_atomics_and_gathers_touch_only_their_own_elements():
    @tr.kernel
    def scatter(x, places, counts, old, picked):
        rows = tr.shared(tr.tile(tr.i32, 2, 999))
        with tr.role("main", warps=4):
            rows[1] = tr.load(x[1, :999])
            rows[0] = tr.load(x[0, :999])
            where = tr.load(places[:999])
            tr.atomic("add", counts[0][where], tr.full(999, 1))
            old[:999] = tr.atomic("add", counts[1, :999], tr.load(rows[0]) + 1)
            picked[:999] = tr.load(rows[1][where])

    x, places = integers(2, 999, dtype=np.int32), RANDOM.integers(0, 999, 999, np.int32)
    counts = np.ones((2, 1024), np.int32)
    old, picked = np.zeros((2, 1024), np.int32)
    scatter(x, places, counts, old, picked)
    np.testing.assert_array_equal(counts[0], 1 + np.bincount(places, minlength=1024))
    np.testing.assert_array_equal(counts[1], 1 + np.pad(x[0] + 1, (0, 25)))
    np.testing.assert_array_equal(old, np.arange(1024) < 999)
    np.testing.assert_array_equal(picked, np.pad(x[1, places], (0, 25)))


def test_votes_assertions_and_prints_skip_the_padding(capfd):
    @tr.kernel
    def look(x):
        with tr.role("main", warps=2):
            tile = tr.load(x[:99])
            assert tile > 0, "a zero"
            if tr.warp_any(tile == 0):
                tr.print("a zero")
            tr.print("x", tile)

    look(integers(99))
    lines = capfd.readouterr().out.splitlines()
    assert sorted(int(re.fullmatch(r"x ?\[(\d+)\].*", line)[1]) for line in lines) == [*range(99)]


@pytest.mark.parametrize("manual", [False, True])
def test_each_warp_pads_its_own_tiles(manual):
    @tr.kernel
    def differences(x, out):
        with tr.role("main", warps=2, manual=manual), tr.each_warp() as row:
            tile = tr.load(x[row, :333])
            out[row, :332] = tile[1:] - tile[:-1] + tile.min()

    x, out = integers(2, 333), np.zeros((2, 332), np.float32)
    differences(x, out)
    np.testing.assert_array_equal(out, np.diff(x) + x.min(1)[:, None])


@tr.kernel(static={"x": [-1], "y": [-1]})
def center(x, y, *, warps=4):
    row = tr.grid(x.shape[0])
    with tr.role("all", warps=warps):
        v = tr.load(x[row]).to(tr.f32)
        mean = v.sum() / x.shape[1]
        y[row] = (v - mean).to(y.dtype)


@pytest.mark.parametrize("warps", [1, 4, 8])
def test_a_padded_row_moves_once_in_16_bytes(warps):
    rows = {"x": "bf16[2,2880]", "y": "bf16[2,2880]", "warps": warps}
    (launch,) = center.report(**rows)["launches"]
    traffic = [line for line in launch["lines"] if line["global_bytes"]]
    assert sum(line["global_bytes"] for line in traffic) == 2 * 2 * 2880 * 2
    assert {line[f"{end}_access_bytes"] for end in ("min", "max") for line in traffic} == {16}


def test_padded_rows_are_clean():
    odd, even = (dict.fromkeys("xy", f"bf16[2,{width}]") for width in (999, 2880))
    assert_clean(center, [odd], full_tiles=even, targets=["sm_90a"])


def test_only_an_uneven_tile_has_a_remark():
    (message,) = list_padding(center, "bf16[2,2880]", "bf16[2,2880]")
    assert "[2880]" in message and "padded to [3072]" in message
    assert not list_padding(center, "bf16[2,3072]", "bf16[2,3072]")
