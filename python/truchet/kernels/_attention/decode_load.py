"""The decoding kernel's load role, which finds this CTA's jobs and loads their operands."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, overload

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.decode_job import Job, Packing
from truchet.kernels._attention.hardware import WARP_LANES
from truchet.kernels._attention.mailbox import Mailbox
from truchet.kernels._attention.shares import Part, share_out
from truchet.layout import Layout
from truchet.library import Mask, Sequence

MOST_COST = 2**30
"""Of a launch. A share more must still fit i32."""
ROWS_MERGED_PER_BLOCK = 96
"""Merging a part of so many rows is taken to cost as much as a block of keys."""


class Located(NamedTuple):
    job: Job
    kv_head: tr.Int
    first_key: tr.Int
    """The first that any row may see."""


@dataclass
class Loader:
    q: tr.Tensor
    cache: Cache
    mask: Mask
    packing: Packing
    bn: int
    page: int | None
    splits: tr.Int

    def __post_init__(self) -> None:
        sequences, queries, heads, d = self.q.shape
        kv_heads = self.cache.v.shape[2]
        self._d = int(d)
        self._group = heads // tr.max(kv_heads, 1)
        self._query_tiles = tr.cdiv(queries, self.packing.queries)
        self._head_tiles = tr.cdiv(self._group, self.packing.heads)
        self._tiles = self._query_tiles * self._head_tiles * kv_heads

        # No tile is split among more CTAs than its cost.
        most_blocks = tr.max(tr.cdiv(self.cache.capacity, self.bn), 1)
        if self.mask.lookback_bound is not None:
            lookback = max(self.mask.lookback_bound, 0)
            visible_blocks = tr.cdiv(queries, self.bn) + tr.cdiv(lookback, self.bn)
            most_blocks = tr.min(most_blocks, visible_blocks)
        self._top_cost = tr.where(self.splits > 0, tr.min(most_blocks, self.splits), most_blocks)
        most_tiles = MOST_COST // tr.max(self._top_cost, 1) // tr.max(sequences, 1)
        tr.require(self._tiles <= most_tiles, "there are too many queries and keys for one launch")

    def run(self, cta: tr.Int, jobs: Mailbox[Job], queries: tr.Ring, keys_values: tr.Ring) -> None:
        def load(part: Part) -> None:
            located = self._locate(part)
            row = self.cache.find_row(located.job.batch)
            jobs.send(located.job)
            self._load_queries(located.job, queries)
            if self.page is None:
                self._load_blocks(located, row, keys_values)
            else:
                self._load_pages(located, row, keys_values, self.page)

        share_out(
            load,
            cta=cta,
            sequences=self.q.shape[0],
            tiles=self._tiles,
            find_cost=self._find_cost,
            merge_cost=self.packing.rows / ROWS_MERGED_PER_BLOCK,
        )
        jobs.close()

    @overload
    def _find_cost(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def _find_cost(self, batch: slice) -> tr.Int | tr.Tile: ...
    def _find_cost(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        return tr.clamp(tr.cdiv(self.cache.count_keys(batch), self.bn), 1, self._top_cost)

    def _locate(self, part: Part) -> Located:
        packing = self.packing
        rest, query_tile = divmod(part.tile, tr.max(self._query_tiles, 1))
        kv_head, head_tile = divmod(rest, tr.max(self._head_tiles, 1))
        first_head = kv_head * self._group + head_tile * packing.heads
        end_head = (kv_head + 1) * self._group
        queries = self.q.shape[1]
        keys = self.cache.count_keys(part.batch)
        first_query = query_tile * packing.queries
        last_query = tr.min(first_query + packing.queries, queries) - 1

        # The lanes ask the mask about all the tile's heads at once.
        lanes = tr.arange(WARP_LANES * tr.cdiv(packing.heads, WARP_LANES))
        heads = tr.min(first_head + lanes % packing.heads, end_head - 1)
        sequence = Sequence(part.batch, heads, queries, keys)
        (starts, ends), (full_starts, full_ends) = self.mask.keys(sequence, first_query, last_query)

        def for_all_heads(
            limit: tr.Int | tr.Tile | None, reduce: Callable[[tr.Tile], tr.Scalar], default: tr.Int
        ) -> tr.Int:
            if limit is None:
                return default
            return tr.clamp(reduce(limit) if isinstance(limit, tr.Tile) else limit, 0, keys)

        start = for_all_heads(starts, tr.Tile.min, default=0)
        end = for_all_heads(ends, tr.Tile.max, default=keys)
        full_start = for_all_heads(full_starts, tr.Tile.max, default=0)
        full_end = for_all_heads(full_ends, tr.Tile.min, default=keys)
        low, high = part.select(start // self.bn, tr.cdiv(end, self.bn))
        job = Job(
            batch=part.batch,
            first_query=first_query,
            first_head=first_head,
            end_head=end_head,
            keys=keys,
            low=low,
            high=high,
            full_start=full_start,
            full_end=full_end,
            first_cta=part.first_cta,
            ctas=part.ctas,
        )
        return Located(job=job, kv_head=kv_head, first_key=start)

    def _load_queries(self, job: Job, queries: tr.Ring) -> None:
        packing = self.packing
        # The tile as [query, head, D], where its rows go through the heads fastest.
        unpacked = Layout(
            shape=(packing.queries, packing.heads, self._d), stride=(packing.heads, 1, packing.rows)
        )
        with queries.produce() as stage:
            own = self.q[job.batch, job.first_query : job.first_query + packing.queries]
            target = stage.q.compose(unpacked)
            tr.copy(own[:, job.first_head : job.first_head + packing.heads], target)

    def _load_blocks(self, located: Located, row: tr.Int, keys_values: tr.Ring) -> None:
        job, kv_head, _ = located
        for n in range(job.low, job.high):
            for x in self.cache.k, self.cache.v:
                keys_values.send(x[row, : job.keys, kv_head].tiled(self.bn, self._d)[n, 0])

    def _load_pages(self, located: Located, row: tr.Int, keys_values: tr.Ring, page: int) -> None:
        """TMA clips each page to its live keys, so that what lies beyond arrives as zeros."""
        job, kv_head, first_key = located
        bn = self.bn
        # A piece lies in one block and in one page, and is one transfer.
        piece = math.gcd(page, bn)
        pieces = bn // piece

        def find_page(n: tr.Int, j: tr.Int) -> tr.Int:
            return self.cache.find_page(row, (tr.max(n, 0) * bn + j * piece) // page)

        def load_piece(source: tr.Tensor, n: tr.Int, j: tr.Int, stage: tr.Stage) -> None:
            index = (tr.max(n, 0) * pieces + j) % (page // piece)
            tr.copy(source.tiled(piece, self._d)[index, 0], stage.x.tiled(piece, self._d)[j, 0])

        # The table is read a block ahead, to hide its latency.
        pages = [find_page(job.low, j) for j in range(pieces)]
        for n in range(job.low, job.high):
            next_pages = [find_page(n + 1, j) for j in range(pieces)]
            for x in self.cache.k, self.cache.v:
                with keys_values.produce() as stage:
                    # Clipping takes many instructions, which small pages cannot afford everywhere.
                    if n * bn >= first_key and (n + 1) * bn <= job.keys:
                        for j in range(pieces):
                            load_piece(x[pages[j], :, kv_head], n, j, stage)
                    else:
                        for clipped in tr.range(pieces):
                            key = n * bn + clipped * piece
                            live = tr.clamp(job.keys - key // page * page, 0, page)
                            live = tr.where(key + piece > first_key, live, 0)
                            load_piece(x[find_page(n, clipped), :live, kv_head], n, clipped, stage)
            pages = next_pages
