"""Declares buffers in shared and tensor memory."""

from __future__ import annotations

from dataclasses import replace

from truchet import layout as algebra
from truchet._language import swizzles
from truchet._language.context import (
    compute,
    current,
    emit,
    show,
    static_shape,
)
from truchet._language.dtypes import DType, check_dtype
from truchet._language.functions import cdiv
from truchet._language.shapes import (
    spread,
)
from truchet._language.source import Refusal
from truchet._language.values import (
    ShapeLike,
)
from truchet._language.views import (
    Tensor,
    TileSpec,
    view_type,
)
from truchet.layout import Layout


def stack(spec: TileSpec, count: int) -> TileSpec:
    """So many buffers along a new first mode, each aligned for TMA and for its swizzle."""
    layout = spec.layout
    if layout is not None:
        period = 8 * swizzles.get_alignment(spec.swizzle, spec.dtype) // spec.dtype._stored.bits
        modes = layout.modes if len(spec.shape) > 1 else (layout,)
        step = cdiv(algebra.cosize(layout), period) * period
        layout = Layout([count, *(m.shape for m in modes)], [step, *(m.stride for m in modes)])
    return replace(spec, shape=(count, *spec.shape), layout=layout)


def tile(dtype: DType, *shape: ShapeLike) -> TileSpec:
    """Describes a buffer, for `tr.shared` and `tr.ring`."""
    return TileSpec(check_dtype(dtype), static_shape(spread(shape)))


def check_spec(spec: object, what: str) -> TileSpec:
    if not isinstance(spec, TileSpec):
        raise Refusal(f"{what} must be tr.tile(dtype, *shape) or x.tile, not {show(spec)}")
    return spec


def buffer(name: str, spec: TileSpec, staged: bool = False) -> Tensor:
    """If `staged`, an overlay's first mode counts stages, each over that of its base."""
    base = spec.base
    if isinstance(base, str):
        raise Refusal(
            f"only a ring's field can lie over another by its name; write ring.field({base!r})"
        )
    if base is None:
        return _allocate(name, spec)
    if spec.space == "shared" and base._space == "tensor":
        spec = replace(spec, space="tensor")
    result = _allocate(name, spec)
    emit("truchet.overlay", result, base, offset=spec.offset, staged=staged)
    return result


def _allocate(name: str, spec: TileSpec) -> Tensor:
    if spec.space == "tensor":
        to = view_type(spec.dtype, spec.shape, spec.space)
        handle = compute("truchet.tensor_memory", to=to, name=name)
        return Tensor(handle, spec.dtype, spec.shape, spec.space)
    handle = compute(
        "truchet.shared",
        to=view_type(spec.dtype, spec.shape, "shared"),
        name=name,
        layout=spec.layout,
        **swizzles.get_attributes(spec.swizzle, spec.dtype),
    )
    return Tensor(handle, spec.dtype, spec.shape, "shared")


def shared(tile: TileSpec) -> Tensor:
    """A buffer in shared memory. The compiler chooses its layout and swizzle unless given."""
    trace = current()
    trace.declare("tr.shared")
    base = check_spec(tile, "a buffer").base
    if tile.space != "shared" or (isinstance(base, Tensor) and base._space == "tensor"):
        raise Refusal("this tile is for tensor memory; declare it with tr.tensor_memory")
    return buffer(trace.take_name("shared"), tile)


def tensor_memory(tile: TileSpec) -> Tensor:
    """A buffer in Blackwell's tensor memory, whose last two modes are rows and columns."""
    trace = current()
    trace.declare("tr.tensor_memory")
    return buffer(trace.take_name("tensor_memory"), check_spec(tile, "a buffer").in_tensor_memory())
