"""Chooses a grouped product's tile from its groups' mean size, which is all that the host knows."""

import math

from truchet._language.targets import Target
from truchet.kernels._matmul.schedules import BM, Config

_SPREAD = 1.5
"""Groups differ, so a tile should hold so many times the mean if most are to need only one."""
_UNCLUSTERED_COST = 1.06
"""Of a row, in CTAs that do not share their tiles of b, over its cost in a cluster of two.

The timing model gives about 1.02, and a margin is added for what it may leave out.
"""


def choose(rows: float, config: Config, target: Target, is_ragged: bool) -> dict[str, object]:
    """The kernel's compile-time parameters for groups of so many rows."""
    needed = rows * _SPREAD if is_ragged else rows

    def count_padded(height: int) -> float:
        return rows + height / 2 if is_ragged else math.ceil(rows / height) * height

    # Where one tile holds any group, the weights are read once and memory sets the pace.
    # A format that always swaps its operands has its wide tiles along the rows too.
    wide = (bn for bn in config.widths if config.swap or bn == BM)
    widths = [bn for bn in (*config.swapped_widths, *wide) if needed <= bn <= config.bn]
    if widths:
        return {"swap": True, "bn": min(widths), "ctas": 1}
    # With the operands swapped, a cluster lies along the weights and pads no group.
    is_worth = config.swap or count_padded(2 * BM) <= count_padded(BM) * _UNCLUSTERED_COST
    return {"ctas": 2 if target.multicast and is_worth else 1}
