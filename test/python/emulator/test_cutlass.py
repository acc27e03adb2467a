"""CUTLASS's Hopper GEMM, known to work on hardware, launched by CUTLASS's own host code."""

import ctypes
import importlib.util
from ctypes import POINTER, c_char_p, c_int, c_uint64
from pathlib import Path

import ml_dtypes
import numpy as np
import nvcc
import pytest
from truchet._native.runtime import Device

pytestmark = pytest.mark.slow

CallDriver = ctypes.CFUNCTYPE(c_int, c_char_p, POINTER(c_uint64), c_int)


@pytest.fixture(scope="module")
def library():
    package = Path(importlib.util.find_spec("cutlass_library").origin).parent
    gemm = nvcc.build(
        "cutlass_gemm.cu",
        ".o",
        *("-c", "-O3", "-DNDEBUG", "-lineinfo", "--expt-relaxed-constexpr", "--no-compress"),
        *("-Xcompiler=-fPIC", "-gencode=arch=compute_90a,code=compute_90a"),
        f"-I{package}/source/include",
    )
    # PyTorch may have brought the real libcudart into this process.
    options = ["-shared", "-cudart=none", "-nodlink", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic"]
    return ctypes.CDLL(nvcc.build("cudart.cpp", ".so", *options, gemm))


def multiply(library, a, b, *, sms=4, seed=0):
    device = Device("sm_90a", sms, True, True, False, seed)
    errors = []

    @CallDriver
    def call_driver(name, words, count):
        try:
            device.call_driver(name.decode(), words[:count])
        except Exception as error:
            errors.append(error)
        return len(errors)

    def allocate(array):
        address = c_uint64()
        device.call_driver("cuMemAlloc", [ctypes.addressof(address), array.nbytes])
        return address

    d = np.empty((len(a), len(b)), a.dtype)
    addresses = [allocate(array) for array in (a, b, d)]
    for array, address in zip((a, b), addresses, strict=False):
        device.call_driver("cuMemcpyHtoD", [address.value, array.ctypes.data, array.nbytes])
    status = library.attach(call_driver) or library.multiply(*addresses, *d.shape, a.shape[1], sms)
    if errors:
        raise errors[0]
    assert status == 0
    device.call_driver("cuMemcpyDtoH", [d.ctypes.data, addresses[2].value, d.nbytes])
    return d


def make_operands(m, n, k):
    """Small integers, whose products add up exactly."""
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, (rows, k)).astype(ml_dtypes.bfloat16) for rows in (m, n)]


@pytest.mark.parametrize(
    ("m", "n", "k", "seed"),
    [(256, 256, 64, 0), (768, 512, 576, 0), (768, 512, 576, 1), (300, 264, 328, 2)],
    ids=["one cluster", "several tiles a CTA", "another schedule", "ragged"],
)
def test_gemm_is_right_and_has_no_finding(library, m, n, k, seed):
    a, b = make_operands(m, n, k)
    expected = (a.astype(np.float32) @ b.astype(np.float32).T).astype(a.dtype)
    np.testing.assert_array_equal(
        multiply(library, a, b, seed=seed).view("u2"), expected.view("u2")
    )
