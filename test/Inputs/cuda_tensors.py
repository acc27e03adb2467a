"""Tensors that claim to be on a GPU, for use with the driver that does nothing."""

import ctypes

import numpy as np

_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
CUDA = 2
int8 = np.int8


class Array:
    """It follows the array API, with this module as its namespace."""

    def __init__(self, array, device):
        self.array, self.device = array, device

    def __array_namespace__(self):
        return __import__(__name__)

    def __dlpack_device__(self):
        return CUDA, self.device

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        # A DLTensor starts with its data pointer, its device's type and its device's number.
        fields = (ctypes.c_int32 * 4).from_address(_get_pointer(capsule, b"dltensor"))
        fields[2:] = self.__dlpack_device__()
        return capsule


def empty(shape, dtype=np.float32, device=0):
    if dtype is int8:
        print(f"the caller allocates {shape[0]} bytes on GPU {device}", flush=True)
        block = np.empty(shape[0] + 256, int8)
        return Array(block[-block.ctypes.data % 256 :][: shape[0]], device)
    return Array(np.empty(shape, dtype), device)
