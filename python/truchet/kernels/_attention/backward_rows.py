"""The short launches before and after the main ones of attention's backward pass."""

import math

import truchet as tr
from truchet.kernels._attention.backward_sweeps import Operands
from truchet.kernels._attention.backward_workspace import DELTA, LSE, SLOT, from_thread_order
from truchet.kernels._attention.jobs import Job
from truchet.kernels._floats import LOG2E
from truchet.library import read_span

NARROW = 128
"""Wider rows get twice the warps."""
SINK_TERMS = 1024
"""So many slots' shares of a sink's gradient are read at a time."""
CLEARING_CTAS = 8
"""So many share the clearing of one head's unused rows in one place."""
CLEARED_ROWS = 32
"""So many are cleared at a time."""


def list_slots(tensors: Operands) -> tr.Work[Job]:
    """A job for each slot of the workspace."""
    tiling = tensors.used.tile_queries(tensors.q, tensors.k, rows=SLOT, is_uneven=False)
    return tiling.hand_out(tiling.locate)


def preprocess(
    tensors: Operands,
    out: tr.Tensor,
    lse: tr.Tensor,
    dlse: tr.Tensor | None,
    sinks: tr.Tensor | None,
) -> None:
    """Fills in each row's LSE and delta, and each slot's share of dsinks, and zeroes its dQ."""
    workspace = tensors.workspace
    width = tensors.widths.vo
    work = list_slots(tensors)
    # A warp sums only a few rows at a time, which would not fill a sector.
    deltas = tr.shared(tr.tile(tr.f32, SLOT))

    with tr.role("load", warps=8 if width <= NARROW else 16):
        tr.launch_dependents()
        for job in work:
            slot = workspace.find_slot(job)
            o = tr.load(job.select_queries(out).tiled(SLOT, width)[job.tile, 0])
            do = tr.load(job.select_queries(tensors.dout).tiled(SLOT, width)[job.tile, 0])
            row_lse = tr.load(job.select_rows(lse).tiled(SLOT)[job.tile])
            # A row that saw nothing gets an LSE that makes its P zero.
            saw_nothing = row_lse == -math.inf
            tr.copy(tr.where(saw_nothing, math.inf, row_lse * LOG2E), workspace.stats[slot][LSE])
            tr.copy((o.to(tr.f32) * do.to(tr.f32)).sum(1), deltas)
            delta = tr.load(deltas)
            if dlse is not None:
                delta -= tr.load(job.select_rows(dlse).tiled(SLOT)[job.tile])
            tr.copy(tr.where(saw_nothing, 0, delta), workspace.stats[slot][DELTA])
            if workspace.sums_dq:
                tr.copy(0, workspace.select_dq(slot))
            if sinks is not None:
                # A sink is a key whose value is zero, so its dS is -P * delta.
                p = tr.exp(tr.load(sinks[job.head]).to(tr.f32) - row_lse)
                counts = (job.tile * SLOT + tr.arange(SLOT) < job.queries) & ~saw_nothing
                tr.copy(tr.where(counts, -p * delta, 0).sum(), workspace.select_sink_term(slot))


def postprocess(tensors: Operands, scale: tr.Float) -> None:
    """Scales and rounds dQ, and puts it in its own order."""
    workspace = tensors.workspace
    width = tensors.widths.qk
    work = list_slots(tensors)
    buffer = tr.shared(tr.tile(tensors.dq.dtype, SLOT, width))

    with tr.role("load", warps=4 if width <= NARROW else 8):
        tr.launch_dependents()
        for job in work:
            total = from_thread_order(tr.load(workspace.select_dq(workspace.find_slot(job))), width)
            tr.copy((total * scale).to(buffer.dtype), buffer)
            tr.copy(buffer, job.select_queries(tensors.dq).tiled(SLOT, width)[job.tile, 0])


def sum_dsinks(tensors: Operands, dsinks: tr.Tensor) -> None:
    """Adds up the slots' shares, in a fixed order."""
    head = tr.grid(dsinks.shape[0])

    with tr.role("sum", warps=4):
        tr.launch_dependents()
        terms = tensors.workspace.select_sink_terms(head).tiled(SINK_TERMS)
        total = tr.zeros((SINK_TERMS,))
        for n in range(terms.grid[0]):
            total += tr.load(terms[n])
        tr.copy(total.sum(), dsinks[head])


def clear_unused_rows(tensors: Operands) -> None:
    """Zeroes the gradients past each sequence's length, and outside a packed batch's sequences."""
    offsets, key_lengths, query_lengths = tensors.used
    cu_q, cu_k = (None, None) if offsets is None else offsets
    sequences = tensors.q.shape[0] if cu_q is None else cu_q.shape[0] - 1
    has_lengths = key_lengths is not None or query_lengths is not None
    places = tr.max(sequences, 1) if has_lengths else 1
    number, head, cta = tr.grid(places, tensors.q.shape[-2], CLEARING_CTAS)

    def clear(rows: tr.Tensor) -> None:
        tiles = rows.tiled(CLEARED_ROWS, rows.shape[-1])
        for n in range(cta, tiles.grid[0], CLEARING_CTAS):
            tr.copy(0, tiles[n, 0])

    def clear_margins(x: tr.Tensor, cu: tr.Tensor) -> None:
        clear(x[: tr.clamp(tr.load(cu[0]).item(), 0, x.shape[0]), head])
        clear(x[tr.clamp(tr.load(cu[-1]).item(), 0, x.shape[0]) :, head])

    def clear_tail(x: tr.Tensor, cu: tr.Tensor | None, lengths: tr.Tensor) -> None:
        length = tr.load(lengths[number]).item()
        if cu is None:
            clear(x[number, tr.clamp(length, 0, x.shape[1]) :, head])
        else:
            start, rows = read_span(cu, number, x.shape[0])
            clear(x[start + tr.clamp(length, 0, rows) : start + rows, head])

    with tr.role("clear", warps=4):
        tr.launch_dependents()
        for x, cu, lengths in (
            (tensors.dq, cu_q, query_lengths),
            (tensors.dk, cu_k, key_lengths),
            (tensors.dv, cu_k, key_lengths),
        ):
            if cu is not None and number == 0:
                clear_margins(x, cu)
            if lengths is not None:
                clear_tail(x, cu, lengths)
