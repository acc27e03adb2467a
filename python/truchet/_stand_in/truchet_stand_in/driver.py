"""What the stand-in for libcuda offers beyond CUDA. See include/truchet/Cuda/Extensions.h."""

import ctypes
import json
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple, TypedDict

library = ctypes.CDLL("libcuda.so.1")
library.cuTruchetTakeFindings.restype = c_char_p

FOLDER = Path(os.environ["TRUCHET_STAND_IN"])
"""Private to this run of the command, and removed after it. It holds the two libraries."""

DEFINED, UNWRITTEN = 0, 1
"""The values of a byte's tag."""

_TENSOR_LABEL = 0


class HostView(NamedTuple):
    """Where the host finds some bytes of device memory."""

    data: int
    tags: int | None
    """The address of one tag for each byte, or None if all count as defined."""


class Finding(TypedDict):
    kind: str
    severity: str
    text: str
    """As the command prints it."""


def get_host_view(address: int, size: int) -> HostView:
    data, tags = c_void_p(), c_void_p()
    if library.cuTruchetMemGetHostView(byref(data), byref(tags), c_uint64(address), c_size_t(size)):
        raise ValueError(f"{size} bytes at {address:#x} are not in one allocation of the device")
    return HostView(data.value or 0, tags.value)


def name_parameters(function: int, names: Sequence[str]) -> None:
    """Names a CUfunction's or CUkernel's parameters, in the PTX's order, for all its launches."""
    array = (c_char_p * len(names))(*(name.encode() for name in names))
    if library.cuTruchetFuncNameParameters(c_void_p(function), array, len(names)):
        raise ValueError(f"{function:#x} is not a kernel")


def label_tensor(name: str, address: int, size: int) -> None:
    """Names some bytes of device memory in the findings of this thread's next launch."""
    library.cuTruchetLabelLaunch(_TENSOR_LABEL, name.encode(), c_uint64(address), c_uint64(size))


def note_launch(message: str, file: str, line: int) -> None:
    """Adds a note to each finding of this thread's next launch."""
    library.cuTruchetNoteLaunch(message.encode(), os.fsencode(file), line)


def report(kind: str, message: str, cure: str = "", file: str = "", line: int = 0) -> None:
    """Adds an error of a kind, such as "uninitialized", to the command's findings."""
    texts = (os.fsencode(text) for text in (kind, message, cure, file))
    if library.cuTruchetReport(*texts, line):
        raise ValueError(f"there is no kind of finding '{kind}'")


def report_not_judged(message: str, cure: str = "", file: str = "", line: int = 0) -> None:
    """Makes the command's status 3, unless it has an error."""
    report("not-modelled", message, cure, file, line)


def take_findings() -> list[Finding]:
    """This process's findings since the last call, less those that are suppressed."""
    findings: list[Finding] = json.loads(library.cuTruchetTakeFindings())
    return findings
