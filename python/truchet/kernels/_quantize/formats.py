"""The quantized formats: which elements share a scale, and how each is rounded."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._floats import EXPONENT_BIAS, ROUNDER, SMALLEST_NORMAL

LARGEST = {tr.e4m3: 448.0, tr.e5m2: 57344.0, tr.e2m1: 6.0, tr.u8: 7.0}
"""By the type of the data, where a u8 holds two int4."""

_LEAST_E4M3 = 2.0**-9
_LEAST_F16 = 2.0**-24


@dataclass(frozen=True)
class Format:
    """A scale serves a block of `rows` by `columns`, where None is all of them."""

    data: tr.DType
    scales: tr.DType
    rows: int | None
    columns: int | None

    @property
    def has_global_scale(self) -> bool:
        """Scales of e4m3 have too little range by themselves."""
        return self.scales is tr.e4m3

    def find_global_scale(self, largest: tr.Tile) -> tr.Tile:
        """With it, the tensor's largest magnitude needs the largest scale."""
        exact = largest / (LARGEST[self.data] * LARGEST[self.scales])
        return tr.max(exact, SMALLEST_NORMAL / _LEAST_E4M3)

    def find_scale(self, largest: tr.Tile, global_scale: tr.Tile | float = 1.0) -> tr.Tile:
        """Of blocks with these largest magnitudes."""
        if self.has_global_scale:
            # Its blocks are so small that a division for each would show.
            return (largest * (1 / (LARGEST[self.data] * global_scale))).to(self.scales)
        exact = largest / LARGEST[self.data]
        if self.scales is tr.e8m0:
            return exact.to(tr.e8m0, rounding="up")
        least = _LEAST_F16 if self.scales is tr.f16 else SMALLEST_NORMAL
        return tr.max(exact, least).to(self.scales)

    def invert(self, scale: tr.Tile, global_scale: tr.Tile | float = 1.0) -> tr.Tile:
        """What the elements are multiplied by, in f32."""
        if self.scales is tr.e8m0:
            # e8m0 has the bias of f32. NaN is 255, to which this wraps.
            return (2 * EXPONENT_BIAS - scale.bits(tr.u8)).bits(tr.e8m0).to(tr.f32)
        if self.has_global_scale:
            product = scale.to(tr.f32) * global_scale
            return tr.where(product == 0, 0.0, 1 / product)
        return 1 / scale.to(tr.f32)

    def encode(self, scaled: tr.Tile) -> tr.Tile:
        """Rounds to the type of the data."""
        if self.data is not tr.u8:
            return scaled.to(self.data)
        nibbles = (tr.clamp(scaled, -8.0, 7.0) + ROUNDER).bits(tr.u32) & 0xF
        return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).to(tr.u8)


FORMATS = {
    "fp8_tensor": Format(tr.e4m3, tr.f32, None, None),
    "fp8_row": Format(tr.e4m3, tr.f32, 1, None),
    "fp8_1x128": Format(tr.e4m3, tr.f32, 1, 128),
    "fp8_128x128": Format(tr.e4m3, tr.f32, 128, 128),
    "mxfp8": Format(tr.e4m3, tr.e8m0, 1, 32),
    "mxfp4": Format(tr.e2m1, tr.e8m0, 1, 32),
    "nvfp4": Format(tr.e2m1, tr.e4m3, 1, 16),
    "int4": Format(tr.u8, tr.bf16, 1, 128),
}


def find_format(format: str | Format) -> Format:
    found = FORMATS.get(format) if isinstance(format, str) else format
    if not isinstance(found, Format):
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(FORMATS)}")
    return found
