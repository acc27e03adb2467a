"""A kernel in which each SM keeps a fixed number of TMA loads in flight."""

import functools
from dataclasses import dataclass

import torch
import truchet as tr
from truchet import raw

from measuring import stamps
from measuring.measurement import Machine, check
from measuring.stamps import START, STOP

KIB = 1024
ROW_WORDS = 32
ROW_BYTES = 4 * ROW_WORDS


def get_buffer_bytes(target: tr.Target) -> int:
    """The greatest power of two that fits, so that no two CTAs share an SM."""
    return 1 << (target.shared_bytes.bit_length() - 1)


@tr.kernel(static={"last": [1, 2]})
def stream(
    source: tr.Tensor,
    plan: tr.Tensor,
    last: tr.Tensor,
    cta_stamps: tr.Tensor,
    span: int,
    in_flight: int,
    loads: int,
) -> None:
    """Each CTA goes round `span` tiles, a power of two, and stores the last that it has loaded.

    plan[cta] has the first of those tiles, and the place among them at which to start. Between
    the two stamps `loads` loads arrive, and each is at once replaced by another.
    """
    cta = tr.grid(plan.shape[0])
    rows = int(last.shape[1])
    tiles, tile_bytes = source.tiled(rows, ROW_WORDS), rows * ROW_BYTES
    slots = get_buffer_bytes(tr.target()) // tile_bytes
    tr.require((in_flight > 0) & (in_flight <= slots), f"in_flight must be from 1 to {slots}")
    buffers = tr.shared(tr.tile(source.dtype, slots, rows, ROW_WORDS))
    full = raw.mbarriers(slots, arrivals=1)

    with tr.role("load", warps=1, manual=True):
        first, place = tr.load(plan[cta, 0]).item(), tr.load(plan[cta, 1]).item()

        def load(number: int, slot: int) -> None:
            full[slot].expect(tile_bytes)
            raw.copy(tiles[first + ((place + number) & (span - 1)), 0], buffers[slot], full[slot])
            full[slot].arrive("role")

        def advance(slot: int, parity: int) -> tuple[int, int]:
            wraps = slot + 1 == in_flight
            return tr.where(wraps, 0, slot + 1), tr.where(wraps, parity ^ 1, parity)

        for number in range(in_flight):
            load(number, number)
        # Timing from one arrival to another leaves out the first fetch of the tensor map.
        slot, parity = 0, 0
        full[slot].wait(parity)
        stamps.stamp(cta_stamps[cta], START)
        for number in range(in_flight, in_flight + loads):
            raw.sync("warp")
            load(number, slot)
            slot, parity = advance(slot, parity)
            full[slot].wait(parity)
        stamps.stamp(cta_stamps[cta], STOP)
        for _ in range(in_flight - 1):
            slot, parity = advance(slot, parity)
            full[slot].wait(parity)
        tr.copy(buffers[slot], last[cta])
        raw.wait("store")


@dataclass(frozen=True)
class Traffic:
    tile_bytes: int
    in_flight: int
    loads: int
    """That each CTA times."""
    span: int
    firsts: tuple[int, ...]
    """For each CTA, the first tile of its span."""
    places: tuple[int, ...]
    """For each CTA, where in its span it starts."""


@functools.lru_cache(maxsize=1)
def make_source(machine: Machine, size: int) -> torch.Tensor:
    """So many bytes, in which each word holds its own index."""
    return torch.arange(size // 4, dtype=torch.int32, device=machine.device).view(-1, ROW_WORDS)


def run(machine: Machine, traffic: Traffic, *, cached: bool) -> stamps.Readings:
    """Launches and checks the kernel, with its tiles either all in L2 or all out of it."""
    ctas, rows = len(traffic.firsts), traffic.tile_bytes // ROW_BYTES
    source = make_source(machine, (max(traffic.firsts) + traffic.span) * traffic.tile_bytes)
    firsts, places = torch.tensor(traffic.firsts), torch.tensor(traffic.places)
    plan = torch.stack([firsts, places], 1).int().to(machine.device)
    last = torch.full((ctas, rows, ROW_WORDS), -1, dtype=torch.int32, device=machine.device)
    cta_stamps = stamps.allocate(machine, ctas, 1, 2)
    arguments = source, plan, last, cta_stamps, traffic.span, traffic.in_flight, traffic.loads
    launch = functools.partial(stream, *arguments)
    if cached:
        launch()
    else:
        empty_l2(machine)
    launch()

    tile = firsts + (places + traffic.in_flight + traffic.loads - 1) % traffic.span
    words = rows * ROW_WORDS
    check("the last tiles", last.view(ctas, words), tile[:, None] * words + torch.arange(words))
    return stamps.read(cta_stamps)


def empty_l2(machine: Machine) -> None:
    """Ends with reads, since dirty lines would be written back during the measurement."""
    size = KIB if machine.emulated else 512 * KIB * KIB
    torch.zeros(size // 4, device=machine.device).sum()
