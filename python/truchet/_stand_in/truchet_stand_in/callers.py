"""Finds the line of the user's program that led to a call."""

import sys
import traceback
from types import CodeType, FrameType
from typing import NamedTuple

_LIBRARIES = {__package__, "cutlass", "torch", "triton", *sys.stdlib_module_names}


class Line(NamedTuple):
    file: str = ""
    number: int = 0


def _is_users(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    is_generated = frame.f_code.co_filename.startswith("<") and module != "__main__"
    return not is_generated and module.partition(".")[0] not in _LIBRARIES


def find_user_line(outside: CodeType | None = None) -> Line:
    """The innermost caller outside the libraries, and outside that code if it is running.

    Autograd's own thread may have none.
    """
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    start = next((index for index, frame in enumerate(frames) if frame.f_code is outside), 0)
    for frame in filter(_is_users, frames[start:]):
        return Line(frame.f_code.co_filename, frame.f_lineno)
    return Line()
