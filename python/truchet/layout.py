"""CuTe's layout algebra, computed by the library that the compiler itself uses.

>>> a = Layout.parse("(4,4):(4,1)")
>>> a(1, 2)
6
>>> print(composition(a, Layout(8, 2)))
(2,4):(8,1)

A by-mode tiler is a tuple of layouts. Malformed layouts, and operands for which an operation's law
cannot hold, raise ValueError. A coordinate outside the shape raises IndexError.
"""

import math as _math
import operator as _operator
from typing import SupportsIndex as _SupportsIndex

from truchet._native.layout import (
    Layout,
    Swizzle,
    coalesce,
    complement,
    composition,
    cosize,
    left_inverse,
    logical_divide,
    logical_product,
    right_inverse,
    size,
    zipped_divide,
)

__all__ = [
    "Layout",
    "Swizzle",
    "coalesce",
    "complement",
    "composition",
    "cosize",
    "left_inverse",
    "logical_divide",
    "logical_product",
    "make_layout",
    "right_inverse",
    "row_major",
    "size",
    "zipped_divide",
]


def make_layout(*modes: Layout) -> Layout:
    """The layout with these top-level modes, such as the threads and the values of a tile.

    >>> threads, values = Layout(32, 4), Layout((4, 2), (1, 128))
    >>> print(make_layout(threads, values))
    (32,(4,2)):(4,(1,128))
    """
    for mode in modes:
        if not isinstance(mode, Layout):
            raise TypeError(
                f"make_layout joins layouts, not {mode!r}; Layout(shape, stride) makes one"
            )
    return Layout([mode.shape for mode in modes], [mode.stride for mode in modes])


def row_major(*extents: _SupportsIndex) -> Layout:
    """The layout without gaps whose last mode is the fastest.

    >>> print(row_major(2, 8, 64))
    (2,8,64):(512,64,1)
    """
    shape = [_operator.index(extent) for extent in extents]
    return Layout(shape, [_math.prod(shape[mode + 1 :]) for mode in range(len(shape))])
