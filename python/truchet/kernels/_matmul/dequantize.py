"""Turns 4-bit weights into 16-bit floats, and brings their scales to the threads that do so."""

from collections.abc import Callable
from dataclasses import dataclass

import truchet as tr
from truchet.kernels._matmul.product import Job, Operand, count_packed
from truchet.kernels._matmul.schedules import BM
from truchet.layout import Layout

CHUNK_BITS = 32 * 8
"""A row's scales are loaded a sector at a time."""
BOTH_HALVES = 0x0001_0001
BF16_FRACTION_BITS = 7


def widen_int4(pairs: tr.Tile, dtype: tr.DType) -> tr.Tile:
    """Each nibble, with its sign flipped, becomes the low bits of a float whose last place is 1."""
    zero, zero_bits = (128 + 8, 0x4308_4308) if dtype is tr.bf16 else (1024 + 8, 0x6408_6408)
    # The product has a byte's high nibble at bit 16, and its low one still at bit 0.
    nibbles = pairs.to(tr.u32) * 0x1001 & 0x000F_000F
    return (nibbles ^ zero_bits).bits(dtype) - zero


def get_shortfall() -> int:
    """The power of two by which the results of `widen_to_tiny` are too small."""
    return 126 if tr.target().mma == "wgmma" else 128


def widen_to_tiny(x: tr.Tile) -> tr.Tile:
    """e2m1 as the least numbers of bf16, which takes fewer instructions than its true values do."""
    if tr.target().mma != "wgmma":
        # Blackwell converts to f16 in hardware. In both types the least numbers count as integers.
        return (x.to(tr.f16) * 2**-19).bits(tr.bf16)
    # Each nibble goes to bits 6 to 9 of a half. A carry then takes its sign to the top.
    nibbles = x.bits(tr.u8).to(tr.u32) * 0x4_0040 & 0x03C0_03C0
    return (nibbles + 0x7E00_7E00 & 0x81C0_81C0).bits(tr.bf16)


def _select(buffer: tr.Tensor, rows: slice, width: int, place: tr.Int) -> tr.Tile:
    return tr.load(buffer.tiled(BM, width)[0, place][rows])


@dataclass(frozen=True)
class Step:
    """The scales of one step along K."""

    chunk: tr.Tensor
    block: int
    """The weights that share a scale."""
    start: tr.Int
    """Where the step begins among the weights of the chunk's rows."""
    is_raised: bool
    """Whether the scales make up for the shortfall of `widen_to_tiny`."""

    def dequantize(self, packed: tr.Tensor, rows: slice, depth: int, piece: int) -> tr.Tile:
        """These rows of one of the step's pieces, which are `depth` weights long."""
        x, dtype = (
            _select(packed, rows, depth // count_packed(packed.dtype), piece),
            self.chunk.dtype,
        )
        if self.is_raised:
            x = widen_to_tiny(x)
        else:
            x = widen_int4(x, dtype) if x.dtype is tr.u8 else x.to(dtype)
        blocks = max(depth // self.block, 1)
        place = (self.start + piece * depth) // (blocks * self.block)
        scales = _select(self.chunk, rows, blocks, place)
        return (x.reshape(x.shape[0], blocks, -1) * scales[:, :, None]).reshape(x.shape)


class ScaleRing:
    """Hands a tile's scales over in `dtype`, in chunks that last for several steps."""

    def __init__(self, weights: Operand, dtype: tr.DType, bk: int, *, may_raise: bool) -> None:
        """With `may_raise`, a chunk of e8m0 is raised by the shortfall if it has the headroom."""
        assert weights.scales is not None and weights.block is not None
        self._dtype, self._block, self._bk = dtype, weights.block.depth, bk
        self._width = CHUNK_BITS // weights.scales.dtype.bits
        self._steps = self._width * self._block // bk
        self._may_raise = may_raise and weights.scales.dtype is tr.e8m0 and dtype is tr.bf16
        # Readers take a pair from each of many rows, so those lie together. Two lanes write each
        # row, and the padding puts them 16 banks apart.
        pitch = 2 * (BM + 64 // self._width)
        layout = Layout((BM, (2, self._width // 2)), (2, (1, pitch)))
        chunk = tr.tile(dtype, BM, self._width).with_layout(layout)
        scales = tr.ring(2, chunk=chunk, is_raised=tr.tile(tr.i32, 1))
        self._ring = scales

    def fill(self, jobs: tr.Work[Job], warps: int) -> None:
        """By ordinary loads, since TMA cannot step over rows of such lengths as 90 bytes."""
        with tr.role("scales", warps=warps):
            for job in jobs:
                assert job.product.a.scales is not None
                chunks = job.product.a.scales.tiled(BM, self._width)
                for chunk in job.find_chunks(self._steps):
                    if self._may_raise:
                        self._send_raised(tr.load(chunks[job.m, chunk]))
                    else:
                        self._send(chunks[job.m, chunk], height=BM if warps >= 4 else 32)

    def _send(self, scales: tr.Tensor, height: int) -> None:
        """So many rows at a time, for which the role has the registers."""
        with self._ring.produce() as stage:
            for row in tr.range(0, BM, height):
                rows = slice(row, row + height)
                stage.chunk[rows] = tr.load(scales[rows]).to(self._dtype)

    def _send_raised(self, scales: tr.Tile) -> None:
        pairs = scales.bits(tr.u16).to(tr.u32)
        exponents = ((pairs | pairs << 8) & 0xFF * BOTH_HALVES) + get_shortfall() * BOTH_HALVES
        # An exponent of 255 would be that of infinity.
        fits = (exponents + BOTH_HALVES & 0x100 * BOTH_HALVES == 0).all()
        with self._ring.produce() as stage:
            stage.is_raised[0] = fits.to(tr.i32)
            if fits:
                stage.chunk[:] = (exponents << BF16_FRACTION_BITS).bits(tr.bf16)
            else:
                stage.chunk[:] = scales.to(tr.bf16)

    def for_each_step(self, job: Job, take: Callable[[Step], None]) -> None:
        """Calls `take` while the step's scales are held."""

        def take_all(chunk: tr.Tensor, first: tr.Int, is_raised: bool) -> None:
            start, stop = job.steps.start - first, job.steps.stop - first
            for step in range(tr.max(start, 0), tr.min(stop, self._steps)):
                take(Step(chunk, self._block, step * self._bk, is_raised))

        for chunk in job.find_chunks(self._steps):
            with self._ring.consume() as stage:
                if self._may_raise and tr.load(stage.is_raised[0]) != 0:
                    take_all(stage.chunk, chunk * self._steps, is_raised=True)
                else:
                    take_all(stage.chunk, chunk * self._steps, is_raised=False)
