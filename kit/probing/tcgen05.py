"""Tensor memory: the shapes of loads and stores, and where an MMA finds and puts its matrices.

Each probe fills its columns from the input, and most write them all to the output, in the shape
32x32b: thread t has lane t, and a register for each column. Triton and CUTLASS rely on that shape.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from probing.chips import Feature
from probing.copies import count_halves
from probing.numbers import FORMATS, draw_small, pack
from probing.probe import (
    AWAIT_BYTES,
    CLUSTER_SYNC,
    Probe,
    TensorMap,
    fill_shared,
    load_registers,
    read_input,
    registers,
    store_registers,
    write_output,
)

LANES, COLUMNS = 128, 64
A_COLUMN = 40
B_START, OPERAND_BYTES = 16 << 10, 20 << 10
"""In shared memory, where A starts at 0."""
_DEPTH_BYTES = 32

_BASE, _OWN = "%r150", "%r151"
"""The addresses in tensor memory of the allocation, and of the warp's lanes of it."""
_INITIALIZE_BARRIER = """@%first mbarrier.init.shared.b64 [%bar], 1;
fence.mbarrier_init.release.cluster;
"""


def _synchronize(ctas: int) -> str:
    barrier = CLUSTER_SYNC if ctas > 1 else "bar.sync 0;\n"
    return f"tcgen05.fence::before_thread_sync;\n{barrier}tcgen05.fence::after_thread_sync;\n"


def _load(form: str, count: int, address: str) -> str:
    load = f"tcgen05.ld.sync.aligned.{form}.b32 {registers(0, count)}, {address};\n"
    return load + "tcgen05.wait::ld.sync.aligned;\n"


def _store(form: str, count: int, address: str) -> str:
    store = f"tcgen05.st.sync.aligned.{form}.b32 {address}, {registers(0, count)};\n"
    return store + "tcgen05.wait::st.sync.aligned;\n"


_LOAD_ALL = _load(f"32x32b.x{COLUMNS}", COLUMNS, f"[{_OWN}]")


def _make_probe(name: str, action: str, inputs: list[bytes], results: int) -> Probe:
    """Each CTA's input ends with what fills its lanes. `action` leaves `results` registers."""
    ctas, size = len(inputs), len(inputs[0])
    group = f"cta_group::{ctas}.sync.aligned"
    result_bytes = 4 * results * LANES
    body = f"""mad.wide.u32 %in, %rank, {size}, %in;
mad.wide.u32 %out, %rank, {result_bytes}, %out;
{_INITIALIZE_BARRIER}{_synchronize(ctas)}setp.lt.u32 %p7, %t, 32;
@%p7 tcgen05.alloc.{group}.shared::cta.b32 [%bar+16], {COLUMNS};
@%p7 tcgen05.relinquish_alloc_permit.{group};
{_synchronize(ctas)}ld.shared.b32 {_BASE}, [%bar+16];
and.b32 {_OWN}, %t, 96;
mad.lo.u32 {_OWN}, {_OWN}, 0x10000, {_BASE};
{load_registers(0, COLUMNS, size - 4 * LANES * COLUMNS)}\
{_store(f"32x32b.x{COLUMNS}", COLUMNS, f"[{_OWN}]")}\
{action}{store_registers(0, results)}{_synchronize(ctas)}\
@%p7 tcgen05.dealloc.{group}.b32 {_BASE}, {COLUMNS};
{CLUSTER_SYNC * (ctas > 1)}"""
    data, output = b"".join(inputs), bytes(ctas * result_bytes)
    return Probe(f"tcgen05.{name}", body, data, output, LANES, ctas, needs=Feature.TCGEN05)


def _make_transfers() -> Iterator[Probe]:
    """A word of tensor memory holds its own address; a register, its thread and its index."""
    places = pack(np.arange(LANES)[:, None] << 16 | np.arange(COLUMNS), 4)
    # For each shape: the registers of one repetition, and the numbers of repetitions.
    shapes = {"16x256b": (4, (1, 2, 8)), "16x128b": (2, (1, 2, 16)), "16x64b": (1, (2,))}
    for shape, (width, repetitions) in shapes.items():
        for repeats, lane in itertools.product(repetitions, (0, 16)):
            form, count = f"{shape}.x{repeats}", width * repeats
            column = 8 if 2 * count < COLUMNS else 0
            name = f"{form} at lane {lane}, column {column}"
            locate = f"add.u32 %r152, {_OWN}, {lane << 16 | column};\n"
            yield _make_probe(f"ld.{name}", locate + _load(form, count, "[%r152]"), [places], count)
            marks = (f"mad.lo.u32 %r{i}, %t, 0x100, {0x8000_0000 + i};\n" for i in range(count))
            action = locate + "".join(marks) + _store(form, count, "[%r152]") + _LOAD_ALL
            yield _make_probe(f"st.{name}", action, [places], COLUMNS)


@dataclass(frozen=True)
class Mma:
    """One instruction. The layout of an operand is "K" or "MN", its major, or for A "tmem"."""

    ctas: int
    m: int
    n: int = 32
    lane: int = 0
    a: str = "K"
    b: str = "K"
    types: tuple[str, str] = ("bf16", "bf16")
    swizzle: int = 128
    accumulates: bool = True

    def __str__(self) -> str:
        shape = f"cta_group::{self.ctas} m{self.m}n{self.n} {'.'.join(self.types)}"
        layouts = f"A {self.a}, B {self.b}, swizzle {self.swizzle}"
        return f"{shape} at lane {self.lane}, {layouts}" + ", overwriting" * (not self.accumulates)

    def describe(self) -> int:
        codes = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1}
        sums_are_f32 = 1 << 4
        types = sums_are_f32 | codes[self.types[0]] << 7 | codes[self.types[1]] << 10
        majors = (self.a == "MN") << 15 | (self.b == "MN") << 16
        return types | majors | self.n // 8 << 17 | self.m // 16 << 24

    def describe_matrix(self, start: int, major: str) -> int:
        """A descriptor, less the address of shared memory."""
        atom = 8 * (self.swizzle or 16)
        if not self.swizzle:
            leading, stride = atom, 4 * atom
        elif major == "MN":
            leading, stride = 4 * atom, atom
        else:
            # The last step along K that a row of the swizzle holds.
            start += self.swizzle - _DEPTH_BYTES
            leading, stride = 16, atom
        version, mode = 1, {0: 0, 128: 2, 64: 4, 32: 6}[self.swizzle]
        return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | version << 46 | mode << 61


def _draw_operands(mma: Mma, seed: str) -> bytes:
    """Small integers everywhere, so that sums are exact and a misplaced element changes them."""
    a, b = mma.types
    size = FORMATS[a].size
    shared = draw_small(a, seed + "a", B_START // size)
    shared += draw_small(b, seed + "b", (OPERAND_BYTES - B_START) // size)
    sums = draw_small("f32", seed + "d", LANES * A_COLUMN)
    rows = draw_small(a, seed + "t", LANES * (COLUMNS - A_COLUMN) * 4 // size)
    parts = [np.frombuffer(part, np.uint8).reshape(LANES, -1) for part in (sums, rows)]
    return shared + np.hstack(parts).tobytes()


def multiply(mma: Mma) -> Probe:
    kind = "f16" if FORMATS[mma.types[0]].size == 2 else "f8f6f4"
    group = f"cta_group::{mma.ctas}"
    a = "[%r153]" if mma.a == "tmem" else "%d1"
    commit = f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster"
    commit += ".multicast::cluster.b64 [%bar], %h0" if mma.ctas > 1 else ".b64 [%bar]"
    action = f"""{read_input(OPERAND_BYTES)}{_synchronize(mma.ctas)}bfe.u32 %r152, %smem, 4, 14;
cvt.u64.u32 %d0, %r152;
add.u64 %d1, %d0, {mma.describe_matrix(0, mma.a):#x};
add.u64 %d2, %d0, {mma.describe_matrix(B_START, mma.b):#x};
add.u32 %r152, {_BASE}, {mma.lane << 16};
add.u32 %r153, %r152, {A_COLUMN};
mov.b32 %r154, {mma.describe():#x};
mov.b16 %h0, 3;
setp.ne.u32 %p0, {int(mma.accumulates)}, 0;
setp.eq.and.u32 %p1, %rank, 0, %first;
@%p1 tcgen05.mma.{group}.kind::{kind}.collector::a::discard [%r152], {a}, %d2, %r154, %p0;
@%p1 {commit};
{AWAIT_BYTES}{_synchronize(mma.ctas)}{_LOAD_ALL}"""
    inputs = [_draw_operands(mma, f"CTA {rank}") for rank in range(mma.ctas)]
    return _make_probe(f"mma {mma}", action, inputs, COLUMNS)


def list_mmas() -> Iterator[Mma]:
    for plain in (Mma(1, 64), Mma(1, 64, lane=16), Mma(2, 128), Mma(1, 128), Mma(2, 256)):
        for a, b in itertools.product(("K", "MN", "tmem"), ("K", "MN")):
            yield replace(plain, a=a, b=b)
        yield replace(plain, accumulates=False)
        yield replace(plain, types=("f16", "f16"))
        yield replace(plain, types=("e4m3", "e5m2"))
        yield replace(plain, types=("e5m2", "e4m3"), a="tmem", b="MN")
    for m, n in ((64, 8), (64, 24), (128, 8), (128, 16)):
        yield Mma(1, m, n)
    yield Mma(1, 128, types=("e4m3", "e4m3"), a="MN")
    for swizzle, major in itertools.product((0, 32, 64), ("K", "MN")):
        yield Mma(1, 64, a=major, b=major, swizzle=swizzle)


def _load_for_a_pair() -> Probe:
    """Each CTA tells the first one's barrier of its own bytes, and only then does one arrive."""
    recipe = TensorMap("u16", (64, 16), (64, 8), 128)
    size = recipe.get_box_bytes()
    copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    body = f"""{fill_shared(size)}{_INITIALIZE_BARRIER}{CLUSTER_SYNC}\
mapa.shared::cluster.u32 %r0, %bar, 0;
mul.lo.u32 %r1, %rank, 8;
@%first mbarrier.expect_tx.relaxed.cta.shared::cluster.b64 [%r0], {size};
@%first {copy}.cta_group::2 [%smem], [%map, {{0, %r1}}], [%r0];
{CLUSTER_SYNC}@%first mbarrier.arrive.shared.b64 _, [%bar];
{AWAIT_BYTES}{CLUSTER_SYNC}{write_output(size)}"""
    name, data = "tma load for a pair", count_halves(recipe.get_strides()[-1])
    output = bytes(2 * size)
    return Probe(name, body, data, output, ctas=2, map=recipe, word=2, needs=Feature.TCGEN05)


def make_probes() -> Iterator[Probe]:
    yield from _make_transfers()
    yield _load_for_a_pair()
    yield from map(multiply, list_mmas())
