"""Attention's backward pass: the main launch, and the small ones before and after it."""

import math

import truchet as tr
from truchet.kernels._attention import backward_blackwell, backward_hopper
from truchet.kernels._attention.backward_pass import DifferentiableScoreMod, Operands
from truchet.kernels._attention.backward_workspace import (
    DELTA,
    LSE,
    SLOT,
    Workspace,
    from_thread_order,
)
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.jobs import Job, Offsets, list_query_jobs, pair_offsets
from truchet.kernels._attention.scoring import LOG2E, NO_MASK, Scoring
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

HEAD_DIMS = (64, 128)
SCHEDULES = {"wgmma": backward_hopper.differentiate, "tcgen05": backward_blackwell.differentiate}
MARGIN_CTAS = 8
"""So many share the clearing of one head's margins."""
MARGIN_ROWS = 32
"""So many are cleared at a time."""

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
    *,
    mask: Mask = NO_MASK,
    score: DifferentiableScoreMod | None = None,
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
    d = q.shape[-1]
    assert d in HEAD_DIMS, f"the head dim is {d}, but the backward pass needs 64 or 128"
    assert score is None or hasattr(score, "slope"), "the backward pass needs the score's slope"
    assert dout.dtype == dk.dtype == dv.dtype == q.dtype, "dout, dk and dv need the type of q"
    offsets = pair_offsets(cu_q, cu_k)
    Batch(q, k, v, out, lse, offsets).check()
    tr.require_shape(dout, out.shape)
    tr.require_shape(dlse, lse.shape)
    tr.require_shape(dq, q.shape)
    tr.require_shape(dk, k.shape)
    tr.require_shape(dv, v.shape)

    workspace = Workspace(q, offsets)
    tensors = Operands(q=q, k=k, v=v, dout=dout, dk=dk, dv=dv, offsets=offsets, workspace=workspace)
    scoring = Scoring(scale=scale, mask=mask, score_mod=score)
    knobs = Knobs(bm=bm, stages=stages, registers=registers)
    differentiate = SCHEDULES[tr.target().mma]
    launches = [
        lambda: preprocess(out, dout, lse, dlse, workspace, cu_q),
        lambda: differentiate(tensors, scoring, knobs, deterministic=deterministic),
        lambda: postprocess(workspace, dq, scale, cu_q),
    ]
    if offsets is not None:
        launches.append(lambda: clear_margins(dq, dk, dv, offsets))
    tr.launches(*launches)


def list_slots(q: tr.Tensor, cu_q: tr.Tensor | None) -> tr.Work[Job]:
    """A job for each slot of the workspace. They read no keys, for which the queries stand in."""
    return list_query_jobs(q, q, pair_offsets(cu_q, cu_q), rows=SLOT, is_uneven=False)


def preprocess(
    out: tr.Tensor,
    dout: tr.Tensor,
    lse: tr.Tensor,
    dlse: tr.Tensor | None,
    workspace: Workspace,
    cu_q: tr.Tensor | None,
) -> None:
    """Fills in each row's LSE and delta, and zeroes its dQ."""
    d = out.shape[-1]
    work = list_slots(out, cu_q)
    # A warp sums only a few rows at a time, which would not fill a sector.
    deltas = tr.shared(tr.tile(tr.f32, SLOT))

    with tr.role("load", warps=8):
        tr.launch_dependents()
        for job in work:
            slot = workspace.find_slot(job)
            o = tr.load(job.select_queries(out).tiled(SLOT, d)[job.tile, 0])
            do = tr.load(job.select_queries(dout).tiled(SLOT, d)[job.tile, 0])
            row_lse = tr.load(job.select_rows(lse).tiled(SLOT)[job.tile])
            # A row that saw nothing gets an LSE that makes its P zero.
            saw_nothing = row_lse == -math.inf
            tr.copy(tr.where(saw_nothing, math.inf, row_lse * LOG2E), workspace.stats[slot][LSE])
            tr.copy((o.to(tr.f32) * do.to(tr.f32)).sum(1), deltas)
            delta = tr.load(deltas)
            if dlse is not None:
                delta -= tr.load(job.select_rows(dlse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(saw_nothing, 0, delta), workspace.stats[slot][DELTA])
            tr.copy(0, workspace.dq_accum[slot])


def postprocess(
    workspace: Workspace, dq: tr.Tensor, scale: tr.Float, cu_q: tr.Tensor | None
) -> None:
    """Scales and rounds dQ, and puts it in its own order."""
    d = int(dq.shape[-1])
    work = list_slots(dq, cu_q)
    buffer = tr.shared(tr.tile(dq.dtype, SLOT, d))

    with tr.role("load", warps=4):
        tr.launch_dependents()
        for job in work:
            total = from_thread_order(tr.load(workspace.dq_accum[workspace.find_slot(job)]), d)
            tr.copy((total * scale).to(dq.dtype), buffer)
            tr.copy(buffer, job.select_queries(dq).tiled(SLOT, d)[job.tile, 0])


def clear_margins(dq: tr.Tensor, dk: tr.Tensor, dv: tr.Tensor, offsets: Offsets) -> None:
    """Zeroes the rows of a packed batch that lie before its first sequence or after its last."""
    head, cta = tr.grid(dq.shape[1], MARGIN_CTAS)

    def clear(x: tr.Tensor, cu: tr.Tensor) -> None:
        start = tr.clamp(tr.load(cu[0]).item(), 0, x.shape[0])
        end = tr.clamp(tr.load(cu[-1]).item(), 0, x.shape[0])
        for margin in x[:start, head], x[end:, head]:
            tiles = margin.tiled(MARGIN_ROWS, x.shape[-1])
            for n in range(cta, tiles.grid[0], MARGIN_CTAS):
                tr.copy(0, tiles[n, 0])

    with tr.role("clear", warps=4):
        tr.launch_dependents()
        clear(dq, offsets.queries)
        clear(dk, offsets.keys)
        clear(dv, offsets.keys)
