"""Joins the decoding kernel's results for parts of a tile's keys, within a CTA and across CTAs."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.decode_config import Config
from truchet.kernels._attention.decode_job import Packing, Rows
from truchet.kernels._attention.mailbox import read_job, write_job
from truchet.kernels._attention.shares import SLOTS_PER_CTA
from truchet.kernels._hardware import (
    VECTOR_OF_32_BITS,
    WARP_LANES,
    WARPGROUP_WARPS,
)
from truchet.kernels._sizes import floor_power_of_two
from truchet.layout import Layout, make_layout

MERGED_ELEMENTS = 8192
"""So many are in a warpgroup's registers at a time."""
ROOMY_REGISTERS = 128
"""A role with fewer takes half as many."""
PARTS_AT_ONCE = (2, 4, 16)
"""The results of so many CTAs are loaded together. The fewer they are, the more rows of each."""
JOINS_PER_SM = 3
JOIN_REGISTERS = 168
"""With so many, that many CTAs of the second launch fit on an SM."""


class Partial(NamedTuple):
    """Attention over some of the keys, for some of a tile's rows and columns."""

    o: tr.Tile
    lse: tr.Tile


def spread_rows(rows: int, columns: int) -> Layout:
    """Neighbouring lanes hold neighbouring vectors of f32, so that they fill whole sectors."""
    threads = WARPGROUP_WARPS * WARP_LANES
    even_columns = columns & -columns
    vector = min(VECTOR_OF_32_BITS, rows * even_columns // threads)
    lanes = even_columns // vector
    rows_at_once = threads // lanes
    # A tile's index counts its rows fastest.
    places = Layout((lanes, rows_at_once), (vector * rows, 1))
    values = Layout(
        (vector, rows // rows_at_once, columns // even_columns),
        (rows, rows_at_once, even_columns * rows),
    )
    return make_layout(places, values)


def combine(parts: list[Partial]) -> Partial:
    """The result for the union of their keys."""
    if len(parts) == 1:
        return parts[0]
    row_max = parts[0].lse
    for part in parts[1:]:
        row_max = tr.max(row_max, part.lse)
    row_max = tr.where(row_max == -math.inf, 0, row_max)
    weights = [tr.exp(part.lse - row_max) for part in parts]
    row_sum = sum(weights[1:], weights[0])
    inverse_sum = tr.where(row_sum == 0, 0, tr.rcp(row_sum))
    o = parts[0].o * (weights[0] * inverse_sum)[:, None]
    for part, weight in zip(parts[1:], weights[1:], strict=True):
        o += part.o * (weight * inverse_sum)[:, None]
    return Partial(o=o, lse=row_max + tr.log(row_sum))


@dataclass(kw_only=True)
class Output:
    o: tr.Tensor
    lse: tr.Tensor | None
    packing: Packing

    def store(self, rows: Rows, first_row: tr.Int, first_column: tr.Int, result: Partial) -> None:
        """Unpacks some of a tile's rows into queries and heads."""
        height, width = result.o.shape
        head_count = min(self.packing.heads, height)
        query_count = height // head_count
        query, head = divmod(first_row, self.packing.heads)
        queries = slice(rows.first_query + query, rows.first_query + query + query_count)
        heads = slice(head, head + head_count)
        # The edges of these slices drop the rows that are padding.
        used = slice(rows.query_offset, rows.query_offset + rows.queries)
        group = slice(rows.first_head, rows.end_head)

        def select(x: tr.Tensor) -> tr.Tensor:
            return x if len(self.o.shape) == 3 else x[rows.batch]

        o = result.o.to(self.o.dtype).reshape(query_count, head_count, width)
        tr.copy(o, select(self.o)[used, group][queries, heads, first_column : first_column + width])
        if self.lse is not None and first_column == 0:
            lse = result.lse.reshape(query_count, head_count)
            tr.copy(lse, select(self.lse)[group, used].T[queries, heads])


class Merger:
    """The first launch writes each tile that one CTA has alone, and the second the others.

    A CTA that continues a tile which an earlier one began notes that tile down. So a tile in n
    parts has n - 1 notes, and the second launch shares out its rows among their readers.
    """

    def __init__(self, output: Output, config: Config, *, most_ctas: tr.Int) -> None:
        self._output = output
        self._config = config
        self._most_ctas = most_ctas
        self._notes = tr.workspace(tr.i32, most_ctas, len(fields(Rows)))
        self._o_parts = tr.workspace(tr.f32, SLOTS_PER_CTA * most_ctas, config.bm, config.dv)
        self._lse_parts = tr.workspace(tr.f32, SLOTS_PER_CTA * most_ctas, config.bm)

    def clear_notes(self, cta: tr.Int, ctas: tr.Int) -> None:
        """This CTA's, and its share of those of the CTAs that this GPU has no room for."""
        for note in range(cta, self._most_ctas, ctas):
            self._notes[note] = 0

    def merge_copies(self, rows: Rows, partials: tr.Ring, cta: tr.Int) -> None:
        """Joins what the copies of the math role found."""
        config = self._config
        width = config.strip_columns
        elements = MERGED_ELEMENTS // (1 if config.registers.merge >= ROOMY_REGISTERS else 2)
        height = min(elements // (config.copies * width), config.bm)
        layout = spread_rows(height, width)
        o_parts, lse_parts = self._select_parts(rows)
        part = cta - rows.first_cta
        if part > 0:
            write_job(Rows, rows, self._notes, cta)

        for j in tr.range(config.dv // width):
            with partials.consume() as stage:
                for i in range(self._count_bands(rows, height)):
                    o, lse = stage.o.tiled(height, width), stage.lse.tiled(height)
                    copies = range(config.copies)
                    result = combine(
                        [
                            Partial(tr.load(o[c, i, 0], layout=layout), tr.load(lse[c, i]))
                            for c in copies
                        ]
                    )
                    if rows.ctas == 1:
                        self._output.store(rows, i * height, j * width, result)
                    else:
                        tr.copy(result.o, o_parts.tiled(height, width)[part, i, j])
                        if j == 0:
                            tr.copy(result.lse, lse_parts.tiled(height)[part, i])

    def merge_ctas(self, *, is_needed: bool | tr.Scalar) -> None:
        """The second launch."""
        few, some, many = PARTS_AT_ONCE
        readers = min(self._config.bm // self._find_height(few), JOINS_PER_SM)
        reader, cta = tr.grid(readers, tr.where(is_needed, self._most_ctas, 0))
        with tr.role("join", warps=4, registers=JOIN_REGISTERS):
            tr.launch_dependents()
            rows = read_job(Rows, self._notes, cta)
            rank = (cta - rows.first_cta - 1) * readers + reader
            ranks = (rows.ctas - 1) * readers
            if rows.ctas > some:
                self._merge_parts(rows, rank, ranks, at_once=many)
            elif self._find_height(few) > self._find_height(some) and rows.ctas == few:
                self._merge_parts(rows, rank, ranks, at_once=few)
            elif rows.ctas > 1:
                self._merge_parts(rows, rank, ranks, at_once=some)

    def _merge_parts(self, rows: Rows, rank: tr.Int, ranks: tr.Int, *, at_once: int) -> None:
        height, dv = self._find_height(at_once), self._config.dv
        o_parts, lse_parts = self._select_parts(rows)

        def load_part(part: tr.Int, i: tr.Int) -> Partial:
            lse = tr.load(lse_parts.tiled(height)[part, i])
            o = tr.load(o_parts.tiled(height, dv)[part, i, 0], layout=spread_rows(height, dv))
            return Partial(o=o, lse=tr.where(part < rows.ctas, lse, -math.inf))

        for i in range(rank, self._count_bands(rows, height), ranks):
            result = Partial(o=tr.zeros((height, dv)), lse=tr.full((height,), -math.inf))
            for first in range(0, rows.ctas, at_once):
                result = combine([result, *(load_part(first + n, i) for n in range(at_once))])
            self._output.store(rows, i * height, 0, result)

    def _find_height(self, at_once: int) -> int:
        return min(
            floor_power_of_two(MERGED_ELEMENTS // (at_once * self._config.dv)), self._config.bm
        )

    def _count_bands(self, rows: Rows, height: int) -> tr.Int:
        """Of so many rows each, without those that have only padding."""
        packing = self._output.packing
        queries = tr.clamp(rows.queries - rows.first_query, 0, packing.queries)
        return tr.cdiv(queries * packing.heads, height)

    def _select_parts(self, rows: Rows) -> tuple[tr.Tensor, tr.Tensor]:
        # The next tile that is shared starts in this one's last CTA or later, so these are its own.
        first = SLOTS_PER_CTA * rows.first_cta
        slots = slice(first, first + rows.ctas)
        return self._o_parts[slots], self._lse_parts[slots]
