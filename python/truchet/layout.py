"""CuTe's layout algebra, computed by the library that the compiler itself uses.

>>> a = Layout.parse("(4,4):(4,1)")
>>> a(1, 2)
6
>>> print(composition(a, Layout(8, 2)))
(2,4):(8,1)

A by-mode tiler is a tuple of layouts. Malformed layouts, and operands for which an operation's law
cannot hold, raise ValueError. A coordinate outside the shape raises IndexError.

In a kernel, extents and strides may be run-time scalars. Such a layout can be evaluated, measured,
joined by `make_layout` and given to a global view's `compose`. The rest of the algebra is static.
"""

import math as _math
import operator as _operator
from collections.abc import Sequence as _Sequence
from typing import Any as _Any
from typing import NamedTuple as _NamedTuple
from typing import SupportsIndex as _SupportsIndex

from truchet._native import layout as _native
from truchet._native.layout import (
    Layout,
    Swizzle,
    coalesce,
    complement,
    composition,
    left_inverse,
    logical_divide,
    logical_product,
    right_inverse,
    zipped_divide,
)
from truchet._run_time_layout import RunTimeLayout as _RunTimeLayout
from truchet._run_time_layout import get_leaves as _get_leaves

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
    "make_layout_tv",
    "right_inverse",
    "row_major",
    "size",
    "zipped_divide",
]


def size(a: Layout) -> int:
    """The number of coordinates."""
    if isinstance(a, _RunTimeLayout):
        return _math.prod(leaf.extent for leaf in _get_leaves(a))
    return _native.size(a)


def cosize(a: Layout) -> int:
    """The largest offset, plus one."""
    if isinstance(a, _RunTimeLayout):
        return 1 + sum((leaf.extent - 1) * abs(leaf.stride) for leaf in _get_leaves(a))
    return _native.cosize(a)


def make_layout(*modes: Layout) -> Layout:
    """The layout with these top-level modes, such as the threads and the values of a tile.

    >>> threads, values = Layout(32, 4), Layout((4, 2), (1, 128))
    >>> print(make_layout(threads, values))
    (32,(4,2)):(4,(1,128))
    """
    for mode in modes:
        if not isinstance(mode, Layout | _RunTimeLayout):
            raise TypeError(
                f"make_layout joins layouts, not {mode!r}; Layout(shape, stride) makes one"
            )
    return Layout([mode.shape for mode in modes], [mode.stride for mode in modes])


def row_major(*extents: _SupportsIndex) -> Layout:
    """The layout without gaps whose last mode is the fastest.

    >>> print(row_major(2, 8, 64))
    (2,8,64):(512,64,1)
    """
    shape: list[_Any] = [n if hasattr(n, "_handle") else _operator.index(n) for n in extents]
    return Layout(shape, [_math.prod(shape[mode + 1 :]) for mode in range(len(shape))])


class _ThreadValueLayout(_NamedTuple):
    """A block of a tile, and the layout from (thread, value) to an index into it."""

    shape: tuple[int, ...]
    layout: Layout

    def _repeat(self, shape: _Sequence[int]) -> Layout:
        """For a tile of whole blocks. Each thread has the same place in all of them."""
        if len(shape) != len(self.shape) or any(map(_operator.mod, shape, self.shape)):
            raise ValueError(
                f"a tile of shape {list(shape)} is not made of whole blocks of {list(self.shape)}, "
                "which these threads and values cover"
            )
        steps = [_math.prod(shape[:axis]) for axis in range(len(shape))]
        threads, values = composition(Layout(self.shape, steps), self.layout).modes
        blocks = Layout(
            list(map(_operator.floordiv, shape, self.shape)),
            list(map(_operator.mul, steps, self.shape)),
        )
        return make_layout(coalesce(threads), coalesce(make_layout(values, blocks)))


def make_layout_tv(thread_layout: Layout, value_layout: Layout) -> _ThreadValueLayout:
    """Gives each thread of a grid a block of neighbouring values, as CuTe's function does.

    Both layouts have a mode for each axis of the tile. They number the threads and each thread's
    values. The result is the pair of the shape that they cover and the thread-value layout.
    `with_layout` and `tr.load` take the pair, and repeat it over a larger tile.

    >>> shape, layout = make_layout_tv(row_major(4, 8), row_major(1, 4))
    >>> print(shape, layout)
    (4, 32) ((8,4),4):((16,1),4)
    """
    for layout in thread_layout, value_layout:
        if not isinstance(layout, Layout):
            raise TypeError(f"make_layout_tv takes static layouts, not {layout!r}")
        if size(right_inverse(layout)) != size(layout):
            raise ValueError(f"{layout} must give each number below {size(layout)} once")
    grid, block = ([size(mode) for mode in it.modes] for it in (thread_layout, value_layout))
    if len(grid) != len(block):
        raise ValueError(f"{thread_layout} and {value_layout} must have as many modes")
    shape = tuple(map(_operator.mul, grid, block))
    steps = [_math.prod(shape[:axis]) for axis in range(len(shape))]
    threads = Layout(grid, list(map(_operator.mul, steps, block)))
    return _ThreadValueLayout(
        shape,
        make_layout(
            coalesce(composition(threads, right_inverse(thread_layout))),
            coalesce(composition(Layout(block, steps), right_inverse(value_layout))),
        ),
    )
