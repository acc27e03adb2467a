"""The host side of attention against a cache."""

from typing import Any

from truchet import _arrays, kernels
from truchet._arrays import Array, TensorInfo
from truchet.kernels._attention.decode import STRIP, get_most_rows
from truchet.library import Mask
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import Refused, check_tensor, get_index, get_integer
from truchet.ops._attention_arguments import (
    Score,
    check_alike,
    describe_heads,
    describe_scores,
)

_HEAD_DIMS = (64, 128, 256)


def _round_up(count: int) -> int:
    """To a power of two."""
    return 1 << (count - 1).bit_length()


def choose_tile(q: TensorInfo, k: TensorInfo) -> dict[str, int]:
    """The smallest that holds all the queries of a group's heads, or else the largest."""
    _, queries, heads, head_dim = q.shape
    most = get_most_rows(head_dim)
    pack = min(_round_up(heads // k.shape[2]), most)
    return {"bm": min(max(pack * _round_up(queries), STRIP), most), "pack": pack}


def suits_decoding(q: TensorInfo, k: TensorInfo) -> bool:
    """Whether the forward pass would leave most of its rows empty."""
    _, queries, heads, _ = q.shape
    return queries <= 16 or queries * _round_up(heads // k.shape[2]) <= 64


def _count_new(k: Any, v: Any, q: TensorInfo, cache: TensorInfo) -> int:
    if k is None and v is None:
        return 0
    if k is None or v is None:
        raise ValueError("arguments 'k' and 'v' must be given together")
    infos = {"q": q, "k": describe_heads(k, "k", 4), "v": describe_heads(v, "v", 4)}
    check_alike(infos, _HEAD_DIMS, batched=True)
    _, count, heads, _ = infos["k"].shape
    if heads != cache.shape[2]:
        raise ValueError(f"argument 'k' has {heads} heads, but 'k_cache' has {cache.shape[2]}")
    return count


def flash_attn_with_kvcache(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    k: Array | None = None,
    v: Array | None = None,
    *,
    cache_seqlens: Array | int | None = None,
    cache_batch_idx: Array | None = None,
    block_table: Array | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    num_splits: int = 0,
    return_lse: bool = False,
    page_table: Array | None = None,
    return_softmax_lse: bool = False,
    rotary_interleaved: bool = True,
    alibi_slopes: Refused = None,
    attention_chunk: Refused = 0,
    aux_scalars: Refused = None,
    aux_tensors: Refused = None,
    cache_leftpad: Refused = None,
    cu_seqlens_k_new: Refused = None,
    cu_seqlens_q: Refused = None,
    dropout_p: Refused = 0,
    gather_kv_indices: Refused = None,
    k_descale: Refused = None,
    learnable_sink: Refused = None,
    mask_mod: Refused = None,
    max_seqlen_q: Refused = None,
    pack_gqa: Refused = None,
    q_descale: Refused = None,
    qv: Refused = None,
    return_attn_probs: Refused = False,
    rotary_cos: Refused = None,
    rotary_seqlens: Refused = None,
    rotary_sin: Refused = None,
    s_aux: Refused = None,
    scheduler_metadata: Refused = None,
    score_mod: Refused = None,
    seqused_k: Refused = None,
    seqused_q: Refused = None,
    sm_margin: Refused = 0,
    v_descale: Refused = None,
) -> Any:
    """`flash_attn_func` against the live keys of a cache, after appending `k` and `v` to it.

    Args:
        q: `[B, Lq, H, D]` in f16 or bf16, where D is 64, 128 or 256.
        k_cache: `[B, Lk, Hk, D]`, or with a table `[pages, page size, Hk, D]`.
        v_cache: Like `k_cache`.
        k: `[B, new, Hk, D]`, written into the cache from `cache_seqlens`, which is not changed.
        v: Like `k`.
        cache_seqlens: The keys that each sequence has so far: an integer, or `[B]` in i32. By
            default the cache is full.
        cache_batch_idx: `[B]` in i32: each sequence's row of the cache, or of the table.
        block_table: `[B, pages of a sequence]` in i32. The page size must be a multiple of 8.
        num_splits: Among how many CTAs, at most, one head's keys are split; 0 is no limit.
        page_table: Another name for `block_table`.
        return_softmax_lse: Another name for `return_lse`.

    The other arguments are those of `flash_attn_func`, or must be left off. `rotary_interleaved`
    means nothing without `rotary_cos`. There is no backward pass.
    """
    if block_table is not None and page_table is not None:
        raise ValueError("argument 'page_table' is another name for 'block_table'; give only one")
    table = block_table if page_table is None else page_table
    tensors = {"q": q, "k_cache": k_cache, "v_cache": v_cache}
    infos = {name: describe_heads(x, name, 4) for name, x in tensors.items()}
    check_alike(infos, _HEAD_DIMS, batched=table is None and cache_batch_idx is None)
    q_info, k_info = infos["q"], infos["k_cache"]
    batch, queries, heads, head_dim = q_info.shape
    scale, mask, score = describe_scores(
        head_dim, softmax_scale, causal, window_size, softcap, mask, score
    )
    splits = get_integer(num_splits, "num_splits", 0, 2**31 - 1)

    capacity, page = k_info.shape[1], None
    if cache_batch_idx is not None:
        check_tensor(cache_batch_idx, "cache_batch_idx", ("i32",), (batch,), q_info)
    if table is not None:
        name, page = "block_table" if page_table is None else "page_table", capacity
        rows = batch if cache_batch_idx is None else "rows"
        capacity *= check_tensor(table, name, ("i32",), (rows, "pages"), q_info).shape[1]
        if page == 0 or page % 8:
            raise ValueError(f"the page size is {page}, but must be a positive multiple of 8")
    new = _count_new(k, v, q_info, k_info)
    if getattr(cache_seqlens, "ndim", 0):
        check_tensor(cache_seqlens, "cache_seqlens", ("i32",), (batch,), q_info)
        lengths, held = cache_seqlens, 0
    elif cache_seqlens is None:
        if new:
            raise ValueError("argument 'cache_seqlens' must say where 'k' and 'v' are appended")
        lengths, held = None, capacity
    elif hasattr(cache_seqlens, "__dlpack__"):
        raise ValueError(f"argument 'cache_seqlens' has shape (), but must be [{batch}]")
    else:
        count = get_index(cache_seqlens, "cache_seqlens", "an integer or an i32 tensor")
        lengths, held = None, get_integer(count, "cache_seqlens", 0, capacity)
    if held + new > capacity:
        raise ValueError(
            f"a sequence would have {held + new} keys, but there is room for {capacity}"
        )

    return_lse = return_lse or return_softmax_lse
    out = _arrays.empty(q_info.shape, q_info.dtype, like=q)
    lse = _arrays.empty((batch, heads, queries), "f32", like=q) if return_lse else None
    if new and batch:
        kernels.append_to_cache(k, v, k_cache, v_cache, lengths, held, table, cache_batch_idx)
        _arrays.mark_written(k_cache, v_cache)
    if 0 not in q_info.shape:
        operands = [make_addressable(tensors[name], info) for name, info in infos.items()]
        cache = lengths, held + new, table, cache_batch_idx, splits
        options = {"page": page, "mask": mask, "score": score} | choose_tile(q_info, k_info)
        kernels.attention_decode(*operands, out, lse, scale, *cache, **options)
    return (out, lse) if return_lse else out
