"""Treats NumPy arrays, PyTorch tensors and other DLPack tensors alike.

No array library is imported here: one whose tensor we are given is loaded already.
"""

import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from truchet import _devices, _observer
from truchet._native import compiler, runtime

_LIBRARY_NAMES = {row["name"]: row["numpy_name"] for row in compiler.get_data_types()}
_DTYPES = {name: dtype for dtype, name in _LIBRARY_NAMES.items()}
_BITS = {row["name"]: row["bits"] for row in compiler.get_data_types()}
_NUMPY_PAIRS = [(_LIBRARY_NAMES["e2m1"], "u1")]
"""NumPy has no packed type, so a byte with PyTorch's name for it stands for two e2m1."""
_GPU_ALIGNMENT = 256
"""In bytes, of an allocation."""
_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged
_DLPACK_VERSION = (1, 0)
_DLPACK_NO_WAIT = -1
_NO_CHANGE = nullcontext()


_workspace: ContextVar[object] = ContextVar("workspace")
"""The launcher reads it at each call."""
_kept: ContextVar[list[object] | None] = ContextVar("kept", default=None)
"""Under `defer_waits`, the tensors that launches may still be using."""


class Array(Protocol):
    """A tensor of NumPy, PyTorch or any other library with DLPack."""

    def __dlpack_device__(self) -> object: ...


ArrayT = TypeVar("ArrayT", bound=Array)
"""An op's results are of the same library as its first tensor."""


class TensorInfo(NamedTuple):
    """A tensor's properties, in Truchet's terms."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    unit_stride: int | None
    """The mode that a kernel will take to be contiguous."""
    alignment: int
    """In bytes, at most 16: of the address and of the other modes' strides."""
    ordinal: int
    """That of its GPU, or -1 on the host."""
    suits_tma: bool
    """Whether a tensor map can describe it."""

    @property
    def device(self) -> runtime.Device:
        """The GPU or emulator that would run a kernel on it, with its `arch` and `sm_count`."""
        return _devices.get_device(self.ordinal)


def describe(tensor: object, name: str = "tensor") -> TensorInfo:
    """Reads a tensor's properties. Errors call it the argument `name`."""
    return tuple.__new__(TensorInfo, runtime.describe(tensor, name))


def get_dtype_name(dtype: object, name: str = "dtype") -> str:
    """Truchet's name for a dtype of its own, of NumPy or of PyTorch, or for the name of one."""
    text = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    text = text.removeprefix("torch.")
    if text in _LIBRARY_NAMES:
        return text
    if text not in _DTYPES:
        raise TypeError(f"argument '{name}' is {dtype!r}, but must be one of {', '.join(_DTYPES)}")
    return _DTYPES[text]


def is_from(tensor: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(tensor, getattr(sys.modules[module], kind))


def has_derivative(value: Any) -> bool:
    """Whether PyTorch's autograd would follow it through an operation, backwards or forwards."""
    if not is_from(value, "torch", "Tensor"):
        return False
    torch = sys.modules["torch"]
    is_recorded = value.requires_grad and torch.is_grad_enabled()
    return is_recorded or torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def mark_written(*tensors: object) -> None:
    """Makes PyTorch refuse a backward pass that would need what these held before."""
    for tensor in tensors:
        if is_from(tensor, "torch", "Tensor"):
            sys.modules["torch"].autograd.graph.increment_version(tensor)
            if observer := _observer.current.get():
                observer.note_written(tensor)


def _get_numpy_dtype(dtype: str) -> Any:
    import numpy

    if dtype == "e2m1":
        return numpy.dtype(_NUMPY_PAIRS)
    name = _LIBRARY_NAMES[dtype]
    if hasattr(numpy, name):
        return numpy.dtype(name)
    import ml_dtypes

    return numpy.dtype(getattr(ml_dtypes, name))


def _empty_numpy(shape: Sequence[int], dtype: str) -> Any:
    import numpy

    array = numpy.empty(shape, _get_numpy_dtype(dtype))
    if array.ctypes.data % 32 == 0:
        return array
    raw = numpy.empty(array.nbytes + 32, numpy.uint8)
    return numpy.ndarray(shape, array.dtype, raw.data, offset=-raw.ctypes.data % 32)


def empty(shape: Sequence[int], dtype: str, like: Any) -> Any:
    """A row-major tensor, aligned to 32 bytes, of the kind and on the device of `like`.

    It comes from that library's allocator. `shape` counts elements, even if two share a byte.
    """
    if dtype == "e2m1":
        if is_from(like, "cupy", "ndarray") or is_from(like, "jax", "Array"):
            raise TypeError(f"a {type(like).__name__} cannot hold pairs of e2m1; use PyTorch")
        shape = (*shape[:-1], shape[-1] // 2)
    if is_from(like, "torch", "Tensor"):
        element = getattr(sys.modules["torch"], _LIBRARY_NAMES[dtype])
        if dtype == "e2m1":
            # PyTorch's deterministic mode fills new tensors, and cannot fill this type.
            return empty(shape, "u8", like).view(element)
        # PyTorch parses loose extents a microsecond sooner than a tuple of them.
        extents: Sequence[object] = shape or [()]
        if element is like.dtype:
            return like.new_empty(*extents)
        return like.new_empty(*extents, dtype=element)
    if is_from(like, "numpy", "ndarray"):
        return _empty_numpy(shape, dtype)
    if is_from(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].empty(shape, _get_numpy_dtype(dtype))
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
        element = getattr(library, _LIBRARY_NAMES[dtype])
        return library.empty(tuple(shape), dtype=element, device=like.device)
    if describe(like).ordinal == _devices.HOST:
        return _empty_numpy(shape, dtype)
    raise TypeError(f"cannot allocate a {type(like).__name__}: it has no __array_namespace__")


def zeros(shape: Sequence[int], dtype: str, like: ArrayT) -> ArrayT:
    """`empty`, cleared by its own library."""
    array = empty(shape, dtype, like)
    # JAX's arrays cannot be assigned to, and its `empty` gives zeros.
    if not is_from(array, "jax", "Array"):
        array[...] = 0
    return cast(ArrayT, array)


def allocate(size: int, like: Any) -> tuple[int, object]:
    """The address and the owner of a launch's scratch memory, on the GPU of `like`.

    Every launch with a workspace comes here, so it avoids DLPack where it can.
    """
    if is_from(like, "torch", "Tensor"):
        block = like.new_empty(size, dtype=sys.modules["torch"].int8)
        return block.data_ptr(), block
    if is_from(like, "cupy", "ndarray"):
        with like.device:
            block = sys.modules["cupy"].cuda.alloc(size)
        return block.ptr, block
    block = empty((size,), "i8", like)
    return runtime.get_address(block), block


@contextmanager
def _set_workspace(buffer: object) -> Iterator[None]:
    token = _workspace.set(buffer)
    try:
        yield
    finally:
        _workspace.reset(token)


def get_workspace() -> object:
    """That of the innermost `use_workspace`, or None."""
    return _workspace.get(None)


def ignore_workspace() -> AbstractContextManager[None]:
    """Undoes `use_workspace` in this block, for launches that are not the caller's."""
    return _set_workspace(None)


def use_workspace(buffer: Any) -> AbstractContextManager[None]:
    """Has the launches in this block take their scratch memory from a contiguous tensor.

    Its contents do not matter, and are lost. `None` changes nothing.
    """
    if buffer is None:
        return _NO_CHANGE
    describe(buffer, "workspace")
    return _set_workspace(buffer)


@contextmanager
def defer_waits() -> Iterator[None]:
    """Has no launch in this block wait for the GPU. The block must do so before it ends."""
    token = _kept.set([])
    try:
        yield
    finally:
        _kept.reset(token)


def replicate(value: Any) -> Any:
    """A copy of a host tensor with the same strides and alignment, or any other argument itself.

    An aligned one starts on a cache line, as it would on a GPU.
    """
    import copy
    import ctypes

    if not is_from(value, "numpy", "ndarray"):
        value = value.detach() if is_from(value, "torch", "Tensor") else value
        return copy.deepcopy(value) if hasattr(value, "__dlpack__") else value
    if not value.size:
        return value
    numpy, address = sys.modules["numpy"], value.ctypes.data
    reaches = [(n - 1) * stride for n, stride in zip(value.shape, value.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + value.itemsize
    raw = numpy.empty(size + 128, numpy.uint8)
    gap = (address % 16 - raw.ctypes.data - before) % 128
    ctypes.memmove(raw.ctypes.data + gap, address - before, size)
    return numpy.ndarray(value.shape, value.dtype, raw.data, gap + before, value.strides)


class _HostCopy:
    """A GPU's tensor on the host, with its strides and alignment. Only a launch can take it."""

    def __init__(self, tensor: object, info: TensorInfo) -> None:
        import ctypes

        bits = _BITS[info.dtype]
        reaches = [(n - 1) * stride for n, stride in zip(info.shape, info.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0) * bits // 8
        size = 0 if 0 in info.shape else ((sum(map(abs, reaches)) + 1) * bits + 7) // 8
        source = runtime.get_address(tensor) - before
        self._memory = ctypes.create_string_buffer(size + _GPU_ALIGNMENT)
        start = ctypes.addressof(self._memory)
        start += (source - start) % _GPU_ALIGNMENT
        if size:
            info.device.call_driver("cuCtxSynchronize", [])
            info.device.call_driver("cuMemcpyDtoH", [start, source, size])
        self.exported = info.dtype, start + before, False, info.shape, list(info.strides)


def copy_to_host(value: object) -> object:
    """A copy of a GPU's tensor for the emulator to work on, or any other argument itself."""
    if not hasattr(value, "__dlpack__"):
        return value
    info = describe(value)
    return value if info.ordinal == _devices.HOST else _HostCopy(value, info)


def _export_numpy(array: Any, name: str) -> tuple[object, ...]:
    dtype = _DTYPES.get(array.dtype.name, "") if array.dtype.isnative else ""
    if not dtype and array.dtype.name == "float4_e2m1fn":
        raise TypeError(
            f"argument '{name}' gives each e2m1 a byte, but must pack two, the even one low; "
            f"view those bytes as {_NUMPY_PAIRS}"
        )
    if not dtype and array.dtype == _NUMPY_PAIRS:
        dtype = "e2m1x2"
    size = array.itemsize if dtype else 1
    if any(s % size and n > 1 for n, s in zip(array.shape, array.strides, strict=True)):
        raise ValueError(
            f"argument '{name}' has the byte strides {array.strides}, "
            f"but they must be multiples of its element size, {size}"
        )
    strides = [stride // size for stride in array.strides]
    return dtype, array.ctypes.data, not array.flags.writeable, array.shape, strides


def _get_capsule(tensor: Any, **options: int) -> object:
    """Only a capsule of DLPack 1 says whether it may be written. Older libraries make none."""
    try:
        return tensor.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:
        return tensor.__dlpack__(**options)


def _get_current_stream(tensor: Any, ordinal: int) -> int | None:
    """None if its library does not tell, as JAX does not."""
    if is_from(tensor, "torch", "Tensor"):
        return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)
    if is_from(tensor, "cupy", "ndarray"):
        with tensor.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return None


def _export_dlpack(tensor: Any, waiting_stream: int) -> tuple[object, int | None]:
    kind, ordinal = tensor.__dlpack_device__()
    if is_from(tensor, "torch", "Tensor"):
        if tensor.is_neg():
            raise BufferError("it has PyTorch's negation bit; call resolve_neg() on it")
        tensor = tensor.detach()
    if kind not in _DLPACK_GPUS:
        return _get_capsule(tensor), None
    if (current := _get_current_stream(tensor, ordinal)) is not None:
        # The launcher orders it, both before the launch and after.
        return _get_capsule(tensor, stream=_DLPACK_NO_WAIT), current
    capsule = _get_capsule(tensor, stream=waiting_stream)
    if (kept := _kept.get()) is None:
        return capsule, None
    kept.append((tensor, capsule))
    return capsule, waiting_stream


def export(value: Any, name: str, waiting_stream: int) -> object:
    """Puts an argument in a form that the launcher reads.

    That is a Python number, `(capsule, stream)`, or `(dtype, address, read_only, shape, strides)`.
    A library whose `stream` is None has made `waiting_stream` wait for the tensor.
    """
    if is_from(value, "numpy", "ndarray"):
        return _export_numpy(value, name)
    if isinstance(value, _HostCopy):
        return value.exported
    if hasattr(value, "__dlpack__"):
        try:
            return _export_dlpack(value, waiting_stream)
        except (BufferError, RuntimeError, ValueError) as error:
            raise ValueError(f"argument '{name}' cannot be shared by DLPack: {error}") from None
    if hasattr(value, "__index__"):
        return operator.index(value)
    if hasattr(value, "__float__"):
        return float(value)
    raise TypeError(
        f"argument '{name}' is of type {type(value).__name__}, but must be a tensor or a number"
        + "; convert it with numpy.array or torch.tensor" * isinstance(value, list | tuple)
    )
