"""Attention's backward pass: the choice of a schedule, and the order of its launches."""

from collections.abc import Callable
from functools import partial

import truchet as tr
from truchet.kernels._attention import (
    backward_blackwell,
    backward_hopper,
    backward_rows,
    backward_split_blackwell,
    backward_split_hopper,
)
from truchet.kernels._attention.backward_jobs import UsedRows
from truchet.kernels._attention.backward_sweeps import (
    DifferentiableScoreMod,
    KeySweep,
    Operands,
    QuerySweep,
    Widths,
)
from truchet.kernels._attention.backward_workspace import Workspace
from truchet.kernels._attention.batch import WIDEST_HEAD, Batch
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.dropout import Dropout
from truchet.kernels._attention.jobs import pair_offsets
from truchet.kernels._attention.scoring import NO_MASK, Scoring, check_sinks
from truchet.kernels._attention.sequences import Sequences
from truchet.kernels._hardware import SWIZZLE_COLUMNS
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

NARROW_WIDTHS = (64, 96, 128)
"""The tiles of narrow heads have one of these. Those of wider ones have whole rows of a swizzle."""
FUSED = {"wgmma": backward_hopper, "tcgen05": backward_blackwell}
SPLIT = {"wgmma": backward_split_hopper, "tcgen05": backward_split_blackwell}

Launch = Callable[[], None]

_MATRICES = ("q", "k", "v", "out", "dout", "dq", "dk", "dv")
EXAMPLE = {
    **dict.fromkeys(_MATRICES, "bf16[1,300,2,128]"),
    "lse": "f32[1,2,300]=9",
    "dlse": None,
    "scale": "f32:0.09",
}


@tr.kernel(
    static={name: [-1] for name in _MATRICES},
    example=EXAMPLE,
    targets=TARGETS,
    dependent_launch=True,
)
def attention_backward(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    out: tr.Tensor,
    lse: tr.Tensor,
    dout: tr.Tensor,
    dlse: tr.Tensor | None,
    dq: tr.Tensor,
    dk: tr.Tensor,
    dv: tr.Tensor,
    scale: float,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    sinks: tr.Tensor | None = None,
    dsinks: tr.Tensor | None = None,
    lengths: tr.Tensor | None = None,
    query_lengths: tr.Tensor | None = None,
    aux: tuple[tr.Tensor, ...] | None = None,
    alibi_slopes: tr.Tensor | None = None,
    dropout: float | None = None,
    seed: tr.Tensor | None = None,
    *,
    mask: Mask = NO_MASK,
    score: DifferentiableScoreMod | None = None,
    deterministic: bool = False,
    bm: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
    zigzag: bool = False,
) -> None:
    """dq, dk, dv = the gradients of `attention`, given its results and their gradients

    Each gradient has the shape of its tensor. `dq` may be f32, `dsinks` is, and `dlse` may be None.
    A sequence uses only its first `lengths` keys and `query_lengths` queries, and the others get
    zeros. Unless they are given, the target's schedule chooses a step's `bm` queries, their
    `stages` and its roles' `registers`. `zigzag` is an order of the jobs for long causal sequences.
    """
    assert score is None or hasattr(score, "slope"), "the backward pass needs the score's slope"
    assert dout.dtype == dk.dtype == dv.dtype == q.dtype, "dout, dk and dv need the type of q"
    assert q.dtype.bits == k.dtype.bits == 16, "the backward pass needs q and k in f16 or bf16"
    assert v.dtype == k.dtype, f"v is {v.dtype}, but k is {k.dtype}"
    assert (sinks is None) == (dsinks is None), "the backward pass needs both sinks and dsinks"
    assert dsinks is None or dsinks.dtype == tr.f32, "dsinks must be f32"
    offsets = pair_offsets(cu_q, cu_k)
    sequences = Sequences(q=q, cache=Cache(k=k, v=v, offsets=cu_k), cu_q=cu_q)
    Batch(q, k, v, out, lse, sequences).check()
    tr.require_shape(dout, out.shape)
    tr.require_shape(dlse, lse.shape)
    tr.require_shape(dq, q.shape)
    tr.require_shape(dk, k.shape)
    tr.require_shape(dv, v.shape)
    check_sinks(sinks, q.shape[-2])
    tr.require_shape(dsinks, (q.shape[-2],))
    for x in lengths, query_lengths:
        assert x is None or x.dtype == tr.i32, "lengths and query_lengths must be i32"
        tr.require_shape(x, (q.shape[0] if cu_q is None else cu_q.shape[0] - 1,))

    used = UsedRows(offsets, key_lengths=lengths, query_lengths=query_lengths)
    assert not (zigzag and deterministic), "zigzag cannot be deterministic"
    assert not zigzag or all(x is None for x in used), "zigzag needs sequences of one length"

    scoring = Scoring(
        scale=scale, mask=mask, score_mod=score, dropout=Dropout.describe(dropout, seed)
    ).with_tensors(aux, alibi_slopes)
    knobs = Knobs(bm=bm, stages=stages, registers=registers)
    widths = choose_widths(int(q.shape[-1]), int(v.shape[-1]))
    fused = FUSED[tr.target().mma]
    is_fused = fused.fits(widths, scoring, deterministic=deterministic)
    dq_width = widths.qk if is_fused else None
    tensors = Operands(
        q=q,
        k=k,
        v=v,
        dout=dout,
        dq=dq,
        dk=dk,
        dv=dv,
        widths=widths,
        used=used,
        workspace=Workspace(q, offsets, dq_width=dq_width, has_sinks=sinks is not None),
        is_zigzag=zigzag,
    )

    launches: list[Launch] = [partial(backward_rows.preprocess, tensors, out, lse, dlse, sinks)]
    if is_fused:
        launches.append(
            partial(fused.differentiate, tensors, scoring, knobs, deterministic=deterministic)
        )
        launches.append(partial(backward_rows.postprocess, tensors, scale))
    else:
        launches += list_sweeps(tensors, scoring, knobs)
    if dsinks is not None:
        launches.append(partial(backward_rows.sum_dsinks, tensors, dsinks))
    if any(x is not None for x in tensors.used):
        launches.append(partial(backward_rows.clear_unused_rows, tensors))
    tr.launches(*launches)


def choose_widths(d: int, value_d: int) -> Widths:
    is_narrow = max(d, value_d) <= NARROW_WIDTHS[-1]
    choices = NARROW_WIDTHS if is_narrow else range(0, WIDEST_HEAD + 1, SWIZZLE_COLUMNS)
    return Widths._make(min(width for width in choices if width >= x) for x in (d, value_d))


def list_sweeps(tensors: Operands, scoring: Scoring, knobs: Knobs) -> list[Launch]:
    """The main launches of the split pass."""
    split = SPLIT[tr.target().mma]
    config = split.CONFIG.override(knobs)
    assert config.bm == split.CONFIG.bm, f"bm is {config.bm}, but must be {split.CONFIG.bm}"
    assert config.stages >= 2, f"stages is {config.stages}, but must be at least 2"

    def sweep(kind: type[KeySweep | QuerySweep], gradients: dict[str, tr.Tensor]) -> None:
        split.differentiate(kind(tensors, scoring, config.bm), gradients, config)

    for_keys = [partial(sweep, KeySweep, group) for group in split.group_key_gradients(tensors)]
    return [*for_keys, partial(sweep, QuerySweep, {"qk": tensors.dq})]
