"""Gives CuTe DSL a runtime library that calls the stand-in for libcudart.

The library in its wheel holds a static CUDA runtime. The wheel also has the same code as an
archive without that runtime, for programs that are compiled ahead of time. It is linked here.
"""

import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from types import ModuleType

from .. import caches, driver

_LIBRARY = "libcute_dsl_runtime.so"
_ARCHIVE = "libcuda_dialect_runtime_static.a"


def replace(compiler: ModuleType) -> None:
    """`compiler` is CuTe DSL's extension module."""
    archive = _find_archive(Path(str(compiler.__file__)))
    if not archive:
        message = f"this installation of CuTe DSL has no {_ARCHIVE}"
        driver.report_not_judged(message, "install the wheel nvidia-cutlass-dsl 4.9")
        return
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    library = caches.get_folder("cute-dsl") / digest / _LIBRARY
    if library.exists() or _link(archive, library):
        listed = os.environ.get("CUTE_DSL_LIBS", "").split(os.pathsep)
        others = [path for path in listed if path and Path(path).name != _LIBRARY]
        os.environ["CUTE_DSL_LIBS"] = os.pathsep.join([str(library), *others])


def _find_archive(compiler: Path) -> Path | None:
    """A wheel has a compiler, such as _cutlass_ir.cu12.*.so, and a folder for each toolkit."""
    toolkit = compiler.suffixes[0].lstrip(".")
    candidates = (folder / toolkit / "lib" / _ARCHIVE for folder in compiler.parents)
    return next(filter(Path.exists, candidates), None)


def _link(archive: Path, library: Path) -> bool:
    """CUDA's names stay undefined, since the stand-in is preloaded."""
    library.parent.mkdir(exist_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        output = Path(folder, _LIBRARY)
        inputs = ["-Wl,--whole-archive", str(archive), "-Wl,--no-whole-archive"]
        try:
            subprocess.run([*compiler, "-shared", "-o", output, *inputs], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            message = f"CuTe DSL's runtime library could not be linked: {error}"
            driver.report_not_judged(message, "install a C compiler, or name one in CC")
            return False
        output.replace(library)
    return True
