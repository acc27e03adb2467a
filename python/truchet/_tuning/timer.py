"""Times launches with CUDA events, whichever library the tensors are from."""

import ctypes
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

from truchet import _arrays
from truchet._native import runtime

_LAUNCHES = 7
_FLUSH_BYTES = 256 << 20
"""Several times any L2. Writing it also keeps the GPU busy while the host prepares a launch."""


class _Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, name: str, *arguments: object) -> None:
        if status := self._library[name](*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(status, byref(text))
            raise RuntimeError(f"{name} failed: {text.value.decode() if text.value else status}")

    def defer(self, stack: ExitStack, name: str, *arguments: object) -> None:
        """Ignores the status, which after a fault would only hide the first error."""
        stack.callback(lambda: self._library[name](*arguments))


@contextmanager
def open_gpu_timer(
    ordinal: int, arguments: Sequence[object]
) -> Iterator[Callable[[object, Callable[[], None]], float]]:
    """Gives a timer for launches on the stream that `arguments` select."""
    tensor = next(argument for argument in arguments if hasattr(argument, "__dlpack__"))
    stream = c_void_p(runtime.get_stream(tensor))
    driver, device, context, flush = _Driver(), c_int(), c_void_p(), c_uint64()
    spans = [(c_void_p(), c_void_p()) for _ in range(_LAUNCHES)]

    def get_seconds(start: c_void_p, end: c_void_p) -> float:
        milliseconds = c_float()
        driver.call("cuEventSynchronize", end)
        driver.call("cuEventElapsedTime_v2", byref(milliseconds), start, end)
        return milliseconds.value / 1000

    def timer(config: object, launch: Callable[[], None]) -> float:
        # A launch that waited would put the host's time before its second event.
        with _arrays.defer_waits():
            for start, end in spans:
                driver.call("cuMemsetD32Async", flush, 0, c_size_t(_FLUSH_BYTES // 4), stream)
                driver.call("cuEventRecord", start, stream)
                launch()
                driver.call("cuEventRecord", end, stream)
            return statistics.median(get_seconds(*span) for span in spans)

    with ExitStack() as stack:
        driver.call("cuDeviceGet", byref(device), ordinal)
        driver.call("cuDevicePrimaryCtxRetain", byref(context), device)
        driver.defer(stack, "cuDevicePrimaryCtxRelease_v2", device)
        driver.call("cuCtxPushCurrent_v2", context)
        driver.defer(stack, "cuCtxPopCurrent_v2", byref(c_void_p()))
        driver.call("cuStreamIsCapturing", stream, byref(is_capturing := c_int()))
        if is_capturing:
            raise ValueError("tune cannot time a stream that is being captured; tune before that")
        driver.call("cuMemAlloc_v2", byref(flush), c_size_t(_FLUSH_BYTES))
        driver.defer(stack, "cuMemFree_v2", flush)
        for event in (event for span in spans for event in span):
            driver.call("cuEventCreate", byref(event), 0)
            driver.defer(stack, "cuEventDestroy_v2", event)
        yield timer
