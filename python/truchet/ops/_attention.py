"""Attention's forward pass, with FlashAttention's signatures."""

from collections.abc import Sequence
from typing import Any, cast

from truchet._arrays import Array
from truchet.library import Mask
from truchet.ops import _attention_plan
from truchet.ops._arguments import Hint, Refused
from truchet.ops._attention_options import Options, describe_call, draw_seed
from truchet.ops._attention_scores import Score, get_dropout


def _attend(
    options: Options, k: Array | None, v: Array, out: Array | None, return_lse: bool
) -> Array | tuple[Array, Array]:
    if options["dropout_seed"] is None and get_dropout(options["dropout_p"]):
        options["dropout_seed"] = draw_seed(options["q"])
    call = describe_call(options, k, v)
    _attention_plan.check(call, out)
    return _attention_plan.attend(call, out, return_lse)


def flash_attn_func(
    q: Array | None,
    k: Array | None,
    v: Array,
    *,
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
    dropout_p: float = 0.0,
    dropout_seed: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    qv: Array | None = None,
    gather_kv_indices: Array | None = None,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    deterministic: bool = False,
    num_splits: int = 0,
    out: Array | None = None,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    return_softmax_lse: bool = False,
    config: Hint = None,
    gather_bwd_recompute_p: Hint = False,
    gather_bwd_token_chunk: Hint = None,
    pack_gqa: Hint = None,
    sm_margin: Hint = 0,
    aux_scalars: Refused = None,
    block_sparse_tensors: Refused = None,
    block_sparse_tensors_bwd: Refused = None,
    block_table: Refused = None,
    mask_mod: Refused = None,
    scales: Refused = None,
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
) -> Any:
    """Returns `softmax(softmax_scale * q @ k.T) @ v` for each head, as `[B, Lq, H, Dv]`.

    Args:
        q: `[B, Lq, H, D]` in f16, bf16 or e4m3. D is a multiple of 8 (16 in e4m3) up to 256, or
            512.
        k: `[B, Lk, Hk, D]`, where Hk divides H. It has the type of `q`, or e4m3.
        v: `[B, Lk, Hk, Dv]`, in the type of `k`.
        softmax_scale: By default `D ** -0.5`, or with `qv` `(D + Dv) ** -0.5`.
        causal: Hides later keys. The last query is aligned with the last key.
        window_size: How many keys are seen before and after a query's own; -1 is no limit.
        attention_chunk: If positive, a query sees only the keys in its own chunk of so many.
        softcap: If positive, a score s becomes `softcap * tanh(s / softcap)`.
        mask: A `truchet.library.Mask`, in place of `causal` and `window_size`.
        score: A function like `truchet.library.Softcap`, in place of `softcap`.
        aux_tensors: Tensors that `mask` and `score` read, as `sequence.aux_tensors`.
        alibi_slopes: `[H]` or `[B, H]` in f32: a score is lowered by its head's slope times the
            key's distance from the query's own.
        learnable_sink: `[H]`: a logit for each head that joins the softmax's denominator.
        s_aux: Another name for `learnable_sink`.
        dropout_p: The probability that a key's weight is dropped.
        dropout_seed: `[2]` in i64: dropout's seed and offset. For PyTorch's tensors, it is drawn
            from PyTorch's generator by default.
        q_descale: `[B, Hk]` in f32: what `q` is multiplied by, to undo its quantization.
        k_descale: The same for `k`.
        v_descale: The same for `v`. In MLA it is `[B, Lk, Hk, Dv / 128]`, and only `v` is e4m3.
        qv: `[B, Lq, H, Dv]`, for MLA: `qv @ v.T` is added to `q @ k.T`. Then `q` and `k` may both
            be None.
        gather_kv_indices: `[B, Lq, top k]` in i32, for sparse MLA: the keys that each query sees.
        seqused_q: `[B]` in i32: how many of each sequence's queries are used. The others give 0.
        seqused_k: The same for its keys.
        deterministic: For the backward pass. The forward pass always is.
        num_splits: Among how many CTAs, at most, one head's keys are split; 0 is no limit. With
            1, a sequence's bits do not depend on the rest of the batch.
        out: Where to put the result, in place of a new tensor.
        return_lse: Also returns each row's log of the sum of exponentials, `[B, H, Lq]` in f32.
        return_attn_probs: Another name for `return_lse`, as in FlashAttention-3.
        return_softmax_lse: Another name for `return_lse`.

    The result has the type of `q`, or bf16 if that is e4m3. Under PyTorch it is differentiable in
    `q`, `k`, `v`, `qv` and the sinks, through the LSE too. The remaining arguments are
    FlashAttention's: a `Hint` changes nothing, and a `Refused` one must be left off.
    """
    options = cast(Options, locals())
    return _attend(options, k, v, out, return_lse or return_attn_probs or return_softmax_lse)


def flash_attn_varlen_func(
    q: Array | None,
    k: Array | None,
    v: Array,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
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
    dropout_p: float = 0.0,
    dropout_seed: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    qv: Array | None = None,
    gather_kv_indices: Array | None = None,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    page_table: Array | None = None,
    block_table: Array | None = None,
    deterministic: bool = False,
    num_splits: int = 0,
    out: Array | None = None,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    return_softmax_lse: bool = False,
    config: Hint = None,
    disable_scheduler_metadata: Hint = False,
    gather_bwd_recompute_p: Hint = False,
    gather_bwd_token_chunk: Hint = None,
    min_seqlen_k: Hint = None,
    pack_gqa: Hint = None,
    scheduler_metadata: Hint = None,
    seqlen_k_per_split: Hint = None,
    sm_margin: Hint = 0,
    aux_scalars: Refused = None,
    block_sparse_tensors: Refused = None,
    mask_mod: Refused = None,
    scales: Refused = None,
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
) -> Any:
    """`flash_attn_func` for a packed batch: `q` is `[total, H, D]`, and the LSE `[H, total]`.

    Sequence b has the rows from `cu_seqlens[b]` up to `cu_seqlens[b + 1]`, which are i32. Rows in
    no sequence are left unwritten. The longest lengths are only hints, and no result depends on
    them.

    Without `cu_seqlens_k`, `k` and `v` are a cache as in `flash_attn_with_kvcache`, with or without
    a `page_table`, and `seqused_k` has the sequences' lengths. That form has no backward pass.
    """
    options = cast(Options, locals())
    return _attend(options, k, v, out, return_lse or return_attn_probs or return_softmax_lse)
