"""Finds the sequences of a packed batch from their offsets, whatever those hold."""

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
    """Sequence b has the slots from `offsets[b] // rows + b`, of which at most one stays empty."""
    low, high = 0, offsets.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        is_before = _read(offsets, middle, 2**31 - 1) // rows + middle <= slot
        low, high = tr.where(is_before, middle, low), tr.where(is_before, high, middle)
    return tr.max(low, 0)
