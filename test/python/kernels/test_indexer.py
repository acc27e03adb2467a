"""The indexer's scores and its loss, against float64."""

import indexer_reference as reference
import numpy as np
import pytest
import truchet as tr
from indexer_reference import BF16, E4M3, make_operands, relative_rms
from reading import find_loop
from truchet import kernels, ops
from truchet.testing import assert_clean

TARGETS = ("sm_90a", "sm_100a")
TOLERANCE = 1e-5
"""The operands are exact, and the sums are in f32."""
slow = pytest.mark.slow


@pytest.fixture(params=TARGETS)
def arch(request):
    with tr.emulate(request.param, sms=2, strict=True):
        yield request.param


def assert_scores(actual, expected):
    outside = expected == -np.inf
    assert actual.shape == expected.shape
    assert np.array_equal(actual == -np.inf, outside)
    assert relative_rms(actual[~outside], expected[~outside]) < TOLERANCE


def compare(q, k, w, **options):
    expected = reference.scores(q, k, w, **options)
    assert_scores(ops.indexer_scores(q, k, w, **options), expected)
    return expected


def make_scales(q, k):
    uniform = np.random.default_rng(1).random
    return {"q_scale": uniform(q.shape[:-1], "f4"), "k_scale": uniform(k.shape[:-1], "f4")}


@pytest.mark.slow
def test_causal_with_negative_weights(arch):
    expected = compare(*make_operands(2, 13, 301, 64), offset=285, scale=-0.5)
    assert (expected > 0).any() and (np.isfinite(expected) & (expected < 0)).any()


@pytest.mark.parametrize(("offset", "empty"), [(0, 3), (-9, 12), (508, 0), (5000, 0)])
def test_ratio(arch, offset, empty):
    expected = compare(*make_operands(1, 14, 131, 64), ratio=4, offset=offset)
    assert (expected[0] == -np.inf).all(1).sum() == empty


def test_few_queries_share_out_their_keys(arch):
    compare(*make_operands(1, 2, 3101, 64), offset=2100)


@pytest.mark.slow
def test_fp8_with_scales_and_packed_ranges(arch):
    q, k, w = make_operands(1, 27, 403, 32, E4M3)
    starts = np.repeat([0, 130, 397], [9, 13, 5]).astype("i4")[None]
    ends = np.concatenate([np.arange(122, 131), np.arange(385, 398), np.arange(399, 404)])
    compare(q, k, w.astype(BF16), starts=starts, ends=ends.astype("i4")[None], **make_scales(q, k))


@pytest.mark.slow
def test_any_ranges_are_clamped(arch):
    q, k, w = make_operands(1, 27, 403, 32, E4M3)
    values = [-(2**31), -1, 70, 402, 2**31 - 1]
    starts, ends = np.resize(np.meshgrid(values, values), (2, 1, 27)).astype("i4")
    compare(q, k, w.astype(BF16), starts=starts, ends=ends, **make_scales(q, k))


def test_nan_reaches_only_the_ranges_that_hold_it(arch):
    q, k, w = make_operands(1, 13, 301, 64)
    expected = reference.scores(q, k, w, offset=100)
    k[0, 110:] = np.nan
    scores = ops.indexer_scores(q, k, w, offset=100)
    poisoned = np.isfinite(expected) & (np.arange(301) >= 110)
    assert np.array_equal(np.isnan(scores), poisoned) and poisoned.sum() == 6
    assert_scores(scores[~poisoned], expected[~poisoned])


def test_without_fill_nothing_else_is_written(arch):
    q, k, w = make_operands(1, 7, 201, 32)
    starts, whole = np.int32([[0, 3, 64, 65, 130, 200, 9]]), np.full((1, 8, 205), 7, "f4")
    kernels.indexer(q, k, w, whole[:, :7, 1:202], 1.0, starts, None, 1, 150, fill=False)
    expected = np.full(whole.shape, -np.inf)
    expected[:, :7, 1:202] = reference.scores(q, k, w, starts=starts, offset=150)
    assert not (whole == -np.inf).any()
    assert_scores(np.where(whole == 7, -np.inf, whole), expected)


@pytest.mark.slow
def test_blocks_outside_the_ranges_are_not_loaded(arch):
    def count_bytes(offset):
        report = kernels.indexer.report(
            k="bf16[1,1000,128]", scores="f32[1,24,1000]", offset=offset
        )
        return sum(line["global_bytes"] for line in report["launches"][0]["lines"])

    tiles = 4 if arch == "sm_90a" else 6
    assert count_bytes(360) - count_bytes(104) == pytest.approx(tiles * 256 * 256, rel=0.01)


@slow
@pytest.mark.parametrize(("heads", "dtype"), [(32, BF16), (64, E4M3)])
def test_other_types_and_strided_operands(arch, heads, dtype):
    q, k, w = make_operands(2, 25, 260, heads, dtype)
    options = {"offset": 240} | make_scales(q, k)
    compare(q.swapaxes(1, 2).copy().swapaxes(1, 2), np.asfortranarray(k), w[..., ::-1], **options)


@pytest.mark.parametrize(
    ("heads", "d", "dtype"),
    [(16, 256, BF16), *(pytest.param(*x, marks=slow) for x in [(4, 80, E4M3), (48, 64, BF16)])],
)
def test_other_head_shapes(arch, heads, d, dtype):
    q, k, w = make_operands(2, 19, 301, heads, dtype, d=d)
    compare(q, k, w, offset=280, **make_scales(q, k))


@pytest.mark.parametrize("page", [64, pytest.param(1, marks=slow)])
def test_keys_in_deepseeks_pages(arch, page):
    """A page has its e4m3 keys and then their f32 scales. Unused slots hold NaN."""
    q, k, w = make_operands(2, 2, 320, 64, E4M3)
    scales = make_scales(q, k)["k_scale"]
    ends = np.array([[300, 301], [69, 70]], "i4")
    table = np.random.default_rng(0).permutation(640 // page).astype("i4").reshape(2, -1)
    pool = np.full((table.size, -(-page * 132 // 16) * 16), 0xFF, "u1")
    pages = pool[:, : page * 128].view(E4M3).reshape(-1, page, 128)
    page_scales = pool[:, page * 128 : page * 132].view("f4")
    for b, count in enumerate(ends[:, -1]):
        place = table[b, np.arange(count) // page], np.arange(count) % page
        pages[place], page_scales[place] = k[b, :count], scales[b, :count]
    table[1, -1] = 2**31 - 1

    expected = reference.scores(q, k, w, ends=ends, k_scale=scales)
    options = {"ends": ends, "k_scale": page_scales, "block_table": table}
    assert_scores(ops.indexer_scores(q, pages, w, **options), expected)
    indices, _ = ops.indexer_topk(q, pages, w, 8, scratch_bytes=2 * 320 * 4, **options)
    assert np.array_equal(indices, np.sort(np.argsort(-expected)[..., :8]))


@pytest.mark.parametrize("shape", [(0, 3, 5), (1, 0, 5), (1, 3, 0)])
def test_empty(shape):
    assert ops.indexer_scores(*make_operands(*shape, 32)).shape == shape


def describe(queries, keys, heads=64, dtype="bf16", **others):
    case = {"q": f"{dtype}[1,{queries},{heads},128]", "k": f"{dtype}[1,{keys},128]"}
    if dtype == "e4m3":
        case |= {"q_scale": f"f32[1,{queries},{heads}]", "k_scale": f"f32[1,{keys}]"}
    return case | {"w": f"f32[1,{queries},{heads}]", "scores": f"f32[1,{queries},{keys}]"} | others


@slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("heads", "dtype"), [(64, "bf16"), (32, "e4m3")])
def test_clean(target, heads, dtype):
    assert_clean(
        kernels.indexer,
        [describe(19, 70, heads, dtype, offset=-8), describe(1, 833, heads, dtype, offset=830)],
        full_tiles=describe(12, 256, heads, dtype, ends="i32[1,12]=128", offset=0),
        instructions=["wgmma.mma_async" if target == "sm_90a" else "tcgen05.mma"],
        sms=1,
        targets=[target],
    )


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_wide_heads_in_pages_are_clean(target):
    def in_pages(queries, pages, **others):
        case = describe(queries, 64 * pages, 16, **others)
        case |= {"q": f"bf16[1,{queries},16,256]", "k": "bf16[3,64,256]", "page": 64}
        return case | {"table": f"i32[1,{pages}]=1"}

    assert_clean(
        kernels.indexer,
        [in_pages(19, 1, offset=-8), in_pages(1, 13, offset=830)],
        full_tiles=in_pages(16, 4, ends="i32[1,16]=128", offset=0),
        unjudged=["table[row, index]"],
        sms=1,
        targets=[target],
    )


@pytest.mark.slow
def test_a_lane_sums_its_own_query_without_shuffles():
    loop = find_loop(kernels.indexer.compile(**describe(12, 256, 32, "bf16", offset=0)), "FMNMX")
    first_store = next(i for i, line in enumerate(loop) if "STG" in line)
    assert not any("SHFL" in line for line in loop[:first_store])


@pytest.mark.slow
def test_an_element_costs_a_max_and_an_fma(arch):
    loop = find_loop(kernels.indexer.compile(), "FMNMX")
    elements = sum("FMNMX" in line for line in loop)
    assert elements == (64 if arch == "sm_90a" else 128)
    assert not any("LDS" in line or "LDG" in line for line in loop)
    # The loop has two ways to store, and a trip takes only one.
    stores = [i for i, line in enumerate(loop) if "STG" in line]
    skipped = stores[-1] - stores[len(stores) // 2 - 1]
    assert len(loop) - skipped < 3.5 * elements


Q, K, W = make_operands(1, 2, 5, 32)
RANGE = np.zeros((1, 2), "i4")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": Q[:, :, :0]}, ValueError, "has 0 heads, but must have from 1 to 64"),
        ({"k": K.repeat(2, 0)[:, :4], "block_table": RANGE}, ValueError, "gaps between its pages"),
        ({"block_table": RANGE[0]}, ValueError, r"'block_table' .* must be \[1, pages\]"),
        ({"q": Q[..., :72]}, ValueError, "the head dim is 72, but must be a multiple of 16"),
        ({"q": Q[0]}, ValueError, r"must be \[batch, queries, heads, head dim\]"),
        ({"q": Q.astype("f2")}, TypeError, "'q' is f16, but must be bf16 or e4m3"),
        ({"k": K.astype(E4M3)}, TypeError, "'k' is e4m3, but must be bf16"),
        ({"k": K[..., :64]}, ValueError, r"must be \[1, keys, 128\]"),
        ({"w": W[:, :1]}, ValueError, r"'w' has shape \(1, 1, 32\)"),
        ({"ratio": 0}, ValueError, "'ratio' is 0, but must be from 1"),
        ({"offset": 1.5}, TypeError, "'offset' is 1.5, but must be an integer"),
        ({"scale": np.nan}, ValueError, "'scale' is nan"),
        ({"starts": RANGE.astype("i8")}, TypeError, "'starts' is i64, but must be i32"),
        ({"ends": RANGE, "ratio": 4}, ValueError, "'ends' takes the place of 'ratio'"),
        ({"k_scale": np.ones((1, 4), "f4")}, ValueError, r"must be \[1, 5\]"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        ops.indexer_scores(**{"q": Q, "k": K, "w": W} | change)


def make_slots(batches, queries, slots):
    """The first rows have no slot, one slot, no target, and scores that are far apart."""
    generator, shape = np.random.default_rng(2), (batches, queries, slots)
    scores, target = 3 * generator.standard_normal(shape, "f4"), generator.random(shape, "f4")
    scores[generator.random(shape) < 0.2] = -np.inf
    target[generator.random(shape) < 0.2] = 0
    scores[0, :2], scores[0, 1, -1], target[0, 2] = -np.inf, 1, 0
    scores[0, 3] *= 30
    target[scores == -np.inf] = np.nan
    return scores, target


@pytest.mark.parametrize(("reduction", "slots"), [("none", 1027), ("sum", 5), ("mean", 515)])
def test_loss(reduction, slots):
    scores, target = make_slots(2, 7, slots)
    losses, gradient = reference.kl_loss(scores, target)
    factor = 1 / 14 if reduction == "mean" else 1
    expected = losses if reduction == "none" else factor * losses.sum()
    with tr.emulate(strict=True):
        loss, grad = ops.indexer_kl_loss(scores, target, reduction=reduction)
    assert loss.shape == expected.shape
    np.testing.assert_allclose(loss, expected, rtol=TOLERANCE, atol=1e-6)
    assert relative_rms(grad, factor * gradient) < TOLERANCE
    assert not grad[0, [0, 2]].any() and not grad[scores == -np.inf].any()


def test_loss_is_repeatable():
    scores, target = make_slots(2, 21, 515)
    results = set()
    for seed, order in (0, "forward"), (1, "reverse"), (2, "forward"):
        with tr.emulate(seed=seed, order=order):
            results.add(b"".join(x.tobytes() for x in ops.indexer_kl_loss(scores, target)))
    assert len(results) == 1


@pytest.mark.parametrize("shape", [(0, 3, 5), (1, 3, 0)])
def test_loss_of_nothing_is_zero(shape):
    loss, grad = ops.indexer_kl_loss(np.ones(shape, "f4"), np.ones(shape, "f4"))
    assert loss == 0 and grad.shape == shape


def test_loss_keeps_nan():
    scores, target = np.ones((2, 1, 3, 5), "f4")
    scores[0, 0, 1] = target[0, 1, 2] = np.nan
    loss, grad = ops.indexer_kl_loss(scores, target, reduction="none")
    assert np.isnan(loss).tolist() == np.isnan(grad).all(2).tolist() == [[True, True, False]]


@slow
def test_loss_is_clean():
    ragged = dict.fromkeys(("scores", "grad"), "f32[2,5,77]") | {"target": "bf16[2,5,77]=1"}
    cases = [ragged | {"losses": "f32[2,5]", "total": np.zeros((), "f4")}]
    assert_clean(kernels.indexer_kl_loss, cases, full_tiles={}, targets=TARGETS)


def test_loss_refuses_bad_arguments():
    with pytest.raises(ValueError, match="'reduction' is 'max', but must be 'mean', 'sum' or"):
        ops.indexer_kl_loss(W, W, reduction="max")
    with pytest.raises(ValueError, match=r"'target' has shape \(1, 2, 3\)"):
        ops.indexer_kl_loss(W, W[..., :3])
    with pytest.raises(TypeError, match="'scores' is bf16, but must be f32"):
        ops.indexer_kl_loss(W.astype(BF16), W)
