"""ops.grouped_mm against float64, under the strict checker."""

import numpy as np
import pytest
import truchet as tr
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e8m0fnu
from truchet import kernels, ops
from truchet.testing import assert_clean

TARGETS = ["sm_90a", "sm_100a", "sm_120a"]
EVERYDAY = [TARGETS[0], *(pytest.param(arch, marks=pytest.mark.slow) for arch in TARGETS[1:])]
FEW = 3, 3, 4, 40, 41
"""Ends that give an empty group and two of one row."""
MANY = 131, 131, 132, 430
LARGE = 130, 400
random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _cluster_early(monkeypatch):
    """`LARGE` then gets the cluster that otherwise needs a thousand rows in each group."""
    monkeypatch.setattr("truchet.ops._grouped_plan._UNCLUSTERED_COST", 1.25)


def draw(*shape, dtype=bfloat16):
    """Small integers, whose sums are exact on every tensor core."""
    return random.integers(-2, 3, shape).astype(dtype)


def draw_scales(*shape):
    return (2.0 ** random.integers(-2, 3, shape)).astype(np.float32)


def weights(*shape, dtype=bfloat16):
    """Contiguous along K."""
    return draw(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT


def widen(x, scales, block):
    for mode, size in zip((-2, -1), block, strict=True):
        scales = scales.astype(float).repeat(size, mode).take(range(x.shape[mode]), mode)
    return x.astype(float) * scales


def list_spans(ends, total):
    ends = np.maximum.accumulate(np.clip(ends, 0, total))
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def multiply(a, b, ends, bias=None, finish=lambda x: x):
    """In float64, where groups divide the rows or K."""
    a, b = a.astype(float), b.astype(float)
    bias = np.broadcast_to(0 if bias is None else bias.astype(float), (len(ends), b.shape[-1]))
    if b.ndim == 2:
        spans = enumerate(list_spans(ends, len(b)))
        return np.stack([finish(a[:, own] @ b[own] + bias[g]) for g, own in spans])
    c = np.zeros((len(a), finish(b[0]).shape[1]))
    for g, own in enumerate(list_spans(ends, len(a))):
        c[own] = finish(a[own] @ b[g] + bias[g])
    return c


def run(arch, a, b, ends, out_dtype="f32", **options):
    offs = ends if ends is None or isinstance(ends, np.ndarray) else np.array(ends, np.int32)
    with tr.emulate(arch, sms=4, strict=True):
        return ops.grouped_mm(a, b, offs=offs, out_dtype=out_dtype, **options)


def assert_equal(actual, exact):
    np.testing.assert_array_equal(actual.astype(float), exact.astype(actual.dtype).astype(float))


def split(x, gate):
    return np.split(x, 2, -1) if gate == "halves" else (x[..., ::2], x[..., 1::2])


def swiglu(gate):
    def finish(x):
        gates, up = split(x, gate)
        return gates * (1 + np.tanh(gates / 2)) / 2 * up

    return finish


def assert_close(actual, exact):
    """The approximate exponential and reciprocal err by about 2^-20 for each unit of the gate."""
    np.testing.assert_allclose(actual, exact, rtol=2**-15, atol=2**-15)


@pytest.mark.parametrize("arch", EVERYDAY)
@pytest.mark.parametrize(
    "ends", [FEW, (1, 140), MANY, LARGE], ids=["few", "some", "many", "clustered"]
)
def test_groups_of_rows(arch, ends):
    a, b, bias = draw(ends[-1] + 19, 72), weights(len(ends), 72, 264), draw(len(ends), 264)
    a[ends[0]] = a[ends[-1] :] = np.nan
    out = np.full((len(a), 264), np.nan, bfloat16)
    assert run(arch, a, b, ends, None, bias=bias, out=out) is out
    assert_equal(out, multiply(a, b, ends, bias))


@pytest.mark.slow
@pytest.mark.parametrize(
    "ends", [(30, 10, 50, 20), (-5, 7, -(2**31), 9), (9, 2**31 - 1, 3, 61), (0, 0, 0, 0)], ids=str
)
def test_ends_are_clamped(ends):
    a, b = draw(60, 64), weights(4, 64, 64)
    assert_equal(run("sm_90a", a, b, ends), multiply(a, b, ends))
    assert_equal(run("sm_90a", a.T, a, ends), multiply(a.T, a, ends))


def test_hundreds_of_groups_with_wide_ends():
    sizes = np.zeros(600, np.int64)
    sizes[[0, 255, 256, 511, 512, 599]] = 1, 2, 20, 3, 1, 5
    ends = sizes.cumsum()
    ends[300], ends[599] = -(2**32) + 30, 2**32 + 1
    a, b = draw(40, 8), weights(600, 8, 8)
    assert_equal(run("sm_90a", a, b, ends), multiply(a, b, ends))


@pytest.mark.parametrize("arch", EVERYDAY)
def test_groups_of_depth(arch):
    """Group 2 is NaN, within a step of its neighbours."""
    a, b, bias = draw(440, 136).T, draw(440, 72), draw(72)
    a[:, 131], b[131], b[430:] = np.nan, np.nan, np.nan
    assert_equal(run(arch, a, b, MANY, bias=bias), multiply(a, b, MANY, bias))


@pytest.mark.slow
@pytest.mark.parametrize("arch", TARGETS[:2])
def test_any_strides_and_sizes(arch):
    a, b = draw(45, 21, dtype=np.float16), draw(5, 21, 13, dtype=np.float16)
    assert_equal(run(arch, a, b, FEW), multiply(a, b, FEW))
    rows = np.ascontiguousarray(a.T)
    assert_equal(run(arch, rows, a[:, :13], FEW), multiply(rows, a[:, :13], FEW))


@pytest.mark.parametrize("arch", EVERYDAY)
def test_groups_of_columns(arch):
    a, b, bias = draw(4, 40, 72), draw(72, 440), draw(4, 40, 1)
    exact = multiply(b.T, a.mT, MANY, bias[..., 0]).T
    assert_equal(run(arch, a, b, MANY, bias=bias), exact)


@pytest.mark.parametrize("arch", EVERYDAY)
def test_a_batch(arch):
    a, b, bias = draw(3, 70, 72), draw(3, 72, 40), draw(3, 40)
    exact = a.astype(float) @ b.astype(float) + bias[:, None].astype(float)
    assert_equal(run(arch, a, b, None, bias=bias), exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "k", "n", "groups"), [(0, 8, 8, 2), (9, 0, 8, 2), (9, 8, 8, 0), (1, 8, 8, 1)]
)
def test_empty_modes(m, k, n, groups):
    a, b, ends = draw(m, k), weights(groups, k, n), [m] * groups
    assert_equal(run("sm_90a", a, b, ends), multiply(a, b, ends) if groups else np.zeros((m, n)))
    if groups:
        grad = draw(m, n)
        assert_equal(run("sm_90a", a.T, grad, ends), multiply(a.T, grad, ends))


def draw_index(count, rows, dtype=np.int32):
    """The indices, and which of them are in range."""
    index = random.integers(0, rows, count).astype(dtype)
    index[[1, 5, 9]] = -1, rows, np.iinfo(dtype).min + 2
    return index, ((index >= 0) & (index < rows))[:, None]


@pytest.mark.parametrize("arch", EVERYDAY)
@pytest.mark.parametrize("gate", ["halves", "interleaved"])
@pytest.mark.parametrize("ends", [FEW, LARGE], ids=["few", "clustered"])
def test_gathered_rows_and_a_gate(arch, gate, ends):
    a, b, bias = draw(50, 200), weights(len(ends), 200, 272) / 8, draw(len(ends), 272)
    b = b.astype(bfloat16)
    index, is_inside = draw_index(ends[-1] + 3, 50, np.int64 if gate == "halves" else np.int32)
    c = run(arch, a, b, ends, bias=bias, index=index, activation="silu", gate=gate)
    assert_close(c, multiply(a[index % 50] * is_inside, b, ends, bias, swiglu(gate)))


def subtract(gate, up):
    return gate - 2 * up


@pytest.mark.parametrize("columns", [48, pytest.param(40, marks=pytest.mark.slow)])
def test_a_gate_of_ones_own_and_weights_along_n(columns):
    a, b = draw(430, 64), draw(4, 64, columns)
    exact = multiply(a, b, MANY, finish=lambda x: subtract(*np.split(x, 2, -1)))
    assert_equal(run("sm_90a", a, b, MANY, activation=subtract, gate="halves"), exact)


SCALINGS = {"rows": ((1, 10**3), (10**3, 1)), "blocks": ((1, 128), (128, 128))}
SCALINGS["squares"] = (128, 128), (128, 1)


def draw_scaled(x, block):
    """The scales, and the exact values that they give."""
    scales = draw_scales(
        *x.shape[:-2], *(-(-n // size) for n, size in zip(x.shape[-2:], block, strict=True))
    )
    return scales, widen(x, scales, block)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "scaling", "ends"),
    [
        ("sm_90a", "rows", MANY),
        ("sm_90a", "blocks", FEW),
        ("sm_90a", "squares", MANY),
        ("sm_100a", "rows", FEW),
        ("sm_100a", "blocks", LARGE),
        ("sm_120a", "blocks", MANY),
    ],
)
def test_fp8_rows(arch, scaling, ends):
    a, b = (
        draw(ends[-1] + 5, 272, dtype=float8_e4m3fn),
        weights(len(ends), 272, 136, dtype=float8_e4m3fn),
    )
    (scale_a, left), (scale_b, right) = map(draw_scaled, (a, b), SCALINGS[scaling])
    c = run(arch, a, b, ends, scale_a=scale_a, scale_b=scale_b)
    assert_equal(c, multiply(left, right, ends))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "scaling", "ends"),
    [
        ("sm_90a", "rows", FEW),
        ("sm_90a", "blocks", LARGE),
        ("sm_100a", "rows", LARGE),
        ("sm_100a", "blocks", FEW),
        ("sm_120a", "blocks", LARGE),
    ],
)
def test_fp8_with_gathered_rows_and_a_gate(arch, scaling, ends):
    a, b = draw(50, 144, dtype=float8_e4m3fn), weights(len(ends), 144, 512, dtype=float8_e4m3fn)
    (scale_a, left), (scale_b, right) = map(draw_scaled, (a, b), SCALINGS[scaling])
    index, is_inside = draw_index(ends[-1] + 3, 50)
    scales = {"scale_a": scale_a, "scale_b": scale_b}
    c = run(arch, a, b, ends, index=index, activation=subtract, gate="halves", **scales)
    exact = multiply(left[index % 50] * is_inside, right, ends)
    assert_equal(c, subtract(*np.split(exact, 2, -1)))


@pytest.mark.slow
@pytest.mark.parametrize("arch", TARGETS)
def test_fp8_depth(arch):
    """The last block's scales belong to no group."""
    a, b = draw(72, 600, dtype=float8_e4m3fn), weights(600, 136, dtype=float8_e4m3fn)
    a[:, 131] = np.nan
    (scale_a, left), (scale_b, right) = map(draw_scaled, (a, b), ((1, 128), (128, 1)))
    scale_a[:, -1] = np.nan
    c = run(arch, a, b, MANY, scale_a=scale_a, scale_b=scale_b)
    assert_equal(c, multiply(left, right, MANY))


E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NARROW = {
    "mxfp8": (None, float8_e8m0fnu, 32),
    "mxfp4": (E2M1, float8_e8m0fnu, 32),
    "nvfp4": (E2M1, float8_e4m3fn, 16),
    "int4": ((np.arange(16) ^ 8) - 8, bfloat16, 64),
}
"""The values of a nibble, the scales' type and their block."""


def draw_narrow(format, *shape):
    """An operand with K as its last mode, its scales, and its exact values."""
    table, scale_dtype, block = NARROW[format]
    if table is None:
        packed = values = draw(*shape, dtype=float8_e4m3fn)
    else:
        nibbles = random.integers(0, 16, shape, np.uint8)
        values, packed = table[nibbles], nibbles[..., ::2] | nibbles[..., 1::2] << 4
        packed = packed.view([("float4_e2m1fn_x2", "u1")]) if table is E2M1 else packed
    scales, exact = draw_scaled(values, (1, block))
    return packed, scales.astype(scale_dtype), exact


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "format", "ends", "gate"),
    [
        ("sm_90a", "mxfp4", FEW, "interleaved"),
        ("sm_90a", "int4", LARGE, "halves"),
        ("sm_100a", "int4", FEW, "interleaved"),
        ("sm_100a", "mxfp4", LARGE, "halves"),
        ("sm_120a", "nvfp4", FEW, "halves"),
    ],
)
def test_four_bit_weights(arch, format, ends, gate):
    a, (b, scale_b, right) = draw(50, 320), draw_narrow(format, len(ends), 256, 320)
    index, is_inside = draw_index(ends[-1] + 3, 50)
    c = run(arch, a, b.mT, ends, scale_b=scale_b.mT, index=index, activation=subtract, gate=gate)
    assert_equal(c, subtract(*split(multiply(a[index % 50] * is_inside, right.mT, ends), gate)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "formats", "ends", "gate"),
    [
        ("sm_100a", ("mxfp8", "mxfp8"), LARGE, None),
        ("sm_100a", ("mxfp4", "mxfp4"), FEW, None),
        ("sm_100a", ("nvfp4", "nvfp4"), MANY, "halves"),
        ("sm_100a", ("mxfp8", "mxfp4"), FEW, "halves"),
        ("sm_100a", ("mxfp8", "mxfp4"), LARGE, "interleaved"),
        ("sm_100a", ("mxfp4", "mxfp8"), MANY, None),
        ("sm_100a", ("mxfp4", "mxfp8"), FEW, "halves"),
        ("sm_120a", ("mxfp8", "mxfp4"), MANY, None),
        ("sm_120a", ("nvfp4", "nvfp4"), FEW, "halves"),
    ],
)
def test_block_scaled_rows(arch, formats, ends, gate):
    """A gate comes with an index."""
    a, scale_a, left = draw_narrow(formats[0], ends[-1] + 3, 320)
    b, scale_b, right = draw_narrow(formats[1], len(ends), 256, 320)
    options = {"scale_a": scale_a, "scale_b": scale_b.mT}
    if gate is not None:
        index, is_inside = draw_index(len(a), len(a))
        left = left[index % len(a)] * is_inside
        options |= {"index": index, "activation": subtract, "gate": gate}
    exact = multiply(left, right.mT, ends)
    assert_equal(
        run(arch, a, b.mT, ends, **options), subtract(*split(exact, gate)) if gate else exact
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "format"), [("sm_100a", "mxfp8"), ("sm_100a", "nvfp4"), ("sm_120a", "mxfp4")]
)
def test_block_scaled_depth(arch, format):
    (a, scale_a, left), (b, scale_b, right) = (draw_narrow(format, n, 480) for n in (72, 136))
    scale_a[:, -1] = np.nan
    c = run(arch, a, b.T, MANY, scale_a=scale_a, scale_b=scale_b.T)
    assert_equal(c, multiply(left, right.T, MANY))


@pytest.mark.slow
@pytest.mark.parametrize("ends", [FEW, LARGE], ids=["few", "clustered"])
def test_weights_with_blocked_scales(ends):
    a, scale_a, left = draw_narrow("mxfp8", ends[-1], 256)
    b, scales, right = draw_narrow("mxfp8", len(ends), 256, 256)
    blocked = scales.reshape(-1, 2, 4, 32, 2, 4).transpose(0, 1, 4, 3, 2, 5).reshape(len(ends), -1)
    c = run("sm_100a", a, b.mT, ends, scale_a=scale_a, scale_b=blocked)
    assert_equal(c, multiply(left, right.mT, ends))


@pytest.mark.slow
def test_four_bit_weights_as_a():
    b, (a, scale_a, left) = draw(45, 128).T, draw_narrow("int4", len(FEW), 64, 128)
    assert_equal(run("sm_90a", a, b, FEW, scale_a=scale_a), multiply(b.T, left.mT, FEW).T)


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        (((8,), (2, 8, 8)), {}, "each must be a matrix"),
        (((8, 8), (2, 16, 8)), {}, "a row for each column of a"),
        (((8, 8), (3, 8, 8)), {}, "offs has 2 groups"),
        (((8, 8), (2, 8, 8)), {"offs": None}, "'offs' is needed"),
        (((2, 8, 8), (2, 8, 8)), {}, "'offs' must be None"),
        (((8, 8), (2, 8, 8)), {"offs": np.zeros(2, np.float32)}, "'offs' is f32, but must be i32"),
        (((8, 8), (2, 8, 8)), {"bias": draw(8, 8)}, r"must be \[8\] or \[2, 8\]"),
        (((8, 8), (8, 8)), {"index": np.zeros(2, np.int32)}, "with an 'index' they must be"),
        (((8, 8), (2, 8, 8)), {"gate": "halves"}, "needs an 'activation'"),
        (((8, 8), (2, 8, 8)), {"gate": True, "activation": "silu"}, "halves, interleaved"),
        (((8, 8), (2, 8, 7)), {"gate": "halves", "activation": "silu"}, r"\[G, K, 2 \* N\]"),
        (((8, 8), (2, 8, 8)), {"scale_a": draw_scales(3, 1)}, "has these formats"),
        (((8, 8), (2, 8, 8)), {"out": draw(8, 16)}, r"the result has \(8, 8\)"),
    ],
)
def test_bad_input(shapes, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ops.grouped_mm(*(draw(*x) for x in shapes), **{"offs": np.zeros(2, np.int32), **options})


def describe_rows(m, k, ends, n=256, columns=256, **others):
    tensors = {
        "a": f"bf16[{m},{k}]",
        "b": f"bf16[{len(ends)},{n},{k}]",
        "c": f"bf16[{m},{columns}]",
    }
    return tensors | {"offs": f"i32[{len(ends)}]={','.join(map(str, ends))}"} | others


def describe_depth(ends):
    a = draw(ends[-1], 256).T
    return describe_rows(0, 0, ends) | {"a": a, "b": a, "c": f"bf16[{len(ends)},256,256]"}


def describe_gated(m, k, ends):
    index = (np.arange(m) * 7 % m).astype(np.int32)
    return describe_rows(m, k, ends, 512, index=index, activation="silu", gate="halves")


CLEAN = {
    "rows": lambda: (describe_rows(512, 64, (256, 512)), describe_rows(700, 320, MANY)),
    "few rows": lambda: [
        describe_rows(64, k, ends, swap=True, bn=32, ctas=1)
        for k, ends in ((64, (32, 64)), (320, FEW), (64, (0, 0)))
    ],
    "gathered and gated": lambda: (
        describe_gated(256, 64, (0, 256)),
        describe_gated(440, 320, MANY),
    ),
    "depth": lambda: (describe_depth((64, 128)), describe_depth(MANY)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "form"),
    [
        (arch, form)
        for arch in kernels.grouped_gemm.targets
        for form in (CLEAN if arch in TARGETS else ["rows"])
    ],
)
def test_is_clean(arch, form):
    full_tiles, *cases = CLEAN[form]()
    mma = {"sm_90a": r"wgmma\.mma_async", "sm_120a": r"mma\.sync"}
    assert_clean(
        kernels.grouped_gemm,
        cases,
        full_tiles=full_tiles,
        instructions=[mma.get(arch, r"tcgen05\.mma"), r"cp\.async\.bulk\.tensor"],
        # A warp needs only a few bytes of the indices and of the tables of groups.
        unjudged=["index.tiled(", "offs[", "offsets[", "_table[", "_count["],
        seeds=(1,),
        targets=[arch],
    )
