"""The indexer's selection, against NumPy's stable sort."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import _arrays, kernels, ops
from truchet.kernels._indexer.topk_floor import measure_floor
from truchet.kernels._indexer.topk_select import CHUNK, THREADS, WARPS, Selector
from truchet.testing import assert_clean


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def sort_and_cut(scores, k):
    """Of a list of rows, in which -inf is masked."""
    indices = np.full((len(scores), k), -1, np.int32)
    selected = np.full((len(scores), k), -np.inf, np.float32)
    for t, row in enumerate(scores):
        ranked = np.nan_to_num(row.astype(np.float64), nan=2e300, posinf=1e300)
        order = np.argsort(-ranked, kind="stable")
        best = np.sort([s for s in order[:k] if row[s] != -np.inf]).astype(np.int32)
        indices[t, : len(best)], selected[t, : len(best)] = best, row[best]
    return indices, selected


def assert_selected(results, scores, k):
    """Bit for bit, so a zero keeps its sign."""
    expected = sort_and_cut([row for matrix in scores for row in matrix], k)
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == (*scores.shape[:-1], k)
        np.testing.assert_array_equal(result.reshape(-1, k).view(np.int32), wanted.view(np.int32))


def select(scores, k, *ranges, arch="sm_90a", seed=0, check=False, **options):
    shape = (*scores.shape[:2], k)
    results = np.full(shape, 7, np.int32), np.full(shape, 7, np.float32)
    with tr.emulate(arch, check=check, strict=check, seed=seed):
        kernels.indexer_topk(scores, *results, *ranges, **options)
    return results


def draw_hard_rows(keys):
    x, random = normal(keys), np.random.default_rng(1)
    specials = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, -1e-45, -3.4e38])
    return np.float32(
        [
            x,
            -np.abs(x),
            np.full(keys, -2.5),
            np.round(x),
            np.where(x > 2, x, np.copysign(0, normal(keys, seed=2))),
            1 + random.integers(0, 600, keys) * 2.0**-23,
            np.sort(x),
            random.choice(specials, keys),
            np.where(x > 2.5, random.choice(specials, keys), x),
            np.full(keys, np.nan),
            np.full(keys, -np.inf),
            np.where(x > 1.5, x, -np.inf),
        ]
    )[None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "k", "arch"),
    [
        (21000, 2048, "sm_90a"),
        (9000, 2048, "sm_90a"),
        (4100, 4, "sm_100a"),
        (3000, 2048, "sm_100a"),
        (3001, 1, "sm_90a"),
    ],
)
def test_hard_rows(keys, k, arch):
    scores = draw_hard_rows(keys)
    assert_selected(select(scores, k, offset=keys, arch=arch, seed=keys), scores, k)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("keys", "spacing"), [(2 * 4096 + 16, 32), (6 * 4096 + 16, 6)])
def test_a_misleading_sample_changes_nothing(sign, keys, spacing):
    """One run of 16 in `spacing` is sampled: the floor is too high, or too low."""
    scores = normal(1, 1, keys) + np.float32(sign * 20) * (np.arange(keys) // 16 % spacing == 0)
    assert_selected(select(scores, 2048, offset=keys, check=sign > 0), scores, 2048)


@tr.kernel
def measure_floors(scores, floors, k: int):
    row, selector = tr.grid(scores.shape[0]), Selector()
    with tr.role("all", warps=WARPS):
        chunks = scores[row].tiled(CHUNK)
        sample = tr.load(scores[row, :THREADS])
        floors[row] = measure_floor(
            selector, lambda n: tr.load(chunks[n]), chunks.grid[0], k, sample
        )


@pytest.mark.parametrize("k", [50, 2048, 8000])
def test_a_measured_floor_lets_exactly_k_through(k):
    """A wrong floor costs only time, so the results cannot show it."""
    x = normal(2 * CHUNK)
    scores = np.float32([x, x * 1e-20, x * 1e20 - 1e21, x + 50, np.exp(x), x * np.abs(x)])
    floors = np.zeros(len(scores), np.float32)
    measure_floors(scores, floors, k)
    assert (scores >= floors[:, None]).sum(1).tolist() == [k] * len(scores)


@pytest.mark.slow
def test_a_long_row_is_read_about_once():
    keys = 2**17 + 4096
    scores, results = normal(1, 1, keys), select(normal(1, 1, keys), 2048, offset=keys)
    assert_selected(results, scores, 2048)
    with tr.emulate(check=False):
        [launch] = kernels.indexer_topk.report(scores, *results, offset=keys)["launches"]
    assert 1 < sum(line["global_bytes"] for line in launch["lines"]) / scores.nbytes < 1.25


def test_causal_ranges():
    scores = normal(2, 15, 8)
    visible = np.arange(8) < (np.arange(15)[:, None] + 2) // 3
    assert_selected(select(scores, 4, ratio=3, offset=1), np.where(visible, scores, -np.inf), 4)


@pytest.mark.slow
def test_given_ranges_are_clipped_and_nothing_outside_them_counts():
    starts = np.int32([[0, 5, 37, -9, 4500, 70, 2**31 - 1, 4095]])
    ends = np.int32([[0, 6, 4999, 50, 2**31 - 1, 30, -(2**31), 4097]])
    inside = (np.arange(5000) >= starts[..., None]) & (np.arange(5000) < ends[..., None])
    scores = normal(1, 8, 5000)
    results = select(np.where(inside, scores, np.nan), 100, starts, ends)
    assert_selected(results, np.where(inside, scores, -np.inf), 100)


@pytest.mark.parametrize("k", [0, 2049])
def test_the_kernel_names_the_limit(k):
    with pytest.raises(ValueError, match="k must be from 1 to 2048"):
        select(normal(1, 1, 8), k)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        (("f32[1,8]", "i32[1,1,2]", "f32[1,1,2]"), "must have rank 3"),
        (("f16[1,1,8]", "i32[1,1,2]", "f32[1,1,2]"), "scores and selected must be f32"),
        (("f32[1,1,8]", "i64[1,1,2]", "f32[1,1,2]"), "indices must be i32"),
    ],
)
def test_the_kernel_names_its_ranks_and_types(operands, message):
    with pytest.raises(tr.CompileError, match=message):
        kernels.indexer_topk.compile(*operands)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_it_is_clean(arch):
    def case(scores, k):
        shape = f"[1,{scores.shape[1]},{k}]"
        return {"scores": scores, "indices": "i32" + shape, "selected": "f32" + shape}

    assert_clean(
        kernels.indexer_topk,
        [
            case(draw_hard_rows(4200)[:, [2]], 100) | {"offset": 4200},
            case(normal(1, 1, 21000), 2048) | {"offset": 21000},
        ],
        full_tiles=case(normal(1, 1, 8192), 2048) | {"offset": 8192},
        instructions=[r"ld\.global\S*\.v4", r"st\.global\.v4", r"(red|atom)\S*\.shared"],
        unjudged=["[places]", "[place]", "[read_bins(n)]"],
        seeds=(1,),
        targets=[arch],
    )


def draw_operands(batch, queries, keys, dtype=ml_dtypes.bfloat16):
    q, k = normal(batch, queries, 32, 128), normal(batch, keys, 128, seed=1)
    return q.astype(dtype), k.astype(dtype), normal(batch, queries, 32, seed=2)


@pytest.mark.parametrize(
    ("arch", "rows"),
    [("sm_90a", 4), pytest.param("sm_100a", 12, marks=pytest.mark.slow), ("sm_90a", 99)],
)
def test_the_op_selects_from_the_scores_whatever_the_slab(arch, rows):
    operands, options = draw_operands(3, 6, 12), {"scale": 0.5, "ratio": 2, "offset": 13}
    with tr.emulate(arch, check=False):
        scores = ops.indexer_scores(*operands, **options)
        results = ops.indexer_topk(*operands, 8, scratch_bytes=rows * 32 * 4, **options)
    assert_selected(results, scores, 8)


@pytest.mark.slow
def test_the_op_cuts_ranges_and_scales_with_the_queries():
    operands, random = draw_operands(2, 5, 300, ml_dtypes.float8_e4m3fn), np.random.default_rng(0)
    starts, ends = (random.integers(low, low + 200, (2, 5), np.int32) for low in (-20, 130))
    options = {"starts": starts, "ends": ends}
    options |= {"q_scale": abs(normal(2, 5, 32)), "k_scale": abs(normal(2, 300))}
    with tr.emulate(strict=True):
        results = ops.indexer_topk(*operands, 64, scratch_bytes=4000, **options)
        assert_selected(results, ops.indexer_scores(*operands, **options), 64)


@pytest.mark.parametrize("shape", [(0, 2, 3), (1, 0, 3), (1, 2, 0)])
def test_empty_operands(shape):
    assert_selected(ops.indexer_topk(*draw_operands(*shape), 4), np.zeros((*shape[:2], 0)), 4)


@pytest.mark.parametrize(("batch", "queries"), [(1, 2**17), (3, 5000), (700, 3)])
def test_scratch_memory_is_bounded_at_128k_keys(monkeypatch, batch, queries):
    """Nothing runs: the kernels only note which rows they are given."""
    keys, allocated, scored, empty = 2**17, [], [], _arrays.empty
    q, w = (np.zeros((batch, queries, 32, *x), ml_dtypes.bfloat16) for x in ([128], []))
    one = np.zeros((keys, 128), q.dtype)
    k = np.broadcast_to(one, (batch, keys, 128))

    def allocate(*arguments, **options):
        allocated.append(empty(*arguments, **options))
        return allocated[-1]

    def score(q, k, w, slab, *_, **options):
        assert slab.shape == (*q.shape[:2], keys)
        scored.append(q.shape[0] * q.shape[1])

    monkeypatch.setattr(_arrays, "empty", allocate)
    monkeypatch.setattr(kernels, "indexer", score)
    monkeypatch.setattr(kernels, "indexer_topk", lambda slab, indices, *_: indices.fill(12345))
    indices, scores = ops.indexer_topk(q, k, w, 1)
    scratch = sum(x.nbytes for x in allocated) - indices.nbytes - scores.nbytes
    assert 2**27 < scratch <= 2**28
    assert sum(scored) == batch * queries
    assert (indices == 12345).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top_k": 0}, ValueError, "'top_k' is 0, but must be from 1 to 2048"),
        ({"top_k": 2049}, ValueError, "'top_k' is 2049, but must be from 1 to 2048"),
        ({"top_k": 2.0}, TypeError, "'top_k' is 2.0, but must be an integer"),
        ({"top_k": 1, "scratch_bytes": 255}, ValueError, "is 255, but one query's scores need 256"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        ops.indexer_topk(*draw_operands(1, 2, 50), **options)
