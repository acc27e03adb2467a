"""Stores a tile's results, and in a second launch merges those of tiles whose keys were split."""

import math
from collections.abc import Callable

import truchet as tr
from truchet.kernels._attention.shares import MOST_CTAS, SLOTS_PER_CTA
from truchet.kernels._attention.softmax import LOWEST_MAX, Softmax, add_sink
from truchet.kernels._latent.jobs import WHOLE, Job, Splits, Tile
from truchet.kernels._latent.problem import ROWS, STRIP, Problem
from truchet.layout import Layout

Channels = slice | tuple[slice, slice]
"""Some that follow one another, or some strips and the same columns of each."""
Store = Callable[[tr.Tile, tr.Int, Channels], None]
"""Takes a piece of O, its first row and its channels."""

MERGING_WARPS = 16
PARTS_IN_FLIGHT = 4
"""A warp loads so many parts of a row at once."""


def select_channels(x: tr.Tensor, channels: Channels) -> tr.Tensor:
    if isinstance(channels, slice):
        return x[..., channels]
    strips, columns = channels
    return x.reshape(*x.shape[:-1], int(x.shape[-1]) // STRIP, STRIP)[..., strips, columns]


class Results:
    def __init__(self, problem: Problem, splits: Splits | None) -> None:
        self._problem = problem
        self._splits = splits
        if splits is not None:
            shape = SLOTS_PER_CTA * splits.most_ctas, problem.live_rows
            self._o_parts = tr.workspace(tr.f32, *shape, problem.value_strips.channels)
            self._lse_parts = tr.workspace(tr.f32, *shape)

    def finish(self, job: Job, softmax: Softmax) -> tr.Tile:
        """Stores the LSE, and returns what each row of the sums must be multiplied by."""
        problem = self._problem
        if self._splits is not None and job.slot != WHOLE:
            factor, lse = softmax.finish()
            tr.copy(lse, self._lse_parts[job.slot, :ROWS])
        else:
            heads = job.find_heads(problem, tr.arange(ROWS))
            factor, lse = problem.scoring.finish(softmax, job.describe(heads))
            if problem.lse is not None:
                self._store_rows(lse, self._select_lse(job), job, first_row=0)
        return factor

    def store(self, job: Job, visit: Callable[[Store], None], layout: Layout | None = None) -> None:
        """Has `visit` store the finished sums, piece by piece. In 16 bits they get `layout`."""
        problem = self._problem

        def store_part(o: tr.Tile, first_row: tr.Int, channels: Channels) -> None:
            rows = self._o_parts[job.slot, first_row : first_row + o.shape[0]]
            tr.copy(o, select_channels(rows, channels))

        def store_whole(o: tr.Tile, first_row: tr.Int, channels: Channels) -> None:
            rounded = o.to(problem.o.dtype)
            if layout is not None:
                rounded = tr.convert(rounded, layout)
            target = select_channels(job.select(problem, problem.o), channels)
            self._store_rows(rounded, target, job, first_row=first_row)

        if self._splits is not None and job.slot != WHOLE:
            visit(store_part)
        else:
            visit(store_whole)

    def _select_lse(self, tile: Tile) -> tr.Tensor:
        """The sequence's [queries, heads]."""
        problem, lse = self._problem, self._problem.lse
        assert lse is not None
        return tile.select(problem, lse.permute(0, 2, 1) if problem.cu_q is None else lse.T)

    def _store_rows(self, x: tr.Tile, target: tr.Tensor, tile: Tile, *, first_row: tr.Int) -> None:
        """Unpacks rows into queries and heads. The target's edges drop those that are padding."""
        problem = self._problem
        rows, *channels = x.shape
        heads = min(problem.pack, rows)
        queries = rows // heads
        query, head = divmod(first_row, problem.pack)
        query += tile.first_query
        group = target[:, tile.first_head : tile.find_end_head(problem)]
        unpacked = x.reshape(queries, heads, *channels)
        tr.copy(unpacked, group[query : query + queries, head : head + heads])

    def merge(self) -> None:
        """The second launch. A warp takes one row at a time, and adds up its parts in order."""
        splits, rows = self._splits, self._problem.live_rows
        assert splits is not None
        cta = tr.grid(tr.resident_clusters())

        with tr.role("merge", warps=1, copies=MERGING_WARPS) as me:
            tr.launch_dependents()
            is_split = (tr.load(splits.parts[:MOST_CTAS]) > 0).to(tr.i32)
            split_so_far = is_split.cumsum(0)
            warps = tr.resident_clusters() * MERGING_WARPS
            for number in range(me * tr.resident_clusters() + cta, is_split.sum() * rows, warps):
                earlier, row = divmod(number, tr.max(rows, 1))
                self._merge_row(splits, (split_so_far <= earlier).to(tr.i32).sum(), row)

    def _merge_row(self, splits: Splits, first_cta: tr.Int, row: tr.Int) -> None:
        problem = self._problem
        tile, parts = splits.read(first_cta), tr.load(splits.parts[first_cta]).item()
        slots = slice(SLOTS_PER_CTA * first_cta, SLOTS_PER_CTA * first_cta + parts)
        width = problem.value_strips.padded
        o_parts, lse_parts = self._o_parts[slots, row], self._lse_parts[slots, row]

        o = tr.zeros((width,))
        row_max: tr.Float = LOWEST_MAX
        row_sum: tr.Float = 0.0
        for first in range(0, parts, PARTS_IN_FLIGHT):
            step = range(PARTS_IN_FLIGHT)
            results = [tr.load(o_parts[first + n, :width]) for n in step]
            stored = [tr.load(lse_parts[first + n]).item() for n in step]
            lses = [tr.where(first + n < parts, stored[n], -math.inf) for n in step]
            new_max = tr.max(row_max, *lses)
            rescale = tr.exp(row_max - new_max)
            o, row_sum, row_max = o * rescale, row_sum * rescale, new_max
            for result, part_lse in zip(results, lses, strict=True):
                weight = tr.exp(part_lse - row_max)
                o, row_sum = o + result * weight, row_sum + weight

        query, head = divmod(row, problem.pack)
        query, head = tile.first_query + query, tile.first_head + head
        factor = tr.full((1,), tr.where(row_sum == 0, 0, tr.rcp(row_sum)))
        lse = tr.full((1,), row_max + tr.log(row_sum))
        if problem.scoring.sinks is not None:
            share, lse = add_sink(lse, tr.load(problem.scoring.sinks[head]))
            factor *= share
        if head < tile.find_end_head(problem):
            target = tile.select(problem, problem.o)[query, head, :width]
            tr.copy((o * factor).to(problem.o.dtype), target)
            if problem.lse is not None:
                tr.copy(lse.item(), self._select_lse(tile)[query, head])
