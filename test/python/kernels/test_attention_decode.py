"""Decoding: right, repeatable, evenly shared, and deaf to what is not live."""

import linecache
import mmap
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch
import truchet as tr
from attention_oracle import Case, check_case
from attention_reference import BF16, assert_attends, random
from truchet import kernels, ops
from truchet.library import Mask, Window
from truchet.testing import assert_clean

ARCHS = ["sm_90a", "sm_100a"]
slow = pytest.mark.slow


def i32(values):
    return np.array(values, np.int32)


def make_batch(lengths, queries=1, heads=8, key_heads=1, d=64, dtype=BF16, room=None):
    """The cache holds NaN beyond the live keys."""
    shape = len(lengths), room or max(lengths) + 5, key_heads, d
    k, v = (random(*shape, dtype=dtype, seed=seed) for seed in (1, 2))
    for b, length in enumerate(lengths):
        k[b, length:] = v[b, length:] = np.nan
    return random(len(lengths), queries, heads, d, dtype=dtype), k, v


def paginate(k, v, lengths, page):
    """Shuffles the pages. The table's unused entries are wild, and unused pages hold NaN."""
    rng, width = np.random.default_rng(page), -(-k.shape[1] // page)
    table = rng.permutation(len(k) * width + 1)[1:].reshape(-1, width).astype(np.int32)
    pools = [np.full((table.size + 1, page, *k.shape[2:]), np.nan, k.dtype) for _ in "kv"]
    for b, length in enumerate(lengths):
        places = np.arange(length)
        for pool, x in zip(pools, (k, v), strict=True):
            pool[table[b, places // page], places % page] = x[b, :length]
        unused = table[b, -(-length // page) :]
        unused[:] = rng.choice([-1, -(2**31), 2**31 - 1, 0, 1], len(unused))
    return *pools, table


def assert_decodes(results, q, k, v, lengths, **options):
    """Judges the batch as a packed one."""
    out, lse = results
    packed = {"out": np.concatenate(out), "lse": np.concatenate(lse, axis=1)}
    k, v = (np.concatenate([x[b, :n] for b, n in enumerate(lengths)]) for x in (k, v))
    offsets = np.arange(len(q) + 1) * q.shape[1], np.cumsum([0, *lengths])
    assert_attends(packed, np.concatenate(q), k, v, *offsets, **options)


def decode(lengths, *shape, page=None, dtype=BF16, reference=None, **options):
    q, k, v = make_batch(lengths, *shape, dtype=dtype)
    *cache, table = paginate(k, v, lengths, page) if page else (k, v, None)
    results = ops.flash_attn_with_kvcache(
        q, *cache, cache_seqlens=i32(lengths), block_table=table, return_lse=True, **options
    )
    assert_decodes(results, q, k, v, lengths, **(reference or options))
    return b"".join(x.tobytes() for x in results)


UNEVEN = [0, 900, 1, 128, 0, 257]
# The queries, the heads, the heads of k and the head dim; and options.
CASES = {
    "paged": ((2, 14, 2, 128), {"page": 16, "causal": True}),
    "wide": ((5, 6, 2, 256), {"dtype": np.float16, "window_size": (300, 1), "softcap": 5.0}),
    "prefill": ((70, 4, 2, 64), {"page": 256, "causal": True}),
}
MORE_CASES = {
    "no groups": ((1, 3, 3, 128), {"page": 8, "softmax_scale": -0.1}),
    "group of 32": ((2, 32, 1, 128), {"page": 48, "window_size": (130, 0)}),
    "group of 128": ((1, 128, 1, 128), {}),
    "group of 80": ((2, 80, 1, 256), {"page": 64, "causal": True}),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(x, marks=slow) for x in MORE_CASES)])
@pytest.mark.parametrize("arch", ARCHS)
def test_shapes_and_options(arch, case):
    shape, options = (CASES | MORE_CASES)[case]
    with tr.emulate(arch, strict=True, sms=7, seed=1):
        decode(UNEVEN, *shape, **options)


@pytest.mark.slow
def test_results_do_not_depend_on_the_schedule():
    results = set()
    for schedule in (
        {},
        {"seed": 1},
        {"seed": 2, "resident": 2},
        {"resident": 1, "order": "reverse"},
    ):
        with tr.emulate(strict=True, sms=24, **schedule):
            results.add(decode([6000, 200]))  # More parts than are merged at once.
    assert len(results) == 1


@pytest.mark.slow
def test_one_split_makes_a_sequence_independent_of_the_batch_and_the_gpu():
    q, k, v = make_batch(UNEVEN)
    with tr.emulate(sms=5):
        whole = ops.flash_attn_with_kvcache(q, k, v, cache_seqlens=i32(UNEVEN), num_splits=1)
    alone = ops.flash_attn_with_kvcache(q[1:2], k[1:2], v[1:2], cache_seqlens=900, num_splits=1)
    assert whole[1].tobytes() == alone.tobytes()
    decode(UNEVEN, num_splits=3)


@pytest.mark.slow
def test_more_sequences_than_are_weighed_at_once():
    with tr.emulate(sms=5):
        decode([(0, 3, 0, 0, 140, 0, 0)[b % 7] for b in range(140)])


def count_bytes(report, text):
    """What the first launch moves to or from global memory, on the lines that hold this text."""
    lines = report["launches"][0]["lines"]
    return sum(x["global_bytes"] for x in lines if text in linecache.getline(x["file"], x["line"]))


@pytest.mark.slow
def test_ctas_share_the_live_keys_evenly_and_read_each_once():
    lengths = [256, 256 * 21, 512]
    q, k, v = make_batch(lengths, heads=16, room=8192)
    with tr.emulate(sms=8):
        arguments = q, k, v, q.copy(), None, 0.1, i32(lengths), 0
        report = kernels.attention_decode.report(*arguments, pack=16)
    assert count_bytes(report, "tr.copy(live.tiled(") == sum(lengths) * 2 * 64 * 2
    # Shares of three blocks give the long sequence a part in each CTA, and the others are whole.
    assert count_bytes(report, "tr.copy(result.o, o_parts") == 8 * 16 * 64 * 4


@pytest.mark.slow
def test_a_uniform_batch_leaves_an_sm_idle_rather_than_cut_its_tiles():
    q, k, v = make_batch([2048] * 7, heads=16, room=2048)
    with tr.emulate(sms=8):
        report = kernels.attention_decode.report(q, k, v, q.copy(), None, 0.1, None, 2048, pack=16)
    assert count_bytes(report, "tr.copy(live.tiled(") == 7 * 2048 * 2 * 64 * 2
    assert count_bytes(report, "tr.copy(result.o, o_parts") == 0


def decode_packed(q, k, v, queries, lengths, **options):
    """Calls the kernel itself, whatever the op would choose."""
    out = np.full((*q.shape[:2], v.shape[3]), np.nan, q.dtype)
    lse = np.full(q.shape[1::-1], np.nan, np.float32)
    options |= {"cu_q": i32(np.cumsum([0, *queries])), "mask": Window(right=0)}
    kernels.attention_decode(q, k, v, out, lse, q.shape[2] ** -0.5, i32(lengths), **options)
    return out, lse


@pytest.mark.parametrize("arch", [pytest.param("sm_90a", marks=slow), "sm_100a"])
def test_any_mixture_of_packed_queries_and_one_split_keeps_each_one_s_bits(arch):
    queries, lengths = [1, 0, 0, 150, 16, 1, 0], [900, 40, 0, 300, 129, 0, 7]
    _, k, v = make_batch(lengths, key_heads=2)
    # Late keys that are much larger make the sums in tensor memory be rescaled.
    k[:, 700:] *= BF16(8)
    q, tile = random(sum(queries), 6, 64), {"bm": 128, "pack": 4}
    live = [np.concatenate([x[b, :n] for b, n in enumerate(lengths)]) for x in (k, v)]
    offsets = np.cumsum([0, *queries]), np.cumsum([0, *lengths])
    for splits, sms in (0, 40), (1, 3):
        with tr.emulate(arch, strict=True, sms=sms):
            out, lse = decode_packed(q, k, v, queries, lengths, splits=splits, **tile)
        assert_attends({"out": out, "lse": lse}, q, *live, *offsets, causal=True)
    with tr.emulate(arch, sms=9):
        for b in 0, 3:
            rows, one = slice(*offsets[0][b : b + 2]), slice(b, b + 1)
            alone = decode_packed(
                q[rows], k[one], v[one], queries[one], lengths[one], splits=1, **tile
            )
            assert alone[0].tobytes() == out[rows].tobytes()
            assert alone[1].tobytes() == lse[:, rows].tobytes()


@pytest.mark.slow
def test_wild_offsets_and_lengths_of_queries_stay_within_the_tensors():
    _, k, v = make_batch([20] * 4)
    q, whole = random(9, 8, 64), np.zeros((11, 8, 64), BF16)
    cu_q, used = i32([-(2**31), 3, 3, 2**31 - 1, -4]), i32([2**31 - 1, 5, 2, -1])
    with tr.emulate(strict=True):
        kernels.attention_decode(
            q, k, v, whole[1:10], None, 0.1, more=20, cu_q=cu_q, query_lengths=used
        )
    assert list(whole.any(axis=(1, 2))) == [False] + [True] * 5 + [False] * 5


# The target, the queries of each sequence, the head dims, the page, and what else is on.
VARIANTS = [
    ("sm_90a", [2, 0, 2], (96, 80), 16, "fp8_kv sinks used_q"),
    ("sm_120a", [3, 9, 1], (200, 72), 0, "packed_q left_pads"),
    ("sm_100a", [16, 16, 16], (128, 128), 0, "fp8_kv fp8_q"),
    pytest.param("sm_100a", [16, 16, 16], (192, 128), 1, "fp8_kv sinks", marks=slow),
    pytest.param("sm_90a", [16, 15, 16], (128, 48), 0, "fp8_kv fp8_q packed_q", marks=slow),
    pytest.param("sm_120a", [16, 16, 16], (256, 256), 16, "fp8_kv", marks=slow),
    pytest.param("sm_100a", [1, 1, 1], (8, 8), 5, "alibi", marks=slow),
]


@pytest.mark.parametrize(("arch", "queries", "dims", "page", "features"), VARIANTS)
def test_head_dims_and_8_bit_caches(monkeypatch, arch, queries, dims, page, features):
    monkeypatch.setattr(kernels, "attention", None)
    shapes = (6, 2), dims, queries, [700, 30, 257]
    case = Case("cache", torch.bfloat16, *shapes, set(features.split()), {"causal": True}, page)
    with tr.emulate(arch, strict=True, sms=7):
        check_case(case)


@pytest.mark.slow
def test_bf16_queries_keep_their_range_beside_an_8_bit_cache():
    q, k, v = make_batch([100, 100, 100], room=100)
    q[2] = 0
    cache = [x.astype(ml_dtypes.float8_e4m3fn) for x in (k, v)]

    def attend(*factors):
        factors = np.array(factors, np.float32)[:, None]
        scaled = (q * factors[..., None, None]).astype(BF16)
        return ops.flash_attn_with_kvcache(scaled, *cache, k_descale=1 / factors, return_lse=True)

    plain, extreme = attend(1, 1, 1), attend(2.0**40, 2.0**-40, 1)
    assert_decodes(plain, q, *(x.astype(BF16) for x in cache), [100] * 3)
    assert [x.tobytes() for x in plain] == [x.tobytes() for x in extreme]


@dataclass(frozen=True)
class LongerByHead(Mask):
    def keep(self, sequence, i, j):
        return (j >= sequence.keys - 100 * (sequence.head + 1)) & (j % 3 != i)

    def keys(self, sequence, first, last):
        return (sequence.keys - 100 * (sequence.head + 1), None), (None, 0)


def tilt(s, sequence, i, j):
    return s + ((sequence.head + i) * (j % 5)).to(tr.f32) * 0.125


@pytest.mark.slow
def test_masks_and_scores_may_depend_on_the_head():
    def change(s, head, i, j):
        return np.where(j >= j.size - 100 * (head + 1), s + (head + i) * (j % 5) / 8, -np.inf)

    reference = {"keep": lambda i, j: j % 3 != i, "change": change}
    with tr.emulate(sms=5):
        decode([900, 20], 3, 6, 2, mask=LongerByHead(), score=tilt, reference=reference)


@pytest.mark.slow
def test_pages_before_the_window_may_be_freed():
    q, k, v = make_batch([500])
    *pools, table = paginate(k, v, [500], 16)
    for pool in pools:
        pool[table[0, :18]] = np.nan
    options = {"window_size": (200, 0), "cache_seqlens": 500, "return_softmax_lse": True}
    results = ops.flash_attn_with_kvcache(q, *pools, page_table=table, **options)
    assert_decodes(results, q, k, v, [500], **options)


@pytest.mark.slow
@pytest.mark.parametrize("page", [None, 16])
def test_appending_to_chosen_rows(page):
    held, rows, grown = [14, 0, 127], [2, 0, 1], [17, 3, 130]
    q, k, v = make_batch(grown, 3, 9, 9)
    new = [np.stack([x[b, n : n + 3] for b, n in enumerate(held)]) for x in (k, v)]
    order = np.argsort(rows)
    *full, table = paginate(k, v, grown, page) if page else (k[order], v[order], None)
    table, caches = table if table is None else table[order], [x.copy() for x in full]
    for row, n in zip(rows, held, strict=True):
        places = np.arange(n, n + 3)
        for x in caches:
            x[(table[row, places // page], places % page) if page else (row, places)] = np.nan
    options = {"cache_batch_idx": i32(rows), "block_table": table, "return_lse": True}
    with tr.emulate(strict=True):
        results = ops.flash_attn_with_kvcache(
            q, *caches, *new, cache_seqlens=i32(held), causal=True, **options
        )
    assert [x.tobytes() for x in caches] == [x.tobytes() for x in full]
    assert_decodes(results, q, k, v, grown, causal=True)


@pytest.mark.slow
@pytest.mark.parametrize("paged", [False, True])
def test_wild_lengths_pages_and_rows_stay_within_the_tensors(paged):
    wild = [-1, 2**31 - 1, -(2**31), 1000]
    q, k, v = make_batch([16] * 6, 3, 9, 9, room=16)
    new, before = random(6, 3, 9, 64), k.copy()
    table = i32([wild] * 5 + [[1, 2, 3, 4]]) if paged else None
    options = {"cache_seqlens": i32([0, 2, -5, 16, 2**31 - 1, 1000]), "block_table": table}
    options["cache_batch_idx"] = i32([*wild, 5, 0])
    with tr.emulate(strict=True):
        out = ops.flash_attn_with_kvcache(q, k, v, new, new, causal=True, **options)
    assert k.tobytes() == before.tobytes()
    assert not out[:4].any() and np.isfinite(out).all() and out[4].all()


@pytest.mark.parametrize("paged", [False, True])
def test_offsets_past_two_to_the_31(paged):
    q, k, v = make_batch([16] * 3, 3, 9, 9, room=16)
    step = 2**30 + 2**20
    # Only the pages that are touched take memory.
    memory = np.frombuffer(mmap.mmap(-1, 4 * step + 2**20), BF16)
    far = [
        np.lib.stride_tricks.as_strided(memory[at:], k.shape, (2 * step, *k.strides[1:]))
        for at in (0, 2**16)
    ]
    far[0][:, :13], far[1][:, :13] = k[:, :13], v[:, :13]
    options = {"cache_seqlens": i32([13] * 3), "cache_batch_idx": i32([0, 1, 2]), "causal": True}
    options |= {"block_table": i32([[0], [1], [2]]) if paged else None, "return_lse": True}
    results = ops.flash_attn_with_kvcache(q, *far, k[:, 13:], v[:, 13:], **options)
    assert_decodes(results, q, k, v, [16] * 3, causal=True)


@pytest.mark.slow
def test_strided_and_empty_operands():
    fused = random(2, 40, 10, 64)
    q, k, v = fused[:, -1:, :8], fused[:, :, 8:9], np.asfortranarray(fused[:, :, 9:])
    assert_decodes(ops.flash_attn_with_kvcache(q, k, v, return_lse=True), q, k, v, [40, 40])
    out, lse = ops.flash_attn_with_kvcache(q, k[:, :0], v[:, :0], return_lse=True)
    assert not out.any() and (lse == -np.inf).all()
    assert ops.flash_attn_with_kvcache(q[:0], k[:0], v[:0]).shape == (0, 1, 8, 64)


def test_the_plain_op_decodes_when_there_are_few_queries(monkeypatch):
    monkeypatch.setattr(kernels, "attention", None)
    q, k, v = make_batch([300, 300], room=300)
    assert_decodes(ops.flash_attn_func(q, k, v, return_lse=True), q, k, v, [300, 300])


def describe(d, bm, pack, keys, queries, page=None, cache="bf16"):
    shapes = dict.fromkeys("qo", f"bf16[2,{queries},{2 * pack},{d}]")
    shapes |= {"lse": f"f32[2,{2 * pack},{queries}]", "lengths": i32(keys), "more": 0}
    shapes |= dict.fromkeys("kv", f"{cache}[2,1024,2,{d}]") | {"bm": bm, "pack": pack}
    if page is None:
        return shapes
    table = np.arange(2048 // page, dtype=np.int32).reshape(2, -1)
    pools = dict.fromkeys("kv", f"{cache}[{table.size},{page},2,{d}]")
    return shapes | pools | {"table": table, "page": page, "mask": Window(right=0)}


TILES = [(128, 16), (64, 16), (128, 128), (256, 32), (256, 64), (128, 32), (128, 64)]
"""The commonest, those that need the most registers, and two for an 8-bit cache."""


@slow
@pytest.mark.parametrize(("d", "bm"), TILES)
def test_is_clean(d, bm):
    cache = "e4m3" if (d, bm) in TILES[-2:] else "bf16"
    page = None if bm == 32 else 8 if d == 64 else 16
    assert_clean(
        kernels.attention_decode,
        [describe(d, bm, 8, [0, 300], 3, page, cache)],
        full_tiles=describe(d, bm, 8, [128, 512], bm // 8, page, cache),
        instructions=[r"cp\.async\.bulk\.tensor", r"griddepcontrol\.wait"],
        # A tile has one number of these for each row, and the rows of the LSE lie far apart.
        # A block may need only a few of the table's entries.
        unjudged=["tr.load(lse_parts", "tr.copy(result.lse", "tr.copy(lse", "self.table["],
        seeds=(1,),
        targets=[*ARCHS, "sm_120a"] if (d, bm) == (128, 32) else ARCHS,
    )


@slow
def test_appending_is_clean():
    full = dict.fromkeys(("new_k", "new_v"), "bf16[2,3,8,128]") | dict.fromkeys(
        "kv", "bf16[2,9,8,128]"
    )
    assert_clean(kernels.append_to_cache, [{}], full_tiles=full, targets=ARCHS)


Q, K, V = make_batch([10, 10], room=16)
NEW = random(2, 1, 1, 64)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rotary_cos": Q}, ValueError, "'rotary_sin' must be given together"),
        ({"cache_leftpad": i32([0])}, ValueError, "'cache_leftpad' has shape"),
        ({"alibi_slopes": Q}, TypeError, "'alibi_slopes' is bf16"),
        ({"casual": True}, TypeError, "no argument 'casual'"),
        ({"cache_seqlens": 17}, ValueError, "'cache_seqlens' is 17, but must be from 0 to 16"),
        ({"cache_seqlens": [1, 2]}, TypeError, "must be an integer or an i32 tensor"),
        ({"cache_seqlens": np.array([1, 2])}, TypeError, "is i64, but must be i32"),
        ({"cache_seqlens": i32([1])}, ValueError, r"has shape \(1,\), but must be \[2\]"),
        ({"cache_batch_idx": i32([1])}, ValueError, "'cache_batch_idx' has shape"),
        ({"block_table": i32([0, 1])}, ValueError, r"must be \[2, pages\]"),
        ({"block_table": Q, "page_table": Q}, ValueError, "give only one"),
        (
            {"page_table": i32([[0], [1]]), "k_cache": K[:, :0], "v_cache": V[:, :0]},
            ValueError,
            "has pages of 0 keys",
        ),
        ({"k": NEW}, ValueError, "must be given together"),
        ({"k": NEW, "v": NEW}, ValueError, "'cache_seqlens' must say where"),
        (
            {"k": NEW, "v": NEW, "cache_seqlens": 16},
            ValueError,
            "17 keys, but there is room for 16",
        ),
        ({"k": Q, "v": Q, "cache_seqlens": 1}, ValueError, "'k' has 8 heads, but 'k_cache' has 1"),
        ({"num_splits": -1}, ValueError, "'num_splits' is -1"),
        ({"q": Q[:1]}, ValueError, "one batch size"),
        ({"v_cache": V[:, :8]}, ValueError, "'v_cache' has shape"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        ops.flash_attn_with_kvcache(**{"q": Q, "k_cache": K, "v_cache": V} | changes)
