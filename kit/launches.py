"""Stands between the ops and their kernels, to note, vary or only compile each launch."""

import hashlib
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from unittest import mock

from truchet import Kernel, _devices
from truchet._native import runtime

_COMMENT_OR_LINE_NUMBER = re.compile(r"//.*|^\s*\.(loc|file)\b.*", re.MULTILINE)
_DEBUG_LABEL = re.compile(r"^\$L__(tmp|func_begin|func_end)\d+:", re.MULTILINE)
_DEBUG_SECTIONS = re.compile(r"^\s*\.section\s+\.debug.*", re.MULTILINE | re.DOTALL)

_hashes: dict[Hashable, str] = {}


def hash_ptx(ptx: str) -> str:
    """The same for two compilations that differ only in their sources' paths and lines."""
    for pattern in _DEBUG_SECTIONS, _COMMENT_OR_LINE_NUMBER, _DEBUG_LABEL:
        ptx = pattern.sub("", ptx)
    return hashlib.sha256(" ".join(ptx.split()).encode()).hexdigest()[:16]


def _hash_launch(kernel: Kernel, arguments: tuple[object, ...], keywords: dict[str, object]) -> str:
    """Compiles what the launch needs, which leaves it in the disk cache."""
    bound, constants = kernel._bind(arguments, keywords)
    ordinal, specs = kernel._get_launcher(constants).specify(bound)
    device = _devices.get_device(ordinal)
    key = kernel, runtime.freeze(constants), tuple(specs), device.arch, device.debug
    if key not in _hashes:
        # Only a checking emulator runs other code than a GPU would.
        if device.debug:
            ptx = kernel._compile_for(constants, specs, device).ptx
        else:
            # What the call leaves out has its default, where `compile` would take the example's.
            omitted = list(kernel._arguments.values())[len(arguments) :]
            defaults = {x.name: x.default for x in omitted}
            ptx = kernel.compile(*arguments, **defaults | keywords).ptx
        _hashes[key] = hash_ptx(ptx)
    return _hashes[key]


@contextmanager
def watch(*, launch: bool = True) -> Iterator[list[str]]:
    """Gives a list, to which each distinct compilation that is called adds "kernel:hash"."""
    call, seen = Kernel.__call__, list[str]()

    def note(kernel: Kernel, /, *arguments: object, **keywords: object) -> None:
        entry = f"{kernel.name}:{_hash_launch(kernel, arguments, keywords)}"
        if entry not in seen:
            seen.append(entry)
        if launch:
            call(kernel, *arguments, **keywords)

    with mock.patch.object(Kernel, "__call__", note):
        yield seen


@contextmanager
def vary(constants: Mapping[str, Mapping[str, object]]) -> Iterator[None]:
    """Replaces compile-time parameters of the kernels so named, each of which must be called."""
    call, unused = Kernel.__call__, set(constants)

    def replace(kernel: Kernel, /, *arguments: object, **keywords: object) -> None:
        unused.discard(kernel.name)
        call(kernel, *arguments, **{**keywords, **constants.get(kernel.name, {})})

    with mock.patch.object(Kernel, "__call__", replace):
        yield
    if unused:
        raise ValueError(f"the variant is of '{min(unused)}', which the case does not launch")
