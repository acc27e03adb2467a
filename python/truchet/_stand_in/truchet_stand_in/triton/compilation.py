"""Stops Triton's compiler at the PTX, with the user's lines in it and in a cache of its own."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import triton
from triton import knobs
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime import cache
from triton.runtime.jit import JITCallable

from .. import caches, driver
from ..patching import wrap


class _Definition(NamedTuple):
    file: str
    first_line: int
    lines: list[str]


_definitions: dict[str, _Definition] = {}
"""Where the program last defined a function of each text."""


def adapt() -> None:
    os.environ["TRITON_LIBCUDA_PATH"] = str(driver.FOLDER)
    _pin(knobs.cache, "dir", str(caches.get_folder("triton")))
    _pin(knobs.cache, "manager_class", None)
    _pin(knobs.compilation, "disable_line_info", False)
    CUDABackend.make_cubin = lambda backend, ptx, *options: ptx.encode()
    cache.triton_key = _identify_triton
    wrap(JITCallable, "__init__")(_define)
    _add_file_to_cache_key()


def _pin(group: object, knob: str, value: object) -> None:
    """Sets a knob so that neither the environment nor the program can change it."""
    setattr(type(group), knob, property(lambda _: value, lambda _, ignored: None))


@functools.cache
def _identify_triton() -> str:
    """Triton's own key reads its whole compiler, which takes longer than a small test."""
    package = Path(triton.__file__).parent
    files = sorted([*package.rglob("*.py"), *package.glob("_C/*.so")])
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def _define(original: Callable[..., None], jitted: JITCallable, function: object) -> None:
    """`torch.compile` copies a kernel's text to a file of its own. The copy takes the old lines."""
    original(jitted, function)
    code, text = jitted.fn.__code__, jitted.src.strip()
    definition = _Definition(code.co_filename, jitted.starting_line_number, jitted.raw_src)
    if not jitted.__module__.startswith("torch._inductor.runtime.compile_tasks."):
        _definitions[text] = definition
    elif text in _definitions:
        definition = _definitions[text]
        jitted.fn.__code__ = code.replace(co_filename=definition.file)
        jitted.starting_line_number, jitted.raw_src = definition.first_line, definition.lines
    jitted.truchet_file = definition.file


def _add_file_to_cache_key() -> None:
    """Otherwise a kernel that moved would be reported at its old place."""
    get_key = JITCallable.cache_key.fget

    def get_key_with_place(jitted: JITCallable) -> str:
        # Triton's own functions were defined before this hook ran.
        place = getattr(jitted, "truchet_file", ""), len(jitted.raw_src)
        return hashlib.sha256(f"{get_key(jitted)} {place}".encode()).hexdigest()

    JITCallable.cache_key = property(get_key_with_place)
