"""The raw layer, to which rings and program order are lowered.

Here the author counts arrivals, bytes and phases, and the emulator checks them. In a role declared
`manual=True` the compiler adds no wait, fence or barrier of its own.

A group is "thread", "warp", "warpgroup" or "role".
"""

from __future__ import annotations

import typing as _typing
from collections.abc import Iterator, Sequence
from typing import Any

from truchet._language import accesses as _accesses
from truchet._language import atomics as _atomics
from truchet._language import context as _context
from truchet._language import dtypes as _dtypes
from truchet._language import inline_ptx as _inline_ptx
from truchet._language import operators as _operators
from truchet._language import shapes as _shapes
from truchet._language import values as _values
from truchet._language import views as _views
from truchet._language.source import Refusal as _Refusal
from truchet._language.work import block_id, grid_size

if _typing.TYPE_CHECKING:
    from truchet._language.context import AtomicOperation, Group, MemoryOrder, Queue, Scope, Space
    from truchet._language.dtypes import DType
    from truchet._language.values import Float, Int, Scalar, Tile, TileLike
    from truchet._language.views import Tensor

__all__ = [
    "Barrier",
    "Barriers",
    "atomic",
    "block_id",
    "cluster_sync",
    "copy",
    "elect",
    "fence_proxy",
    "grid_size",
    "mbarriers",
    "named_barrier",
    "ptx",
    "store",
    "sync",
    "thread_id",
    "wait",
    "warp_id",
]


def _choice(kind: str, name: object) -> object:
    return _context.current().choice(kind, name)


def _i32(value: Any, what: str) -> _values.Held:
    return _values.expand(_views.integer(value, what), _dtypes.i32, ())


def thread_id() -> Scalar:
    """This thread's index in its copy of the role."""
    role = _context.current().role("thread_id")
    return _values.index("truchet.thread_id", 0, 32 * role.warps - 1)


def warp_id() -> Scalar:
    """This warp's index in its copy of the role."""
    return _values.index("truchet.warp_id", 0, _context.current().role("warp_id").warps - 1)


def elect(group: Group = "role") -> Scalar:
    """True in one thread of each group, the same each time."""
    to = _values.type_of(_dtypes.i1)
    handle = _context.compute("truchet.elect", to=to, group=_choice("group", group))
    return _values.wrap(handle, _dtypes.i1).item()


def sync(group: Group = "role") -> None:
    """A barrier for each warp, or for each replica of the role."""
    _context.emit("truchet.sync", group=_choice("group", group))


def cluster_sync() -> None:
    """A barrier for all the cluster's threads that have not left."""
    _context.emit("truchet.cluster_sync")


def named_barrier(number: int, threads: int, *, arrive_only: bool = False) -> None:
    """Waits, or only arrives, at one of the CTA's barriers 1 to 15."""
    _context.emit(
        "truchet.named_barrier",
        id=_context.static_int(number, "a barrier's number", 1, 15),
        threads=_context.static_int(threads, "a barrier's threads", 1),
        arrive_only=bool(arrive_only),
    )


def wait(queue: Queue, pending: int = 0) -> None:
    """Waits for all but the `pending` youngest groups of "mma", "store" or "store_source"."""
    count = _context.static_int(pending, "pending", 0, 63)
    _context.emit("truchet.wait", queue=_choice("queue", queue), pending=count)


def fence_proxy(space: Space = "shared") -> None:
    """Orders this thread's ordinary accesses before later TMA copies and MMAs."""
    _context.emit("truchet.fence_proxy", space=_choice("space", space))


class Barrier:
    """One mbarrier."""

    def __init__(self, array: Barriers, index: _values.Held) -> None:
        self._operands = (array, index)

    def arrive(
        self,
        by: Group = "thread",
        *,
        when: Int | None = None,
        across: int | Sequence[int] = (),
        cluster_scope: bool = False,
    ) -> None:
        """One thread of each group arrives, unless `when` is false.

        With `across`, it arrives in every CTA that differs from its own along at most one of those
        axes of the cluster. That publishes ordinary accesses only with `cluster_scope`.
        """
        _context.emit(
            "truchet.arrive",
            *self._operands,
            [] if when is None else [_operators.convert(when, _dtypes.i1).item()],
            group=_choice("group", by),
            across=[_context.static_int(a, "an axis", 0, 2) for a in _shapes.spread((across,))],
            cluster_scope=bool(cluster_scope),
        )

    def expect(self, size: int) -> None:
        """The thread that issues the role's copies has this phase wait for so many more bytes."""
        count = _context.static_int(size, "the expected bytes", 0, 2**20 - 1)
        _context.emit("truchet.expect_bytes", *self._operands, bytes=count)

    def wait(self, parity: Int, *, cluster_scope: bool = False) -> None:
        """Waits until the phase of this parity is over. Parity 1 passes on a new barrier."""
        if not isinstance(parity, _context.Value):
            _context.static_int(parity, "a parity", 0, 1)
        operands = (*self._operands, _i32(parity, "a parity"))
        _context.emit("truchet.wait_phase", *operands, cluster_scope=bool(cluster_scope))


class Barriers(_context.Value):
    """An array of mbarriers. Index it for one."""

    __slots__ = ("_name", "_size")

    def __init__(self, size: int, arrivals: int) -> None:
        trace = _context.current()
        trace.declare("raw.mbarriers")
        self._name, self._size = trace.take_name("mbarriers"), size
        attributes = {"name": self._name, "size": size, "arrivals": arrivals}
        types = [trace.type("!truchet.barriers")]
        super().__init__(trace.create("truchet.mbarriers", (), types, attributes)[1][0])

    def __repr__(self) -> str:
        return f"the mbarriers '{self._name}'"

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Barrier]:
        return (self[i] for i in range(self._size))

    def __getitem__(self, index: Int) -> Barrier:
        if not isinstance(index, _context.Value):
            _context.static_int(index, f"an index into {self!r}", 0, self._size - 1)
        return Barrier(self, _i32(index, "a barrier's index"))


def mbarriers(size: int, *, arrivals: int) -> Barriers:
    """Declares mbarriers whose phases complete after so many arrivals and all expected bytes."""
    return Barriers(
        _context.static_int(size, "the number of mbarriers", 1, 4096),
        _context.static_int(arrivals, "arrivals", 1, 2**20 - 1),
    )


def copy(
    source: Tensor,
    destination: Tensor,
    signal: Barrier,
    *,
    multicast: int | None = None,
    cache: _context.CacheHint | None = None,
) -> None:
    """Starts a TMA load that credits its bytes to an mbarrier. Expecting them is up to you."""
    if not isinstance(signal, Barrier):
        raise _Refusal(f"a copy signals one mbarrier, such as full[0], not {_context.show(signal)}")
    views = (
        _views.check_view(source, "the source"),
        _views.check_view(destination, "the destination"),
    )
    _accesses.transfer(*views, multicast, *signal._operands, cache=cache)


def store(value: Float, element: Tensor) -> None:
    """Each thread stores its own scalar, in its own view of one element."""
    _accesses.store(value, _views.check_view(element, "the destination"), per_thread=True)


def atomic(
    operation: AtomicOperation,
    element: Tensor,
    value: Float,
    *,
    order: MemoryOrder = "relaxed",
    scope: Scope | None = None,
) -> Scalar:
    """`tr.atomic`, which each thread makes with its own scalar and its own view of one element."""
    old = _atomics.update(operation, element, value, order, scope, per_thread=True)
    return _typing.cast("Scalar", old)


@_typing.overload
def ptx(text: str, *inputs: Float, results: DType) -> Scalar: ...  # type: ignore[overload-overlap]
@_typing.overload
def ptx(text: str, *inputs: Float, results: Sequence[DType] = ()) -> tuple[Scalar, ...]: ...  # type: ignore[overload-overlap]
@_typing.overload
def ptx(text: str, *inputs: TileLike, results: DType, pack: int = 1) -> Tile: ...
@_typing.overload
def ptx(
    text: str, *inputs: TileLike, results: Sequence[DType], pack: int = 1
) -> tuple[Tile, ...]: ...
def ptx(
    text: str, *inputs: TileLike, results: DType | Sequence[DType] = (), pack: int = 1
) -> object:
    """PTX that each thread runs. `$0`, `$1` and so on are the results and then the inputs.

    `results` is a type, for one value, or a tuple of types, for a tuple. An 8-bit value is in the
    low half of a 16-bit register.

    If any input is a tile, all broadcast, and the PTX computes each element of the results. It
    must then have no other effect. With `pack`, it takes that many neighbours along the last axis
    at once. Each input and result is then a run of registers, in which narrow elements share 32
    bits, the first in the lowest.
    """
    dtypes = [_dtypes.check_dtype(dtype) for dtype in _shapes.spread((results,))]
    outputs = _inline_ptx.run(text, inputs, dtypes, pack)
    return outputs[0] if isinstance(results, _dtypes.DType) else tuple(outputs)
