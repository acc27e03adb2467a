"""Launches a probe through the runtime's table of driver calls, which both devices fill."""

import ctypes
from ctypes import addressof, c_uint32, c_uint64

from truchet import CheckError
from truchet._native.runtime import Device

from probing.probe import HEADER, MAP_TYPES, SHARED_BYTES, Fault

_CLUSTER_DIMENSION = 4  # CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("stream", c_uint64),
        ("attributes", c_uint64),
        ("attribute_count", c_uint32),
    )


def open_gpu():
    return Device.get_gpu(0)


def open_emulator():
    return Device("sm_90a", 0, False, False, False, 0)


def _call(device, name, *arguments):
    device.call_driver(name, [a if isinstance(a, int) else addressof(a) for a in arguments])


def _create(device, name, *arguments):
    """Makes a call whose first argument receives a handle or an address."""
    result = c_uint64()
    _call(device, name, result, *arguments)
    return result.value


def _upload(device, data):
    address = _create(device, "cuMemAlloc", max(len(data), 16))
    if data:
        _call(device, "cuMemcpyHtoD", address, ctypes.create_string_buffer(data), len(data))
    return address


def _encode(device, destination, recipe, address):
    _call(
        device,
        "cuTensorMapEncodeTiled",
        destination,
        list(MAP_TYPES).index(recipe.type),
        len(recipe.box),
        address,
        (c_uint64 * 5)(*recipe.extents),
        (c_uint64 * 5)(*recipe.get_strides()),
        (c_uint32 * 5)(*recipe.box),
        (c_uint32 * 5)(*(recipe.steps or [1] * 5)),
        0,
        (0, 32, 64, 128).index(recipe.swizzle),
        0,
        int(recipe.fills_nan),
    )


def _launch(device, probe):
    text = ctypes.create_string_buffer((HEADER + probe.get_entry("probe")).encode())
    module = _create(device, "cuModuleLoadDataEx", text, 0, 0, 0)
    function = _create(device, "cuModuleGetFunction", module, ctypes.create_string_buffer(b"probe"))
    source, result = c_uint64(_upload(device, probe.input)), c_uint64(_upload(device, probe.output))
    storage = ctypes.create_string_buffer(256)
    tensor_map = addressof(storage) + -addressof(storage) % 128
    if probe.map:
        _encode(device, tensor_map, probe.map, (result if probe.map.is_output else source).value)

    cluster = (c_uint32 * 18)(_CLUSTER_DIMENSION, 0, probe.ctas, 1, 1)
    shape = (probe.ctas, 1, 1), (probe.threads, 1, 1), SHARED_BYTES
    config = _LaunchConfig(*shape, 0, addressof(cluster), int(probe.ctas > 1))
    parameters = (c_uint64 * 3)(tensor_map, addressof(source), addressof(result))
    _call(device, "cuLaunchKernelEx", config, function, parameters, 0)
    _call(device, "cuCtxSynchronize")

    output = ctypes.create_string_buffer(len(probe.output))
    _call(device, "cuMemcpyDtoH", output, result.value, len(output))
    _call(device, "cuMemFree", source.value)
    _call(device, "cuMemFree", result.value)
    _call(device, "cuModuleUnload", module)
    return output.raw


def run(device, probe):
    """The bytes of the output, or a Fault."""
    try:
        return _launch(device, probe)
    except NotImplementedError as error:
        return Fault(str(error).partition("\n")[0], is_reported=True, is_judged=False)
    except (CheckError, RuntimeError) as error:
        return Fault(str(error).partition("\n")[0], is_reported=True)
