"""The bytes that L2 delivers to all the SMs, against how many of them read the same tiles."""

import functools
from collections.abc import Iterator

from measuring import stamps, streams
from measuring.measurement import Machine, Measurement
from measuring.streams import KIB

TILE_BYTES = 16 * KIB
TILES_AN_SM = 8
"""A group's span grows with its sharers, so the bytes in L2 stay about the same."""
SHARERS = (1, 2, 4, 8, 16, 32)


def plan(machine: Machine, sharers: int, in_step: bool) -> streams.Traffic:
    """Consecutive CTAs share a span. They start at one tile, or else evenly spread over it."""
    span = TILES_AN_SM << (sharers.bit_length() - 1)
    ctas = range(machine.sms)
    return streams.Traffic(
        TILE_BYTES,
        in_flight=streams.get_buffer_bytes(machine.target) // TILE_BYTES,
        loads=1 if machine.emulated else 2048,
        span=span,
        firsts=tuple(cta // sharers * span for cta in ctas),
        places=tuple(0 if in_step else cta % sharers * span // sharers for cta in ctas),
    )


@functools.cache
def run_all(machine: Machine) -> dict[str, tuple[int, stamps.Readings]]:
    """For each setting, the bytes delivered and when."""
    settings = {"unshared": plan(machine, 1, in_step=True)}
    groups = {str(count): count for count in SHARERS if 1 < count < machine.sms}
    for label, sharers in (groups | {"all": machine.sms}).items():
        settings[f"shared by {label}, in step"] = plan(machine, sharers, in_step=True)
        settings[f"shared by {label}, staggered"] = plan(machine, sharers, in_step=False)
    return {
        label: (
            machine.sms * traffic.loads * TILE_BYTES,
            streams.run(machine, traffic, cached=True),
        )
        for label, traffic in settings.items()
    }


def measure_by_time(machine: Machine) -> dict[str, float]:
    """From the first SM's start to the last one's end."""
    runs = run_all(machine).items()
    return {label: size / float(when.nanoseconds.max()) / 1000 for label, (size, when) in runs}


def measure_by_cycles(machine: Machine) -> dict[str, float]:
    """Over the cycles of the slowest SM."""
    runs = run_all(machine).items()
    return {label: size / float(when.cycles.diff().max()) for label, (size, when) in runs}


def get_measurements(machine: Machine) -> Iterator[Measurement]:
    yield Measurement("L2 bandwidth", "TB/s", measure_by_time)
    yield Measurement("L2 bandwidth in SM cycles", "bytes a cycle", measure_by_cycles)
