"""Bit casts across widths, and PTX on tiles."""

import numpy as np
import pytest
import truchet as tr
from elementwise import NUMPY_NAMES, assert_computes, get_refusal
from ml_dtypes import float8_e4m3fn

RANDOM = np.random.default_rng(0)
WORDS = RANDOM.integers(0, 2**32, (8, 32), np.uint32)


@pytest.mark.parametrize(
    ("source", "to", "shape"),
    [
        (tr.u8, tr.u32, (32, 64)),
        (tr.i32, tr.i8, (32, 16)),
        (tr.f16, tr.f32, (2, 16, 32)),
        (tr.i64, tr.bf16, (256,)),
        (tr.e4m3, tr.u64, (8,)),
        (tr.u16, tr.i64, (3, 12)),
    ],
    ids=str,
)
def test_bits_across_widths(source, to, shape):
    @tr.kernel(static={name: list(range(len(shape))) for name in ("x", "y")})
    def view(x, y):
        with tr.role("main", warps=2):
            y[:] = tr.load(x).bits(to)

    data = RANDOM.bytes(np.prod(shape) * source.bits // 8)
    x = np.frombuffer(data, NUMPY_NAMES[source]).reshape(shape).copy()
    y = np.zeros_like(x.view(NUMPY_NAMES[to]))
    view(x, y)
    assert y.tobytes() == data
    if len(data) >= 64 * 16:
        # One shuffle may tell ptxas that a warp agrees on its own index.
        ptx = view.compile(x, y).ptx
        assert ptx.count("shfl") <= 1
        assert not any(word in ptx for word in ("st.shared", "prmt"))


def test_ptx_broadcasts_and_has_several_results():
    def function(x, row):
        return (
            tr.raw.ptx("popc.b32 $0, $1;", x, results=tr.i32),
            *tr.raw.ptx(
                "add.u32 $0, $2, $3; setp.lt.u32 $1, $2, $4;",
                x,
                row,
                2**30,
                results=(tr.u32, tr.i1),
            ),
        )

    row = WORDS[0]
    assert_computes(
        function, [WORDS, row], [np.bitwise_count(WORDS).astype("i4"), WORDS + row, WORDS < 2**30]
    )


def test_ptx_packs_neighbours():
    def function(x, y):
        pairs = "mov.b32 $0, $3; mov.b32 $1, $2;"
        return (
            tr.raw.ptx("prmt.b32 $0, $1, 0, 0x0123;", x, results=tr.u8, pack=4),
            tr.raw.ptx("mul.f16x2 $0, $1, $2;", y, tr.f16(2), results=tr.f16, pack=2),
            tr.raw.ptx(pairs, y.to(tr.f32), results=tr.f32, pack=2),
            tr.raw.ptx("cvt.rn.satfinite.e4m3x2.f16x2 $0, $1;", y, results=tr.e4m3, pack=2),
            tr.raw.ptx("shr.s16 $0, $1, 1;", x.to(tr.i8), results=tr.i8),
            tr.full(1, tr.raw.ptx("neg.f16 $0, $1;", tr.f16(3), results=tr.f16)),
        )

    x, y = WORDS.view(np.uint8), RANDOM.standard_normal((8, 32)).astype(np.float16)
    swapped = y.astype(np.float32).reshape(8, 16, 2)[..., ::-1].reshape(8, 32)
    results = [WORDS.byteswap().view(np.uint8), y * 2, swapped, y.astype(float8_e4m3fn)]
    assert_computes(function, [x, y], [*results, x.view(np.int8) >> 1, np.float16([-3])])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: x[:, :6].bits(tr.u64),
            "the last axis of a tile i16[8, 6] must be a multiple of 4",
        ),
        (lambda x: (x > 0).bits(tr.u8), "i1 has 1 bits and u8 has 8; convert with .to"),
        (lambda x: tr.raw.ptx("", x), "it needs results="),
        (
            lambda x: tr.raw.ptx("", x, x[:3], results=tr.i16),
            "[8, 32] and [3, 32] do not broadcast",
        ),
        (lambda x: tr.raw.ptx("", x, results=tr.i16, pack=3), "a power of two, not 3"),
        (lambda x: tr.raw.ptx("", x, results=tr.i16, pack=64), "does not divide the last axis"),
        (lambda x: tr.raw.ptx("", 1, results=tr.i16, pack=2), "this PTX has only scalars"),
        (lambda x: tr.raw.ptx("$2", x, results=tr.i16, pack=2), "a number below 2"),
    ],
)
def test_misuse(function, message):
    assert message in get_refusal(function, tr.i16)
