"""Warps that work alone, within a role."""

import re
import runpy

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet.testing import assert_clean

RANDOM = np.random.default_rng(0)
ARCHES = ["sm_90a", "sm_100a"]


@pytest.fixture(scope="module")
def inverse(root):
    return runpy.run_path(str(root / "examples" / "inverse.py"))["inverse"]


@pytest.mark.parametrize("arch", ARCHES)
def test_a_triangular_inverse(inverse, arch):
    keys = RANDOM.standard_normal((2, 64, 128))
    keys[1] += 4 * keys[1, 0]  # Nearly parallel, where powers of L would not cancel.
    keys /= np.linalg.norm(keys, axis=2, keepdims=True)
    lower = np.float32(keys @ keys.transpose(0, 2, 1))
    out = np.zeros_like(lower)
    with tr.emulate(arch, strict=True):
        inverse(lower, out)
    expected = np.linalg.inv(np.eye(64) + np.tril(lower, -1))
    np.testing.assert_allclose(out, expected, atol=2e-3)  # tf32 has 11 bits.
    np.testing.assert_allclose(out[:, 48:, 48:], expected[:, 48:, 48:], atol=1e-6)


@pytest.mark.slow
def test_the_inverse_is_clean(inverse):
    instructions = [r"mma\.sync\.aligned\.m16n8k8\S*tf32", "ldmatrix"]
    assert_clean(inverse, [], full_tiles={}, instructions=instructions, targets=ARCHES)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_each_warp_multiplies_its_own_number_of_blocks(arch, dtype):
    @tr.kernel(static={"a": [0, 1], "out": [0, 1], "square": [0, 1]})
    def causal(a, out, square):
        s = tr.shared(tr.tile(a.dtype, 64, 64))
        with tr.role("main", warps=4):
            tr.copy(a, s)
            whole = tr.mma(s, s.T)
            i, j = tr.coords((16, 16))
            with tr.each_warp() as w:
                rows = s.tiled(16, 64)
                for column in range(w + 1):
                    block = tr.mma(rows[w, 0], rows[column, 0].T)
                    out.tiled(16, 16)[w, column] = tr.where((column < w) | (j <= i), block, 0)
            tr.copy(whole, square)

    a = RANDOM.integers(-3, 4, (64, 64)).astype(dtype)
    out, square = np.zeros((2, 64, 64), np.float32)
    with tr.emulate(arch, strict=True):
        causal(a, out, square)
        ptx = causal.compile(a, out, square).ptx
    np.testing.assert_array_equal(square, np.float32(a) @ np.float32(a).T)
    np.testing.assert_array_equal(out, np.tril(square))
    assert (ptx.count("mma.sync"), ptx.count("ldmatrix")) == (8, 8)
    assert ("wgmma.mma_async" if arch == "sm_90a" else "tcgen05.mma") in ptx


def test_ldmatrix_gives_tf32_operands_in_the_order_of_the_mma(inverse):
    ptx = inverse.compile().ptx
    rounded = dict(re.findall(r"cvt\.rn\.tf32\.f32\s+(%\w+), (%\w+);", ptx))
    operands = re.findall(r"mma\.sync\S*\s+\{.*?\},\s+\{(.*?)\}", ptx)
    sources = {", ".join(rounded[name] for name in a.split(", ")) for a in operands}
    assert sources and sources == set(re.findall(r"ldmatrix\S*\s+\{(.*?)\}", ptx))


@tr.kernel(static={"x": [0, 1, 2], "sums": [0, 1]})
def rotate(x, sums, trips, *, apart=True):
    """On each trip, each of three warps transposes a block, and then takes its neighbour's."""
    both = tr.shared(tr.tile(tr.i32, 2, 2, 3, 8, 8))
    with tr.role("main", warps=4, copies=2) as me:
        s, other = both[me, 0], both[me, 1]
        tr.copy(tr.load(x), s)
        for _ in range(trips):
            with tr.each_warp(3) as w:
                tr.copy(tr.load(s[w]), other[w].T)
                tr.copy(tr.load(other[w]) + 1, other[w])
                if not apart:
                    tr.copy(tr.load(other[(w + 1) % 3]), s[w])
            if apart:
                with tr.each_warp(3) as w:
                    tr.copy(tr.load(other[(w + 1) % 3]), s[w])
        with tr.each_warp(3) as w:
            sums[me, w] = tr.load(s[w, 0]).sum()


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_program_order_holds_within_and_between_regions(trips):
    x, sums = RANDOM.integers(0, 99, (3, 8, 8), np.int32), np.zeros((2, 3), np.int32)
    with tr.emulate(strict=True, seed=trips):
        rotate(x, sums, trips)
    for _ in range(trips):
        x = np.roll(x.transpose(0, 2, 1) + 1, -1, 0)
    np.testing.assert_array_equal(sums, [x[:, 0].sum(1)] * 2)
    assert re.search(r"bar\.warp\.sync", rotate.compile(x.copy(), sums, trips).ptx)


def test_the_checker_reports_warps_that_share_within_a_region():
    x, sums = np.zeros((3, 8, 8), np.int32), np.zeros((2, 3), np.int32)
    with pytest.raises(tr.CheckError, match=r"data race.*'both'"):
        rotate(x, sums, 1, apart=False)
