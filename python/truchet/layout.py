"""CuTe's layout algebra, computed by the library that the compiler itself uses.

>>> a = Layout.parse("(4,4):(4,1)")
>>> a(1, 2)
6
>>> print(composition(a, Layout(8, 2)))
(2,4):(8,1)

A by-mode tiler is a tuple of layouts. Malformed layouts, and operands for which an operation's law
cannot hold, raise ValueError. A coordinate outside the shape raises IndexError.
"""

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
    "right_inverse",
    "size",
    "zipped_divide",
]
