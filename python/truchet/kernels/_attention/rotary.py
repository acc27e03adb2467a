"""Rotary position embedding, as FlashAttention applies it to new keys and to their queries."""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr


class Columns(NamedTuple):
    """Some channels of a tile of heads."""

    channels: slice
    values: tr.Tile


@dataclass(kw_only=True)
class Rotary:
    cos: tr.Tensor
    sin: tr.Tensor
    """[positions, pairs of channels]. The channels after those pairs stay as they are."""
    is_interleaved: bool
    """Whether a pair is two neighbours, rather than one channel from each half."""

    def check(self, d: int) -> None:
        tr.require_shape(self.cos, (None, None))
        tr.require_shape(self.sin, self.cos.shape)
        width = 2 * int(self.cos.shape[1])
        assert 0 < width <= d, f"the rotary dim is {width}, but must be from 2 to {d}"

    def rotate(self, heads: tr.Tensor, position: tr.Int) -> list[Columns]:
        """All the channels of some of one token's heads, in f32."""
        count, d = map(int, heads.shape)
        pairs = int(self.cos.shape[1])
        cos = tr.load(self.cos[position]).to(tr.f32)
        sin = tr.load(self.sin[position]).to(tr.f32)

        def load(channels: slice) -> tr.Tile:
            return tr.load(heads[:, channels]).to(tr.f32)

        def turn(x: tr.Tile, y: tr.Tile) -> tuple[tr.Tile, tr.Tile]:
            return x * cos - y * sin, y * cos + x * sin

        if self.is_interleaved:
            both = slice(0, 2 * pairs)
            given = load(both)
            x, y = turn(given[:, 0::2], given[:, 1::2])
            turned = tr.concat([x[:, :, None], y[:, :, None]], 2).reshape(count, 2 * pairs)
            parts = [Columns(both, turned)]
        else:
            first, second = slice(0, pairs), slice(pairs, 2 * pairs)
            x, y = turn(load(first), load(second))
            parts = [Columns(first, x), Columns(second, y)]
        if 2 * pairs < d:
            rest = slice(2 * pairs, d)
            parts.append(Columns(rest, load(rest)))
        return parts
