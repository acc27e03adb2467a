"""Sends `cuda.bindings.runtime` to the stand-in for libcudart, past its own static copy."""

import ctypes
from types import ModuleType

from cuda import bindings

from . import exports

_MAJOR_VERSION = "13"


def adapt(cyruntime: ModuleType) -> None:
    # Another version's structures differ. Its static runtime is reported once it is called.
    if bindings.__version__.split(".")[0] != _MAJOR_VERSION:
        return
    stand_in = ctypes.CDLL(f"libcudart.so.{_MAJOR_VERSION}")
    for name in exports.get_names(cyruntime):
        if hasattr(stand_in, name):
            exports.replace(cyruntime, name, getattr(stand_in, name))
