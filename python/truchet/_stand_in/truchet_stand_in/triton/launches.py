"""Gives findings the names of a Triton kernel's arguments, and the line that launched it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from triton.backends.nvidia.driver import CudaLauncher
from triton.compiler import CompiledKernel
from triton.runtime import KernelInterface

from .. import driver
from ..callers import find_user_line
from ..patching import wrap

_SCRATCH_PARAMETERS = ["global scratch", "profile scratch"]
_DESCRIPTOR = re.compile(r"tensordesc\w*<\w+\[(?P<block>[^]]*)\]")
_SUBSCRIPTED_KERNEL = KernelInterface()[()].__code__
"""What `kernel[grid](...)` calls. A project's own autotuner may run within it."""
_is_skipping = ContextVar("is_skipping", default=False)


def adapt() -> None:
    wrap(CompiledKernel, "_init_handles")(_load)
    wrap(CudaLauncher, "__call__")(_launch)


@contextmanager
def skip() -> Iterator[None]:
    """Kernels are still compiled and loaded in this block, but they are not launched."""
    token = _is_skipping.set(True)
    try:
        yield
    finally:
        _is_skipping.reset(token)


def _list_parameters(name: str, kind: object, has_tensor_maps: bool) -> Iterator[str]:
    """The PTX's parameters for one argument of the kernel."""
    if isinstance(kind, tuple):
        for index, item in enumerate(kind):
            yield from _list_parameters(f"{name}[{index}]", item, has_tensor_maps)
    elif descriptor := _DESCRIPTOR.match(str(kind)):
        axes = range(len(descriptor["block"].split(",")))
        geometry = [f"{name}.{field}[{axis}]" for field in ("shape", "strides") for axis in axes]
        yield name
        if not has_tensor_maps:
            yield from [*geometry, f"{name}.padding"]
        yield from geometry
    elif kind != "constexpr":
        yield name


def _describe(kernel: CompiledKernel) -> str:
    """The settings that tell one compilation of a kernel from another."""
    settings = {
        kernel.src.fn.arg_names[path[0]]: value
        for path, value in getattr(kernel.src, "constants", {}).items()
        if len(path) == 1 and isinstance(value, int | float | str)
    }
    settings |= {name: getattr(kernel.metadata, name) for name in ("num_warps", "num_stages")}
    listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    return f"'{kernel.name}' is launched here, with {listed}"


def _load(original: Callable[[CompiledKernel], None], kernel: CompiledKernel) -> None:
    if kernel.module is not None:
        return
    original(kernel)
    has_tensor_maps = bool(getattr(kernel.metadata, "tensordesc_meta", None))
    names = [
        parameter
        for name, kind in kernel.src.signature.items()
        for parameter in _list_parameters(str(name), kind, has_tensor_maps)
    ]
    driver.name_parameters(kernel.function, names + _SCRATCH_PARAMETERS)
    kernel.run.truchet_description = _describe(kernel)
    kernel.run.truchet_descriptors = {
        index - len(kernel.src.signature): str(name)
        for index, (name, kind) in enumerate(kernel.src.signature.items())
        if _DESCRIPTOR.match(str(kind))
    }


def _launch(original: Callable[..., None], launcher: CudaLauncher, *arguments: object) -> None:
    """The kernel's own arguments come last."""
    if _is_skipping.get():
        return
    for index_from_end, name in launcher.truchet_descriptors.items():
        storage = arguments[index_from_end].base.untyped_storage()
        driver.label_tensor(name, storage.data_ptr(), storage.nbytes())
    line = find_user_line(outside=_SUBSCRIPTED_KERNEL)
    driver.note_launch(launcher.truchet_description, *line)
    original(launcher, *arguments)
