"""Chooses a grouped product's tile from its groups' mean size, which is all that the host knows."""

from truchet._language.targets import Target
from truchet.kernels._matmul.schedules import Config

_SPREAD = 1.5
"""Groups differ, so a tile should hold so many times the mean if most are to need only one."""
_CLUSTERED_ROWS = 128
"""Above this mean, sharing b in a cluster gains more than its taller slabs waste."""


def choose(rows: float, config: Config, target: Target, is_ragged: bool) -> dict[str, object]:
    """The kernel's compile-time parameters for groups of so many rows."""
    needed = rows * _SPREAD if is_ragged else rows
    # A format that always swaps its operands has its wide tiles along the rows too.
    swapped = {*config.swapped_widths, *(bn for bn in config.widths if config.swap)}
    widths = [bn for bn in swapped if needed <= bn <= config.bn]
    if widths or config.swap:
        return {"swap": True, "bn": min(widths, default=config.bn), "ctas": 1}
    return {"ctas": 2 if target.multicast and rows > _CLUSTERED_ROWS else 1}
