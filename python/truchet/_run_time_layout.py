"""What `Layout(shape, stride)` gives if a kernel's run-time scalars are among its numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from truchet._native.layout import Layout


class Leaf(NamedTuple):
    """An innermost mode. Each number is an integer or a run-time scalar."""

    extent: Any
    stride: Any


def _freeze(tree: Any) -> Any:
    return tuple(map(_freeze, tree)) if isinstance(tree, tuple | list) else tree


def _outline(tree: Any, stand_in: int) -> Any:
    """The same nesting, with `stand_in` for each run-time scalar."""
    if isinstance(tree, tuple):
        return tuple(_outline(part, stand_in) for part in tree)
    return stand_in if hasattr(tree, "_handle") else tree


def _spell(tree: Any) -> str:
    if isinstance(tree, tuple):
        return f"({','.join(map(_spell, tree))})"
    return "?" if hasattr(tree, "_handle") else str(tree)


def _flatten(tree: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [number for part in tree for number in _flatten(part)]
    return [tree]


def get_leaves(layout: Layout | RunTimeLayout) -> list[Leaf]:
    """Fastest first."""
    return list(map(Leaf, _flatten(layout.shape), _flatten(layout.stride)))


@dataclass(frozen=True, eq=False, repr=False)
class RunTimeLayout:
    """It can be evaluated, joined and measured, and a global view can be composed with it."""

    shape: Any
    stride: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _freeze(self.shape))
        object.__setattr__(self, "stride", _freeze(self.stride))
        # The static numbers and the nesting obey the rules of any layout.
        Layout(_outline(self.shape, 1), _outline(self.stride, 0))

    def __repr__(self) -> str:
        return f"{_spell(self.shape)}:{_spell(self.stride)}"

    @property
    def modes(self) -> tuple[Layout, ...]:
        if not isinstance(self.shape, tuple):
            return (Layout(self.shape, self.stride),)
        return tuple(map(Layout, self.shape, self.stride))

    def __call__(self, *coordinate: Any) -> Any:
        """The offset of an index or a coordinate, whose numbers may be scalars or tiles."""
        place = coordinate[0] if len(coordinate) == 1 else coordinate
        return _evaluate(self, place)


def _evaluate(layout: Layout | RunTimeLayout, place: Any) -> Any:
    if isinstance(place, tuple | list):
        if not isinstance(layout.shape, tuple) or len(place) != len(layout.shape):
            raise IndexError(f"a coordinate of {len(place)} does not fit the layout {layout}")
        return sum(map(_evaluate, layout.modes, place))
    *inner, last = get_leaves(layout) or [Leaf(1, 0)]
    offset = 0
    for leaf in inner:
        place, digit = divmod(place, leaf.extent)
        offset += digit * leaf.stride
    return offset + place * last.stride
