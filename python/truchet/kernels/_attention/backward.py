"""Attention's backward pass, and the small kernels that go before and after it.

They share two f32 scratch tensors, with a slot for each 128 queries of each head. `stats` is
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
from truchet.kernels._attention.softmax import LOG2E, Scoring
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

HEAD_DIMS = (64, 128)
SCHEDULES = {"wgmma": backward_hopper, "tcgen05": backward_blackwell}
_MATRICES = ("q", "k", "v", "dout", "dk", "dv")
_SCRATCH = {"stats": [-2, -1], "sums": [-2, -1]}
EXAMPLE = dict.fromkeys(_MATRICES, "bf16[1,300,2,128]") | {
    "stats": "f32[1,2,3,2,128]",
    "sums": "f32[1,2,3,64,256]",
    "scale": "f32:0.09",
}


def get_scratch_shapes(shape: Any, sequences: Any = None) -> tuple[Any, Any]:
    """Those of `stats` and `sums`, from that of q and the number of packed sequences."""
    *batch, length, heads, d = shape
    slots = (length + SLOT - 1) // SLOT if batch else length // SLOT + sequences
    start = (*(batch or [1]), heads, slots)
    return (*start, 2, SLOT), (*start, SLOT * d // RUN, RUN)


@tr.kernel(static={name: [-1] for name in _MATRICES} | _SCRATCH, example=EXAMPLE, targets=TARGETS)
def attention_backward(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    dout: tr.Tensor,
    stats: tr.Tensor,
    sums: tr.Tensor,
    dk: tr.Tensor,
    dv: tr.Tensor,
    scale: float,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    *,
    mask: Mask = EVERYTHING,
    score: Any = None,
    deterministic: bool = False,
) -> None:
    """dk, dv = the gradients of attention, and sums += that of q, unscaled

    `truchet.ops.flash_attn_backward` fills `stats` before it, and makes `sums` into dq after it.
    """
    d, schedule = q.shape[-1], SCHEDULES[tr.target().mma]
    assert d in HEAD_DIMS, f"the head dim is {d}, but the backward pass needs 64 or 128"
    assert score is None or hasattr(score, "slope"), "the backward pass needs the score's slope"
    check_operands(q, k, v, dout, None, cu_q, cu_k)
    scratch = get_scratch_shapes(q.shape, None if cu_q is None else cu_q.shape[0] - 1)
    for x, shape in zip((dk, dv, stats, sums), (k.shape, k.shape, *scratch), strict=True):
        tr.require_shape(x, shape)
    tensors = (q, k, v, dout, stats), (sums, dk, dv), (cu_q, cu_k)
    rows = schedule.choose_rows(d, score is not None)
    schedule.differentiate(Pass(*tensors, Scoring(scale, mask, score), rows, deterministic))


@tr.kernel(static={"out": [-1], "dout": [-1]} | _SCRATCH, targets=TARGETS)
def prepare(
    out: tr.Tensor,
    dout: tr.Tensor,
    lse: tr.Tensor,
    dlse: tr.Tensor | None,
    stats: tr.Tensor,
    sums: tr.Tensor,
    cu_q: tr.Tensor | None = None,
) -> None:
    """Fills `stats` and zeroes `sums`. A row that saw nothing gets an LSE that makes P zero."""
    work, d = list_jobs(out, out, cu_q, cu_q, SLOT, False), out.shape[-1]
    with tr.role("load", warps=8):
        for job in work:
            batch, first = find_slot(job, cu_q is not None)
            slot = batch, job.head, first + job.tile
            o, do = (
                tr.load(job.select_queries(x).tiled(SLOT, d)[job.tile, 0]) for x in (out, dout)
            )
            top = tr.load(job.select_rows(lse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(top == -math.inf, math.inf, top * LOG2E), stats[slot][0])
            delta = (o.to(tr.f32) * do.to(tr.f32)).sum(1)
            if dlse is not None:
                delta -= tr.load(job.select_rows(dlse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(top == -math.inf, 0, delta), stats[slot][1])
            tr.copy(0, sums[slot])


@tr.kernel(static={"sums": [-2, -1], "dq": [-1]}, targets=TARGETS)
def finish(sums: tr.Tensor, dq: tr.Tensor, scale: float, cu_q: tr.Tensor | None = None) -> None:
    """dq = scale * sums"""
    work, d = list_jobs(dq, dq, cu_q, cu_q, SLOT, False), dq.shape[-1]
    buffer = tr.shared(tr.tile(dq.dtype, SLOT, d))
    with tr.role("load", warps=4):
        for job in work:
            batch, first = find_slot(job, cu_q is not None)
            total = unscramble(tr.load(sums[batch, job.head, first + job.tile]), d)
            tr.copy((total * scale).to(dq.dtype), buffer)
            tr.copy(buffer, job.select_queries(dq).tiled(SLOT, d)[job.tile, 0])


@tr.kernel(static={"dq": [-1], "dk": [-1], "dv": [-1]}, targets=TARGETS)
def clear_margins(
    dq: tr.Tensor, dk: tr.Tensor, dv: tr.Tensor, cu_q: tr.Tensor, cu_k: tr.Tensor
) -> None:
    """Zeroes the rows of a packed batch that lie before its first sequence or after its last."""
    head, part = tr.grid(dq.shape[1], 8)
    with tr.role("clear", warps=4):
        for x, offsets in (dq, cu_q), (dk, cu_k), (dv, cu_k):
            total, last = x.shape[0], offsets.shape[0] - 1
            start, end = (tr.clamp(tr.load(offsets[b]), 0, total) for b in (0, last))
            for margin in x[0:start, head], x[end:total, head]:
                tiles = margin.tiled(32, x.shape[-1])
                for n in range(part, tiles.grid[0], 8):
                    tr.copy(0, tiles[n, 0])
