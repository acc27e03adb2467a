"""The host side of attention's forward pass."""

from typing import Any

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.library import Mask
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import Refused
from truchet.ops._attention_arguments import (
    Score,
    check_alike,
    check_longest,
    check_offsets,
    describe_heads,
    describe_scores,
)
from truchet.ops._attention_decode import choose_tile, suits_decoding

HEAD_DIMS = (64, 128, 256)


def _attend(
    q: Any,
    k: Any,
    v: Any,
    offsets: tuple[Any, ...],
    return_lse: bool,
    *options: Any,
) -> Any:
    tensors = {"q": q, "k": k, "v": v}
    infos = {name: describe_heads(x, name, 3 if offsets else 4) for name, x in tensors.items()}
    check_alike(infos, HEAD_DIMS, batched=not offsets)
    *batch, length, heads, head_dim = shape = infos["q"].shape
    scale, mask, score = describe_scores(head_dim, *options)
    out = _arrays.empty(shape, infos["q"].dtype, like=q)
    lse = _arrays.empty((*batch, heads, length), "f32", like=q) if return_lse else None
    if 0 not in shape:
        q, k, v = (make_addressable(tensors[name], info) for name, info in infos.items())
        if not offsets and suits_decoding(infos["q"], infos["k"]):
            keys, tile = infos["k"].shape[1], choose_tile(infos["q"], infos["k"])
            kernels.attention_decode(
                q, k, v, out, lse, scale, None, keys, mask=mask, score=score, **tile
            )
        else:
            kernels.attention(q, k, v, out, lse, scale, *offsets, mask=mask, score=score)
    return (out, lse) if return_lse else out


def flash_attn_func(
    q: Array,
    k: Array,
    v: Array,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    alibi_slopes: Refused = None,
    attention_chunk: Refused = 0,
    aux_scalars: Refused = None,
    aux_tensors: Refused = None,
    block_sparse_tensors: Refused = None,
    block_sparse_tensors_bwd: Refused = None,
    block_table: Refused = None,
    config: Refused = None,
    dropout_p: Refused = 0,
    gather_bwd_recompute_p: Refused = False,
    gather_bwd_token_chunk: Refused = None,
    gather_kv_indices: Refused = None,
    k_descale: Refused = None,
    learnable_sink: Refused = None,
    mask_mod: Refused = None,
    num_splits: Refused = 0,
    pack_gqa: Refused = None,
    q_descale: Refused = None,
    qv: Refused = None,
    return_attn_probs: Refused = False,
    s_aux: Refused = None,
    scales: Refused = None,
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
    seqused_k: Refused = None,
    seqused_q: Refused = None,
    sm_margin: Refused = 0,
    v_descale: Refused = None,
) -> Any:
    """Returns `softmax(softmax_scale * q @ k.T) @ v` for each head, shaped like `q`.

    Args:
        q: `[B, Lq, H, D]` in f16 or bf16, where D is 64, 128 or 256.
        k: `[B, Lk, Hk, D]`, where Hk divides H.
        v: Like `k`.
        softmax_scale: By default `D ** -0.5`.
        causal: Hides later keys. The last query is aligned with the last key.
        window_size: How many keys are seen before and after a query's own; -1 is no limit.
        softcap: If positive, a score s becomes `softcap * tanh(s / softcap)`.
        mask: A `truchet.library.Mask`, in place of `causal` and `window_size`.
        score: A function like `truchet.library.Softcap`, in place of `softcap`.
        deterministic: For the backward pass. The forward pass always is.
        return_lse: Also returns each row's log of the sum of exponentials, `[B, H, Lq]` in f32.

    Under PyTorch it is differentiable in `q`, `k` and `v`, through the LSE too. The remaining
    arguments are FlashAttention's, and must be left off.
    """
    options = softmax_scale, causal, window_size, softcap, mask, score
    return _attend(q, k, v, (), return_lse, *options)


def flash_attn_varlen_func(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    alibi_slopes: Refused = None,
    attention_chunk: Refused = 0,
    aux_scalars: Refused = None,
    aux_tensors: Refused = None,
    block_sparse_tensors: Refused = None,
    block_table: Refused = None,
    config: Refused = None,
    disable_scheduler_metadata: Refused = False,
    dropout_p: Refused = 0,
    gather_bwd_recompute_p: Refused = False,
    gather_bwd_token_chunk: Refused = None,
    gather_kv_indices: Refused = None,
    k_descale: Refused = None,
    learnable_sink: Refused = None,
    mask_mod: Refused = None,
    min_seqlen_k: Refused = None,
    num_splits: Refused = 0,
    pack_gqa: Refused = None,
    page_table: Refused = None,
    q_descale: Refused = None,
    qv: Refused = None,
    return_attn_probs: Refused = False,
    s_aux: Refused = None,
    scales: Refused = None,
    scheduler_metadata: Refused = None,
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
    seqlen_k_per_split: Refused = None,
    seqused_k: Refused = None,
    seqused_q: Refused = None,
    sm_margin: Refused = 0,
    v_descale: Refused = None,
) -> Any:
    """`flash_attn_func` for a packed batch: `q` is `[total, H, D]`, and the LSE `[H, total]`.

    Sequence b has the rows from `cu_seqlens[b]` up to `cu_seqlens[b + 1]`, which are i32. Rows in
    no sequence are left unwritten. The longest lengths are only hints, and no result depends on
    them.
    """
    check_offsets(cu_seqlens_q, cu_seqlens_k)
    check_longest(max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k)
    options = softmax_scale, causal, window_size, softcap, mask, score
    return _attend(q, k, v, (cu_seqlens_q, cu_seqlens_k), return_lse, *options)
