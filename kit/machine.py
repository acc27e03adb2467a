"""Describes the GPU, or the emulator. It needs no PyTorch, so that the probes run without it."""

import contextlib
import os
import platform
from importlib import metadata

import truchet
from records import Machine
from truchet import _devices

IS_REHEARSAL = "TRUCHET_STAND_IN" in os.environ
"""Under `truchet check --`, the kit takes a GPU's path, but the GPU is the emulator."""
EMULATED_SMS = 4
PACKAGES = "torch", "triton", "fla-core", "flash-attn-4", "nvidia-cudnn-cu13", "nvidia-cublas"


def open_device(emulated_arch: str | None) -> contextlib.AbstractContextManager[None]:
    if emulated_arch:
        return truchet.emulate(emulated_arch, sms=EMULATED_SMS, strict=True)
    return contextlib.nullcontext()


def describe_machine(emulated_arch: str | None) -> Machine:
    with open_device(emulated_arch):
        device = _devices.get_device(_devices.HOST if emulated_arch else 0)
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "gpu": device.name,
        "arch": device.arch,
        "sms": device.sm_count,
        "resident_clusters": list(_devices.count_resident_clusters(device)),
        "versions": versions,
    }
