"""A tile in 16 bits with twice that precision: its rounded value, and what rounding took."""

from typing import NamedTuple

import truchet as tr

TERMS = 2


class Terms(NamedTuple):
    rounded: tr.Tile
    remainder: tr.Tile

    def add_up(self) -> tr.Tile:
        return self.rounded.to(tr.f32) + self.remainder.to(tr.f32)


def split_rounding(x: tr.Tile, dtype: tr.DType) -> Terms:
    rounded = x.to(dtype)
    return Terms(rounded, (x - rounded.to(tr.f32)).to(dtype))
