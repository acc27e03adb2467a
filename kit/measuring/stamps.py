"""Readings of an SM's cycle counter and of the GPU's timer, by each warp of a role."""

from dataclasses import dataclass

import torch
import truchet as tr
from truchet import raw

from measuring.measurement import Machine, WrongError

COUNTERS = ("%clock64", "%globaltimer")
START, STOP = 0, 1


def stamp(stamps: tr.Tensor, number: int | tr.Scalar) -> None:
    """Reads the counters into stamps[warp, number]."""
    readings = [raw.ptx(f"mov.u64 $0, {counter};", results=tr.i64) for counter in COUNTERS]
    if raw.elect("warp"):
        for index, reading in enumerate(readings):
            raw.store(reading, stamps[raw.warp_id(), number, index])


def allocate(machine: Machine, *shape: int) -> torch.Tensor:
    """Room for stamps. The last two extents are the warps and the stamps of each."""
    return torch.zeros(*shape, len(COUNTERS), dtype=torch.int64, device=machine.device)


@dataclass(frozen=True)
class Readings:
    """Each is counted from the earliest, and has the shape that was allocated."""

    cycles: torch.Tensor
    """Only those of one SM can be compared."""
    nanoseconds: torch.Tensor


def read(stamps: torch.Tensor) -> Readings:
    cycles, nanoseconds = stamps.cpu().unbind(-1)
    if not nanoseconds.all():
        raise WrongError("a warp did not read the clock")
    if (cycles.diff() <= 0).any() or (nanoseconds.diff() < 0).any():
        raise WrongError("a clock did not advance")
    # The timer counts from 1970, which is more than a double holds exactly.
    return Readings((cycles - cycles.min()).double(), (nanoseconds - nanoseconds.min()).double())
