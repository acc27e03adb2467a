"""Replaces the C functions that a Cython module exports.

Its users, `cuda.bindings`' Python layer and `cuda.core` among them, take each function's address
from a table of capsules when they are imported. A capsule's name is the function's C type.
"""

from ctypes import PYFUNCTYPE, c_void_p, py_object, pythonapi
from types import ModuleType

_get_name = PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", pythonapi))
_get_pointer = PYFUNCTYPE(c_void_p, py_object, c_void_p)(("PyCapsule_GetPointer", pythonapi))
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", pythonapi))

_kept_alive: list[object] = []


def get_names(module: ModuleType) -> list[str]:
    return list(module.__pyx_capi__)


def get_address(module: ModuleType, name: str) -> int:
    capsule = module.__pyx_capi__[name]
    address: int = _get_pointer(capsule, _get_name(capsule))
    return address


def replace(module: ModuleType, name: str, function: object) -> None:
    """`function` is one of ctypes'."""
    _kept_alive.append(function)
    table = module.__pyx_capi__
    table[name] = _new_capsule(function, _get_name(table[name]), None)
