"""Masks that read tensors. `tensor` is a place in `sequence.aux_tensors`."""

import math
from dataclasses import dataclass

import truchet as tr
from truchet.library._masks import UNKNOWN, AuxTensor, Mask, Position, Sequence, Verdict, check_size


def _find(owner: Mask, sequence: Sequence, place: int, ranks: tuple[int, ...]) -> AuxTensor:
    reads = f"{type(owner).__name__} reads aux_tensors[{place}]"
    count = len(sequence.aux_tensors)
    tr.require(0 <= place < count, f"{reads}, but the number of aux_tensors is {count}")
    x = sequence.aux_tensors[place]
    allowed = " or ".join(map(str, ranks))
    tr.require(len(x.shape) in ranks, f"{reads}, whose rank is {len(x.shape)}, not {allowed}")
    tr.require(not x.dtype.is_float, f"{reads}, which holds {x.dtype}, not booleans or integers")
    return x


def _read_flags(x: AuxTensor, sequence: Sequence, *last: Position) -> tr.Tile:
    """The modes before the `last` are the batch and then the head. An extent of 1 broadcasts."""
    leading = zip((sequence.batch, sequence.head), x.shape[: -len(last)], strict=False)
    flags = x[(*(tr.where(extent == 1, 0, index) for index, extent in leading), *last)]
    return flags.to(tr.i1)


@dataclass(frozen=True)
class KeyPadding(Mask):
    """Every query sees the keys that are true in a tensor [B, Lk]."""

    tensor: int = 0

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        return self._read(sequence, j)

    def classify_block(
        self, sequence: Sequence, i: Position, j: Position, rows: int, columns: int
    ) -> Verdict:
        """Most blocks have no padding, and counting is much cheaper than masking."""
        if isinstance(i, tr.Tile) or isinstance(j, tr.Tile):
            return UNKNOWN
        seen = self._read(sequence, j + tr.arange(columns)).sum()
        return seen > 0, seen == columns

    @property
    def has_empty_blocks(self) -> bool:
        return False

    @property
    def is_same_for_all_heads(self) -> bool:
        return True

    def _read(self, sequence: Sequence, j: tr.Tile) -> tr.Tile:
        return _read_flags(_find(self, sequence, self.tensor, ranks=(2,)), sequence, j)


@dataclass(frozen=True)
class DenseMask(Mask):
    """A query sees the keys that are true in a tensor [Lq, Lk], [B, Lq, Lk] or [B, H, Lq, Lk]."""

    tensor: int = 0

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        return _read_flags(_find(self, sequence, self.tensor, ranks=(2, 3, 4)), sequence, i, j)


def _list_blocks(first: Position, count: int, length: tr.Int, size: int) -> list[Position]:
    """The blocks of `size` that hold `count` positions from `first`. Some may be repeated."""
    last = tr.max(tr.min(first + count, length) - 1, 0) // size
    # `first` is a multiple of `count`, and so lies only so far into a block.
    most = tr.cdiv(size - math.gcd(count, size) + count, size)
    return [tr.min(tr.max(first, 0) // size + n, last) for n in range(most)]


@dataclass(frozen=True)
class BlockSparse(Mask):
    """Like `DenseMask`, but an element stands for a block of `rows` queries and `columns` keys.

    The kernels skip what is hidden, so they gain most where these are multiples of 128.
    """

    rows: int
    columns: int
    tensor: int = 0

    def __post_init__(self) -> None:
        check_size(self.rows, "a block's number of rows")
        check_size(self.columns, "a block's number of columns")

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | bool:
        return self._read(sequence, tr.max(i, 0) // self.rows, tr.max(j, 0) // self.columns)

    def classify_block(
        self, sequence: Sequence, i: Position, j: Position, rows: int, columns: int
    ) -> Verdict:
        flags = [
            self._read(sequence, row, column)
            for row in _list_blocks(i, rows, sequence.queries, self.rows)
            for column in _list_blocks(j, columns, sequence.keys, self.columns)
        ]
        some = every = flags[0]
        for flag in flags[1:]:
            some, every = some | flag, every & flag
        return some, every

    def _read(self, sequence: Sequence, row: Position, column: Position) -> tr.Tile:
        table = _find(self, sequence, self.tensor, ranks=(2, 3, 4))
        return _read_flags(table, sequence, row, column)
