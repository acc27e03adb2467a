"""The host side of attention's backward pass."""

from collections.abc import Sequence
from typing import cast

from truchet import _arrays, _devices, kernels
from truchet._arrays import Array, ArrayT
from truchet._language.functions import cdiv
from truchet.kernels._attention.backward_jobs import count_pairs
from truchet.kernels._attention.jobs import L2_BYTES
from truchet.kernels._latent.recompute import MOST_WIDTH
from truchet.library import Mask, Window
from truchet.ops import _latent_attention_backward
from truchet.ops._arguments import Hint, Refused, check_dtype, check_tensor
from truchet.ops._attention_arguments import WIDE_TYPES, Heads
from truchet.ops._attention_call import Call
from truchet.ops._attention_options import Options, describe_call
from truchet.ops._attention_scores import Score

_BYTES_PER_QUERY_ELEMENT = 8
"""Of q and dout in 16 bits, and of the sum of dq in f32."""
_FEWEST_ZIGZAG_BYTES = 2 * L2_BYTES
_LEAST_ZIGZAG_OCCUPANCY = 0.9
_ZIGZAG_HEAD_DIM = 128
"""The order takes a few more registers, which other widths cannot all spare."""


def check_differentiable(head_dim: int, score: object) -> None:
    if head_dim > MOST_WIDTH:
        raise ValueError(
            f"the head dim is {head_dim}, but gradients need it to be at most {MOST_WIDTH}"
        )
    if score is not None and not callable(getattr(score, "slope", None)):
        raise TypeError(f"argument 'score' is {score!r}, but gradients need it to have a 'slope'")


def _check_like_out(call: Call, tensor: Array, name: str) -> Heads:
    q = call.q.info
    return Heads(name, tensor, check_tensor(tensor, name, (q.dtype,), call.out_shape, q))


def _prefers_zigzag(call: Call) -> bool:
    """Whether L2 is too small for a causal group's queries, and pairs of tiles fill their waves."""
    is_plain = not (call.sequences.list_arguments() or call.weighing.list_arguments())
    if not is_plain or call.scores.mask != Window(right=0):
        return False
    batch, keys, key_heads, _ = call.k.info.shape
    _, queries, heads, head_dim = call.q.info.shape
    if head_dim != _ZIGZAG_HEAD_DIM or call.v.dim != head_dim or call.scores.score is not None:
        return False
    group_bytes = queries * (heads // key_heads) * head_dim * _BYTES_PER_QUERY_ELEMENT
    if queries != keys or group_bytes <= _FEWEST_ZIGZAG_BYTES:
        return False
    pairs = int(count_pairs(batch, key_heads, keys))
    sms = _devices.get_device(call.q.info.ordinal).sm_count
    return pairs >= _LEAST_ZIGZAG_OCCUPANCY * sms * cdiv(pairs, sms)


def _differentiate(
    call: Call, out: Heads, lse: Array, dout: Heads, dlse: Array | None, deterministic: bool
) -> list[Array]:
    """The gradients of q, k and v, and then of the sinks if there are any."""
    operands = call.q, call.k, call.v
    gradients = [_arrays.empty(x.info.shape, x.info.dtype, like=call.q.tensor) for x in operands]
    scale, mask, score = call.scores
    options = call.sequences.list_arguments() | call.weighing.list_arguments()
    options |= {"mask": mask, "score": score, "deterministic": deterministic}
    if not deterministic and _prefers_zigzag(call):
        options["zigzag"] = True
    dsinks = []
    if call.weighing.sinks is not None:
        dsinks = [_arrays.empty((call.q.count,), "f32", like=call.q.tensor)]
        options["dsinks"] = dsinks[0]
    q, k, v, o, do = (x.make_addressable() for x in (*operands, out, dout))
    kernels.attention_backward(q, k, v, o, lse, do, dlse, *gradients, scale, **options)
    return gradients + dsinks


def flash_attn_backward(
    dout: Array,
    q: ArrayT | None,
    k: Array | None,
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
    qv: Array | None = None,
    gather_kv_indices: Array | None = None,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    deterministic: bool = False,
    num_splits: int = 0,
    pack_gqa: Hint = None,
    sm_margin: Hint = 0,
    aux_scalars: Refused = None,
    block_sparse_tensors: Refused = None,
    block_table: Refused = None,
    k_descale: Refused = None,
    mask_mod: Refused = None,
    q_descale: Refused = None,
    return_attn_probs: Refused = False,
    score_mod: Refused = None,
    score_mod_bwd: Refused = None,
    v_descale: Refused = None,
) -> tuple[ArrayT, ...]:
    """Returns `(dq, dk, dv)` from `dout`, the gradient of `out`.

    After those come the gradient of `qv` and then, in f32, that of the sinks, if they are given.

    `out` and `lse` are what `flash_attn_func` gave for the same tensors and options, or with the
    offsets what `flash_attn_varlen_func` gave. Rows in no sequence get zeros. A `score` needs a
    `slope`, and dropout needs the forward pass's `dropout_seed`. With `deterministic`, dq is summed
    in a fixed order, as dk and dv always are. `dlse` is the gradient of `lse`, if that was used
    too.
    """
    options = cast(Options, locals())
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise ValueError("a packed batch needs both 'cu_seqlens_q' and 'cu_seqlens_k'")
    call = describe_call(options, k, v)
    for x in call.q, call.k, call.v:
        check_dtype(x.info.dtype, x.name, WIDE_TYPES)
    if call.q.count == 0:
        raise ValueError(
            f"argument 'q' has shape {call.q.info.shape}, but must have at least one head"
        )
    result = _check_like_out(call, out, "out")
    gradient = _check_like_out(call, dout, "dout")
    check_tensor(lse, "lse", ("f32",), call.lse_shape, call.q.info)
    if dlse is not None:
        check_tensor(dlse, "dlse", ("f32",), call.lse_shape, call.q.info)
    check_differentiable(max(call.q.dim, call.v.dim), call.scores.score)
    differentiate = _latent_attention_backward.differentiate if call.is_latent else _differentiate
    gradients = differentiate(call, result, lse, gradient, dlse, bool(deterministic))
    return cast(tuple[ArrayT, ...], tuple(gradients))
