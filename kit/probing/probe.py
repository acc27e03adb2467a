"""What a probe is, and the pieces of PTX that probes share."""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields

import numpy as np

from probing.chips import Feature
from probing.numbers import FORMATS, Reals

SHARED_BYTES = 40 << 10

# The sizes of CUtensorMapDataType's members, in its order.
MAP_TYPES = {"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2, "f32": 4}
MAP_TYPES |= {"f64": 8, "bf16": 2, "f32.ftz": 4, "tf32": 4, "tf32.ftz": 4}

_PROLOGUE = """(.param .align 64 .b8 map[128], .param .u64 input, .param .u64 output)
{
.reg .pred %p<8>, %first, %more;
.reg .b16 %h<8>;
.reg .b32 %r<160>, %t, %threads, %rank, %smem, %bar, %i, %word;
.reg .b64 %d<32>, %in, %out, %map, %at;
ld.param.u64 %in, [input];
cvta.to.global.u64 %in, %in;
ld.param.u64 %out, [output];
cvta.to.global.u64 %out, %out;
mov.u64 %map, map;
cvta.param.u64 %map, %map;
mov.u32 %t, %tid.x;
mov.u32 %threads, %ntid.x;
mov.u32 %rank, %ctaid.x;
mov.u32 %smem, smem;
add.u32 %bar, %smem, 40000;
setp.eq.u32 %first, %t, 0;
"""


@dataclass(frozen=True)
class Fault:
    """The answer of a launch that failed. The emulator says `is_judged` if it blames the kernel."""

    message: str
    is_reported: bool = False
    is_judged: bool = True


Answer = bytes | Fault


@dataclass(frozen=True)
class TensorMap:
    """A tiled map over the input or the output. Dimension 0 is contiguous."""

    type: str
    extents: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int = 0
    steps: tuple[int, ...] = ()
    fills_nan: bool = False
    is_output: bool = False
    _: KW_ONLY
    strides: tuple[int, ...] = ()
    """In bytes, of the outer dimensions, if they are not those of `get_strides`."""
    interleave: int = 0
    promotion: int = 0
    """The bytes that L2 fetches at once."""
    offset: int = 0
    """Of the map's address from the buffer's."""
    ends_page: bool = False
    """The buffer is the end of an allocation of 2 MiB, so what follows may not be mapped."""
    clears_bit_85: bool = False
    """NVIDIA's cure for drivers that encode overlapping maps of small tensors wrongly."""

    def get_identity(self) -> dict[str, object]:
        """A keyword-only field counts only if it is set, so adding one keeps saved answers."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if not field.kw_only or getattr(self, field.name) != field.default
        }

    def get_strides(self) -> list[int]:
        """In bytes, of each outer dimension and then of the whole. Rows are padded."""
        pitch = (self.extents[0] * MAP_TYPES[self.type] + 31) // 16 * 16
        return [pitch * math.prod(self.extents[1:end]) for end in range(1, len(self.extents) + 1)]

    def get_box_bytes(self) -> int:
        steps = self.steps or (1,) * len(self.box)
        counts = [-(-extent // step) for extent, step in zip(self.box, steps, strict=True)]
        return math.prod(counts) * MAP_TYPES[self.type]


@dataclass(frozen=True)
class Tolerance:
    """For results that the ISA leaves open. `bound` maps the GPU's values to the error allowed."""

    type: str
    bound: Callable[[Reals], Reals]

    @staticmethod
    def of_sum(type: str, lost: float | Reals) -> "Tolerance":
        """What the terms may lose, and a unit in the result's last place."""
        return Tolerance(type, lambda values: lost + FORMATS[type].get_ulp(values))


@dataclass(frozen=True)
class Probe:
    """A kernel's body, run by one cluster. Without a tolerance, every bit must agree."""

    name: str
    body: str
    input: bytes
    output: bytes
    """What the output holds before the launch."""
    threads: int = 32
    ctas: int = 1
    map: TensorMap | None = None
    word: int = 4
    """The size in which differences are shown."""
    tolerance: Tolerance | None = None
    misuse: str = ""
    """Why the emulator refuses the kernel, though a GPU runs it."""
    needs: Feature = Feature.NONE
    only_encodes: bool = False
    """No kernel runs. The answer is the map's bytes."""

    def get_entry(self, name: str) -> str:
        return f".visible .entry {name}{_PROLOGUE}{self.body}\nret;\n}}\n"

    @functools.cached_property
    def key(self) -> str:
        """Changes with the kernel and its data, so that no saved answer outlives them."""
        launch = self.get_entry(""), self.threads, self.ctas, self.map and self.map.get_identity()
        digest = hashlib.sha256(repr(launch).encode() + self.input + self.output)
        return f"{self.name} #{digest.hexdigest()[:8]}"

    def explain_refusal(self, gpu: Answer, emulator: Answer) -> str:
        """Why the emulator has, by design, no answer to compare; otherwise empty."""
        if not isinstance(emulator, Fault) or not emulator.is_reported:
            return ""
        if not emulator.is_judged:
            return f"not modelled: {emulator.message}"
        if not self.misuse:
            return ""
        refusal = f"refused as a misuse: {self.misuse}"
        if isinstance(gpu, Fault):
            return f"{refusal}; the GPU fails too: {gpu.message}"
        return refusal

    def compare(self, gpu: Answer, emulator: Answer) -> str:
        """Describes how the two answers differ; empty if they agree."""
        if isinstance(emulator, Fault):
            agrees = isinstance(gpu, Fault) and emulator.is_reported and emulator.is_judged
            return "" if agrees else f"the emulator fails: {emulator.message}"
        if isinstance(gpu, Fault):
            return f"only the GPU fails: {gpu.message}"
        size = FORMATS[self.tolerance.type].size if self.tolerance else self.word
        expected, actual = (np.frombuffer(answer, f"<u{size}") for answer in (gpu, emulator))
        differs = expected != actual
        if self.tolerance:
            x, y = map(FORMATS[self.tolerance.type].decode, (gpu, emulator))
            with np.errstate(all="ignore"):
                differs &= ~(np.isfinite(x) & (abs(x - y) <= self.tolerance.bound(x)))
        places = np.flatnonzero(differs)
        shown = ", ".join(f"[{i}] {expected[i]:x} vs {actual[i]:x}" for i in places[:3])
        return f"{len(places)} of {len(differs)} differ, GPU first: {shown}" if shown else ""


def registers(first: int, count: int, kind: str = "r") -> str:
    return "{" + ", ".join(f"%{kind}{first + index}" for index in range(count)) + "}"


def _for_each_word(size: int, statements: str) -> str:
    return f"""{{
shl.b32 %i, %t, 2;
bra TEST;
NEXT:
{statements}
mad.lo.u32 %i, %threads, 4, %i;
TEST:
setp.lt.u32 %more, %i, {size};
@%more bra NEXT;
}}
"""


_PUBLISH = "fence.proxy.async;\nbar.sync 0;\n"
CLUSTER_SYNC = "barrier.cluster.arrive;\nbarrier.cluster.wait;\n"


def fill_shared(size: int) -> str:
    """Marks the start of shared memory, so that bytes left alone can be told."""
    store = "add.u32 %word, %smem, %i;\nst.shared.b32 [%word], 0xEEEEEEEE;"
    return _for_each_word(size, store) + _PUBLISH


def read_input(size: int) -> str:
    """Copies the input to the start of shared memory."""
    copy = """cvt.u64.u32 %at, %i;
add.u64 %at, %at, %in;
ld.global.b32 %word, [%at];
add.u32 %r159, %smem, %i;
st.shared.b32 [%r159], %word;"""
    return _for_each_word(size, copy) + _PUBLISH


def write_output(size: int) -> str:
    """Copies the start of each CTA's shared memory to its part of the output."""
    copy = f"""add.u32 %word, %smem, %i;
ld.shared.b32 %word, [%word];
mad.lo.u32 %r159, %rank, {size}, %i;
cvt.u64.u32 %at, %r159;
add.u64 %at, %at, %out;
st.global.b32 [%at], %word;"""
    return "bar.sync 0;\n" + _for_each_word(size, copy)


def load_registers(first: int, count: int, offset: int = 0, kind: str = "r") -> str:
    """Gives each thread `count` consecutive words of the input."""
    size = 8 if kind == "d" else 4
    loads = (
        f"ld.global.b{8 * size} %{kind}{first + i}, [%at+{offset + size * i}];\n"
        for i in range(count)
    )
    return f"mad.wide.u32 %at, %t, {size * count}, %in;\n" + "".join(loads)


def store_registers(first: int, count: int, kind: str = "r") -> str:
    """Puts each thread's registers in consecutive words of the output."""
    size = 8 if kind == "d" else 4
    stores = (
        f"st.global.b{8 * size} [%at+{size * i}], %{kind}{first + i};\n" for i in range(count)
    )
    return f"mad.wide.u32 %at, %t, {size * count}, %out;\n" + "".join(stores)


def expect_bytes(size: int | str) -> str:
    """Sets up the barrier %bar, whose first phase ends when `size` bytes have come."""
    return f"""@%first mbarrier.init.shared.b64 [%bar], 1;
fence.mbarrier_init.release.cluster;
{_PUBLISH}@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
"""


AWAIT_BYTES = """{
SPIN:
mbarrier.try_wait.parity.acquire.cluster.shared.b64 %more, [%bar], 0;
@!%more bra SPIN;
}
"""
