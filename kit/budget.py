"""Shares a run's time among its parts."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

CLOSING_SECONDS = 3
"""Kept back to stop the children and write the results."""


@dataclass(frozen=True)
class Deadline:
    moment: float

    @property
    def remaining(self) -> float:
        return max(0, self.moment - time.monotonic())

    @property
    def has_passed(self) -> bool:
        return not self.remaining


def share_out(start: float, seconds: float, weights: Mapping[str, float]) -> dict[str, Deadline]:
    """When each part must end. What one leaves unused goes to those after it."""
    usable = max(seconds - CLOSING_SECONDS, seconds / 2)
    deadlines, elapsed = {}, 0.0
    for part, weight in weights.items():
        elapsed += usable * weight / sum(weights.values())
        deadlines[part] = Deadline(start + elapsed)
    return deadlines
