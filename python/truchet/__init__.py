"""Truchet: a tile language for NVIDIA GPUs, with an emulator that checks the PTX."""

from truchet import layout
from truchet._errors import CheckError, CompileError

__all__ = [
    "CheckError",
    "CompileError",
    "layout",
]
