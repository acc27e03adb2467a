"""The host side of attention's forward pass."""

from typing import Any

from truchet import _arrays, kernels
from truchet.library import Mask
from truchet.ops._addressable import make_addressable
from truchet.ops._attention_arguments import (
    check_alike,
    check_longest,
    check_offsets,
    describe_heads,
    describe_scores,
    refuse_others,
)
from truchet.ops._attention_decode import choose_tile, suits_decoding

HEAD_DIMS = (64, 128, 256)


def _attend(
    q: Any,
    k: Any,
    v: Any,
    offsets: tuple[Any, ...],
    return_lse: bool,
    deterministic: bool,
    *options: Any,
) -> Any:
    if _arrays.needs_gradient(q, k, v):
        from truchet.torch._attention import attend

        return attend((q, k, v, *offsets), return_lse, deterministic, *options)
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
    q: Any,
    k: Any,
    v: Any,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    **others: Any,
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
    """
    refuse_others("flash_attn_func", others)
    options = softmax_scale, causal, window_size, softcap, mask, score
    return _attend(q, k, v, (), return_lse, deterministic, *options)


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    **others: Any,
) -> Any:
    """`flash_attn_func` for a packed batch: `q` is `[total, H, D]`, and the LSE `[H, total]`.

    Sequence b has the rows from `cu_seqlens[b]` up to `cu_seqlens[b + 1]`, which are i32. Rows in
    no sequence are left unwritten. The longest lengths are only hints, and no result depends on
    them.
    """
    refuse_others("flash_attn_varlen_func", others)
    check_offsets(cu_seqlens_q, cu_seqlens_k)
    check_longest(max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k)
    options = softmax_scale, causal, window_size, softcap, mask, score
    return _attend(q, k, v, (cu_seqlens_q, cu_seqlens_k), return_lse, deterministic, *options)
