"""Finds a packed batch's sequences, whatever their offsets hold, and the heads of a group."""

from typing import Any

import truchet as tr


def _read(offsets: tr.Tensor, index: Any, total: Any) -> Any:
    offset = tr.load(offsets[index])
    return tr.clamp(offset, 0, offsets.dtype(total)).to(tr.i32)


def read_span(offsets: tr.Tensor, batch: Any, total: Any) -> tuple[Any, Any]:
    """The start and length of a sequence, within a tensor of `total` rows."""
    start = tr.max(_read(offsets, batch, total), 0)
    return start, tr.max(_read(offsets, batch + 1, total) - start, 0)


def find_sequence(offsets: tr.Tensor, slot: Any, rows: int) -> Any:
    """Which sequence has this slot, where a slot is room for one tile of so many rows.

    Sequence b has the slots from `offsets[b] // rows + b`, of which at most one stays empty. So
    `total // rows + sequences` slots are enough, and the host need not read the offsets.
    """
    low, high = 0, offsets.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        is_before = _read(offsets, middle, 2**31 - 1) // rows + middle <= slot
        low, high = tr.where(is_before, middle, low), tr.where(is_before, high, middle)
    return tr.max(low, 0)


def count_group(heads: Any, fewer: Any) -> Any:
    """How many of `heads` each of `fewer` heads serves. It is at least 1, even without heads."""
    return tr.max(heads // tr.max(fewer, 1), 1)


def find_head(head: Any, heads: Any, fewer: Any) -> Any:
    """Which of `fewer` heads serves this one of `heads`."""
    return head // count_group(heads, fewer)
