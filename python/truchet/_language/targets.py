"""What a kernel may ask about the target that it is being compiled for."""

from dataclasses import dataclass

from truchet._language.context import current
from truchet._language.source import Refusal
from truchet._native import compiler


@dataclass(frozen=True)
class Target:
    """An architecture, as far as a schedule depends on it."""

    name: str
    """Such as "sm_90a"."""
    mma: str
    """Its fastest matrix instruction: "wgmma", "tcgen05" or "mma.sync"."""
    shared_bytes: int
    """The shared memory that one CTA can have."""
    multicast: bool
    """Whether a multicast copy is faster than a copy by each CTA."""
    launch_control: bool
    """Whether a cluster can take over the work of one that has not started."""


BY_NAME = {row[0]: Target(*row) for row in compiler.get_targets()}
"""The compiler's table of targets."""


def target() -> Target:
    """The target that this kernel is being compiled for."""
    arch = current().arch
    if arch not in BY_NAME:
        raise Refusal(f"there is no target '{arch}'; use one of {', '.join(BY_NAME)}")
    return BY_NAME[arch]
