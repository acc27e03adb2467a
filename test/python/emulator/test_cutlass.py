"""CUTLASS's GEMMs, known to work on hardware, launched by CUTLASS's own host code."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_uint64

import ml_dtypes
import numpy as np
import nvcc
import pytest
import truchet
from truchet._native.runtime import Device

pytestmark = pytest.mark.slow

CallDriver = ctypes.CFUNCTYPE(c_int, c_char_p, POINTER(c_uint64), c_int)
SOURCES = {"sm_90a": "cutlass_gemm.cu", "sm_100a": "cutlass_pair_gemm.cu"}


@functools.cache
def load(arch):
    gemm = nvcc.build_cutlass(SOURCES[arch], arch)
    # PyTorch may have brought the real libcudart into this process.
    options = ["-shared", "-cudart=none", "-nodlink", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic"]
    return ctypes.CDLL(nvcc.build("cudart.cpp", ".so", *options, gemm))


def multiply(arch, a, b, *, strict, sms=4, seed=0):
    library, device = load(arch), Device(arch, sms, True, strict, False, seed)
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
@pytest.mark.parametrize("arch", SOURCES)
def test_gemm_is_right_and_has_no_error(arch, m, n, k, seed):
    a, b = make_operands(m, n, k)
    expected = (a.astype(np.float32) @ b.astype(np.float32).T).astype(a.dtype)
    result = multiply(arch, a, b, strict=arch == "sm_90a", seed=seed)
    np.testing.assert_array_equal(result.view("u2"), expected.view("u2"))


def test_pair_gemm_has_the_known_warnings():
    with pytest.raises(truchet.CheckError) as caught:
        multiply("sm_100a", *make_operands(768, 1024, 64), strict=True)
    warnings = ["before_thread_sync", "after_thread_sync", "only .cta scope"]
    warnings += ["only relaxed synchronization", "overwrites the response", "when its CTA exits"]
    assert [each for each in warnings if each not in str(caught.value)] == []


def test_pair_gemm_uses_pairs_and_launch_control():
    ptx = nvcc.extract_ptx(nvcc.build_cutlass(SOURCES["sm_100a"], "sm_100a")).read_text()
    assert "tcgen05.mma.cta_group::2" in ptx
    assert "clusterlaunchcontrol.try_cancel" in ptx
