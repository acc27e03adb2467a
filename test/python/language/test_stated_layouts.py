"""Thread-value layouts from `make_layout_tv`, and swizzles as objects."""

import numpy as np
import pytest
import truchet as tr
from truchet.layout import Layout, Swizzle, make_layout_tv, row_major

X = np.arange(64 * 64, dtype=np.int16).reshape(64, 64)


def test_threads_hold_the_blocks_that_they_are_given():
    @tr.kernel
    def owners(x, out):
        layout = make_layout_tv(Layout((4, 8), (1, 4)), row_major(2, 4))
        with tr.role("all", warps=1):
            out[:16, :64] = tr.load(x[:16, :64], layout=layout) + tr.raw.thread_id()

    out = np.zeros((16, 64), np.int32)
    owners(np.zeros_like(out), out)
    rows, columns = np.indices(out.shape)
    np.testing.assert_array_equal(out, rows // 2 % 4 + columns // 4 % 8 * 4)


def test_a_tile_must_be_whole_blocks():
    @tr.kernel
    def ragged(x):
        with tr.role("all", warps=1):
            tr.load(x[:6, :32], layout=make_layout_tv(row_major(4, 8), row_major(1, 4)))

    with pytest.raises(
        tr.CompileError, match=r"\[6, 32\] is not made of whole blocks of \[4, 32\]"
    ):
        ragged.compile(X)
    with pytest.raises(ValueError, match="must give each number below 32 once"):
        make_layout_tv(Layout((4, 8), (1, 8)), row_major(1, 4))


@tr.kernel
def expose(x, out, *, swizzle, tma=False):
    """Shows where in shared memory each element lies, and reads it back."""
    spec = tr.tile(tr.i16, 64, 64)
    plain = tr.shared(spec.with_layout(row_major(64, 64)))
    buffer = tr.shared(spec.with_layout(row_major(64, 64), swizzle=swizzle).over(plain))
    with tr.role("all"):
        tr.copy(x[:64, :64] if tma else tr.load(x[:64, :64]), buffer)
        out[0, :64, :64] = tr.load(plain)
        out[1, :64, :64] = tr.load(buffer.T)


@pytest.mark.parametrize(
    ("swizzle", "tma"),
    [
        (Swizzle(3, 3, 3), True),
        (Swizzle(0, 1, 2), True),
        (Swizzle(2, 3, 3), False),
        (Swizzle(3, 3, 4), False),
        (Swizzle(5, 1, 5), False),
        (Swizzle(2, 0, -4), False),
    ],
    ids=str,
)
def test_a_swizzle_permutes_elements(swizzle, tma):
    out = np.zeros((2, 64, 64), np.int16)
    expose(X, out, swizzle=swizzle, tma=tma)
    assert out[0].ravel().tolist() == list(map(swizzle, range(X.size)))
    np.testing.assert_array_equal(out[1], X.T)


def test_tma_names_the_swizzles_that_it_has():
    with pytest.raises(tr.CompileError, match=r"lacks the swizzle of 'buffer'.*Swizzle\(b, 3, 3\)"):
        expose.compile(X, X[None], swizzle=Swizzle(3, 4, 3), tma=True)
