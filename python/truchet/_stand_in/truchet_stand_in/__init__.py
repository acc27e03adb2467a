"""Adapts Python's GPU libraries to the emulator, inside a command that Truchet runs.

The command's Python may lack Truchet, so nothing here imports it. Every Python process of the
command loads this file, so a library's hook is imported only once that library is.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

HOOKS: dict[str, str] = {
    "cuda.bindings.cynvrtc": "cuda_python.nvrtc:adapt",
    "cuda.bindings.cyruntime": "cuda_python.runtime:adapt",
    "cuda.core": "cuda_python.nvrtc:adapt_cache",
    "cupy._environment": "cupy:configure",
    "cutlass._mlir._mlir_libs": "cute_dsl:configure",
    "cutlass.cute": "cute_dsl.compilation:adapt",
    "cutlass.utils.hardware_info": "cute_dsl.occupancy:adapt",
    "pytest": "pytest_plugin:register",
    "quack.autotuner": "cute_dsl.quack:adapt",
    "torch": "pytorch:adapt",
    "torch._inductor.compile_fx": "inductor:adapt_graphs",
    "torch._inductor.config": "inductor:adapt_config",
    "torch._inductor.runtime.benchmarking": "inductor:adapt_benchmarks",
    "torch._inductor.runtime.cache_dir_utils": "inductor:adapt_cache",
    "triton": "triton:adapt",
    "triton.runtime.interpreter": "triton:adapt_interpreter",
}
"""For a library's module, the `module:function` of this package to call with it once imported."""


class _HookedLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        assert spec.loader
        self._spec = spec
        self._loader = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        hook, function = HOOKS[self._spec.name].split(":")
        getattr(importlib.import_module(f"{__name__}.{hook}"), function)(module)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in HOOKS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._searching.remove(name)
        if spec and spec.loader:
            spec.loader = _HookedLoader(spec)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
