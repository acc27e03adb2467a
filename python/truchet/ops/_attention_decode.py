"""The host side of attention against a cache."""

from collections.abc import Sequence
from typing import Any, cast

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.library import Mask
from truchet.ops import _attention_plan
from truchet.ops._arguments import Hint, Refused, get_index, get_integer
from truchet.ops._attention_arguments import check_alike, check_heads, describe_mismatch
from truchet.ops._attention_call import Call
from truchet.ops._attention_options import Options, describe_call
from truchet.ops._attention_scores import Score


def _count_new(k: Array | None, v: Array | None, call: Call) -> int:
    if k is None and v is None:
        return 0
    if k is None or v is None:
        raise ValueError("arguments 'k' and 'v' must be given together")
    new_k = check_heads(k, "k", is_packed=False)
    new_v = check_heads(v, "v", is_packed=False)
    check_alike(call.q, new_k, new_v)
    if new_k.info.shape[0] != call.sequences.count:
        raise describe_mismatch(call.q, new_k, "batch size")
    if new_k.count != call.k.count:
        raise ValueError(f"argument 'k' has {new_k.count} heads, but 'k_cache' has {call.k.count}")
    if new_v.dim != call.v.dim:
        raise describe_mismatch(new_v, call.v, "head dim")
    return new_k.info.shape[1]


def _read_lengths(call: Call, cache_seqlens: Array | int | None, new: int) -> int:
    """Sets the call's `lengths`, and returns how many keys each sequence holds besides."""
    sequences = call.sequences
    if sequences.lengths is not None:
        if cache_seqlens is not None:
            raise ValueError(
                "argument 'seqused_k' is another name for 'cache_seqlens'; give only one"
            )
        return 0
    if cache_seqlens is None:
        if new:
            raise ValueError("argument 'cache_seqlens' must say where 'k' and 'v' are appended")
        return sequences.capacity
    if getattr(cache_seqlens, "ndim", 0):
        lengths = cast(Array, cache_seqlens)
        sequences.lengths = sequences.check_each(lengths, "cache_seqlens", call.q)
        return 0
    if hasattr(cache_seqlens, "__dlpack__"):
        raise ValueError(f"argument 'cache_seqlens' has shape (), but must be [{sequences.count}]")
    count = get_index(cache_seqlens, "cache_seqlens", "an integer or an i32 tensor")
    return get_integer(count, "cache_seqlens", 0, sequences.capacity)


def flash_attn_with_kvcache(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    k: Array | None = None,
    v: Array | None = None,
    *,
    cache_seqlens: Array | int | None = None,
    cache_batch_idx: Array | None = None,
    cache_leftpad: Array | None = None,
    page_table: Array | None = None,
    block_table: Array | None = None,
    cu_seqlens_q: Array | None = None,
    max_seqlen_q: int | None = None,
    rotary_interleaved: bool = True,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    aux_tensors: Sequence[Array] | None = None,
    learnable_sink: Array | None = None,
    s_aux: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    qv: Array | None = None,
    gather_kv_indices: Array | None = None,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    num_splits: int = 0,
    out: Array | None = None,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    return_softmax_lse: bool = False,
    pack_gqa: Hint = None,
    scheduler_metadata: Hint = None,
    sm_margin: Hint = 0,
    alibi_slopes: Refused = None,
    aux_scalars: Refused = None,
    cu_seqlens_k_new: Refused = None,
    dropout_p: Refused = 0,
    mask_mod: Refused = None,
    rotary_cos: Refused = None,
    rotary_seqlens: Refused = None,
    rotary_sin: Refused = None,
    score_mod: Refused = None,
) -> Any:
    """`flash_attn_func` against the live keys of a cache, after appending `k` and `v` to it.

    Args:
        q: `[B, Lq, H, D]`, or with `cu_seqlens_q` `[total, H, D]`.
        k_cache: `[B, Lk, Hk, D]`, or with a table `[pages, page size, Hk, D]`.
        v_cache: Like `k_cache`, with a head dim of its own.
        k: `[B, new, Hk, D]`, written into the cache from `cache_seqlens`, which is not changed.
        v: Like `k`.
        cache_seqlens: The keys that each sequence has so far: an integer, or `[B]` in i32. By
            default the cache is full.
        cache_batch_idx: `[B]` in i32: each sequence's row of the cache, or of the table.
        cache_leftpad: `[B]` in i32: how many of each sequence's first keys are padding.
        page_table: `[B, pages of a sequence]` in i32. Pages may have any size.
        block_table: Another name for `page_table`.
        cu_seqlens_q: `[B + 1]` in i32: where each sequence's queries start, and the last ones end.
        max_seqlen_q: A hint, on which no result depends.
        seqused_k: Another name for `cache_seqlens`.

    The other arguments are those of `flash_attn_func`. There is no backward pass.
    """
    call = describe_call(cast(Options, locals()), k_cache, v_cache, ("k_cache", "v_cache"))
    sequences = call.sequences
    new = _count_new(k, v, call)
    held = _read_lengths(call, cache_seqlens, new)
    sequences.more = held + new
    if sequences.more > sequences.capacity:
        raise ValueError(
            f"a sequence would have {sequences.more} keys, but there is room for "
            f"{sequences.capacity}"
        )
    _attention_plan.check(call, out)

    if new and sequences.count:
        place = sequences.lengths, held, sequences.table, sequences.rows
        kernels.append_to_cache(k, v, k_cache, v_cache, *place)
        _arrays.mark_written(k_cache, v_cache)
    return _attention_plan.attend(call, out, return_lse or return_attn_probs or return_softmax_lse)
