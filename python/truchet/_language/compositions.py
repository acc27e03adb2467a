"""Composes views with layouts, and reshapes them.

With static numbers, a layout is folded into the view's own. Otherwise the modes concerned become
one run of memory, over which `truchet.restride` lays new modes, and guards keep those within it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from truchet import layout as algebra
from truchet._language.context import compute, show, static_int
from truchet._language.dtypes import i32, i64
from truchet._language.extents import Group, are_equal, find_groups
from truchet._language.operators import binary, convert, select
from truchet._language.shapes import check_layout
from truchet._language.snapshot import same
from truchet._language.source import Refusal
from truchet._language.values import Int, Scalar, expand
from truchet._language.views import Tensor, integer, view_type
from truchet._run_time_layout import Leaf, RunTimeLayout, get_leaves
from truchet.layout import Layout

_MOST = i32._range[1]
_BEYOND_ANY_TENSOR = 2**48
"""Offsets are cut to this before they are added, so that their sum cannot wrap."""


def _is_static(extents: Sequence[object]) -> bool:
    """As the compiler sees it, to which zero is a run-time extent."""
    return all(isinstance(extent, int) and extent > 0 for extent in extents)


def _wide(number: Any) -> Any:
    return number if isinstance(number, int) else convert(number, i64)


def _wide_product(extents: Sequence[Int]) -> Any:
    return math.prod(map(_wide, extents))


def _clamped(extent: Int) -> Any:
    """A slice that ends before it starts is empty."""
    if isinstance(extent, Scalar) and extent._facts.low < 0:
        return binary("max", extent, 0)
    return extent


def _name(view: Tensor) -> str:
    return f"'{view._name}'" if view._name else repr(view)


def _guard(view: Tensor, condition: Any, message: str) -> Tensor:
    if isinstance(condition, bool):
        if not condition:
            raise Refusal(message)
        return view
    handle = compute("truchet.guard", view, condition, message=message)
    return view._view(handle, view.shape, view._edged)


def _guard_signs(view: Tensor, numbers: Sequence[Int], message: str) -> Tensor:
    for number in numbers:
        if not isinstance(number, Scalar) or number._facts.low < 0:
            view = _guard(view, number >= 0, message)
    return view


def _without_units(view: Tensor) -> Tensor:
    units = [mode for mode, extent in enumerate(view.shape) if same(extent, 1)]
    return view._slice([0] * len(view.shape), list(view.shape), units) if units else view


def _fold(view: Tensor, modes: range, layout: Layout) -> Tensor:
    """Composes static modes with a static layout."""
    bounds = None if len(modes) == len(view.shape) else [modes.start, modes.stop]
    handle = compute("truchet.compose", view, layout=layout, modes=bounds)
    shape, edged = list(view.shape), list(view._edged)
    shape[modes.start : modes.stop] = map(algebra.size, layout.modes)
    edged[modes.start : modes.stop] = [False] * len(layout.modes)
    return view._view(handle, shape, edged)


def _restride(view: Tensor, modes: range, new: Sequence[Sequence[Leaf]], injective: bool) -> Tensor:
    """Replaces modes of a global view with `new`. Nothing is checked yet."""
    sizes = [math.prod(leaf.extent for leaf in mode) for mode in new]
    shape, edged = list(view.shape), list(view._edged)
    shape[modes.start : modes.stop], edged[modes.start : modes.stop] = sizes, [True] * len(new)
    handle = compute(
        "truchet.restride",
        view,
        [expand(view.shape[mode], i32, ()) for mode in modes],
        [expand(size, i32, ()) for size in sizes],
        [expand(leaf.extent, i32, ()) for mode in new for leaf in mode[:-1]],
        [expand(_wide(leaf.stride), i64, ()) for mode in new for leaf in mode],
        to=view_type(view.dtype, shape, "global"),
        first=modes.start,
        depths=[len(mode) for mode in new],
        injective=injective,
    )
    return view._view(handle, shape, edged)


def _check_leaves(mode: Layout) -> list[Leaf]:
    leaves = [
        Leaf(integer(extent, "a layout's extent"), integer(stride, "a layout's stride"))
        for extent, stride in get_leaves(mode)
    ]
    return [leaf for leaf in leaves if not same(leaf.extent, 1)] or [Leaf(1, 0)]


def _find_last_offset(leaves: Sequence[Leaf]) -> Any:
    """Or -1, if there is none."""
    last: Any = 0
    for extent, stride in leaves:
        part = (_wide(extent) - 1) * _wide(stride)
        may_wrap = len(leaves) > 2 and not isinstance(part, int)
        last += binary("min", part, _BEYOND_ANY_TENSOR) if may_wrap else part
    for extent, _ in leaves:
        if isinstance(extent, Scalar):
            last = select(extent == 0, -1, expand(last, i64, ()))
    return last


def compose(view: Tensor, layout: Layout | RunTimeLayout | str) -> Tensor:
    if isinstance(layout, RunTimeLayout) and view._space == "global":
        return _lay_over(view, layout)
    static = check_layout(layout)
    if not _is_static(view.shape):
        return _lay_over(view, static)
    result = _fold(view, range(len(view.shape)), static)
    # Modes that share a vector have no edges of their own, until a ragged tile asks for them.
    strides = [leaf.stride for leaf in get_leaves(static) if leaf.extent > 1 and leaf.stride]
    if view._space == "global" and view._edged == (True,) and strides != [1]:
        result._restrided = lambda: _lay_over(view, static)
    return result


def compose_mode(view: Tensor, layout: Layout | RunTimeLayout | str, mode: int) -> Tensor:
    rank = len(view.shape)
    mode = static_int(mode, f"a mode of {view!r}", -rank, rank - 1) % rank
    if view._space != "global":
        return _fold(view, range(mode, mode + 1), check_layout(layout))
    given = layout if isinstance(layout, RunTimeLayout) else check_layout(layout)
    return _lay_over(view, given, range(mode, mode + 1))


def _lay_over(view: Tensor, layout: Layout | RunTimeLayout, old: range | None = None) -> Tensor:
    """Composes the modes `old` of a global view, or else all, by restriding it."""
    name = _name(view)
    modes = [_check_leaves(mode) for mode in layout.modes]
    leaves = [leaf for mode in modes for leaf in mode]
    source = view if old or all(same(n, 1) for n in view.shape) else _without_units(view)
    if not source.shape or not modes:
        raise Refusal(f"cannot compose {view!r} with {layout}; both need at least one mode")
    old = old or range(len(source.shape))
    result = _restride(source, old, modes, injective=False)

    sizes = result.shape[old.start :]
    nested = [size for size, mode in zip(sizes, modes, strict=False) if len(mode) > 1]
    result = _guard_signs(
        result,
        [*(number for leaf in leaves for number in leaf), *nested],
        f"the layout {layout} of {name} must not have a negative extent or stride",
    )
    fits = _find_last_offset(leaves) < _wide_product([_clamped(source.shape[i]) for i in old])
    return _guard(result, fits, f"the layout {layout} reaches outside {name}")


def _infer(old: Sequence[Int], known: Sequence[Int]) -> Any:
    """The extent that completes `known`, if one does."""
    if not any(isinstance(extent, Scalar) for extent in known):
        static = math.prod(extent for extent in old if isinstance(extent, int))
        dynamic = [extent for extent in old if not isinstance(extent, int)]
        # Without a division, the compiler still knows what the extent is a multiple of.
        if not dynamic or static % math.prod(known) == 0:
            return math.prod(dynamic) * (static // math.prod(known))
    if len(old) == 1:
        return old[0] // _at_least_one(math.prod(known))
    return convert(_wide_product(old) // _at_least_one(_wide_product(known)), i32)


def _at_least_one(number: Any) -> Any:
    return number if isinstance(number, int) else binary("max", number, 1)


def _runs_divide(old: Sequence[Any], new: Sequence[Any]) -> bool:
    """Whether each new mode is made of whole parts of old ones."""
    cuts = sorted(math.prod(shape[:mode]) for shape in (old, new) for mode in range(len(shape)))
    return all(upper % lower == 0 for lower, upper in itertools.pairwise(cuts))


def _regroup(view: Tensor, first: int, group: Group, mismatch: str) -> Tensor:
    """Reshapes the modes from `first` on. Here the first mode is the fastest."""
    old, modes = list(map(_clamped, group.old)), range(first, first + len(group.old))
    known = [extent for extent in group.new if extent is not None]
    if len(old) == len(group.new) == 1 and (not known or are_equal(group.old[0], known[0])):
        return view
    new = [_infer(old, known) if extent is None else extent for extent in group.new]
    if all(isinstance(n, int) for n in (*old, *new)) and math.prod(old) != math.prod(new):
        raise Refusal(mismatch)
    # Whole modes of a tensor are restrided even so, as each new mode then has an edge of its own.
    is_whole = view._space == "global" and old and all(view._edged[mode] for mode in modes)
    if _is_static([*old, *new]) and not is_whole and _runs_divide(old, new):
        return _fold(view, modes, Layout(new, [math.prod(new[:i]) for i in range(len(new))]))
    if view._space != "global" or not old:
        raise Refusal(
            f"{mismatch}: only whole parts of modes can be split off and merged there"
            if _is_static(new)
            else f"{mismatch}: only the modes of a global view can have run-time extents"
        )
    if any(isinstance(extent, int) and extent > _MOST for extent in new):
        raise Refusal(f"{mismatch}: an extent must be below 2^31")

    steps = [_wide_product(new[:mode]) for mode in range(len(new))]
    leaves = [[Leaf(extent, step)] for extent, step in zip(new, steps, strict=True)]
    result = _guard_signs(_restride(view, modes, leaves, injective=True), new, mismatch)
    for step in steps[2:]:
        # Then the next product cannot wrap.
        result = _guard(result, isinstance(step, int) or step <= 2**32, mismatch)
    return _guard(result, _wide_product(new) == _wide_product(old), mismatch)


def _check_extent(extent: object) -> Any:
    number = integer(extent, "an extent")
    if isinstance(number, int) and number < 1 and number != -1:
        raise Refusal(f"an extent must be at least 1, or -1 to have it inferred, not {number}")
    return None if same(number, -1) else number


def reshape(view: Tensor, shape: Sequence[object]) -> Tensor:
    asked = list(map(_check_extent, shape))
    if sum(extent is None for extent in asked) > 1:
        raise Refusal("only one extent of a reshape can be -1")
    spelled = ", ".join(
        "?" if isinstance(n, Scalar) else show(-1 if n is None else n) for n in asked
    )
    mismatch = f"cannot reshape {_name(view)} to [{spelled}]"

    # Modes of one entry take no part, and layouts count with the first mode fastest.
    result = _without_units(view)
    wanted = [extent for extent in asked if not same(extent, 1)]
    units = [mode for mode, extent in enumerate(asked) if same(extent, 1)]
    if result.shape and not wanted:
        if not units:
            raise Refusal(f"{mismatch}; index it instead")
        wanted, units = [1], units[1:]
    groups = find_groups(result.shape[::-1], wanted[::-1])
    result, first = result.T, 0
    for group in groups:
        result = _regroup(result, first, group, mismatch)
        first += len(group.new)
    result = result.T
    for mode in units:
        result = _fold(result, range(mode, mode), Layout((1,), (0,)))
    return result
