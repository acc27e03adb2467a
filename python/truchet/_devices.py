"""Which device runs a call: a tensor's own GPU, or else the current emulator."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from truchet import _threads  # noqa: F401 - Prepares for forks.
from truchet._inherited import Inherited
from truchet._native.runtime import Device

HOST = -1
"""The ordinal of tensors in host memory."""

_emulator: Inherited[Device] = Inherited("emulator")


@functools.cache
def _get_default_emulator() -> Device:
    return Device("sm_90a", 0, False, False, False, 0)


def get_emulator() -> Device:
    return _emulator.get() or _get_default_emulator()


def get_device(ordinal: int) -> Device:
    return get_emulator() if ordinal == HOST else Device.get_gpu(ordinal)


def count_resident_clusters(device: Device) -> tuple[int, ...]:
    """Entry i is how many clusters of i + 1 CTAs, up to 8, are resident at one CTA an SM.

    A cluster lies within one group of SMs, and the groups differ from chip to chip, so this is the
    driver's answer. The device keeps it.
    """
    return device.count_resident_clusters()


@contextmanager
def use(device: Device) -> Iterator[None]:
    """Sends this thread's calls on host tensors to `device`."""
    with _emulator.set_alone(device):
        yield


@contextmanager
def share(device: Device) -> Iterator[None]:
    """As `use`, and also for the threads that work for the block."""
    with _emulator.set(device):
        yield


@contextmanager
def emulate(
    arch: str = "sm_90a",
    check: bool = True,
    sms: int | None = None,
    seed: int | None = None,
    *,
    strict: bool = False,
    resident: int | None = None,
    order: Literal["forward", "reverse", "shuffled"] | None = None,
) -> Iterator[None]:
    """Sets up the emulator that runs calls on NumPy arrays and CPU tensors in this block.

    It reaches the threads that work for the block too, unless they have a block of their own.

    Args:
        arch: The GPU to emulate.
        check: Whether to look for races and misuse. A finding raises `CheckError`.
        sms: The number of SMs; by default that of the architecture's usual chip.
        seed: Picks a random schedule, reproducibly; by default the plain one.
        strict: Whether the checker's warnings are findings too.
        resident: The most CTAs that run at once, though always one whole cluster. Occupancy, and
            so the size of a persistent grid, stays as it was.
        order: How clusters start; by default forward without a seed, and shuffled with one.
    """
    if sms is not None and not 0 < sms < 2**32:
        raise ValueError(f"sms is {sms}, but must be a positive number of SMs")
    if seed is not None and not 0 <= seed < 2**64:
        raise ValueError(f"seed is {seed}, but must be from 0 to 2**64 - 1")
    if resident is not None and not 0 < resident < 2**32:
        raise ValueError(f"resident is {resident}, but must be a positive number of CTAs")
    device = Device(
        arch, sms or 0, bool(check), bool(strict), False, seed or 0, resident or 0, order
    )
    with _emulator.set(device):
        yield
