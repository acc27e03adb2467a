"""Where a kernel's time goes: predicted by the timing model, or measured by clock stamps."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from truchet import _devices
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._native import profile as native
from truchet._native.runtime import Device
from truchet._remarks import warn_of_remarks


def _write(path: str | os.PathLike[str], text: str) -> None:
    """Without pathlib, which takes a twentieth of the time of `import truchet`."""
    with open(os.fspath(path), "w", encoding="utf-8") as file:
        file.write(text)


class Profile:
    """Where the time of some launches goes. Printing it gives the text of `truchet profile`."""

    __module__ = "truchet"

    def __init__(self, read: Callable[[], native.Profile]) -> None:
        self._read = read

    def __str__(self) -> str:
        return self._read().get_text().rstrip("\n")

    @property
    def launches(self) -> list[dict[str, Any]]:
        """The `launches` of `truchet profile --json`."""
        import json

        launches: list[dict[str, Any]] = json.loads(self._read().to_json())["launches"]
        return launches

    @property
    def microseconds(self) -> float:
        """The sum of the launches' times. It raises `NotImplementedError` if one was refused."""
        return float(sum(launch["microseconds"] for launch in self._get_timed_launches()))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timelines for Perfetto, as `--trace` does."""
        _write(path, self._read().to_trace())

    def save_svg(self, path: str | os.PathLike[str]) -> None:
        """Draws the timelines, as `--svg` does."""
        _write(path, self._read().to_svg())

    def _get_timed_launches(self) -> list[dict[str, Any]]:
        launches = self.launches
        for launch in launches:
            if "refused" in launch:
                raise NotImplementedError(f"'{launch['name']}' has no time: {launch['refused']}")
        return launches

    def _sum_trials(self) -> list[float]:
        """The microseconds of all the launches, under each perturbation of the model."""
        trials = (launch["trials"] for launch in self._get_timed_launches())
        return [sum(times) for times in zip(*trials, strict=True)]


def choose_gpu(device: Device) -> str:
    """The model's GPU that is most like a device."""
    name, _ = native.choose_gpu(device.arch, device.name)
    return name


@contextmanager
def profile(gpu: str | None = None, *, progress: bool = True) -> Iterator[Profile]:
    """Predicts the time of each launch on NumPy arrays and CPU tensors in this block.

    Only a sample of a large launch is run, so what kernels write in the block is unspecified.

    Args:
        gpu: "h100", "h200", "b200" or "gb200". By default it is the first of these with the
            emulator's architecture, which is the H100 outside `emulate`.
        progress: Whether a long launch says how far it is, if standard error is a terminal.
    """
    if gpu is None:
        gpu = choose_gpu(_devices.get_emulator())
    elif not isinstance(gpu, str):
        raise TypeError(f"gpu is {gpu!r}, but must be a name such as 'h100'")
    device = Device.create_predictor(gpu, get_site_packages(), bool(progress), [])
    with _devices.share(device):
        yield Profile(device.get_profile)


@contextmanager
def profile_twins(gpu: str, *twins: str) -> Iterator[list[Profile]]:
    """A profile for each of some GPUs that have the same target and SMs, from one emulation."""
    device = Device.create_predictor(gpu, get_site_packages(), False, list(twins))
    others = [Profile(partial(device.get_twin_profile, *twin)) for twin in enumerate(twins)]
    with _devices.share(device):
        yield [Profile(device.get_profile), *others]


def measure(device: Device, bytecode: bytes, arch: str, arguments: Sequence[object]) -> Profile:
    """Launches a traced kernel several times with clock stamps, on the arguments' device."""
    site_packages = None if device.is_emulated else get_site_packages()
    bundle, plan = native.compile_stamped(bytecode, arch, site_packages)
    warn_of_remarks(bundle)
    stamped, measurement = CompiledKernel(bundle), device.measure(plan)
    given = [argument for argument in arguments if argument is not None]
    while not measurement.is_complete:
        stamped(*given, measurement.address)
        measurement.collect()
    result = measurement.get_profile()
    return Profile(lambda: result)
