"""Attention's backward pass: the main launch, and the small ones before and after it.

They share two f32 workspaces, with a slot for each 128 queries of each head. `stats` is
[B, H, slots, 2, 128], for the LSE in base 2 and for delta, and `sums` is
[B, H, slots, D / 2, 256], for dQ in an order of the target's own. A packed batch has one B, and a
spare slot for each sequence.
"""

import math
from typing import Any

import truchet as tr
from truchet.kernels._attention import backward_blackwell, backward_hopper
from truchet.kernels._attention.backward_parts import RUN, SLOT, Pass, find_slot, unscramble
from truchet.kernels._attention.forward import EVERYTHING, check_operands
from truchet.kernels._attention.jobs import list_jobs
from truchet.kernels._attention.knobs import Knobs
from truchet.kernels._attention.softmax import LOG2E, Scoring
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

HEAD_DIMS = (64, 128)
SCHEDULES = {"wgmma": backward_hopper, "tcgen05": backward_blackwell}
_MATRICES = ("q", "k", "v", "out", "dout", "dq", "dk", "dv")
EXAMPLE: dict[str, Any] = dict.fromkeys(_MATRICES, "bf16[1,300,2,128]")
EXAMPLE |= {"lse": "f32[1,2,300]=9", "dlse": None, "scale": "f32:0.09"}


@tr.kernel(static={name: [-1] for name in _MATRICES}, example=EXAMPLE, targets=TARGETS)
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
    *,
    mask: Mask = EVERYTHING,
    score: Any = None,
    deterministic: bool = False,
    bm: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
) -> None:
    """dq, dk, dv = the gradients of `attention`, given its results and their gradients

    Each gradient has the shape of its tensor. `dq` may be f32, and only `dlse` may be None. Unless
    they are given, the target's schedule chooses a step's `bm` queries, their `stages` and its
    roles' `registers`.
    """
    d, schedule = q.shape[-1], SCHEDULES[tr.target().mma]
    assert d in HEAD_DIMS, f"the head dim is {d}, but the backward pass needs 64 or 128"
    assert score is None or hasattr(score, "slope"), "the backward pass needs the score's slope"
    assert dout.dtype == dk.dtype == dv.dtype == q.dtype, "dout, dk and dv need the type of q"
    check_operands(q, k, v, out, lse, cu_q, cu_k)
    for gradient, x in (dout, out), (dlse, lse), (dq, q), (dk, k), (dv, v):
        tr.require_shape(gradient, x.shape)
    *batch, length, heads, _ = q.shape
    slots = tr.cdiv(length, SLOT) if cu_q is None else length // SLOT + cu_q.shape[0] - 1
    stats = tr.workspace(tr.f32, *(batch or [1]), heads, slots, 2, SLOT)
    sums = tr.workspace(tr.f32, *stats.shape[:3], SLOT * d // RUN, RUN)
    tensors = (q, k, v, dout, stats), (sums, dk, dv), (cu_q, cu_k)
    scoring, defaults = Scoring(scale, mask, score), schedule.choose_knobs(d, score is not None)
    knobs = Knobs(bm=bm, stages=stages, registers=registers).complete(defaults)
    tr.launches(
        lambda: prepare(out, dout, lse, dlse, stats, sums, cu_q),
        lambda: schedule.differentiate(Pass(*tensors, scoring, knobs.bm, deterministic), knobs),
        lambda: finish(sums, dq, scale, cu_q),
        *([] if cu_q is None else [lambda: clear_margins(dq, dk, dv, cu_q, cu_k)]),
    )


def prepare(out: Any, dout: Any, lse: Any, dlse: Any, stats: Any, sums: Any, cu_q: Any) -> None:
    """Fills `stats` and zeroes `sums`. A row that saw nothing gets an LSE that makes P zero."""
    work, d = list_jobs(out, out, cu_q, cu_q, SLOT, False), out.shape[-1]
    # A warp sums only a few rows at a time, which would not fill a sector.
    deltas = tr.shared(tr.tile(tr.f32, SLOT))
    with tr.role("load", warps=8):
        for job in work:
            batch, first = find_slot(job, cu_q is not None)
            slot = batch, job.head, first + job.tile
            o, do = (
                tr.load(job.select_queries(x).tiled(SLOT, d)[job.tile, 0]) for x in (out, dout)
            )
            top = tr.load(job.select_rows(lse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(top == -math.inf, math.inf, top * LOG2E), stats[slot][0])
            tr.copy((o.to(tr.f32) * do.to(tr.f32)).sum(1), deltas)
            delta = tr.load(deltas)
            if dlse is not None:
                delta -= tr.load(job.select_rows(dlse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(top == -math.inf, 0, delta), stats[slot][1])
            tr.copy(0, sums[slot])


def finish(sums: Any, dq: Any, scale: Any, cu_q: Any) -> None:
    """dq = scale * sums"""
    work, d = list_jobs(dq, dq, cu_q, cu_q, SLOT, False), dq.shape[-1]
    buffer = tr.shared(tr.tile(dq.dtype, SLOT, d))
    with tr.role("load", warps=4):
        for job in work:
            batch, first = find_slot(job, cu_q is not None)
            total = unscramble(tr.load(sums[batch, job.head, first + job.tile]), d)
            tr.copy((total * scale).to(dq.dtype), buffer)
            tr.copy(buffer, job.select_queries(dq).tiled(SLOT, d)[job.tile, 0])


def clear_margins(dq: Any, dk: Any, dv: Any, cu_q: Any, cu_k: Any) -> None:
    """Zeroes the rows of a packed batch that lie before its first sequence or after its last."""
    head, part = tr.grid(dq.shape[1], 8)
    with tr.role("clear", warps=4):
        for x, offsets in (dq, cu_q), (dk, cu_k), (dv, cu_k):
            start, end = (tr.clamp(tr.load(offsets[b]), 0, x.shape[0]) for b in (0, -1))
            for margin in x[:start, head], x[end:, head]:
                tiles = margin.tiled(32, x.shape[-1])
                for n in range(part, tiles.grid[0], 8):
                    tr.copy(0, tiles[n, 0])
