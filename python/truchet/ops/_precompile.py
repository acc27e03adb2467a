"""Compiles ahead what a range of sizes will need."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from truchet._kernel import compile_only

_Size = TypeVar("_Size")


def precompile(function: Callable[[_Size], object], sizes: Iterable[_Size]) -> None:
    """Calls `function(size)` for each size, and compiles its kernels instead of launching them.

    An op picks its kernel by its tensors' shapes, so a new size may cost a compilation. Afterwards,
    no call like those of `function` does. The results of ops within `function` are unspecified.

    Args:
        function: Calls ops or kernels, as in `lambda m: ops.matmul(x[:m], w.T)`.
        sizes: Its arguments, such as `range(1, 4097)`.
    """
    if not callable(function):
        raise TypeError(f"argument 'function' is {function!r}, but must be a function of a size")
    if not isinstance(sizes, Iterable):
        raise TypeError(f"argument 'sizes' is {sizes!r}, but must be a range or another iterable")
    with compile_only():
        for size in sizes:
            function(size)
