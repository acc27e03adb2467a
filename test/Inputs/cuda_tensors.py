"""Tensors that claim to be on a GPU, for use with the driver that does nothing.

Importing this module also installs a stand-in for CuPy.
"""

import ctypes
import sys
from contextlib import contextmanager
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int32, c_uint32, c_void_p, py_object, pythonapi
from types import SimpleNamespace

import numpy as np

_get_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
_set_name = PYFUNCTYPE(c_int32, py_object, c_char_p)(("PyCapsule_SetName", pythonapi))
_make_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))
_VERSIONED, _USED, _TABLE = (
    b"dltensor_versioned",
    b"used_dltensor_versioned",
    b"dlpack_exchange_api",
)
# Where a DLManagedTensor and a DLManagedTensorVersioned have their device's type and number.
_DEVICE_OFFSETS = {b"dltensor": 8, _VERSIONED: 40}
CUDA = 2
int8 = np.int8


class _Device(int):
    """An ordinal that can also be entered, as CuPy's devices can."""

    current = 0

    def __enter__(self):
        _Device.current = self

    def __exit__(self, *exception):
        pass


class _Array:
    stream = 0

    def __init__(self, array, device):
        self.array, self.dtype, self.device = array, array.dtype, _Device(device)

    def __array_namespace__(self):
        def empty_like(shape, dtype, device):
            return empty(shape, dtype, device, type(self))

        return SimpleNamespace(empty=empty_like, int8=int8)

    def __dlpack_device__(self):
        return CUDA, int(self.device)

    def _export(self, max_version=None):
        capsule = self.array.__dlpack__(max_version=max_version)
        name = _VERSIONED if max_version else b"dltensor"
        address = _get_pointer(capsule, name) + _DEVICE_OFFSETS[name]
        (c_int32 * 2).from_address(address)[:] = self.__dlpack_device__()
        return capsule


class ndarray(_Array):
    """Like CuPy's, its library has a current stream."""

    def __dlpack__(self, stream=None, max_version=None):
        assert stream == -1
        return self._export(max_version)

    @property
    def T(self):
        return ndarray(self.array.T, self.device)


class Hidden(_Array):
    """Like JAX's, its library keeps its stream to itself, and makes capsules without flags."""

    def __dlpack__(self, stream=None, max_version=None):
        print(f"the library makes stream {stream} wait", flush=True)
        return self._export()


@PYFUNCTYPE(c_int32, py_object, POINTER(c_void_p))
def _export_tensor(tensor, result):
    capsule = tensor._export(max_version=(1, 0))
    result[0] = _get_pointer(capsule, _VERSIONED)
    return _set_name(capsule, _USED)


@PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def _get_current_stream(kind, ordinal, result):
    result[0] = Exchanged.stream
    return 0


class _ExchangeTable(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        ("allocate_tensor", c_void_p),
        ("export_tensor", type(_export_tensor)),
        ("import_tensor", c_void_p),
        ("borrow_tensor", c_void_p),
        ("get_current_stream", type(_get_current_stream)),
    )


_table = _ExchangeTable(1, export_tensor=_export_tensor, get_current_stream=_get_current_stream)


class Exchanged(_Array):
    """Like PyTorch's, its library has DLPack's C exchange table."""

    __dlpack_c_exchange_api__ = _make_capsule(ctypes.addressof(_table), _TABLE, None)

    def __dlpack__(self, **options):
        raise AssertionError("the table makes this call needless")


def empty(shape, dtype=np.float32, device=0, kind=ndarray):
    if dtype is int8:
        print(f"the caller allocates {shape[0]} bytes on GPU {device:d}", flush=True)
        block = np.empty(shape[0] + 256, int8)
        return kind(block[-block.ctypes.data % 256 :][: shape[0]], device)
    return kind(np.empty(shape, dtype), device)


def set_stream(kind, stream):
    kind.stream = stream


@contextmanager
def capture(kind, stream):
    """Makes `stream` current for a kind of tensor, and captures it in the strictest mode."""
    driver, global_mode = ctypes.CDLL("libcuda.so.1"), 0
    set_stream(kind, stream)
    driver.cuStreamBeginCapture_v2(c_void_p(stream), global_mode)
    try:
        yield driver
    finally:
        driver.cuStreamEndCapture(c_void_p(stream), None)


def _allocate(size):
    block = empty((size,), int8, _Device.current)
    return SimpleNamespace(ptr=block.array.ctypes.data, block=block)


sys.modules["cupy"] = SimpleNamespace(
    ndarray=ndarray,
    empty=lambda shape, dtype: empty(shape, dtype, _Device.current),
    cuda=SimpleNamespace(
        alloc=_allocate, get_current_stream=lambda: SimpleNamespace(ptr=ndarray.stream)
    ),
)
