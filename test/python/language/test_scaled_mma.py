"""MMAs with scales, and MMAs of integers."""

import numpy as np
import pytest
import truchet as tr
from microscaled import FORMATS, assert_product, make_operands
from truchet.library import BlockedScales

BLACKWELL = ["sm_100a", "sm_120a"]
STATIC = {name: [0, 1] for name in ("a", "b", "c")}

pytestmark = pytest.mark.filterwarnings("error")


def whole(x, *shape):
    return x.tiled(*(shape or x.shape))[0, 0]


@tr.kernel(static=STATIC)
def product(
    a: tr.Tensor,
    b: tr.Tensor,
    sa: tr.Tensor,
    sb: tr.Tensor,
    c: tr.Tensor,
    *,
    block: int,
    scales: str = "threads",
    operands: str = "shared",
    warps: int = 4,
    cut: int = 0,
):
    (m, k), n = a.shape, b.shape[0]
    buffers = [tr.shared(tr.tile(x.dtype, *x.shape)) for x in (a, b)]
    sources = [(sa, m), (sb, n)]
    held = [tr.shared(tr.tile(x.dtype, rows, k // block)) for x, rows in sources]
    with tr.role("math", warps=warps):
        if operands == "shared":
            tr.copy(whole(a), buffers[0])
            tr.copy(whole(b), buffers[1])
        x, y = buffers if operands == "shared" else (tr.load(whole(a)), tr.load(whole(b)))
        if len(sa.shape) == 1:
            views = [
                whole(BlockedScales(s, rows, k // block), rows, k // block) for s, rows in sources
            ]
        else:
            views = [whole(s, rows, k // block) for s, rows in sources]
        if scales != "global":
            for view, buffer in zip(views, held, strict=True):
                tr.copy(view if scales == "tma" else tr.load(view), buffer)
        left, right = views if scales == "global" else held
        acc = tr.accumulator(tr.f32, (m, n))
        tr.mma(x, y.T, acc, scale_a=left, scale_b=right.T)
        if cut:
            tr.mma(x, y[:cut].T, acc[:, :cut], scale_a=left, scale_b=right[:cut].T)
        tr.copy(acc, whole(c))


def run(arch, format, shape, blocked=False, **options):
    """Returns the remarks on the operands."""
    a, b = make_operands(format, *shape)
    c = np.empty(shape[:2], np.float32)
    scales = (a.blocked, b.blocked) if blocked else (a.scales, b.scales)
    arguments, options = (a.values, b.values, *scales, c), options | {"block": FORMATS[format][2]}
    with tr.emulate(arch, strict=True):
        product(*arguments, **options)
        remarks = product.report(*arguments, **options)["remarks"]
    c[:, : options.get("cut", 0)] /= 2
    assert_product(c, a, b)
    return [remark["message"] for remark in remarks if remark["kind"] in ("mma_operand", "tma")]


@pytest.mark.slow
@pytest.mark.parametrize("arch", BLACKWELL)
@pytest.mark.parametrize("format", FORMATS)
def test_blocked_scales_are_read_in_place(arch, format):
    assert not run(arch, format, (128, 128, 256), blocked=True, scales="tma", warps=8)


@pytest.mark.parametrize(
    ("arch", "shape"), [("sm_100f", (256, 128, 128)), ("sm_103a", (128, 256, 128))]
)
def test_threads_store_plain_scales_where_the_mma_reads_them(arch, shape):
    assert not run(arch, "nvfp4", shape, warps=8)


@pytest.mark.slow
@pytest.mark.parametrize("arch", BLACKWELL)
@pytest.mark.parametrize(
    ("format", "shape", "options"),
    [
        ("mxfp8", (128, 48, 32), {"scales": "global"}),
        ("mxfp4", (128, 64, 192), {"scales": "global", "operands": "registers"}),
        ("fp4 by fp8", (128, 16, 64), {"operands": "registers"}),
        ("fp8 by fp4", (128, 32, 64), {}),
        ("nvfp4", (128, 64, 256), {"scales": "tma"}),
        ("mxfp8", (128, 32, 64), {"blocked": True}),
        ("mxfp4", (128, 128, 128), {"cut": 32}),
    ],
)
def test_other_scales_and_operands_are_copied(arch, format, shape, options):
    remarks = run(arch, format, shape, **options)
    assert any("where tcgen05.cp cannot read them" in text for text in remarks) == (
        arch == "sm_100a"
    )


@tr.kernel(static=STATIC)
def of_integers(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, *, in_registers=False):
    sa, sb = (tr.shared(tr.tile(x.dtype, *x.shape)) for x in (a, b))
    with tr.role("math", warps=4):
        tr.copy(whole(a), sa)
        tr.copy(whole(b), sb)
        tr.copy(tr.mma(tr.load(sa) if in_registers else sa, sb), whole(c))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "instruction"),
    [
        ("sm_90a", "wgmma"),
        ("sm_100a", "kind::i8"),
        ("sm_103a", "mma.sync"),
        ("sm_120a", "mma.sync"),
    ],
)
@pytest.mark.parametrize(
    ("left", "right", "order", "in_registers"),
    [
        (np.int8, np.int8, "F", False),
        (np.uint8, np.int8, "C", True),
        (np.int8, np.uint8, "F", False),
    ],
)
def test_integers(arch, instruction, left, right, order, in_registers):
    random = np.random.default_rng(0)
    a = random.integers(0, 256, (128, 64), np.uint8).view(left)
    b = np.asarray(random.integers(0, 256, (64, 48), np.uint8).view(right), order=order)
    c = np.empty((128, 48), np.int32)
    with tr.emulate(arch, strict=True):
        of_integers(a, b, c, in_registers=in_registers)
        assert instruction in of_integers.compile(a, b, c, in_registers=in_registers).ptx
    np.testing.assert_array_equal(c, a.astype(np.int64) @ b.astype(np.int64))


@tr.kernel
def misuse(*, a=(tr.e4m3, 128, 128), sa=(tr.e8m0, 128, 4), sb=(tr.e8m0, 4, 128), sums=tr.f32):
    x = tr.shared(tr.tile(*a))
    y = tr.shared(tr.tile(a[0], 128, a[2]))
    scale_a, scale_b = (s and tr.shared(tr.tile(*s)) for s in (sa, sb))
    out = tr.shared(tr.tile(sums, a[1], 128))
    with tr.role("math", warps=4):
        acc = tr.accumulator(sums, (a[1], 128))
        tr.copy(tr.mma(x, y.T, acc, scale_a=scale_a, scale_b=scale_b), out)


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        ("sm_90a", {}, "sm_90a has these formats: f16; bf16; f32; e4m3 or e5m2; i8 or u8$"),
        ("sm_100a", {"sb": None}, "both scale_a and scale_b, or neither"),
        ("sm_100a", {"sa": (tr.e8m0, 64, 4)}, r"must have shape \[M, K / block\]"),
        ("sm_100a", {"sb": (tr.e8m0, 128, 4)}, r"not \[128, 4\]; transpose them"),
        ("sm_100a", {"sb": (tr.e4m3, 4, 128)}, "must have one type"),
        (
            "sm_120a",
            {"sa": (tr.e8m0, 128, 2), "sb": (tr.e8m0, 2, 128)},
            "blocks of 64; sm_120a has these formats: .*e2m1 with e4m3 scales for blocks of 16",
        ),
        ("sm_120a", {"a": (tr.e2m1, 128, 128), "sa": None, "sb": None}, "e2m1 without scales"),
        ("sm_100a", {"sums": tr.i32}, "adds to f32, not to i32"),
        (
            "sm_100a",
            {"a": (tr.e4m3, 64, 128), "sa": (tr.e8m0, 64, 4)},
            "only tcgen05.mma takes scales.* only 64 rows; give it 128",
        ),
    ],
)
def test_misuse(arch, options, message):
    with tr.emulate(arch), pytest.raises(tr.CompileError, match=f"(?m){message}"):
        misuse.compile(**options)


def test_a_pair_cannot_copy_its_scales():
    @tr.kernel
    def pair():
        tr.grid(2, cluster=(2,))
        a, b = (tr.shared(tr.tile(tr.e4m3, rows, 128)) for rows in (128, 32))
        sa, sb = (tr.shared(tr.tile(tr.e8m0, rows, 4)) for rows in (128, 64))
        sums = tr.tensor_memory(tr.tile(tr.f32, 128, 64))
        with tr.role("mma", warps=1, pair=True):
            tr.mma(a, b.T, sums, scale_a=sa, scale_b=sb.T)

    message = "scales of b are in a buffer that is not made of tiles.* a pair's role makes no copy"
    with tr.emulate("sm_100a"), pytest.raises(tr.CompileError, match=message):
        pair.compile()
