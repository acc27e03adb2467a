"""Slices and transposes that share their tensor's memory, whatever its library.

JAX makes a copy for each, with strides of its own, so a kernel's writes to one would be lost.
"""

import ctypes
from typing import Protocol, TypeGuard, cast

from truchet import _arrays
from truchet._arrays import Array

_KINDS_WITH_VIEWS = ("torch", "Tensor"), ("numpy", "ndarray"), ("cupy", "ndarray")


class _Exporter(Array, Protocol):
    """What a `_View` passes on to its base."""

    @property
    def device(self) -> object: ...
    def __dlpack__(self, **options: object) -> object: ...
    def __array_namespace__(self) -> object: ...


class _Tensor(Array, Protocol):
    """The methods that the libraries' tensors have in common."""

    @property
    def mT(self) -> Array: ...
    def __getitem__(self, slices: tuple[slice, ...], /) -> Array: ...
    def swapaxes(self, first: int, second: int, /) -> Array: ...
    def reshape(self, shape: tuple[int, ...], /) -> Array: ...


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", _DLTensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_STRUCTURES: dict[bytes, type[ctypes.Structure]] = {
    b"dltensor": _DLManagedTensor,
    b"dltensor_versioned": _DLManagedTensorVersioned,
}
_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_make_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class _View:
    """A DLPack tensor within another. Its capsules are valid for as long as it lives."""

    def __init__(self, base: Array) -> None:
        info = _arrays.describe(base)
        self.base = cast(_Exporter, base)
        self.shape, self.strides = list(info.shape), list(info.strides)
        self.offset = 0
        self._exports: list[object] = []

    def __dlpack_device__(self) -> object:
        return self.base.__dlpack_device__()

    def __dlpack__(self, **options: object) -> object:
        whole = self.base.__dlpack__(**options)
        name = _get_name(whole)
        structure = _STRUCTURES[name]
        managed = structure.from_buffer_copy(structure.from_address(_get_pointer(whole, name)))
        managed.context = managed.deleter = None
        tensor, integers = managed.tensor, ctypes.c_int64 * len(self.shape)
        tensor.shape, tensor.strides = integers(*self.shape), integers(*self.strides)
        tensor.data += self.offset * tensor.bits // 8
        self._exports.append((whole, managed, name))
        return _make_capsule(ctypes.addressof(managed), name, None)

    def __array_namespace__(self) -> object:
        return self.base.__array_namespace__()

    @property
    def device(self) -> object:
        return self.base.device


def _has_views(tensor: Array) -> TypeGuard[_Tensor]:
    for module, kind in _KINDS_WITH_VIEWS:  # noqa: SIM110, since a generator costs more.
        if _arrays.is_from(tensor, module, kind):
            return True
    return False


def cut(tensor: Array, *slices: slice) -> Array:
    """`tensor[slices]`, where no slice has a step."""
    if _has_views(tensor):
        return tensor[slices]
    view = _View(tensor)
    for mode, part in enumerate(slices):
        start, stop, _ = part.indices(view.shape[mode])
        view.shape[mode] = max(stop - start, 0)
        view.offset += start * view.strides[mode]
    return view


def transpose(tensor: Array) -> Array:
    """Swaps the last two modes."""
    if _arrays.is_from(tensor, "torch", "Tensor"):
        return cast(_Tensor, tensor).mT
    return swap(tensor, -2, -1)


def swap(tensor: Array, first: int, second: int) -> Array:
    """Swaps two modes."""
    if _has_views(tensor):
        return tensor.swapaxes(first, second)
    view = _View(tensor)
    for modes in view.shape, view.strides:
        modes[first], modes[second] = modes[second], modes[first]
    return view


def reshape(tensor: Array, *shape: int) -> Array:
    """Its library may make a copy, so this is for reading."""
    return cast(_Tensor, tensor).reshape(shape)
