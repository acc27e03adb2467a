"""Makes NVRTC answer with PTX when it is asked for a cubin, with lines that the user can open."""

import hashlib
import json
import linecache
import os
import traceback
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p
from pathlib import Path
from types import ModuleType

from .. import caches, driver
from ..callers import Line
from ..patching import wrap
from . import exports

_CreateProgram = CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p, c_int, c_void_p, c_void_p)
_CompileProgram = CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_char_p))
_GetOutput = CFUNCTYPE(c_int, c_void_p, c_void_p)

_DEFAULT_NAME = "default_program"
_OPTIONS_WITH_LINES = {b"-lineinfo", b"--generate-line-info", b"-G", b"--device-debug"}
_OPTIONS_FOR_LINKING = {b"-dc", b"--device-c", b"-rdc=true", b"--relocatable-device-code=true"}

_is_for_linking: dict[int, bool] = {}
"""By each program's handle. The linker gets a true cubin, and what it makes is not judged."""


def adapt(cynvrtc: ModuleType) -> None:
    create = _CreateProgram(exports.get_address(cynvrtc, "nvrtcCreateProgram"))
    compile = _CompileProgram(exports.get_address(cynvrtc, "nvrtcCompileProgram"))

    def create_located(program: int, source: bytes | None, name: bytes | None, *rest: int) -> int:
        if source:
            source = _locate(os.fsdecode(source), os.fsdecode(name or _DEFAULT_NAME)) + source
        return int(create(program, source, name, *rest))

    def compile_with_lines(program: int, count: int, array: Sequence[bytes]) -> int:
        options = list(array[:count]) if array else []
        _is_for_linking[program] = not _OPTIONS_FOR_LINKING.isdisjoint(options)
        if _OPTIONS_WITH_LINES.isdisjoint(options):
            options.append(b"-lineinfo")
        return int(compile(program, len(options), (c_char_p * len(options))(*options)))

    exports.replace(cynvrtc, "nvrtcCreateProgram", _CreateProgram(create_located))
    exports.replace(cynvrtc, "nvrtcCompileProgram", _CompileProgram(compile_with_lines))
    _substitute(cynvrtc, "nvrtcGetCUBIN", "nvrtcGetPTX")
    _substitute(cynvrtc, "nvrtcGetCUBINSize", "nvrtcGetPTXSize")


def _substitute(cynvrtc: ModuleType, for_cubin: str, for_ptx: str) -> None:
    get_cubin = _GetOutput(exports.get_address(cynvrtc, for_cubin))
    get_ptx = _GetOutput(exports.get_address(cynvrtc, for_ptx))

    def get(program: int, result: int) -> int:
        return int((get_cubin if _is_for_linking.get(program) else get_ptx)(program, result))

    exports.replace(cynvrtc, for_cubin, _GetOutput(get))


def adapt_cache(core: ModuleType) -> None:
    """Keeps PTX out of the user's cache of cubins, and those cubins out of this run."""

    @wrap(core.utils.FileStreamProgramCache, "__init__")
    def open_privately(
        original: Callable[..., None], cache: object, path: object = None, **options: object
    ) -> None:
        original(cache, driver.FOLDER / "cuda-core" / _hash(str(path)), **options)


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _locate(source: str, name: str) -> bytes:
    """A `#line` directive for the source, which NVRTC knows only as a string and a name."""
    if os.path.isfile(name):
        return b""
    line = (name == _DEFAULT_NAME and _find_in_callers(source)) or _save(source, name)
    return os.fsencode(f"#line {line.number} {json.dumps(line.file, ensure_ascii=False)}\n")


def _find_in_callers(source: str) -> Line | None:
    """Where a string literal holds the source, letter for letter."""
    for frame, _ in traceback.walk_stack(None):
        file = frame.f_code.co_filename
        before, found, _ = "".join(linecache.getlines(file)).partition(source)
        if found:
            return Line(os.path.abspath(file), before.count("\n") + 1)
    return None


def _save(source: str, name: str) -> Line:
    file = caches.get_folder("nvrtc") / _hash(source) / (Path(name).name or _DEFAULT_NAME)
    try:
        file.parent.mkdir(exist_ok=True)
        if not file.exists():
            file.write_bytes(os.fsencode(source))
    except OSError:
        return Line(name, 1)
    return Line(str(file), 1)
