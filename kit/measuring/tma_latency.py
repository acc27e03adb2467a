"""The latency of a TMA load, against the loads in flight on its own SM and on the others."""

import functools
from collections.abc import Iterator

from measuring import streams
from measuring.measurement import Machine, Measurement
from measuring.streams import KIB

TILE_KIB = (1, 16, 32)
IN_FLIGHT = (1, 2, 4, 8)
SHARES_OF_SMS = {"one SM": 0, "a quarter of the SMs": 0.25, "half the SMs": 0.5, "all SMs": 1}
CACHED_LOADS = 2048
CACHED_BYTES = 128 * KIB
"""What each SM goes round, so that together they stay well within L2."""


def plan(
    machine: Machine, tile_bytes: int, in_flight: int, sms: int, cached: bool
) -> streams.Traffic:
    """Each SM has tiles of its own. From DRAM, it reads none twice."""
    uncached_span = 16 if machine.emulated else 256
    span = CACHED_BYTES // tile_bytes if cached else uncached_span
    # A whole number of rounds, so that both stamps follow the same slot's arrival.
    loads = CACHED_LOADS if cached else uncached_span - max(IN_FLIGHT)
    if machine.emulated:
        loads = in_flight
    firsts = tuple(range(0, sms * span, span))
    return streams.Traffic(tile_bytes, in_flight, loads, span, firsts, (0,) * sms)


def measure(tile_bytes: int, cached: bool, machine: Machine) -> dict[str, float]:
    slots = streams.get_buffer_bytes(machine.target) // tile_bytes
    depths = [count for count in IN_FLIGHT if count <= slots]
    shares = SHARES_OF_SMS
    if machine.emulated:
        depths, shares = depths[:2], {"all SMs": 1}
    figures = {}
    for label, share in shares.items():
        for in_flight in depths:
            traffic = plan(machine, tile_bytes, in_flight, max(1, int(share * machine.sms)), cached)
            cycles = float(streams.run(machine, traffic, cached=cached).cycles.diff().mean())
            # Each slot is always in use, so it turns over once in a latency.
            figures[f"{label}, {in_flight} in flight"] = cycles * in_flight / traffic.loads
    return figures


def get_measurements(machine: Machine) -> Iterator[Measurement]:
    for source, cached in ("L2", True), ("DRAM", False):
        for kib in TILE_KIB:
            run = functools.partial(measure, kib * KIB, cached)
            yield Measurement(f"TMA latency of {kib} KiB from {source}", "cycles", run)
