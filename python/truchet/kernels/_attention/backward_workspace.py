"""What the launches of the backward pass hand on to each other, in f32.

Each sequence's queries are padded to whole slots. A packed batch has one B, and a spare slot for
each sequence.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.jobs import Job, Offsets
from truchet.kernels._hardware import (
    BLOCK_SIDE,
    COLUMNS_PER_LANE,
    LANES_PER_ROW,
    TMA_BOX_SIDE,
    VECTOR_OF_32_BITS,
    WARP_ROWS,
    WARPGROUP_WARPS,
)
from truchet.layout import row_major

SLOT = 128
"""The queries of a slot."""
DQ_ROW = TMA_BOX_SIDE
"""dQ is summed in rows of this many elements, whatever the head dim."""
LSE = 0
DELTA = 1
"""The rows of a slot's statistics: the LSE in base 2, and the sum of O * dO."""
STATS = 2

_BLOCKS_PER_WARP = WARP_ROWS // BLOCK_SIDE


class Slot(NamedTuple):
    batch: tr.Int
    head: tr.Int
    number: tr.Int


class Workspace:
    def __init__(
        self, q: tr.Tensor, offsets: Offsets | None, *, dq_width: int | None, has_sinks: bool
    ) -> None:
        """Without a `dq_width`, dQ is not summed here."""
        length, heads, _ = q.shape[-3:]
        self._is_packed = offsets is not None
        if offsets is None:
            batch = q.shape[0]
            slots = tr.cdiv(length, SLOT)
        else:
            batch = 1
            slots = length // SLOT + offsets.queries.shape[0] - 1
        self.stats = tr.workspace(tr.f32, batch, heads, slots, STATS, SLOT)
        self.sums_dq = dq_width is not None
        if dq_width is not None:
            rows = SLOT * dq_width // DQ_ROW
            self._dq_accum = tr.workspace(tr.f32, batch, heads, slots, rows, DQ_ROW)
        if has_sinks:
            # A slot that holds no query is never written.
            self._sink_terms = tr.workspace(tr.f32, heads, batch * slots, zeroed=True)

    def find_slot(self, job: Job) -> Slot:
        """That of a job whose tile is a slot of queries."""
        first = self._find_first_slot(job)
        return first._replace(number=first.number + job.tile)

    def locate(self, job: Job, block: tr.Int, size: int) -> tuple[Slot, tr.Int]:
        """The slot of a block of the job's sequence and head, and which part of the slot it is."""
        first = self._find_first_slot(job)
        slots_before, part = divmod(tr.max(block, 0), SLOT // size)
        return first._replace(number=first.number + slots_before), part

    def select_stats(self, job: Job, block: tr.Int, size: int) -> tr.Tensor:
        slot, part = self.locate(job, block, size)
        return self.stats[slot].tiled(STATS, size)[0, part]

    def select_dq(self, slot: Slot) -> tr.Tensor:
        """In the order of `to_thread_order`."""
        return self._dq_accum[slot]

    def select_sink_term(self, slot: Slot) -> tr.Tensor:
        """The slot's share of the gradient of its head's sink."""
        return self._sink_terms[slot.head, slot.batch * self.stats.shape[2] + slot.number]

    def select_sink_terms(self, head: tr.Int) -> tr.Tensor:
        return self._sink_terms[head]

    def _find_first_slot(self, job: Job) -> Slot:
        if self._is_packed:
            return Slot(batch=0, head=job.head, number=job.query_offset // SLOT + job.batch)
        return Slot(batch=job.batch, head=job.head, number=0)


def describe_dq_buffer(elements: int) -> tr.TileSpec:
    """Shared memory for some of dQ. The order of threads needs no swizzle."""
    shape = (elements // DQ_ROW, DQ_ROW)
    return tr.tile(tr.f32, *shape).with_layout(row_major(*shape))


def to_thread_order(dq: tr.Tile) -> tr.Tile:
    """Reorders an MMA's result so that consecutive threads hold consecutive runs of 16 bytes."""
    rows, columns = dq.shape
    if tr.target().mma == "tcgen05":
        # (thread, vector, element) becomes (vector, thread, element).
        return dq.reshape(rows, -1, VECTOR_OF_32_BITS).permute(1, 0, 2).reshape(-1, DQ_ROW)
    # The rows are (warpgroup, warp, block row, row), and the columns (block column, lane, column).
    row_modes = (-1, WARPGROUP_WARPS, _BLOCKS_PER_WARP, BLOCK_SIDE)
    column_modes = (columns // BLOCK_SIDE, LANES_PER_ROW, COLUMNS_PER_LANE)
    # They become (warpgroup, block column), the thread (warp, row, lane), and (block row, column).
    return dq.reshape(*row_modes, *column_modes).permute(0, 4, 1, 3, 5, 2, 6).reshape(-1, DQ_ROW)


def from_thread_order(dq: tr.Tile, d: int) -> tr.Tile:
    """The inverse, for a whole slot."""
    if tr.target().mma == "tcgen05":
        return dq.reshape(-1, SLOT, VECTOR_OF_32_BITS).permute(1, 0, 2).reshape(-1, d)
    thread_modes = (WARPGROUP_WARPS, BLOCK_SIDE, LANES_PER_ROW)
    vector_modes = (_BLOCKS_PER_WARP, COLUMNS_PER_LANE)
    modes = dq.reshape(-1, d // BLOCK_SIDE, *thread_modes, *vector_modes)
    return modes.permute(0, 2, 5, 3, 1, 4, 6).reshape(-1, d)
