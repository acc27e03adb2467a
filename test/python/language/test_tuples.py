"""Parameters that take tuples of tensors, and `tr.gather`, which reads one by several tiles."""

import numpy as np
import pytest
import truchet as tr
from truchet.testing import assert_clean


@tr.kernel(static={"terms": [0]}, example={"terms": ("f32[128]", "f16[128]"), "total": "f32[128]"})
def add(total: tr.Tensor, terms: tuple[tr.Tensor, ...] | None = None, *, warps: int = 1):
    with tr.role("all", warps=warps):
        total[:128] = sum((tr.load(x).to(tr.f32) for x in terms or ()), tr.zeros((128,)))


def test_each_length_is_a_compilation():
    x, total = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    for terms in None, (x,), [x, x.astype(np.int16), x], (), (x,), None:
        add(total, terms)
        np.testing.assert_array_equal(total, x * len(terms or ()))
    add(total, terms=(x, x))
    np.testing.assert_array_equal(total, 2 * x)


@pytest.mark.slow
def test_the_tools_take_tuples():
    assert_clean(add, [{}], full_tiles={}, targets=["sm_90a"])
    x, total = np.ones(128, np.float32), np.zeros(128, np.float32)
    tr.tune(add, [{"warps": 1}, {"warps": 4}], total, (x, x.astype(np.float16)), gpu="h100")


def test_a_bad_tuple():
    x = np.zeros(128, np.float32)
    with pytest.raises(TypeError, match="'terms' must be a tuple, but is of type ndarray"):
        add(x, x)
    with pytest.raises(TypeError, match=r"'terms\[1\]'"):
        add(x, (x, {}))


INDICES = {
    "ramps": lambda i, j, n: (1, i + n, j - n),
    "transposed": lambda i, j, n: (n, n + j, i),
    "one ramp": lambda i, j, n: (i % 4 - 1, i // 2 - n, j + n),
    "one axis": lambda i, j, n: (0, j + n, j),
    "none": lambda i, j, n: (i - j, j * n, n - i),
}


@pytest.mark.parametrize("name", INDICES)
def test_a_gather_reads_as_numpy_does_and_gives_zero_outside(name):
    choose = INDICES[name]

    @tr.kernel
    def kernel(x, y, n):
        with tr.role("all"):
            y[:16, :32] = tr.gather(x, *choose(*tr.coords((16, 32)), n))

    x, y = np.arange(1, 1 + 3 * 20 * 24, dtype=np.int32).reshape(3, 20, 24), np.ones((16, 32), "i4")
    i, j = (axis.astype(np.int32) for axis in np.ogrid[:16, :32])
    for n in 0, 2, -5, 2**31 - 3, -(2**31):
        kernel(x, y, n)
        index = np.broadcast_arrays(*choose(i, j, np.int32(n)), y)[:3]
        is_inside = np.all([(a >= 0) & (a < b) for a, b in zip(index, x.shape, strict=True)], 0)
        np.testing.assert_array_equal(y, x[tuple(a * is_inside for a in index)] * is_inside)


def test_a_ramp_is_read_in_vectors():
    @tr.kernel(static={"x": [1]}, example={"x": "f32[9,512]", "y": "f32[512]", "n": "i32:3"})
    def kernel(x, y, n):
        with tr.role("all"):
            y[:512] = tr.gather(x, n, tr.arange(512) + n * 4)

    assert "ld.global.v4" in kernel.compile().ptx.replace(".nc", "")
