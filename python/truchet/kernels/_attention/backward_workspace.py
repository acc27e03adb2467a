"""What the launches of the backward pass hand on to each other, in f32.

Each sequence's queries are padded to whole slots. A packed batch has one B, and a spare slot for
each sequence.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.hardware import (
    BLOCK_SIDE,
    COLUMNS_PER_LANE,
    F32_BYTES,
    LANES_PER_ROW,
    TMA_BOX_SIDE,
    VECTOR_BYTES,
    WARP_ROWS,
    WARPGROUP_WARPS,
)
from truchet.kernels._attention.jobs import Job, Offsets
from truchet.layout import row_major

SLOT = 128
"""The queries of a slot."""
DQ_ROW = TMA_BOX_SIDE
"""dQ is summed in rows of this many elements, whatever the head dim."""
LSE = 0
DELTA = 1
"""The rows of a slot's statistics: the LSE in base 2, and the sum of O * dO."""
STATS = 2

_VECTOR = VECTOR_BYTES // F32_BYTES
_BLOCKS_PER_WARP = WARP_ROWS // BLOCK_SIDE


class Slot(NamedTuple):
    batch: tr.Int
    head: tr.Int
    number: tr.Int


class Workspace:
    def __init__(self, q: tr.Tensor, offsets: Offsets | None) -> None:
        length, heads, d = q.shape[-3:]
        self._is_packed = offsets is not None
        if offsets is None:
            batch = q.shape[0]
            slots = tr.cdiv(length, SLOT)
        else:
            batch = 1
            slots = length // SLOT + offsets.queries.shape[0] - 1
        self.stats = tr.workspace(tr.f32, batch, heads, slots, STATS, SLOT)
        self.dq_accum = tr.workspace(tr.f32, batch, heads, slots, SLOT * d // DQ_ROW, DQ_ROW)
        """In the order of `to_thread_order`."""

    def find_first_slot(self, job: Job) -> Slot:
        """That of the job's sequence and head."""
        if self._is_packed:
            return Slot(batch=0, head=job.head, number=job.query_offset // SLOT + job.batch)
        return Slot(batch=job.batch, head=job.head, number=0)

    def find_slot(self, job: Job) -> Slot:
        """That of a job whose tile is a slot of queries."""
        first = self.find_first_slot(job)
        return first._replace(number=first.number + job.tile)


def describe_dq_buffer(elements: int) -> tr.TileSpec:
    """Shared memory for some of dQ. The order of threads needs no swizzle."""
    shape = (elements // DQ_ROW, DQ_ROW)
    return tr.tile(tr.f32, *shape).with_layout(row_major(*shape))


def to_thread_order(dq: tr.Tile) -> tr.Tile:
    """Reorders an MMA's result so that consecutive threads hold consecutive runs of 16 bytes."""
    rows, columns = dq.shape
    if tr.target().mma == "tcgen05":
        # (thread, vector, element) becomes (vector, thread, element).
        return dq.reshape(rows, -1, _VECTOR).permute(1, 0, 2).reshape(-1, DQ_ROW)
    # The rows are (warpgroup, warp, block row, row), and the columns (block column, lane, column).
    row_modes = (-1, WARPGROUP_WARPS, _BLOCKS_PER_WARP, BLOCK_SIDE)
    column_modes = (columns // BLOCK_SIDE, LANES_PER_ROW, COLUMNS_PER_LANE)
    # They become (warpgroup, block column), the thread (warp, row, lane), and (block row, column).
    return dq.reshape(*row_modes, *column_modes).permute(0, 4, 1, 3, 5, 2, 6).reshape(-1, DQ_ROW)


def from_thread_order(dq: tr.Tile, d: int) -> tr.Tile:
    """The inverse, for a whole slot."""
    if tr.target().mma == "tcgen05":
        return dq.reshape(-1, SLOT, _VECTOR).permute(1, 0, 2).reshape(-1, d)
    thread_modes = (WARPGROUP_WARPS, BLOCK_SIDE, LANES_PER_ROW)
    vector_modes = (_BLOCKS_PER_WARP, COLUMNS_PER_LANE)
    modes = dq.reshape(-1, d // BLOCK_SIDE, *thread_modes, *vector_modes)
    return modes.permute(0, 2, 5, 3, 1, 4, 6).reshape(-1, d)
