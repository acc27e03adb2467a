"""The host side of the target of the indexer's loss."""

from typing import cast

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.kernels._latent.recompute import CHUNK, MOST_WIDTH, VECTORS
from truchet.kernels._sizes import round_up
from truchet.ops._arguments import check_dtype, check_tensor
from truchet.ops._attention_arguments import WIDE_TYPES
from truchet.ops._attention_call import Call
from truchet.ops._attention_options import Options, describe_call

_OFF = dict.fromkeys(Options.__required_keys__) | {"window_size": (-1, -1)}
"""The options of attention that this op lacks."""


def _check(call: Call) -> None:
    for x in call.q, call.k, call.v:
        check_dtype(x.info.dtype, x.name, WIDE_TYPES)
    if call.k.count != 1:
        raise ValueError(f"argument 'k' has {call.k.count} heads, but must have one")
    if not 1 <= call.q.count <= VECTORS:
        raise ValueError(f"argument 'q' has {call.q.count} heads, but must have 1 to {VECTORS}")
    dims = [x.dim for x in (call.q, call.qv) if x is not None]
    if (width := sum(round_up(dim, CHUNK) for dim in dims)) > MOST_WIDTH:
        raise ValueError(
            f"the head dims of 'q' and 'qv', each rounded up to a multiple of {CHUNK}, add up to "
            f"{width}, but the most is {MOST_WIDTH}"
        )


def indexer_target(
    q: Array | None,
    k: Array | None,
    v: ArrayT,
    lse: Array,
    indices: Array | None = None,
    *,
    qv: Array | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    seqused_k: Array | None = None,
) -> ArrayT:
    """Returns the attention that each slot's key gets, summed over the heads and normalized.

    That is the `target` of `indexer_kl_loss`. It is f32, has the shape of `indices`, and is the
    same bit for bit in every run. A slot without a key gets zero. It has no gradient.

    Args:
        q, k, v: Those of the attention, with up to 128 heads of q and one of k and v.
        lse: What the attention returned.
        indices: Its `gather_kv_indices`. With None there is a slot for each row of k.

    The other arguments must be those of the attention too. With the offsets, the tensors are
    packed as in `flash_attn_varlen_func`.
    """
    options = cast(Options, _OFF | locals())
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise ValueError("a packed batch needs both 'cu_seqlens_q' and 'cu_seqlens_k'")
    call = describe_call(options, k, v)
    _check(call)
    info = call.q.info
    check_tensor(lse, "lse", ("f32",), call.lse_shape, info)
    shape = *info.shape[:-2], call.k.info.shape[-3]
    if indices is not None:
        shape = check_tensor(indices, "indices", ("i32",), (*shape[:-1], "slots"), info).shape

    target: ArrayT = _arrays.empty(shape, "f32", like=v)
    operands = [
        x.make_addressable() if x and x.dim else None for x in (call.q, call.qv, call.k, call.v)
    ]
    scale, mask, _ = call.scores
    sequences = call.sequences.list_arguments()
    kernels.indexer_target(*operands, lse, target, scale, indices, **sequences, mask=mask)
    return target
