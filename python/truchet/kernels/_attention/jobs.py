"""Cuts a batch of sequences, padded or packed, into the jobs of persistent CTAs."""

from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.library import Mask, Sequence, count_group, find_head, find_sequence, read_span

L2_BYTES = 24 << 20
"""The keys and values of the heads that are at work together should fit in this."""


@dataclass
class Job(Sequence):
    """One tile of a sequence's queries or keys. Its rows start at these of a packed batch."""

    tile: Any
    first_query: Any
    first_key: Any

    def select_queries(self, x: tr.Tensor) -> tr.Tensor:
        """The [queries, D] that belong to this job, of a tensor like q."""
        return _select(x, self.batch, self.first_query, self.queries, self.head)

    def select_keys(self, x: tr.Tensor, heads: Any) -> tr.Tensor:
        """The same of a tensor like k, whose heads each serve some of the `heads` of q."""
        head = find_head(self.head, heads, x.shape[-2])
        return _select(x, self.batch, self.first_key, self.keys, head)

    def select_rows(self, x: tr.Tensor) -> tr.Tensor:
        """This job's [queries], of a tensor like the LSE."""
        rows = slice(self.first_query, self.first_query + self.queries)
        return x[self.batch, self.head] if len(x.shape) == 3 else x[self.head, rows]


def _select(x: tr.Tensor, batch: Any, first: Any, length: Any, head: Any) -> tr.Tensor:
    return x[batch, :, head] if len(x.shape) == 4 else x[first : first + length, head]


def list_jobs(
    q: Any, k: Any, cu_q: Any, cu_k: Any, rows: int, uneven: bool, cost: Any = 1, adapt: Any = None
) -> Any:
    """Tiles of so many queries. Uneven ones go by ticket, a sequence's last first.

    A head takes `cost` times its keys and values of L2. `adapt` changes what `locate` finds.
    """
    members = count_group(q.shape[-2], k.shape[-2])
    heads, is_packed, adapt = q.shape[-2], cu_q is not None, adapt or (lambda *found: found)
    slots = q.shape[0] // rows + cu_q.shape[0] - 1 if is_packed else tr.cdiv(q.shape[1], rows)
    lanes = heads if is_packed else heads * q.shape[0]
    keys = k.shape[0] // tr.max(cu_k.shape[0] - 1, 1) if is_packed else k.shape[1]
    group = tr.max(L2_BYTES // (4 * k.shape[-1]) // tr.max(keys, 1024) // cost, 1) if uneven else 1

    def locate(number: Any) -> tuple[Any, Job]:
        lane, slot = tr.grouped(number, lanes, slots, group * members)
        batch, head = divmod(lane, heads)
        if not is_packed:
            return True, Job(batch, head, q.shape[1], k.shape[1], slots - 1 - slot, 0, 0)
        batch = find_sequence(cu_q, slot, rows)
        q0, queries = read_span(cu_q, batch, q.shape[0])
        k0, keys = read_span(cu_k, batch, k.shape[0])
        place = slot - q0 // rows - batch  # negative for the rows before the first sequence
        tile = tr.cdiv(queries, rows) - 1 - place
        return (place >= 0) & (tile >= 0), Job(batch, head, queries, keys, tr.max(tile, 0), q0, k0)

    if uneven or is_packed:
        work = tr.persistent(lanes * slots, order="ticket", fetched_by="load")
        return work.select(lambda number: adapt(*locate(number)))
    return tr.persistent(lanes * slots).map(lambda number: adapt(*locate(number))[1])


@dataclass
class Blocks:
    """The blocks from `low` up to `high` are needed, at least one. They are visited downwards."""

    low: Any
    high: Any
    runs: list[tuple[Any, bool]]
    """All but the first visited, which is always masked: ranges, and whether each needs a mask."""


def find_blocks(job: Job, mask: Mask, rows: int, size: int) -> Blocks:
    """The blocks of `size` keys that a job of so many queries sees."""
    first = job.tile * rows
    (start, end), (whole_start, whole_end) = mask.keys(job, first, first + rows - 1)
    low = 0 if start is None else tr.max(start, 0) // size
    high = tr.max(tr.cdiv(job.keys if end is None else tr.clamp(end, 0, job.keys), size), low + 1)
    top = high - 1 if whole_end is None else tr.clamp(whole_end // size, low, high - 1)
    bottom = low if whole_start is None else tr.clamp(tr.cdiv(whole_start, size), low, top)
    runs = [(range(high - 2, top - 1, -1), True)] * (whole_end is not None)
    runs += [(range(top - 1, bottom - 1, -1), False)]
    runs += [(range(bottom - 1, low - 1, -1), True)] * (whole_start is not None)
    return Blocks(low, high, runs)
