"""What a measurement is, and the machine that it runs on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import truchet as tr
from truchet._native import compiler, runtime


@dataclass(frozen=True)
class Machine:
    target: tr.Target
    sms: int
    emulated: bool

    @property
    def device(self) -> str:
        return "cpu" if self.emulated else "cuda"

    @property
    def has_asynchronous_mma(self) -> bool:
        return self.target.mma in ("wgmma", "tcgen05")


@dataclass(frozen=True)
class Measurement:
    name: str
    unit: str
    run: Callable[[Machine], dict[str, float]]
    """Gives a figure for each setting."""


class WrongError(Exception):
    """A kernel did not do the work that its figure assumes."""


def find_target(arch: str) -> tr.Target:
    """The target that kernels are compiled for on a device of this architecture."""
    targets = {row[0]: tr.Target(*row) for row in compiler.get_targets()}
    name = runtime.choose_target(list(targets), arch)
    if not name:
        raise ValueError(f"no target runs on '{arch}'; there are {', '.join(targets)}")
    return targets[name]


def find_gpu() -> Machine:
    gpu = runtime.Device.get_gpu(0)
    return Machine(find_target(gpu.arch), gpu.sm_count, emulated=False)


def check(what: str, result: torch.Tensor, expected: torch.Tensor, tolerance: float = 0) -> None:
    """Raises unless every element is within an absolute tolerance, which NaN never is."""
    errors = (result.cpu().double() - expected.cpu().double()).abs()
    if count := int((~(errors <= tolerance)).sum()):
        raise WrongError(
            f"{what}: {count} of {errors.numel()} elements are wrong, by up to {errors.max():g}"
        )
