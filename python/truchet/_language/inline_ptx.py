"""The author's own PTX, on scalars or on each element of tiles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from truchet._language import packing
from truchet._language.context import current, static_int, text
from truchet._language.dtypes import DType, i1, i16, unsigned
from truchet._language.shapes import broadcast_shapes
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    TileLike,
    constant,
    expand,
    natural_dtype,
    operand,
    type_of,
    wrap,
)

_WORD_BITS = 32
_LEAST_REGISTER_BITS = 16


def _count_in_register(dtype: DType, pack: int) -> int:
    return 1 if dtype is i1 else max(min(_WORD_BITS // dtype.bits, pack), 1)


def _get_register_type(dtype: DType, pack: int) -> DType:
    if dtype is i1 or dtype.bits >= _WORD_BITS:
        return dtype
    return unsigned(max(dtype.bits * _count_in_register(dtype, pack), _LEAST_REGISTER_BITS))


def _to_registers(x: Held, pack: int) -> list[Held]:
    count, register = _count_in_register(x.dtype, pack), _get_register_type(x.dtype, pack)
    if count * x.dtype.bits < register.bits:
        joined = (
            packing.pack(packing.deal(x, count), unsigned(count * x.dtype.bits))
            if x.dtype.is_float
            else x
        )
        return [joined.to(i16)]
    elements = packing.deal(x, pack)
    return [packing.pack(elements[i : i + count], register) for i in range(0, pack, count)]


def _from_registers(registers: Sequence[Held], dtype: DType, pack: int) -> Held:
    count = _count_in_register(dtype, pack)
    return packing.interleave([x for it in registers for x in packing.unpack(it, dtype)[:count]])


def run(
    source: object, inputs: Sequence[TileLike], results: Sequence[DType], pack: int
) -> list[Held]:
    """Gives a scalar or a tile for each of `results`."""
    trace, code = current(), text(source, "PTX")
    trace.role("PTX")
    held = [
        x if isinstance(x, Held) else constant(x, natural_dtype(x)) for x in map(operand, inputs)
    ]
    shape = broadcast_shapes(*(x.shape for x in held))
    pack = static_int(pack, "pack", 1)
    if pack.bit_count() != 1:
        raise Refusal(f"pack must be a power of two, not {pack}")
    if pack > 1 and not shape:
        raise Refusal("pack joins the elements of tiles, but this PTX has only scalars")
    if shape and shape[-1] % pack:
        raise Refusal(f"pack is {pack}, which does not divide the last axis of {list(shape)}")
    if shape and not results:
        raise Refusal("PTX on tiles only computes their elements, so it needs results=")

    operands = [it for x in held for it in _to_registers(expand(x, x.dtype, shape), pack)]
    groups = operands[0].shape if operands else ()
    kinds = [
        [_get_register_type(dtype, pack)] * (pack // _count_in_register(dtype, pack))
        for dtype in results
    ]
    types = [type_of(kind, groups) for kind in itertools.chain(*kinds)]
    op = "truchet.elementwise_ptx" if shape else "truchet.inline_ptx"
    handles = iter(trace.create(op, [operands], types, {"text": code})[1])
    return [
        _from_registers([wrap(next(handles), kind, groups) for kind in registers], dtype, pack)
        for dtype, registers in zip(results, kinds, strict=True)
    ]
