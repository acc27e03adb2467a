"""Lets CuTe DSL's `HardwareInfo` ask about occupancy, for which it would load a cubin."""

import functools
from types import ModuleType

from cuda.bindings import driver

_EMPTY_KERNEL = b"""
.version 8.0
.target sm_90
.address_size 64
.visible .entry empty() { ret; }
"""


def adapt(hardware_info: ModuleType) -> None:
    hardware_info.HardwareInfo._get_device_function = staticmethod(_load_empty_kernel)


@functools.cache
def _load_empty_kernel() -> driver.CUfunction:
    """If a call fails, so does the caller's use of its result."""
    _, library = driver.cuLibraryLoadData(_EMPTY_KERNEL, None, None, 0, None, None, 0)
    _, kernel = driver.cuLibraryGetKernel(library, b"empty")
    _, function = driver.cuKernelGetFunction(kernel)
    return function
