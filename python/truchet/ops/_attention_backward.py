"""The host side of attention's backward pass."""

from typing import Any

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT, TensorInfo
from truchet.kernels._attention.backward import HEAD_DIMS
from truchet.library import Mask
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import Refused, check_tensor
from truchet.ops._attention_arguments import (
    Score,
    check_alike,
    check_offsets,
    describe_heads,
    describe_scores,
)


def check_differentiable(head_dim: int, score: Any) -> None:
    if head_dim not in HEAD_DIMS:
        raise ValueError(f"the head dim is {head_dim}, but gradients need it to be 64 or 128")
    if score is not None and not callable(getattr(score, "slope", None)):
        raise TypeError(f"argument 'score' is {score!r}, but gradients need it to have a 'slope'")


def _check_results(q: TensorInfo, out: Any, dout: Any, lse: Any, dlse: Any) -> None:
    *batch, length, heads, _ = q.shape
    check_tensor(out, "out", (q.dtype,), q.shape, q)
    check_tensor(dout, "dout", (q.dtype,), q.shape, q)
    check_tensor(lse, "lse", ("f32",), (*batch, heads, length), q)
    if dlse is not None:
        check_tensor(dlse, "dlse", ("f32",), (*batch, heads, length), q)


def flash_attn_backward(
    dout: Array,
    q: ArrayT,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    *,
    dlse: Array | None = None,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Score | None = None,
    deterministic: bool = False,
    alibi_slopes: Refused = None,
    attention_chunk: Refused = 0,
    aux_scalars: Refused = None,
    aux_tensors: Refused = None,
    block_sparse_tensors: Refused = None,
    block_table: Refused = None,
    dropout_p: Refused = 0,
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
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
    seqused_k: Refused = None,
    seqused_q: Refused = None,
    sm_margin: Refused = 0,
    v_descale: Refused = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Returns `(dq, dk, dv)` from `dout`, the gradient of `out`, for head dims 64 and 128.

    `out` and `lse` are what `flash_attn_func` gave for the same tensors and options, or with the
    offsets what `flash_attn_varlen_func` gave. Rows in no sequence get zeros. A `score` needs a
    `slope`. With `deterministic`, dq is summed in a fixed order, as dk and dv always are.
    `dlse` is the gradient of `lse`, if that was used too.
    """
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise ValueError("a packed batch needs both 'cu_seqlens_q' and 'cu_seqlens_k'")
    offsets = cu_seqlens_q, cu_seqlens_k
    if is_packed := cu_seqlens_q is not None:
        check_offsets(*offsets)
    tensors = {"q": q, "k": k, "v": v, "out": out, "dout": dout}
    infos = {name: describe_heads(x, name, 3 if is_packed else 4) for name, x in tensors.items()}
    shape, dtype = infos["q"].shape, infos["q"].dtype
    scale, mask, score = describe_scores(
        shape[-1] or 1, softmax_scale, causal, window_size, softcap, mask, score
    )
    check_differentiable(shape[-1], score)
    check_alike(infos, HEAD_DIMS, batched=not is_packed)
    _check_results(infos["q"], out, dout, lse, dlse)
    if shape[-2] == 0:
        raise ValueError(f"argument 'q' has shape {shape}, but must have at least one head")

    dq, dk, dv = (_arrays.empty(infos[name].shape, dtype, like=q) for name in "qkv")
    q, k, v, out, dout = (make_addressable(tensors[name], info) for name, info in infos.items())
    constants = {"mask": mask, "score": score, "deterministic": bool(deterministic)}
    operands = q, k, v, out, lse, dout, dlse
    kernels.attention_backward(*operands, dq, dk, dv, scale, *offsets, **constants)
    return dq, dk, dv
