"""Scales in the blocked layout of cuBLAS and PyTorch, seen as a matrix."""

import truchet as tr
from truchet.layout import Layout

_ROWS, _DEPTH = 128, 4
"""The layout is made of tiles of so many rows and scales, which run along K first."""
_BYTES = _ROWS * _DEPTH
_LINE = 256
"""The longest row of a TMA copy."""


class BlockedScales:
    """The matrix `[rows, blocks]` that a contiguous vector of 8-bit scales stands for.

    `BlockedScales(x, rows, blocks).tiled(128, 4)[i, k]` is an ordinary view, which can be loaded.
    If it is a multiple of 128 by 4, one TMA instruction copies it to where an MMA reads it.
    """

    def __init__(self, scales: tr.Tensor, rows: tr.Int, blocks: tr.Int) -> None:
        if not isinstance(scales, tr.Tensor) or len(scales.shape) != 1 or scales.dtype.bits != 8:
            raise ValueError(f"blocked scales must be a vector of 8-bit numbers, not {scales!r}")
        down, across = tr.cdiv(rows, _ROWS), tr.cdiv(blocks, _DEPTH)
        self._lines = scales.reshape(down, across * (_BYTES // _LINE), _LINE)

    def tiled(self, rows: int, blocks: int) -> "_Tiles":
        """Each extent must divide that of the layout's tiles, or be a multiple of it."""
        if any(n < 1 or (n % unit and unit % n) for n, unit in ((rows, _ROWS), (blocks, _DEPTH))):
            raise ValueError(
                f"tiles of shape [{rows}, {blocks}] cut across those of blocked scales; each "
                f"extent must divide that of [{_ROWS}, {_DEPTH}], or be a multiple of it"
            )
        return _Tiles(self._lines, rows, blocks)


class _Tiles:
    def __init__(self, lines: tr.Tensor, rows: int, blocks: int) -> None:
        self._shape = rows, blocks
        down, across = tr.cdiv(rows, _ROWS), tr.cdiv(blocks, _DEPTH)
        self._lines = lines.tiled(down, across * _BYTES // _LINE, _LINE)
        # Scale s of row r is at byte 16 * (r % 32) + 4 * (r // 32) + s of its tile.
        self._layout = Layout(
            ((32, 4, down), (_DEPTH, across)), ((16, _DEPTH, across * _BYTES), (1, _BYTES))
        )

    def __getitem__(self, place: tuple[tr.Int, tr.Int]) -> tr.Tensor:
        (i, k), (rows, blocks) = place, self._shape
        down, across = max(_ROWS // rows, 1), max(_DEPTH // blocks, 1)
        whole = self._lines[i // down, k // across, 0].T.compose(self._layout)
        return whole if down == across == 1 else whole.tiled(rows, blocks)[i % down, k % across]
