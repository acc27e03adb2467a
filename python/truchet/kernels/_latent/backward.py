"""The backward pass of latent attention, over the keys that each query has selected.

A query's Q, dO and dQ take more room than an SM has. So one launch writes P and dS to global
memory, and others make the gradients from them, some columns at a time. Each key's gradient is
then summed over all the heads before atomics add it, which is the costliest step.
"""

from collections.abc import Callable
from typing import cast

import truchet as tr
from truchet.kernels._attention.backward_sweeps import DifferentiableScoreMod
from truchet.kernels._attention.jobs import pair_offsets
from truchet.kernels._attention.scoring import NO_MASK, Scoring, check_sinks
from truchet.kernels._latent.backward_products import (
    Part,
    differentiate_in_registers,
    differentiate_in_tensor_memory,
)
from truchet.kernels._latent.backward_sums import KeySums
from truchet.kernels._latent.backward_weights import Weights
from truchet.kernels._latent.recompute import CHUNK, Operands
from truchet.kernels._latent.slots import ALL_QUERIES, Selection, Slots
from truchet.kernels._sizes import round_up
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

SCHEDULES = {"wgmma": differentiate_in_registers, "tcgen05": differentiate_in_tensor_memory}
_MATRICES = ("q", "qv", "k", "v", "out", "dout", "dq", "dqv", "dk", "dv", "sums")
EXAMPLE = {
    **dict.fromkeys(("q", "dq"), "bf16[1,3,128,64]"),
    **dict.fromkeys(("qv", "dqv", "out", "dout"), "bf16[1,3,128,512]"),
    **dict.fromkeys(("k", "dk"), "bf16[1,300,1,64]"),
    **dict.fromkeys(("v", "dv"), "bf16[1,300,1,512]"),
    "lse": "f32[1,128,3]=9",
    "dlse": None,
    "sums": "f32[1,300,1,576]",
    "scale": "f32:0.04",
    "indices": "i32[1,3,256]",
}


@tr.kernel(
    static={name: [-2, -1] for name in _MATRICES},
    example=EXAMPLE,
    targets=TARGETS,
    dependent_launch=True,
)
def latent_attention_backward(
    q: tr.Tensor | None,
    qv: tr.Tensor | None,
    k: tr.Tensor | None,
    v: tr.Tensor,
    out: tr.Tensor,
    lse: tr.Tensor,
    dout: tr.Tensor,
    dlse: tr.Tensor | None,
    dq: tr.Tensor | None,
    dqv: tr.Tensor | None,
    dk: tr.Tensor | None,
    dv: tr.Tensor,
    sums: tr.Tensor,
    scale: float,
    indices: tr.Tensor | None = None,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    lengths: tr.Tensor | None = None,
    query_lengths: tr.Tensor | None = None,
    sinks: tr.Tensor | None = None,
    dsinks: tr.Tensor | None = None,
    aux: tuple[tr.Tensor, ...] | None = None,
    alibi_slopes: tr.Tensor | None = None,
    first: int = 0,
    count: int = ALL_QUERIES,
    *,
    mask: Mask = NO_MASK,
    score: DifferentiableScoreMod | None = None,
    deterministic: bool = False,
    key_stages: int = 3,
    stages: int = 3,
) -> None:
    """dq, dqv, dk, dv, dsinks = the gradients of `latent_attention`

    Each has the shape of its tensor, and is None where that is. `sums` is scratch memory in f32,
    like v but as wide as v and k together, each rounded up to a multiple of 64.

    The workspace has 4 bytes for each slot and head of `count` queries, from the one numbered
    `first` in the whole batch. To bound it, call the kernel for each such slab in order, with the
    same `sums`. The last call completes dk, dv and dsinks.
    """
    operands = Operands(q, qv, k, v)
    offsets = pair_offsets(cu_q, cu_k)
    operands.check(lse, is_packed=offsets is not None)
    queries = operands.get_queries()
    for x, gradient in (q, dq), (qv, dqv), (k, dk), (v, dv), (sinks, dsinks), (out, dout):
        assert (x is None) == (gradient is None), "a tensor and its gradient are given together"
        if x is not None:
            tr.require_shape(gradient, x.shape)
    assert dout.dtype == v.dtype, "dout needs the type of v"
    assert dk is None or dk.dtype == dv.dtype, "dk and dv must have one type"
    assert sums.dtype == tr.f32, "sums must be f32"
    v_columns = round_up(v.shape[-1], CHUNK)
    k_columns = 0 if k is None else round_up(k.shape[-1], CHUNK)
    tr.require_shape(out, (*queries.shape[:-1], v.shape[-1]))
    tr.require_shape(dlse, lse.shape)
    check_sinks(sinks, queries.shape[-2])
    tr.require_shape(sums, (*v.shape[:-1], v_columns + k_columns))
    tr.require(first >= 0, "first must not be negative")
    assert score is None or hasattr(score, "slope"), "the backward pass needs the score's slope"
    scoring = Scoring(scale=scale, mask=mask, score_mod=score).with_tensors(aux, alibi_slopes)
    score = cast(DifferentiableScoreMod | None, scoring.score_mod)

    selection = Selection(indices, scoring.mask, offsets, lengths, query_lengths)
    slots = Slots(queries, v, selection, first, count)
    key_sums = KeySums(sums, slots, is_fixed_point=deterministic)
    weights = Weights(operands, dout, slots, key_sums, scale, score)
    differentiate = SCHEDULES[tr.target().mma]
    launches: list[Callable[[], None]] = [
        key_sums.clear,
        lambda: weights.prepare(out, lse, dlse),
        lambda: weights.recompute(key_stages),
        lambda: differentiate(Part(v, qv, dqv, dout, first_column=0), weights, stages),
    ]
    if k is not None:
        rotary = Part(k, q, dq, dout=None, first_column=v_columns)
        launches.append(lambda: differentiate(rotary, weights, stages))
    if sinks is not None and dsinks is not None:
        launches.append(lambda: weights.differentiate_sinks(sinks, dsinks))
    tr.launches(*launches, lambda: key_sums.finish([dv] if dk is None else [dv, dk]))
