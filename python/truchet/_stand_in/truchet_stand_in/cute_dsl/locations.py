"""Gives inline PTX the line that wrote it. With no `loc`, it gets that of the host function."""

from collections.abc import Callable

from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from ..callers import find_user_line
from ..patching import wrap


def adapt() -> None:
    wrap(llvm, "inline_asm")(_build_inline_asm)


def _build_inline_asm(
    original: Callable[..., object], /, *args: object, loc: object = None, **kwargs: object
) -> object:
    if loc is None:
        line = find_user_line()
        loc = ir.Location.file(line.file, line.number, 0)
    return original(*args, loc=loc, **kwargs)
