"""Kernels that NVRTC compiles to cubins, with one fault each. A comment marks the line to blame."""

import ctypes
import os

import numpy as np
import pytest
from cuda.bindings import driver, nvrtc, runtime
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
from cuda.core.utils import FileStreamProgramCache

pytestmark = pytest.mark.parametrize("faulty", [True, False], ids=["faulty", "mended"])

THREADS = 64
VALUES = np.arange(THREADS, dtype=np.float32)

REVERSE = """
template <bool faulty>
__global__ void reverse(float *values) {
  __shared__ float staged[64];
  staged[threadIdx.x] = values[threadIdx.x];  // race
  if (!faulty)
    __syncthreads();
  values[threadIdx.x] = staged[63 - threadIdx.x];  // race
}
"""

COUNT = """
extern "C" __global__ void count(int limit, float *numbers) {
  if (threadIdx.x < limit)
    numbers[threadIdx.x] = threadIdx.x;  // cached, bindings
}
"""


def call(function, *arguments):
    status, *results = function(*arguments)
    assert status == 0
    return results[0] if results else None


def download(address):
    values = np.empty_like(VALUES)
    call(driver.cuMemcpyDtoH, values, address, values.nbytes)
    return values


@pytest.fixture
def stream():
    device = Device()
    device.set_current()
    return device.create_stream()


def test_race(faulty, stream):
    name = f"reverse<{str(faulty).lower()}>"
    program = Program(REVERSE, "c++", ProgramOptions(arch=f"sm_{stream.device.arch}"))
    kernel = program.compile("cubin", name_expressions=[name]).get_kernel(name)
    values = stream.device.allocate(VALUES.nbytes, stream=stream)
    call(driver.cuMemcpyHtoD, values.handle, VALUES, VALUES.nbytes)
    launch(stream, LaunchConfig(grid=1, block=THREADS), kernel, values)
    stream.sync()
    assert faulty or np.array_equal(download(values.handle), VALUES[::-1])


def test_cached(faulty, stream):
    cache = FileStreamProgramCache(os.environ["PROGRAM_CACHE_DIR"])
    kernel = Program(COUNT, "c++").compile("cubin", cache=cache).get_kernel("count")
    numbers = stream.device.allocate(VALUES.nbytes, stream=stream)
    config = LaunchConfig(grid=1, block=2 * THREADS)
    launch(stream, config, kernel, np.int32(THREADS + faulty), numbers)
    stream.sync()
    assert faulty or np.array_equal(download(numbers.handle), VALUES)


def test_bindings(faulty):
    """The runtime's bindings hold a static runtime, which the emulator's must replace."""
    numbers = call(runtime.cudaMalloc, VALUES.nbytes)
    program = call(nvrtc.nvrtcCreateProgram, COUNT.encode(), b"count.cu", 0, [], [])
    call(nvrtc.nvrtcCompileProgram, program, 1, [b"--gpu-architecture=sm_90"])
    cubin = b" " * call(nvrtc.nvrtcGetCUBINSize, program)
    call(nvrtc.nvrtcGetCUBIN, program, cubin)
    kernel = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, cubin), b"count")
    arguments = (THREADS + faulty, numbers), (ctypes.c_int, ctypes.c_void_p)
    call(driver.cuLaunchKernel, kernel, 1, 1, 1, 2 * THREADS, 1, 1, 0, 0, arguments, 0)
    assert faulty or np.array_equal(download(numbers), VALUES)
    call(runtime.cudaFree, numbers)
