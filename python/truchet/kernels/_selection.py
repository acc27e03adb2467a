"""Reads the keys that a query has selected. Its row of indices has a slot for each."""

import truchet as tr

NO_KEY = -1
"""A gather fills the row of such a position with zeros, and a scatter drops it."""
SCAN_WIDTH = 256
"""So many slots are looked at in one step."""


def load_positions(indices: tr.Tensor, n: tr.Int, size: int, keys: tr.Int) -> tr.Tile:
    """Block `n` of `size` slots, in i32. A slot that names none of the `keys` has NO_KEY."""
    positions = tr.load(indices.tiled(size)[n])
    is_key = (positions >= 0) & (positions < positions.dtype(keys))
    is_slot = tr.arange(size) < indices.shape[0] - n * size
    return tr.where(is_key & is_slot, positions.to(tr.i32), NO_KEY)


def count_used_slots(indices: tr.Tensor, keys: tr.Int) -> tr.Int:
    """Without the empty ones at the end, which are many for the first queries of a sequence."""
    used: tr.Int = 0
    n = tr.cdiv(indices.shape[0], SCAN_WIDTH)
    while used == 0 and n > 0:
        n -= 1
        ends = n * SCAN_WIDTH + tr.arange(SCAN_WIDTH) + 1
        used = tr.where(load_positions(indices, n, SCAN_WIDTH, keys) == NO_KEY, 0, ends).max()
    return used
