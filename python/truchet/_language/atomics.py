"""What CTAs share in global memory: workspaces, atomics and semaphores."""

from __future__ import annotations

import math
from typing import overload

from truchet._language.accesses import choose_atomic, fit
from truchet._language.context import (
    AtomicOperation,
    MemoryOrder,
    Scope,
    Value,
    compute,
    current,
    emit,
    show,
    static_int,
)
from truchet._language.dtypes import DType, check_dtype, e2m1, i32
from truchet._language.functions import require
from truchet._language.shapes import spread
from truchet._language.source import Refusal
from truchet._language.values import (
    Float,
    Int,
    Scalar,
    ShapeLike,
    Tile,
    TileLike,
    expand,
    type_of,
    wrap,
)
from truchet._language.views import (
    Tensor,
    check_view,
    get_static_shape,
    integer,
    squeezed,
    view_type,
)


def workspace(dtype: DType, *shape: ShapeLike, zeroed: bool = False) -> Tensor:
    """A row-major tensor in global memory for one launch. It holds nothing, unless `zeroed`."""
    trace = current()
    trace.declare("tr.workspace")
    check_dtype(dtype)
    given = [integer(extent, "a workspace's extent") for extent in spread(shape)]
    extents = [n if isinstance(n, Scalar) else static_int(n, "an extent", 1) for n in given]
    if dtype is e2m1 and extents:
        require(extents[-1] % 2 == 0, "the rows of a workspace of e2m1 must have an even length")
    name = trace.take_name("workspace")
    trace.workspaces.add(name)
    handle = compute(
        "truchet.workspace",
        [extent for extent in extents if isinstance(extent, Value)],
        to=view_type(dtype, extents, "global"),
        name=name,
        zeroed=bool(zeroed),
        **{"truchet.type": dtype._host_type},
    )
    row = extents[-1] if len(extents) > 1 else 0
    suits_tma = isinstance(row, int) and math.gcd(row * dtype._stored.bits, 128) == 128
    return Tensor(handle, dtype, extents, "global", [True] * len(extents), suits_tma)


def update(
    operation: str, view: Tensor, value: TileLike, order: str, scope: str | None, per_thread: bool
) -> Tile | Scalar:
    trace = current()
    trace.role("an atomic")
    shape = get_static_shape(check_view(view, "the destination"))
    if view.dtype._host_type and view.dtype.bits < 32:
        raise Refusal(f"there are no atomics of {view.dtype}; keep the elements in tr.u32")
    if scope is None:
        scope = "gpu" if view._space == "global" else "cluster" if view._in_peer else "cta"
    handle = compute(
        "truchet.atomic",
        fit(value, view),
        squeezed(view),
        to=type_of(view.dtype, shape),
        kind=choose_atomic(operation, view.dtype),
        order=trace.choice("order", order),
        scope=trace.choice("scope", scope),
        per_thread=per_thread,
    )
    return wrap(handle, view.dtype, shape)


@overload
def atomic(
    operation: AtomicOperation,
    view: Tensor,
    value: Tile,
    *,
    order: MemoryOrder = "relaxed",
    scope: Scope | None = None,
) -> Tile: ...
@overload
def atomic(
    operation: AtomicOperation,
    view: Tensor,
    value: Float,
    *,
    order: MemoryOrder = "relaxed",
    scope: Scope | None = None,
) -> Scalar: ...
def atomic(
    operation: AtomicOperation,
    view: Tensor,
    value: TileLike,
    *,
    order: MemoryOrder = "relaxed",
    scope: Scope | None = None,
) -> Tile | Scalar:
    """Combines a tile or a scalar with memory, and returns what was there.

    Args:
        operation: "add", "min", "max", "and", "or", "xor" or "exchange".
        order: "relaxed", "acquire", "release" or "acq_rel", on behalf of the whole role.
        scope: "cta", "cluster", "gpu" or "sys". By default, all that can reach the memory.
    """
    return update(operation, view, value, order, scope, per_thread=False)


class Semaphores:
    """Counters that start each launch as zero. Index them for one."""

    def __init__(self, counts: Tensor) -> None:
        self._counts = counts

    def __getitem__(self, key: Int | slice | tuple[Int | slice, ...]) -> Semaphores:
        return Semaphores(self._counts[key])

    def _get_one(self) -> Tensor:
        if self._counts.shape:
            raise Refusal(f"these semaphores are {show(self._counts)}; index them for one")
        return self._counts

    def wait(self, count: Int) -> None:
        """Waits for so many posts. The role then sees what was done to global memory before."""
        current().role("a semaphore's wait")
        emit("truchet.wait_count", self._get_one(), expand(integer(count, "a count"), i32, ()))

    def post(self, count: Int = 1) -> None:
        """Adds to the count, once all that the role has done to global memory is complete."""
        atomic("add", self._get_one(), integer(count, "a count"), order="release")


def semaphores(*shape: ShapeLike) -> Semaphores:
    """An array of semaphores in a workspace."""
    return Semaphores(workspace(i32, *shape, zeroed=True))
