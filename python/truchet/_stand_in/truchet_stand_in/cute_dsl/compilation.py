"""Embeds PTX in CuTe DSL's host code, where it would embed a cubin.

The host code hands those bytes to `cudaLibraryLoadData`. So nothing else changes, whether it is
called through ctypes or TVM-FFI, or is exported and loaded again from a cache.
"""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from cutlass._mlir import ir
from cutlass._mlir.passmanager import PassManager
from cutlass.base_dsl.compiler import Compiler

from .. import driver
from ..patching import wrap
from . import locations, parameters

_BINARY = "kernels_binary"
_DEVICE_PIPELINE = "cute-to-nvvm{"
_DUMP_PATH = re.compile(r"dump-ptx-path='(.*?)'")
_TARGET = re.compile(r"cubin-chip=(\w+)")


def adapt(_: ModuleType) -> None:
    wrap(Compiler, "compile")(_compile)
    locations.adapt()
    parameters.adapt()


def _compile(
    original: Callable[..., ir.Module],
    compiler: Compiler,
    module: ir.Module,
    pipeline: str,
    *args: object,
    **kwargs: object,
) -> ir.Module:
    target = _TARGET.search(pipeline)
    # The user's own pipeline leaves a cubin, which is not judged.
    if _DEVICE_PIPELINE not in pipeline or not target:
        return original(compiler, module, pipeline, *args, **kwargs)

    with tempfile.TemporaryDirectory(dir=driver.FOLDER) as folder:
        users_dump = _DUMP_PATH.search(pipeline)
        stem = users_dump[1] if users_dump else f"{folder}/kernels"
        if not users_dump:
            pipeline = _add_option(pipeline, f"dump-ptx-path='{stem}'")
        lowering, assembling = _split(pipeline)
        # The given compiler may have a hook that expects the finished module.
        plain = Compiler(compiler.passmanager, compiler.execution_engine)
        module = original(plain, module, lowering, *args, **kwargs)
        names = parameters.read_names(module)
        module = original(compiler, module, assembling, *args, **kwargs)
        symbols = ir.SymbolTable(module.operation)
        if _BINARY in symbols:
            ptx = Path(f"{stem}.{target[1]}.ptx").read_text()
            _set_text(symbols[_BINARY], parameters.write_names(ptx, names))
    return module


def _split(pipeline: str) -> tuple[str, str]:
    """The passes that end in the LLVM dialect, and those that follow."""
    lowering = _add_option(pipeline, "llvm-only=true")
    first, every = (str(PassManager.parse(text)).removesuffix(")") for text in (lowering, pipeline))
    return lowering, f"builtin.module({every.removeprefix(first).lstrip(',')})"


def _add_option(pipeline: str, option: str) -> str:
    return pipeline.replace(_DEVICE_PIPELINE, f"{_DEVICE_PIPELINE}{option} ")


def _set_text(variable: ir.Operation, text: str) -> None:
    """`variable` is an `llvm.mlir.global`."""
    data = text.encode() + b"\0"
    with variable.context:
        variable.attributes["value"] = ir.StringAttr.get(data)
        array = ir.Type.parse(f"!llvm.array<{len(data)} x i8>")
        variable.attributes["global_type"] = ir.TypeAttr.get(array)
