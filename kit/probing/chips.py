"""The chips that probes run on, and what each of them has."""

import enum
from dataclasses import dataclass


class Feature(enum.Flag):
    NONE = 0
    WGMMA = enum.auto()
    BLACKWELL = enum.auto()
    TCGEN05 = enum.auto()
    PTX_88 = enum.auto()
    """Version 8.8 of PTX, which the first drivers for the earlier chips cannot read."""


@dataclass(frozen=True)
class Chip:
    arch: str
    target: str
    features: Feature

    @property
    def header(self) -> str:
        version = "8.8" if Feature.PTX_88 in self.features else "8.7"
        return f""".version {version}
.target {self.target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
"""


_DATA_CENTER = Feature.BLACKWELL | Feature.TCGEN05
HOPPER = Chip("sm_90a", "sm_90a", Feature.WGMMA)
CHIPS = (
    HOPPER,
    Chip("sm_100a", "sm_100a", _DATA_CENTER),
    Chip("sm_103a", "sm_103a", _DATA_CENTER | Feature.PTX_88),
    Chip("sm_107", "sm_100f", _DATA_CENTER | Feature.PTX_88),
    Chip("sm_120a", "sm_120a", Feature.BLACKWELL),
)


def find(arch: str) -> Chip:
    """The chip of that number, whatever the name's suffix."""
    for chip in CHIPS:
        if chip.arch.rstrip("af") == arch.rstrip("af"):
            return chip
    raise ValueError(f"there are no probes for {arch}, only for {', '.join(c.arch for c in CHIPS)}")
