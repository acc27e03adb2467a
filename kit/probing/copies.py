"""TMA, bulk copies and cp.async."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from probing.numbers import FORMATS, draw, pack
from probing.probe import (
    AWAIT_BYTES,
    CLUSTER_SYNC,
    MAP_TYPES,
    Probe,
    TensorMap,
    expect_bytes,
    fill_shared,
    read_input,
    write_output,
)

_COMPLETE = "mbarrier::complete_tx::bytes"
_DRAIN = "cp.async.bulk.commit_group;\ncp.async.bulk.wait_group 0;\n"
_SWIZZLES = (0, 32, 64, 128)


def count_halves(size: int) -> bytes:
    """Halves that tell where they came from."""
    return pack(np.arange(1, size // 2 + 1), 2)


def _draw_operands(type: str, seed: str, size: int) -> bytes:
    if type not in FORMATS:
        width = int(type[1:]) // 8
        return pack(np.array([0, 1, 2, 5, -1, -7, 1 << 31])[draw(seed, size // width, 7)], width)
    format = FORMATS[type]
    values = format.draw(seed, size // format.size, -4, 4)
    values[:48] = np.array(format.get_edges(), np.uint64)[draw(seed, 48, 12)]
    return pack(values, format.size)


def _list(values: Sequence[int]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def load(
    name: str,
    recipe: TensorMap,
    start: Sequence[int],
    offset: int = 0,
    data: bytes = b"",
    window: int = 0,
    ctas: int = 1,
    mask: int | None = None,
) -> Probe:
    size = recipe.get_box_bytes()
    window = window or offset + size + 128
    operands = f"[%smem+{offset}], [%map, {_list(start)}], [%bar]"
    copy = f"cp.async.bulk.tensor.{len(start)}d.shared::cluster.global.{_COMPLETE}"
    body = fill_shared(window)
    if mask is None:
        body += f"{expect_bytes(size)}@%first {copy} {operands};\n{AWAIT_BYTES}"
    else:
        body += f"""bfe.u32 %r0, {mask}, %rank, 1;
mul.lo.u32 %r0, %r0, {size};
{expect_bytes("%r0")}{CLUSTER_SYNC}setp.eq.and.u32 %p0, %rank, 1, %first;
mov.b16 %h0, {mask};
@%p0 {copy}.multicast::cluster {operands}, %h0;
{AWAIT_BYTES}{CLUSTER_SYNC}"""
    data = data or count_halves(recipe.get_strides()[-1])
    body += write_output(window)
    output = bytes(window * ctas)
    return Probe(f"tma load {name}", body, data, output, ctas=ctas, map=recipe, word=2)


def store(
    name: str,
    recipe: TensorMap,
    start: Sequence[int],
    offset: int = 0,
    operation: str = "",
    data: bytes = b"",
    output: bytes = b"",
) -> Probe:
    data = data or count_halves(offset + 2048)
    target = f"tensor.{len(start)}d.global.shared::cta"
    copy = f"cp.reduce.async.bulk.{target}.{operation}" if operation else f"cp.async.bulk.{target}"
    body = read_input(len(data))
    body += f"@%first {copy}.bulk_group [%map, {_list(start)}], [%smem+{offset}];\n{_DRAIN}"
    output = output or b"\xdd" * (recipe.get_strides()[-1] + 64)
    recipe = replace(recipe, is_output=True)
    return Probe(f"tma store {name}", body, data, output, map=recipe, word=2)


def _make_swizzles() -> Iterator[Probe]:
    for swizzle in _SWIZZLES:
        width = swizzle or 48
        recipe = TensorMap("u16", (72, 12), (width // 2, 10), swizzle)
        for offset in (0, 128, 384):
            name = f"swizzle {swizzle} at {offset}"
            yield load(name, recipe, (8, 1), offset)
            yield store(name, recipe, (8, 1), offset)
        for narrow in (w for w in (16, 32, 48, 64) if w < swizzle):
            name = f"swizzle {swizzle} of rows of {narrow} bytes"
            recipe = TensorMap("u16", (40, 12), (narrow // 2, 10), swizzle)
            yield load(name, recipe, (8, 1), window=1536)
            yield store(name, recipe, (8, 1))
    yield load("at 64", TensorMap("u16", (16, 4), (8, 2)), (0, 0), 64)


def _make_edges() -> Iterator[Probe]:
    for rank in range(1, 6):
        recipe = TensorMap("u32", (10, 3, 3, 2, 3)[:rank], (8, 2, 2, 2, 2)[:rank])
        starts = {"inside": (0, 1, 0, 0, 1), "overhanging": (4, 2, 1, 1, 2)}
        starts["outside"] = (12, 0, 0, 0, 0)
        for name, start in starts.items():
            yield load(f"rank {rank} {name}", recipe, start[:rank])
            yield store(f"rank {rank} {name}", recipe, start[:rank])
        yield load(f"rank {rank} negative", recipe, (-4, -1, 0, -1, 1)[:rank])
    recipe = TensorMap("u16", (24, 4), (16, 2))
    yield store("negative row", recipe, (0, -1))
    yield store("negative column", recipe, (-8, 0))
    yield load("unaligned column", recipe, (3, 0))
    yield store("unaligned column", recipe, (3, 0))
    yield load("far outside", recipe, (2**31 - 16, -(2**31)))
    yield load("box above the extents", TensorMap("u16", (5, 2), (64, 4), 128), (0, 0))
    for type, extent in (("u8", 37), ("bf16", 19), ("f16", 25), ("f32", 9), ("f64", 5)):
        for swizzle in (0, 64):
            recipe = TensorMap(type, (extent, 3), (64 // MAP_TYPES[type], 4), swizzle)
            yield load(f"ragged {type} swizzle {swizzle}", recipe, (0, 0))
            yield store(f"ragged {type} swizzle {swizzle}", recipe, (0, 0))
    yield store("ragged rank 1", TensorMap("u16", (19,), (32,)), (0,))
    yield store("ragged sum", TensorMap("u32", (9, 3), (16, 4)), (0, 0), operation="add")
    recipe = TensorMap("u16", (24, 9), (16, 6), steps=(1, 2))
    yield load("every other row", recipe, (8, 5))
    yield store("every other row", recipe, (8, 1))


def _make_types() -> Iterator[Probe]:
    for type in ("f16", "bf16", "f32", "f64", "tf32", "tf32.ftz", "f32.ftz"):
        columns = 64 // MAP_TYPES[type]
        recipe = TensorMap(type, (columns - 1, 7), (columns, 8), fills_nan=True)
        data = _draw_operands(type.partition(".")[0], type, 2048)
        yield load(f"{type} filled with NaN", recipe, (0, 0), data=data)
        recipe = TensorMap(type, (columns, 8), (columns, 8))
        yield store(type, recipe, (0, 0), data=data)


def _make_reductions() -> Iterator[Probe]:
    kinds = {"add": "u32 s32 u64 f16 bf16 f32 f64", "inc": "u32", "dec": "u32"}
    kinds |= dict.fromkeys(("min", "max"), "u32 s32 u64 s64 f16 bf16")
    kinds |= dict.fromkeys(("and", "or", "xor"), "u32 u64")
    for operation, types in kinds.items():
        for type in types.split():
            name = f"{operation}.{type}"
            data, output = (_draw_operands(type, name + side, 512) for side in "ab")
            columns = 128 // MAP_TYPES[type]
            recipe = TensorMap(type, (columns, 3), (columns, 3), 128)
            yield store(name, recipe, (0, 0), operation=operation, data=data, output=output)
            if operation in ("and", "or", "xor"):
                name = f"{operation}.b{type[1:]}"
            name = name.replace("add.f16", "add.noftz.f16").replace("add.bf16", "add.noftz.bf16")
            copy = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{name}"
            body = f"{read_input(512)}@%first {copy} [%out], [%smem], 384;\n{_DRAIN}"
            yield Probe(f"bulk {name}", body, data, output, word=MAP_TYPES[type])


def _make_plain_copies() -> Iterator[Probe]:
    copy = f"cp.async.bulk.shared::cluster.global.{_COMPLETE} [%smem+16], [%in+48], 80, [%bar];"
    body = f"{fill_shared(128)}{expect_bytes(80)}@%first {copy}\n{AWAIT_BYTES}{write_output(128)}"
    yield Probe("bulk load", body, count_halves(256), bytes(128))
    copy = "cp.async.bulk.global.shared::cta.bulk_group [%out+16], [%smem+32], 48;"
    yield Probe(
        "bulk store", f"{read_input(128)}@%first {copy}\n{_DRAIN}", count_halves(128), bytes(128)
    )

    target = f"shared::cluster.shared::cta.{_COMPLETE}"
    remote = f"async.relaxed.cluster.shared::cluster.{_COMPLETE}"
    for name, size, copy in (
        ("bulk copy", 32, f"cp.async.bulk.{target} [%r1+64], [%r3], 32"),
        ("bulk sum", 32, f"cp.reduce.async.bulk.{target}.add.u32 [%r1+64], [%r3], 32"),
        ("st.async", 8, f"st.async.shared::cluster.{_COMPLETE}.v2.b32 [%r1+64], {{%r0, %rank}}"),
        ("red.async", 4, f"red.{remote}.add.u32 [%r1+64], %r0"),
    ):
        body = f"""{read_input(128)}{expect_bytes(size)}{CLUSTER_SYNC}xor.b32 %r0, %rank, 1;
mapa.shared::cluster.u32 %r1, %smem, %r0;
mapa.shared::cluster.u32 %r2, %bar, %r0;
mad.lo.u32 %r3, %rank, 16, %smem;
@%first {copy}, [%r2];
{AWAIT_BYTES}{CLUSTER_SYNC}{write_output(128)}"""
        yield Probe(f"{name} to a peer", body, count_halves(128), bytes(256), ctas=2)

    for cache, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        for name, source in (("size", "%r1"), ("predicate", "%p0")):
            body = f"""{fill_shared(512)}mad.lo.u32 %r0, %t, 16, %smem;
mad.wide.u32 %d0, %t, 16, %in;
rem.u32 %r1, %t, {size + 1};
setp.lt.u32 %p0, %r1, 2;
cp.async.{cache}.shared.global [%r0], [%d0], {size}, {source};
cp.async.wait_all;
{write_output(512)}"""
            yield Probe(
                f"cp.async.{cache} of {size} by {name}", body, count_halves(512), bytes(512)
            )


def make_probes() -> Iterator[Probe]:
    yield from _make_swizzles()
    yield from _make_edges()
    yield from _make_types()
    yield from _make_reductions()
    yield from _make_plain_copies()
    recipe = TensorMap("u16", (40, 6), (32, 4), 64)
    for ctas, mask in ((2, 0b11), (4, 0b1101), (4, 0b0110)):
        yield load(f"multicast to {mask:b}", recipe, (16, 3), 512, ctas=ctas, mask=mask)
