"""MLA and wide heads: right, repeatable, and deaf to what is not live."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, random
from latent_reference import E4M3, Batch, i32, paginate, select, split_tokens
from truchet import kernels, ops
from truchet.library import DenseMask, Mask
from truchet.testing import assert_clean

ARCHS = ["sm_90a", "sm_100a"]
slow = pytest.mark.slow
UNEVEN = [0, 450, 1, 128, 70]


def emulate(arch, sms=6):
    return tr.emulate(arch=arch, sms=sms, strict=True)


def sharpen(batch):
    """Scores then grow by more than the softmax puts off, so that the sums get rescaled."""
    name = "q" if batch.qv is None else "qv"
    x = getattr(batch, name)
    return replace(batch, **{name: x * x.dtype.type(6)})


def attend_to_cache(batch, page=None, **options):
    k, v = batch.k, batch.v
    if page:
        v, options["page_table"] = paginate(v, batch.lengths, page)
        k = None if k is None else paginate(k, batch.lengths, page)[0]
    lengths = i32(batch.lengths)
    return ops.flash_attn_with_kvcache(
        batch.q, k, v, qv=batch.qv, cache_seqlens=lengths, return_lse=True, **options
    )


def pack(x, counts):
    return None if x is None else np.concatenate([x[b, :n] for b, n in enumerate(counts)])


def unpack(out, lse, counts):
    ends = np.cumsum(counts)[:-1]
    return np.split(out, ends), np.split(lse, ends, 1)


def offsets(counts):
    return i32(np.cumsum([0, *counts]))


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_decoding_with_split_keys(arch):
    sinks = (8 * random(20, dtype=np.float32)).astype(np.float32)
    sinks[3] = -np.inf
    for lengths, queries, splits in (UNEVEN, 3, 0), ([900], 1, 0), ([700, 5], 2, 2):
        batch = sharpen(Batch.make(lengths, queries, 20))
        with emulate(arch):
            results = attend_to_cache(
                batch, page=32, causal=True, learnable_sink=sinks, num_splits=splits
            )
        batch.assert_attends(*results, causal=True, sinks=sinks)


@pytest.mark.slow
def test_a_pair_decodes_with_split_keys():
    # 196 heads make two pairs.
    for lengths, queries, heads in (UNEVEN, 2, 100), ([900], 1, 100), ([130], 1, 196):
        sinks = (8 * random(heads, dtype=np.float32)).astype(np.float32)
        batch = sharpen(Batch.make(lengths, queries, heads))
        with emulate("sm_100a", sms=8):
            results = attend_to_cache(batch, page=32, causal=True, learnable_sink=sinks)
        batch.assert_attends(*results, causal=True, sinks=sinks)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_sparse_prefill(arch):
    lengths = [40, 0, 300]
    # On Blackwell, 72 heads run on a pair of CTAs.
    for heads, topk in (72, 300), (20, 130), (3, 7):
        batch, indices = sharpen(Batch.make(lengths, 3, heads)), select(lengths, 3, topk)
        options = {"gather_kv_indices": indices, "seqused_k": i32(lengths), "num_splits": 1}
        with emulate(arch, sms=2):
            out, lse = ops.flash_attn_func(
                batch.q, batch.k, batch.v, qv=batch.qv, causal=True, return_lse=True, **options
            )
        batch.assert_attends(out, lse, causal=True, indices=indices)
        assert not out[0, 0].any() and np.isneginf(lse[0, :, 0]).all()


@pytest.mark.parametrize("arch", [ARCHS[0], pytest.param(ARCHS[1], marks=slow)])
def test_packed_heads_of_512(arch):
    lengths, counts = [70, 9, 0, 130], [35, 20, 2, 0]
    batch = sharpen(Batch.make(lengths, 35, 4, kv_heads=2, d=512, absorbed=False, dtype=np.float16))
    tensors = pack(batch.q, counts), pack(batch.k, lengths), pack(batch.v, lengths)
    with emulate(arch, sms=2):
        results = ops.flash_attn_varlen_func(
            *tensors, offsets(counts), offsets(lengths), window_size=(40, 0), return_lse=True
        )
    batch.assert_attends(*unpack(*results, counts), window_size=(40, 0))


@pytest.mark.slow
def test_appending_to_deepseeks_cache():
    lengths, page = [200, 2, 66], 64
    batch, indices = Batch.make(lengths, 2, 16), select(lengths, 2, 150)
    tokens, restored = batch.quantize()
    expected, table = paginate(tokens, lengths, page)
    cache = expected.copy()
    for b, length in enumerate(lengths):
        for key in length - 2, length - 1:
            cache[table[b, key // page], key % page] = 0xFF
    k, v, scales = split_tokens(cache)
    new = (np.stack([x[b, n - 2 : n] for b, n in enumerate(lengths)]) for x in (batch.k, batch.v))
    options = {"page_table": table, "gather_kv_indices": indices, "v_descale": scales}
    with emulate("sm_90a"):
        results = ops.flash_attn_with_kvcache(
            batch.q,
            k,
            v,
            *new,
            qv=batch.qv,
            cache_seqlens=i32(lengths) - 2,
            return_lse=True,
            **options,
        )
    np.testing.assert_array_equal(cache, expected)
    restored.assert_attends(*results, indices=indices)


@dataclass(frozen=True)
class Comb(Mask):
    def keep(self, sequence, i, j):
        return (i + j + sequence.head) % 3 != 0


def tilt(s, sequence, i, j):
    return s + (j - i).to(tr.f32) * 0.01


def comb(s, head, i, j):
    """Both of those, for the reference."""
    return np.where((i + j + head) % 3 != 0, s + (j - i) * 0.01, -np.inf)


class Documents(Mask):
    """Reads a number for each row of the packed queries, and one for each of the keys."""

    def keep(self, sequence, i, j):
        of_queries, of_keys = sequence.aux_tensors
        return of_queries[sequence.query_offset + i] == of_keys[sequence.key_offset + j]


@pytest.mark.parametrize(
    ("arch", "is_sparse"), [(ARCHS[0], True), pytest.param(ARCHS[1], False, marks=slow)]
)
def test_a_mask_finds_the_rows_of_a_packed_batch(arch, is_sparse):
    counts, lengths = [2, 1], [30, 40]
    qv, v = random(3, 4, 128), random(70, 1, 128, seed=1)
    of_queries, of_keys = i32([0, 1, 3]), i32(np.repeat(range(4), [10, 20, 15, 25]))
    options = {"mask": Documents(), "aux_tensors": [of_queries, of_keys], "qv": qv}
    options |= {"cu_seqlens_q": offsets(counts), "cu_seqlens_k": offsets(lengths)}
    if is_sparse:
        options["gather_kv_indices"] = i32([np.arange(40)[::-1]] * 3)
    with emulate(arch):
        out, lse = ops.flash_attn_varlen_func(None, None, v, return_lse=True, **options)
        gradients = ops.flash_attn_backward(out, None, None, v, out, lse, **options)
    for row, document in enumerate(of_queries):
        seen = v[None, of_keys == document]
        assert_attends({"out": out[None, None, row]}, qv[None, None, row], seen, seen)
    np.testing.assert_array_equal(gradients[2].any((1, 2)), np.isin(of_keys, of_queries))


OWN_FUNCTIONS = {"mask": Comb(), "score": tilt}
# The queries and heads, the rest of the shape, and the options.
CASES = {
    "no rotary part": ((2, 128), {"d": 0}, {"page": 1, "window_size": (100, 0)}),
    "narrow": ((5, 6), {"d": 40, "dv": 72, "kv_heads": 3}, {"softcap": 5.0, "page": 24}),
    "three strips": ((1, 1), {"d": 128, "dv": 320}, {"softmax_scale": -0.05, "num_splits": 1}),
    "one key of 576": ((1, 16), {"d": 576, "absorbed": False}, {"num_splits": 1}),
    "own functions": ((3, 8), {"dv": 256}, OWN_FUNCTIONS | {"num_splits": 1}),
    "sparse, own functions": ((2, 8), {"dv": 256}, OWN_FUNCTIONS | {"topk": 300, "page": 5}),
}


@slow
@pytest.mark.parametrize(("case", "arch"), zip(CASES, itertools.cycle(ARCHS), strict=False))
def test_other_shapes(case, arch):
    (queries, heads), shape, options = CASES[case]
    batch, options = Batch.make(UNEVEN, queries, heads, **shape), dict(options)
    reference = {
        n: x for n, x in options.items() if n in ("window_size", "softcap", "softmax_scale")
    }
    if "mask" in options:
        reference["change"] = comb
    if topk := options.pop("topk", 0):
        options["gather_kv_indices"] = reference["indices"] = select(UNEVEN, queries, topk)
    with emulate(arch):
        results = attend_to_cache(batch, **options)
    batch.assert_attends(*results, **reference)


class Staggered(Mask):
    """Later heads see only later keys, so the two tiles of a pair would start at other blocks."""

    def keys(self, sequence, first, last):
        seen = 3 * sequence.head, None
        return seen, seen

    def keep(self, sequence, i, j):
        return j >= 3 * sequence.head


def stagger(s, head, i, j):
    return np.where(j >= 3 * head, s + (j - i) * 0.01, -np.inf)


@slow
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_a_pair_with_own_functions_and_small_pages(is_sparse):
    options, reference = {"mask": Staggered(), "score": tilt, "page": 5}, {"change": stagger}
    batch = Batch.make(UNEVEN, 1, 128, d=40 if is_sparse else 0, dtype=np.float16)
    if is_sparse:
        options["gather_kv_indices"] = reference["indices"] = select(UNEVEN, 1, 300)
    with emulate("sm_100a"):
        results = attend_to_cache(batch, **options)
    batch.assert_attends(*results, **reference)


@slow
@pytest.mark.parametrize("hint", [None, 1, 9])
def test_packed_queries_whatever_the_hint(hint):
    counts = [1, 9, 0, 2, 5]
    batch = Batch.make(UNEVEN, 9, 16)
    packed = replace(batch, q=pack(batch.q, counts), qv=pack(batch.qv, counts))
    with emulate("sm_90a"):
        results = attend_to_cache(
            packed, page=64, causal=True, cu_seqlens_q=offsets(counts), max_seqlen_q=hint
        )
    batch.assert_attends(*unpack(*results, counts), causal=True)


@slow
def test_a_mask_that_reads_a_tensor_sees_the_selected_positions():
    lengths = [150, 150]
    batch, indices = Batch.make(lengths, 2, 8, dv=128), select(lengths, 2, 100)
    is_seen = np.random.default_rng(0).random((2, 153)) < 0.5
    options = {"gather_kv_indices": indices, "mask": DenseMask(), "aux_tensors": [is_seen]}
    with emulate("sm_100a"):
        results = attend_to_cache(batch, num_splits=1, **options)
    batch.assert_attends(*results, indices=indices, keep=lambda i, j: is_seen[i, j])


@slow
def test_dense_attention_to_deepseeks_cache():
    batch = Batch.make(UNEVEN, 1, 16)
    tokens, restored = batch.quantize()
    k, v, scales = split_tokens(tokens)
    with emulate("sm_100a"):
        results = attend_to_cache(replace(batch, k=k, v=v), v_descale=scales)
    restored.assert_attends(*results)


@slow
@pytest.mark.parametrize("arch", ARCHS)
def test_one_split_does_not_depend_on_the_batch(arch):
    batch = sharpen(Batch.make([300, 450, 70], 2, 16))
    alone = Batch(batch.q[1:2, 1:], batch.qv[1:2, 1:], batch.k[1:2], batch.v[1:2], [450])
    with emulate(arch):
        out, lse = attend_to_cache(batch, causal=True, num_splits=1)
        own_out, own_lse = attend_to_cache(alone, causal=True, num_splits=1)
    assert out[1, 1].tobytes() == own_out.tobytes()
    assert lse[1, :, 1].tobytes() == own_lse.tobytes()


@slow
def test_pytorch_sees_a_call_without_a_rotary_part_and_the_scales_that_it_writes():
    import torch

    torch.manual_seed(0)
    qv, new = (torch.randn(1, 1, heads, 128, dtype=torch.bfloat16) for heads in (2, 1))
    cache = torch.zeros(1, 4, 1, 144, dtype=torch.uint8)

    def split(cache):
        return cache.view(torch.float8_e4m3fn)[..., :128], cache.view(torch.float32)[..., 32:33]

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(qv, new, cache):
        v, scales = split(cache)
        return ops.flash_attn_with_kvcache(
            None, None, v, None, new, qv=qv, v_descale=scales, cache_seqlens=0, num_splits=1
        )

    out = step(qv, new, cache)
    v, scales = split(cache)
    assert scales[0, 0].item() == (new.float().abs().max() / 448).item()
    restored = (v[:, :1].float() * scales[:, :1]).to(torch.bfloat16)
    assert torch.equal(out, restored.expand_as(out))


def zeros(*shape, dtype=BF16):
    return np.zeros(shape, dtype)


SCALES = zeros(1, 8, 1, 4, dtype=np.float32)
QUANTIZED = zeros(1, 8, 1, 512, dtype=E4M3)
REFUSED = [
    ({"v": zeros(1, 8, 1, 520), "qv": None}, "'v' is 520, but may be 512 at most"),
    ({"q": zeros(1, 1, 2, 72), "k": zeros(1, 8, 1, 72)}, "beside the 512 of 'qv' may be 64"),
    ({"k": zeros(1, 8, 1, 64, dtype=E4M3)}, "'k' in e4m3 is not supported with 'qv'"),
    ({"v": QUANTIZED}, "'v' in e4m3 needs 'v_descale'"),
    ({"v": QUANTIZED, "v_descale": SCALES[:, 0, :, 0]}, "'v_descale' has shape"),
    ({"v_descale": SCALES}, "'v_descale' needs 'v' in e4m3"),
    ({"k_descale": SCALES[:, 0, :, 0]}, "'k_descale' is not supported"),
    ({"dropout_p": 0.1, "dropout_seed": zeros(2, dtype=np.int64)}, "'dropout_p' is not supported"),
    ({"q": None}, "'q'"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSED)
def test_refusals(changes, message):
    arguments = {"q": zeros(1, 1, 2, 64), "k": zeros(1, 8, 1, 64)}
    arguments |= {"qv": zeros(1, 1, 2, 512), "v": zeros(1, 8, 1, 512)}
    with pytest.raises((TypeError, ValueError), match=message):
        ops.flash_attn_func(**arguments | changes)


def size(batch, keys, queries=1, *, ctas, **others):
    heads = 64 * ctas
    rows, slots = f"{batch},{queries},{heads}", f"{batch},{keys},1"
    shapes = {"q": f"bf16[{rows},64]", "qv": f"bf16[{rows},512]", "o": f"bf16[{rows},512]"}
    shapes |= {"k": f"bf16[{slots},64]", "v": f"bf16[{slots},512]"}
    return shapes | {"lse": f"f32[{batch},{heads},{queries}]", "ctas": ctas} | others


INSTRUCTIONS = {"sm_90a": r"wgmma\.mma_async", "sm_100a": r"tcgen05\.mma"}


@slow
@pytest.mark.parametrize(("arch", "ctas"), [("sm_90a", 1), ("sm_100a", 1), ("sm_100a", 2)])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_is_clean(arch, ctas, is_sparse):
    case = partial(size, ctas=ctas)
    if is_sparse:
        odd_blocks = f"i32[2,3,{128 * ctas + 1}]"
        cases = [case(2, 99, 3, indices=odd_blocks), case(1, 0, indices="i32[1,1,64]")]
        full_tiles = case(1, 100, indices="i32[1,1,128]")
    else:
        cases = [case(1, 0, splits=0), case(3, 300, splits=0), case(6, 64, splits=0)]
        full_tiles = case(1, 256, splits=0)
    assert_clean(
        kernels.latent_attention,
        cases,
        full_tiles=full_tiles,
        instructions=[INSTRUCTIONS[arch]],
        targets=[arch],
        seeds=(0,),
    )
