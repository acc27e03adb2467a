"""The host side of attention against a cache."""

from collections.abc import Sequence
from typing import Any, cast

from truchet._arrays import Array
from truchet.library import Mask
from truchet.ops import _attention_plan
from truchet.ops._arguments import Hint, Refused, get_index, get_integer
from truchet.ops._attention_append import Rotation, describe_appending
from truchet.ops._attention_call import Call
from truchet.ops._attention_options import Options, describe_call
from truchet.ops._attention_scores import Score


def _read_lengths(call: Call, cache_seqlens: Array | int | None, appends: bool) -> int:
    """Sets the call's `lengths`, and returns how many keys each sequence holds besides."""
    sequences = call.sequences
    if sequences.lengths is not None:
        if cache_seqlens is not None:
            raise ValueError(
                "argument 'seqused_k' is another name for 'cache_seqlens'; give only one"
            )
        return 0
    if cache_seqlens is None:
        if appends:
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
    q: Array | None,
    k_cache: Array | None,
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
    cu_seqlens_k_new: Array | None = None,
    rotary_cos: Array | None = None,
    rotary_sin: Array | None = None,
    rotary_seqlens: Array | None = None,
    rotary_interleaved: bool = True,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    aux_tensors: Sequence[Array] | None = None,
    alibi_slopes: Array | None = None,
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
    aux_scalars: Refused = None,
    dropout_p: Refused = 0,
    mask_mod: Refused = None,
    score_mod: Refused = None,
) -> Any:
    """`flash_attn_func` against the live keys of a cache, after appending `k` and `v` to it.

    Args:
        q: `[B, Lq, H, D]`, or with `cu_seqlens_q` `[total, H, D]`.
        k_cache: `[B, Lk, Hk, D]`, or with a table `[pages, page size, Hk, D]`.
        v_cache: Like `k_cache`, with a head dim of its own.
        k: `[B, new, Hk, D]`, written into the cache from `cache_seqlens`, which is not changed.
            For an e4m3 cache it is e4m3, or has 16 bits and is divided by `k_descale`.
        v: Like `k`, with the head dim of `v_cache`.
        cache_seqlens: The keys that each sequence has so far: an integer, or `[B]` in i32. By
            default the cache is full.
        cache_batch_idx: `[B]` in i32: each sequence's row of the cache, or of the table.
        cache_leftpad: `[B]` in i32: how many of each sequence's first keys are padding.
        page_table: `[B, pages of a sequence]` in i32. Pages may have any size.
        block_table: Another name for `page_table`.
        cu_seqlens_q: `[B + 1]` in i32: where each sequence's queries start, and the last ones end.
        max_seqlen_q: A hint for the choice of a kernel. A wrong one changes only the rounding.
        cu_seqlens_k_new: Like `cu_seqlens_q`, for `k` and `v`, which are then `[total, Hk, D]`.
        rotary_cos: `[positions, rotary dim / 2]`. With it, the first channels of `k` and of a copy
            of `q` are rotated. Queries advance in position only under a mask, such as `causal`.
        rotary_sin: Like `rotary_cos`.
        rotary_seqlens: `[B]` in i32: the position of each first new key, by default its slot.
        rotary_interleaved: Pairs neighbouring channels, rather than the rotary dim's two halves.
        seqused_k: Another name for `cache_seqlens`.

    The other arguments are those of `flash_attn_func`. There is no backward pass.
    """
    call = describe_call(cast(Options, locals()), k_cache, v_cache, ("k_cache", "v_cache"))
    sequences = call.sequences
    rotation = Rotation(rotary_cos, rotary_sin, rotary_seqlens, rotary_interleaved)
    appending = describe_appending(call, k, v, cu_seqlens_k_new, rotation)
    new = 0 if appending is None else appending.count
    held = _read_lengths(call, cache_seqlens, appends=new > 0 or cu_seqlens_k_new is not None)
    sequences.more = held + new
    if sequences.more > sequences.capacity:
        raise ValueError(
            f"a sequence would have {sequences.more} keys, but there is room for "
            f"{sequences.capacity}"
        )
    _attention_plan.check(call, out)

    if appending is not None:
        appending.launch(call, held)
    return _attention_plan.attend(call, out, return_lse or return_attn_probs or return_softmax_lse)
