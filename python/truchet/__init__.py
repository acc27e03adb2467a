"""Truchet: a tile language for NVIDIA GPUs, with an emulator that checks the PTX."""

from truchet import layout
from truchet._compiled import CompiledKernel, load_bundle
from truchet._devices import emulate
from truchet._errors import CheckError, CompileError
from truchet._kernel import Kernel, kernel

__all__ = [
    "CheckError",
    "CompileError",
    "CompiledKernel",
    "Kernel",
    "emulate",
    "kernel",
    "layout",
    "load_bundle",
]
