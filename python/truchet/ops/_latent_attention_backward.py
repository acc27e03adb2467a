"""The host side of the backward pass of MLA, of sparse attention, and of heads wider than 256."""

import math

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.kernels._latent.backward_weights import HEADS
from truchet.kernels._latent.recompute import CHUNK, MOST_WIDTH, VECTORS
from truchet.kernels._latent.slots import BLOCK
from truchet.kernels._sizes import round_up
from truchet.ops._attention_arguments import Heads
from truchet.ops._attention_call import Call
from truchet.ops._attention_scores import make_row_major

SCRATCH_BYTES = 2**29
"""What P and dS may take at a time. With 128 heads and 2,048 keys, that is 512 queries."""
_WEIGHT_BYTES = 4
"""Those of P and dS for one slot and head."""


def _check(call: Call, width: int) -> None:
    if call.weighing.seed is not None:
        raise ValueError(
            "argument 'dropout_p' is not supported with 'qv', 'gather_kv_indices' or heads over 256"
        )
    if (group := call.q.count // call.k.count) > VECTORS:
        raise ValueError(
            f"a head of 'v' serves {group} heads of 'q', but gradients need at most {VECTORS}"
        )
    if width > (most := MOST_WIDTH * (2 if call.qv is None else 1)):
        raise ValueError(
            f"the head dims of 'k' and 'v' are {call.k.dim} and {call.v.dim}, but gradients need "
            f"them to add up to at most {most}, each rounded up to a multiple of {CHUNK}"
        )


def _count_slab(call: Call) -> int:
    """The queries whose P and dS fit the scratch memory."""
    indices = call.indices
    slots = call.k.info.shape[-3] if indices is None else _arrays.describe(indices).shape[-1]
    heads = call.k.count * round_up(call.q.count // call.k.count, HEADS)
    return max(SCRATCH_BYTES // (round_up(max(slots, 1), BLOCK) * heads * _WEIGHT_BYTES), 1)


def differentiate(
    call: Call, out: Heads, lse: Array, dout: Heads, dlse: Array | None, deterministic: bool
) -> list[Array]:
    """The gradients of q, k and v, and then of qv and of the sinks if there are any."""
    width = round_up(call.k.dim, CHUNK) + round_up(call.v.dim, CHUNK)
    _check(call, width)
    like = call.q.tensor
    operands = call.q, call.qv, call.k, call.v
    dq, dqv, dk, dv = (
        None if x is None else _arrays.empty(x.info.shape, x.info.dtype, like) for x in operands
    )
    dsinks = None if call.weighing.sinks is None else _arrays.empty((call.q.count,), "f32", like)
    sums = _arrays.empty((*call.v.info.shape[:-1], width), "f32", like)
    tensors = [x.make_addressable() if x and x.dim else None for x in operands]
    tensors += [out.make_addressable(), lse, dout.make_addressable(), dlse]
    tensors += [dq, dqv, dk, dv] if call.q.dim else [None, dqv, None, dv]

    scale, mask, score = call.scores
    options = call.sequences.list_arguments() | call.weighing.list_arguments()
    options |= {"indices": call.indices, "dsinks": dsinks, "mask": mask, "score": score}
    if call.weighing.aux:
        options["aux"] = tuple(map(make_row_major, call.weighing.aux))
    slab = _count_slab(call)
    # Even without queries, one call must clear the keys' gradients.
    for first in range(0, max(math.prod(call.q.info.shape[:-2]), 1), slab):
        options |= {"first": first, "count": slab, "deterministic": deterministic}
        kernels.latent_attention_backward(*tensors, sums, scale, **options)
    return [x for x in (dq, dk, dv, dqv, dsinks) if x is not None]
