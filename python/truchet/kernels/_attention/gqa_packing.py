"""GQA packing for the forward pass, which keeps a batch's short sequences from wasting its tiles.

A sequence's whole tiles of queries stay as they are, one head each. What is left over, which in
decoding is everything, goes into packed tiles, whose rows are `pack` heads of a group for each of
a few queries. So a group that does not fill `pack` costs a long sequence nothing.
"""

from dataclasses import dataclass, fields, replace

import truchet as tr
from truchet.kernels._attention.jobs import Job, Tiling
from truchet.library import Sequence, count_group

NO_QUERY = -1


@dataclass(kw_only=True)
class PackedJob(Job):
    """A tile that may be packed. Its `head` is the first of its heads."""

    pack: int
    heads: tr.Int
    """Those that exist. The rows of any others are padding."""
    shift: tr.Int
    """A query has 2 to this power rows: `pack`, or one if the tile is not packed."""

    def find_queries(self, rows: int) -> tuple[tr.Int, tr.Int]:
        first, last = super().find_queries(rows)
        return first >> self.shift, last >> self.shift

    def place_rows(self, first_row: tr.Int, rows: int) -> tuple[Sequence, tr.Int | tr.Tile]:
        row = tr.arange(rows)[:, None]
        query, member = self._split(first_row + row)
        common = {field.name: getattr(self, field.name) for field in fields(Sequence)}
        head = self.head + tr.min(member, self.heads - 1)
        return replace(Sequence(**common), head=head), query - row

    def load_queries(
        self, q: tr.Tensor, tile: tr.Int, target: tr.Tensor, column: tr.Int = 0
    ) -> None:
        if self.shift == 0:
            super().load_queries(q, tile, target, column)
        else:
            rows = self._unpack(target)
            tr.copy(self._select_heads(q).tiled(*rows.shape)[tile, 0, column], rows)

    def store_output(
        self, source: tr.Tensor, o: tr.Tensor, tile: tr.Int, column: tr.Int = 0
    ) -> None:
        if self.shift == 0:
            super().store_output(source, o, tile, column)
        else:
            rows = self._unpack(source)
            tr.copy(rows, self._select_heads(o).tiled(*rows.shape)[tile, 0, column])

    def store_lse(self, values: tr.Tile, lse: tr.Tensor, tile: tr.Int) -> None:
        (rows,) = values.shape
        query, member = self._split(tile * rows + tr.arange(rows))
        for j in range(self.heads):
            own = replace(self, head=self.head + j).select_rows(lse)
            own[tr.where(member == j, query, NO_QUERY)] = values

    def _split(self, row: tr.Tile) -> tuple[tr.Tile, tr.Tile]:
        """Each row's query, and which of the tile's heads it has."""
        query = row >> self.shift
        return query, row - (query << self.shift)

    def _unpack(self, buffer: tr.Tensor) -> tr.Tensor:
        rows, width = map(int, buffer.shape)
        assert rows % self.pack == 0, f"pack is {self.pack}, but must divide {rows}"
        return buffer.reshape(rows // self.pack, self.pack, width)

    def _select_heads(self, x: tr.Tensor) -> tr.Tensor:
        """[queries, heads, D] of a tensor like q."""
        heads = slice(self.head, self.head + self.heads)
        return self._select(x, self.query_offset, self.queries, heads)


def list_packed_jobs(plain: Tiling, pack: int) -> tr.Work[Job]:
    """Numbers packed tiles. Where `pack` of them make a whole tile, each takes one head of it."""
    tiling = replace(plain, rows=plain.rows // pack, pack=pack)
    group = count_group(plain.q.shape[-2], plain.cache.k.shape[-2])

    def locate(number: tr.Int) -> tuple[bool | tr.Scalar, Job]:
        exists, job = tiling.locate(number)
        kv_head, part = divmod(job.head, tr.cdiv(group, pack))
        first_head = kv_head * group + part * pack
        heads = tr.min(group - part * pack, pack)
        whole_tile, member = divmod(job.tile, pack)
        is_packed = whole_tile >= job.queries // plain.rows
        placed = replace(
            job,
            head=tr.where(is_packed, first_head, first_head + member),
            tile=tr.where(is_packed, job.tile, whole_tile),
        )
        return exists & (is_packed | (member < heads)), PackedJob(
            **vars(placed),
            pack=pack,
            heads=tr.where(is_packed, heads, 1),
            shift=tr.where(is_packed, pack.bit_length() - 1, 0),
        )

    return tiling.hand_out(locate)
