"""Launches a probe through the runtime's table of driver calls, which both devices fill."""

import ctypes
from collections.abc import Callable
from ctypes import addressof, c_char, c_uint32, c_uint64

from truchet import CheckError
from truchet._native.runtime import Device

from probing import chips
from probing.probe import MAP_TYPES, SHARED_BYTES, Answer, Fault, Probe, TensorMap

_CLUSTER_DIMENSION = 4  # CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
_PAGE_BYTES = 2 << 20
_MAP_BYTES = 128


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("stream", c_uint64),
        ("attributes", c_uint64),
        ("attribute_count", c_uint32),
    )


def open_gpu() -> Device:
    return Device.get_gpu(0)


def open_emulator(chip: chips.Chip) -> Device:
    return Device(chip.arch, 0, False, False, False, 0)


def get_version(device: Device) -> int:
    return _create(device, "cuDriverGetVersion")


def _call(device: Device, name: str, *arguments: "int | ctypes._CData") -> None:
    device.call_driver(name, [a if isinstance(a, int) else addressof(a) for a in arguments])


def _create(device: Device, name: str, *arguments: "int | ctypes._CData") -> int:
    """Makes a call whose first argument receives a handle or an address."""
    result = c_uint64()
    _call(device, name, result, *arguments)
    return result.value


class _Buffer:
    def __init__(self, device: Device, data: bytes, ends_page: bool = False) -> None:
        self.device = device
        self.size = len(data)
        lead = _PAGE_BYTES - len(data) if ends_page else 0
        self.allocation = _create(device, "cuMemAlloc", max(lead + len(data), 16))
        self.address = self.allocation + lead
        if data:
            source = ctypes.create_string_buffer(data)
            _call(device, "cuMemcpyHtoD", self.address, source, len(data))

    def read(self) -> bytes:
        data = ctypes.create_string_buffer(self.size)
        _call(self.device, "cuMemcpyDtoH", data, self.address, self.size)
        return data.raw

    def free(self) -> None:
        _call(self.device, "cuMemFree", self.allocation)


def _allocate_map() -> "ctypes.Array[c_uint64]":
    storage = (c_char * (2 * _MAP_BYTES))()
    return (c_uint64 * (_MAP_BYTES // 8)).from_buffer(storage, -addressof(storage) % _MAP_BYTES)


def _encode(device: Device, recipe: TensorMap, buffer: _Buffer) -> "ctypes.Array[c_uint64]":
    words = _allocate_map()
    _call(
        device,
        "cuTensorMapEncodeTiled",
        words,
        list(MAP_TYPES).index(recipe.type),
        len(recipe.box),
        buffer.address + recipe.offset,
        (c_uint64 * 5)(*recipe.extents),
        (c_uint64 * 5)(*(recipe.strides or recipe.get_strides())),
        (c_uint32 * 5)(*recipe.box),
        (c_uint32 * 5)(*(recipe.steps or [1] * 5)),
        (0, 16, 32).index(recipe.interleave),
        (0, 32, 64, 128).index(recipe.swizzle),
        (0, 64, 128, 256).index(recipe.promotion),
        int(recipe.fills_nan),
    )
    if recipe.clears_bit_85:
        words[1] &= ~(1 << 85 - 64)
    return words


def _read_encoding(device: Device, recipe: TensorMap, data: bytes) -> bytes:
    """A map's first word holds its address, which is made relative so that runs agree."""
    buffer = _Buffer(device, data)
    words = _encode(device, recipe, buffer)
    words[0] -= buffer.address
    buffer.free()
    return bytes(words)


def _launch(device: Device, probe: Probe, on_launch: Callable[[], None]) -> bytes:
    ptx = chips.find(device.arch).header + probe.get_entry("probe")
    text = ctypes.create_string_buffer(ptx.encode())
    module = _create(device, "cuModuleLoadDataEx", text, 0, 0, 0)
    function = _create(device, "cuModuleGetFunction", module, ctypes.create_string_buffer(b"probe"))
    recipe = probe.map
    ends_page = recipe is not None and recipe.ends_page
    source = _Buffer(device, probe.input, ends_page)
    result = _Buffer(device, probe.output, ends_page)
    tensor_map = _allocate_map()
    if recipe:
        tensor_map = _encode(device, recipe, result if recipe.is_output else source)

    cluster = (c_uint32 * 18)(_CLUSTER_DIMENSION, 0, probe.ctas, 1, 1)
    shape = (probe.ctas, 1, 1), (probe.threads, 1, 1), SHARED_BYTES
    config = _LaunchConfig(*shape, 0, addressof(cluster), int(probe.ctas > 1))
    arguments = tensor_map, c_uint64(source.address), c_uint64(result.address)
    parameters = (c_uint64 * 3)(*(addressof(argument) for argument in arguments))
    _call(device, "cuLaunchKernelEx", config, function, parameters, 0)
    on_launch()
    _call(device, "cuCtxSynchronize")

    output = result.read()
    source.free()
    result.free()
    _call(device, "cuModuleUnload", module)
    return output


def run(device: Device, probe: Probe, on_launch: Callable[[], None] = lambda: None) -> Answer:
    """The bytes of the output, or a Fault. `on_launch` is called before the wait for the kernel."""
    try:
        if probe.map and probe.only_encodes:
            return _read_encoding(device, probe.map, probe.input)
        return _launch(device, probe, on_launch)
    except NotImplementedError as error:
        return Fault(str(error).partition("\n")[0], is_reported=True, is_judged=False)
    except (CheckError, RuntimeError) as error:
        return Fault(str(error).partition("\n")[0], is_reported=True)
