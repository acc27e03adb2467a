"""Finds a packed batch's sequences, whatever their offsets hold, and the heads of a group."""

import truchet as tr

_MOST_ROWS = 2**31 - 1


def _read_offset(offsets: tr.Tensor, index: tr.Int, total: tr.Int) -> tr.Scalar:
    offset = tr.load(offsets[index]).item()
    return tr.clamp(offset, 0, offsets.dtype(total)).to(tr.i32)


def read_span(offsets: tr.Tensor, batch: tr.Int, total: tr.Int) -> tuple[tr.Scalar, tr.Scalar]:
    """The start and length of a sequence, within a tensor of `total` rows."""
    start = tr.max(_read_offset(offsets, batch, total), 0)
    end = _read_offset(offsets, batch + 1, total)
    return start, tr.max(end - start, 0)


def find_sequence(offsets: tr.Tensor, slot: tr.Int, rows: tr.Int) -> tr.Int:
    """Which sequence has this slot, where a slot is room for one tile of so many rows.

    Sequence b has the slots from `offsets[b] // rows + b`, of which at most one stays empty. So
    `total // rows + sequences` slots are enough, and the host need not read the offsets.
    """
    low: tr.Int = 0
    high = offsets.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        first_slot = _read_offset(offsets, middle, _MOST_ROWS) // rows + middle
        is_before = first_slot <= slot
        low = tr.where(is_before, middle, low)
        high = tr.where(is_before, high, middle)
    return tr.max(low, 0)


def count_group(heads: tr.Int, fewer: tr.Int) -> tr.Int:
    """How many of `heads` each of `fewer` heads serves. It is at least 1, even without heads."""
    return tr.max(heads // tr.max(fewer, 1), 1)


def find_head(head: tr.Int, heads: tr.Int, fewer: tr.Int) -> tr.Int:
    """Which of `fewer` heads serves this one of `heads`."""
    return head // count_group(heads, fewer)
