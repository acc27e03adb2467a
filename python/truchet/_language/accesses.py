"""Loads, stores and copies."""

from __future__ import annotations

import itertools
from typing import Any, cast

from truchet._language.accumulators import Accumulator
from truchet._language.context import (
    AtomicOperation,
    CacheHint,
    Value,
    compute,
    current,
    emit,
    static_int,
)
from truchet._language.dtypes import DType
from truchet._language.shapes import (
    TileLayout,
    broadcast_shapes,
    squeeze,
)
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Tile,
    TileLike,
    TileMethods,
    expand,
    operand,
    type_of,
    wrap,
)
from truchet._language.views import (
    Tensor,
    Tiled,
    check_view,
    get_static_shape,
    squeezed,
)
from truchet._native.builder import Attribute


def _is_global(place: object) -> bool:
    return isinstance(place, Tensor) and place._space == "global"


def _check_hint(cache: CacheHint | None, *places: object) -> Attribute | None:
    """The attribute of an op that moves data between these places."""
    if cache is None:
        return None
    hint = current().choice("cache", cache)
    if not any(map(_is_global, places)):
        raise Refusal("only global memory is cached, so this access takes no cache hint")
    return hint


def load(
    view: Tensor | Tile, *, layout: TileLayout | None = None, cache: CacheHint | None = None
) -> Tile:
    """Reads a view into a tile, or a single element into a scalar.

    To a type checker both are tiles, so write `tr.load(x[i]).item()` for a scalar.

    An accumulator or a part of one is read likewise, so that one epilogue serves every target.

    `cache` is "evict_first" or "evict_last" for L2, or "no_allocate" to leave L1 alone.
    """
    current().role("tr.load")
    if isinstance(view, Accumulator | Tile):
        _check_hint(cache, view)
        held = view._read()
    else:
        shape = get_static_shape(check_view(view, "the source"))
        handle = compute(
            "truchet.load",
            squeezed(view),
            to=type_of(view.dtype._stored, shape),
            cache=_check_hint(cache, view),
        )
        held = wrap(handle, view.dtype._stored, shape).to(view.dtype)
    result = cast(Tile, held)
    return result if layout is None else TileMethods.with_layout(result, layout)


def fit(value: Any, destination: Tensor | Accumulator) -> Held:
    """`value` with the type and the shape of `destination`."""
    x, dtype, shape = operand(value), destination.dtype, get_static_shape(destination)
    if isinstance(x, Held):
        if x.dtype is not dtype:
            raise Refusal(f"cannot store {x!r} in {destination!r}; convert with .to(tr.{dtype})")
        if squeeze(x.shape) == squeeze(shape) and len(x.shape) != len(shape):
            x = wrap(x._use(), dtype, shape)
        pairs = itertools.zip_longest(reversed(x.shape), reversed(shape), fillvalue=1)
        if any(have not in (1, wanted) for have, wanted in pairs):
            raise Refusal(f"cannot store {x!r} in {destination!r}; the shapes differ")
        shape = broadcast_shapes(x.shape, shape)
    return expand(x, dtype, shape)


def store(
    value: Any,
    destination: Tensor | Accumulator,
    per_thread: bool = False,
    cache: CacheHint | None = None,
) -> None:
    x = fit(value, destination).to(destination.dtype._stored)
    if isinstance(destination, Accumulator):
        emit("truchet.store", x, destination)
        destination._forget()
    else:
        emit(
            "truchet.store",
            x,
            squeezed(destination),
            per_thread=per_thread,
            cache=_check_hint(cache, destination),
        )


def choose_atomic(operation: str, dtype: DType) -> Attribute:
    """The operation, as the IR names it for elements of `dtype`."""
    kind = current().choice("atomic", operation)
    is_unsigned_order = dtype._is_unsigned and operation in ("min", "max")
    return current().enum("atomic", "u" + operation) if is_unsigned_order else kind


def _choose_reduction(operation: str, dtype: DType) -> Attribute:
    kind = choose_atomic(operation, dtype)
    if dtype._host_type and dtype.bits < 32:
        raise Refusal(f"TMA cannot reduce {dtype}; of the unsigned types, it takes u32 and u64")
    return kind


def transfer(
    source: Tensor,
    destination: Tensor,
    multicast: Any,
    *signal: Value,
    reduce: str | None = None,
    cache: CacheHint | None = None,
) -> None:
    """A TMA copy, which may signal an element of an array of mbarriers."""
    if source.dtype is not destination.dtype:
        raise Refusal(f"cannot copy {source!r} to {destination!r}; TMA converts nothing")
    axis = None if multicast is None else static_int(multicast, "the axis to multicast along", 0, 2)
    kind = None if reduce is None else _choose_reduction(reduce, destination.dtype)
    emit(
        "truchet.copy",
        source,
        destination,
        signal[:1],
        signal[1:],
        multicast=axis,
        reduce=kind,
        cache=_check_hint(cache, source, destination),
    )


def copy(
    source: Tensor | TileLike,
    destination: Tensor | Accumulator,
    *,
    multicast: int | None = None,
    reduce: AtomicOperation | None = None,
    cache: CacheHint | None = None,
) -> None:
    """Copies a view, a tile, a scalar or a number to a view or an accumulator.

    Between global and shared memory it starts a TMA transfer. With `multicast`, the CTAs along that
    axis of the cluster must all make the same copy, and share the fetching. With `reduce`, such as
    "add", a transfer to global memory combines its elements with those there, each atomically.

    `cache` is as for `tr.load`, and applies to whichever side is in global memory.
    """
    current().role("tr.copy")
    if not isinstance(destination, Accumulator):
        check_view(destination, "the destination")
    if isinstance(source, Tensor | Tiled):
        source = check_view(source, "the source")
    hint = _check_hint(cache, source, destination)
    if isinstance(source, Tensor):
        if source.dtype is not destination.dtype:
            raise Refusal(
                f"cannot copy {source!r} to {destination!r}; "
                f"convert on the way with tr.load(x).to(tr.{destination.dtype})"
            )
        extents = squeeze(get_static_shape(source))
        if extents != squeeze(get_static_shape(destination)):
            raise Refusal(f"cannot copy {source!r} to {destination!r}; the shapes differ")
        spaces = {source._space, destination._space if isinstance(destination, Tensor) else None}
        if isinstance(destination, Tensor) and spaces == {"global", "shared"}:
            is_plain = multicast is None and reduce is None
            if source._space == "global" and source._is_taken and is_plain:
                emit("truchet.gather", source, squeezed(destination), cache=hint)
                return
            if extents and not (destination._is_taken or source._is_taken):
                if source.shape != destination.shape:
                    source, destination = squeezed(source), squeezed(destination)
                transfer(source, destination, multicast, reduce=reduce, cache=cache)
                return
        source = load(squeezed(source), cache=cache if _is_global(source) else None)
        destination = squeezed(destination) if isinstance(destination, Tensor) else destination
    if reduce is not None:
        raise Refusal("only a copy from shared to global memory can reduce; use tr.atomic")
    if multicast is not None:
        raise Refusal("only a copy from global to shared memory can multicast")
    store(source, destination, cache=cache if _is_global(destination) else None)


def prefetch(view: Tensor, *, cache: CacheHint | None = None) -> None:
    """Starts bringing a global view into the L2 cache. Nothing waits for it."""
    current().role("tr.prefetch")
    if not _is_global(check_view(view, "what is prefetched")):
        raise Refusal(f"only global memory can be prefetched, unlike {view!r}")
    emit("truchet.prefetch", squeezed(view), cache=_check_hint(cache, view))
