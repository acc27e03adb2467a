"""Gives a batch of products as few modes as its tensors' strides allow.

Where every entry has the same b, as in a linear layer, the batch becomes more rows of one product.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from truchet.ops._matmul_operands import OperandPlan, View


class _Member(NamedTuple):
    """A tensor whose modes are those of the batch, broadcast, and then its own."""

    view: View
    rank: int
    """Of one entry."""
    has_rows: bool
    """Whether its first own mode is M."""

    def get_stride(self, from_end: int) -> int:
        """That of a mode of the batch, or zero where it is broadcast."""
        mode = len(self.view.shape) - self.rank - from_end
        return self.view.strides[mode] if mode >= 0 and self.view.shape[mode] > 1 else 0

    def get_entry(self) -> View:
        return View(self.view.shape[-self.rank :], self.view.strides[-self.rank :])


class _Mode(NamedTuple):
    extent: int
    strides: tuple[int, ...]
    """One for each member."""

    def continues(self, inner: "_Mode") -> bool:
        return self.strides == tuple(stride * inner.extent for stride in inner.strides)


def broadcast(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...] | None:
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(n != m and n != 1 and m != 1 for n, m in pairs):
        return None
    return tuple(m if n == 1 else n for n, m in reversed(pairs))


def _list_members(plan: OperandPlan, is_a: bool) -> dict[str, _Member]:
    members = {"values": _Member(plan.values, 2, is_a)}
    if plan.scales is not None:
        members["scales"] = _Member(plan.scales, 1 if plan.swizzled else 2, is_a)
    if plan.factor is not None and plan.factor.shape:
        members["factor"] = _Member(plan.factor, 1, is_a)
    return members


def _merge(members: list[_Member], batch: Sequence[int], may_add_rows: bool) -> list[View]:
    entries = [member.get_entry() for member in members]
    row_strides = (
        x.strides[0] * member.has_rows for x, member in zip(entries, members, strict=True)
    )
    rows = _Mode(entries[0].shape[0], tuple(row_strides))
    modes: list[_Mode] = []
    for from_end, extent in enumerate(reversed(batch), start=1):
        mode = _Mode(extent, tuple(member.get_stride(from_end) for member in members))
        shares_b = all(x.has_rows or not s for x, s in zip(members, mode.strides, strict=True))
        if extent == 1:
            continue
        if not modes and may_add_rows and shares_b and rows.extent == 1:
            rows = mode
        elif not modes and may_add_rows and mode.continues(rows):
            rows = rows._replace(extent=rows.extent * extent)
        elif modes and mode.continues(modes[0]):
            modes[0] = modes[0]._replace(extent=modes[0].extent * extent)
        else:
            modes.insert(0, mode)

    views = []
    for i, (member, (shape, strides)) in enumerate(zip(members, entries, strict=True)):
        if member.has_rows and may_add_rows:
            shape, strides = (rows.extent, *shape[1:]), (rows.strides[i], *strides[1:])
        extents = (mode.extent if mode.strides[i] else 1 for mode in modes)
        views.append(View((*extents, *shape), (*(mode.strides[i] for mode in modes), *strides)))
    return views


def merge_batch(a: OperandPlan, b: OperandPlan, c: View) -> tuple[OperandPlan, OperandPlan, View]:
    """The same products, with one rank for all three. `c` has the whole batch."""
    left, right = _list_members(a, is_a=True), _list_members(b, is_a=False)
    members = [_Member(c, 2, has_rows=True), *left.values(), *right.values()]
    # Rows that share a scale, or a tile of swizzled ones, cannot run on into the next entry.
    may_add_rows = a.kind.block is None or (a.kind.block.rows == 1 and not a.swizzled)
    c, *views = _merge(members, c.shape[:-2], may_add_rows)

    def update(plan: OperandPlan, names: Sequence[str], views: Sequence[View]) -> OperandPlan:
        new = dict(zip(names, views, strict=True))
        factor = new.get("factor", plan.factor)
        return plan._replace(values=new["values"], scales=new.get("scales"), factor=factor)

    return update(a, [*left], views[: len(left)]), update(b, [*right], views[len(left) :]), c
