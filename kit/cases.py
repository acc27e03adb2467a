"""What a file in families/ provides.

KERNELS                  the names of the shipped kernels that it covers, the main one first
get_smoke_cases(small)   yields one untimed `Case` for each main form of each kernel
get_cases(small)         yields the timed `Case`s, the most telling first
get_sweeps(small, arch)  yields a `Sweep` for each case whose variants are worth timing
LACKED_BY                optional; the architectures that have its kernels, but not its formats
TIME_DEPENDS_ON_DATA     optional; if true, predict.py draws even the large tensors

With `small`, a case must be quick on the emulator.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TypeAlias

import torch

Results: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
Call: TypeAlias = Callable[[], Results]


@dataclass
class Problem:
    """One set of inputs, and the functions that compute from them.

    Making a problem only draws inputs. It is also done with large tensors left empty, to find
    the kernels to compile, so nothing but the values of small tensors may steer it.
    """

    ours: Callable[..., Results]
    """Takes a variant's `options`, if the case is swept."""
    reference: Call
    """In float64, of the part that `select` picks."""
    tolerance: float = 0
    """A bound on the error that `model` leaves out, which is added to the limit."""
    peer: Call | None = None
    """With `peer_name`, short for one entry of `peers`."""
    peer_name: str = ""
    flops: float = 0
    floor_bytes: float = 0
    """What any kernel must move. The floor is its time at the bandwidth of a large copy."""
    floor_dtype: torch.dtype | None = None
    """With it, the floor is at least the time of `flops` at the rate of a large cuBLAS product."""
    group: str = ""
    """The table gives the geometric mean of each group's ratios."""
    model: Call | None = None
    """The reference again, rounded wherever the algorithm must round. Its error sets the limit."""
    peers: Mapping[str, Call] = field(default_factory=dict)
    """By name. Each imports and prepares at its first call, so that a failure is its own."""
    select: Callable[[Results], Results] = lambda results: results
    """Picks the part of our results, or a peer's, that is compared. It is never timed."""

    def __post_init__(self) -> None:
        if self.peer:
            self.peers = {self.peer_name: self.peer, **self.peers}


@dataclass(frozen=True)
class Published:
    """The best time that others have published for a case, by their own method."""

    gpu: str
    """A word of the GPU's name, such as "H200"."""
    library: str
    microseconds: float
    source: str
    """The repository or package that it is from."""


@dataclass
class Case:
    name: str
    make: Callable[[str], Problem]
    """Draws random inputs on a device, "cuda" or "cpu"."""
    tuning_seconds: float = 0
    """What a peer's first call may take beyond a case's time-out. The run's limit still holds."""
    published: Sequence[Published] = ()


@dataclass(frozen=True)
class Variant:
    """Another way to compute a case."""

    name: str
    constants: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """By a shipped kernel's name, compile-time parameters that replace those that the op gives."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Keywords for `Problem.ours`."""


@dataclass
class Sweep:
    """Each variant is timed beside the case as it ships."""

    case: Case
    variants: Sequence[Variant]


def load_family(name: str) -> ModuleType:
    return importlib.import_module(f"families.{name}")
