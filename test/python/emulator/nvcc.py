"""Compiles the CUDA C++ in Inputs, keeping the results between runs."""

import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from filelock import FileLock

INPUTS = Path(__file__).parent / "Inputs"
_CACHE = Path.home() / ".cache/truchet-tests/nvcc"


@functools.cache
def _find_nvcc():
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    homes.append(sysconfig.get_path("purelib") + "/nvidia/cu13")
    program = shutil.which("nvcc", path=os.pathsep.join(f"{home}/bin" for home in homes if home))
    assert program, "nvcc is missing: install requirements-toolkit.txt"
    return program, subprocess.check_output([program, "--version"])


def get_command(*options):
    return [_find_nvcc()[0], "-std=c++17", "--allow-unsupported-compiler", *map(str, options)]


def get_cutlass_include():
    return Path(importlib.util.find_spec("cutlass_library").origin).parent / "source/include"


def build(name, suffix, *options):
    """Runs nvcc on a file of Inputs or at an absolute path. Returns the path of what it wrote."""
    _, version = _find_nvcc()
    # Line information holds the absolute path, so two checkouts must not share a result.
    program, *words = get_command(*options, (INPUTS / name).resolve())
    text = (INPUTS / name).read_bytes()
    headers = [
        path.read_bytes() for path in sorted(INPUTS.glob("*.cuh")) if path.name.encode() in text
    ]
    key = hashlib.sha256(repr((version, words, text, headers)).encode()).hexdigest()[:16]
    result = _CACHE / f"{Path(name).stem}-{key}{suffix}"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(result.with_suffix(".lock")):
        if not result.exists():
            partial = result.with_name("partial-" + result.name)
            run = subprocess.run([program, *words, "-o", partial], capture_output=True, text=True)
            assert run.returncode == 0, run.stdout + run.stderr
            partial.rename(result)
    return result


def build_ptx(name, *options):
    return build(name, ".ptx", "-ptx", "-arch=sm_90a", *options)


def build_cutlass(name, arch):
    """Makes an object file that holds the PTX as text."""
    virtual = arch.replace("sm_", "compute_")
    return build(
        name,
        ".o",
        *("-c", "-O3", "-DNDEBUG", "-lineinfo", "--expt-relaxed-constexpr", "--no-compress"),
        *("-Xcompiler=-fPIC", f"-gencode=arch={virtual},code={virtual}"),
        f"-I{get_cutlass_include()}",
    )


def extract_ptx(path):
    """Writes the PTX of an object file beside it, and returns that path."""
    image = path.read_bytes()
    start = image.index(b".version")
    result = path.with_suffix(".ptx")
    result.write_bytes(image[start : image.index(b"\0", start)])
    return result


def find_line(name, mark):
    """The number of the line whose comment has the word `mark`."""
    lines = enumerate((INPUTS / name).read_text().splitlines(), 1)
    (number,) = (n for n, line in lines if mark in line.partition(" // ")[2].split())
    return number
