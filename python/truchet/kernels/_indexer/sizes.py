"""The head shapes that the indexer's kernels take, and the tiles that hold them."""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._sizes import ceil_power_of_two

MOST_HEADS = 64
HEAD_DIM_STEP = 16
"""In e4m3, that makes the 16 bytes that TMA needs."""
MOST_HEAD_DIM = 256
MOST_TRAINED_ELEMENTS = 64 * 128
"""Of one query's padded heads. The backward pass keeps their gradient in an accumulator."""

_FEWEST_HEADS = 16
"""The heads are the depth of the product for dK."""
_LEAST_HEAD_DIM = 64
_WIDEST_STRIP = 128


class HeadTile(NamedTuple):
    """One query's heads, rounded up to powers of two. TMA fills what they lack with zeros."""

    heads: int
    depth: int

    @property
    def strip(self) -> int:
        """A wide head is handled in strips of so many channels."""
        return min(self.depth, _WIDEST_STRIP)

    @property
    def strips(self) -> int:
        return self.depth // self.strip


def pad_heads(heads: int, head_dim: int) -> HeadTile:
    return HeadTile(
        heads=max(ceil_power_of_two(heads), _FEWEST_HEADS),
        depth=max(ceil_power_of_two(head_dim), _LEAST_HEAD_DIM),
    )


def check_heads(q: tr.Tensor) -> None:
    tr.require_shape(q, (None, None, None, None))
    heads, head_dim = q.shape[2:]
    assert 0 < heads <= MOST_HEADS, f"there are {heads} heads, but there must be 1 to {MOST_HEADS}"
    assert 0 < head_dim <= MOST_HEAD_DIM and head_dim % HEAD_DIM_STEP == 0, (
        f"the head dim is {head_dim}, but must be a multiple of {HEAD_DIM_STEP} up to "
        f"{MOST_HEAD_DIM}"
    )
