"""The decoding kernel's load role, which finds this CTA's jobs and loads their operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, overload

import truchet as tr
from truchet.kernels._attention.cache import Cache, KeySpan
from truchet.kernels._attention.cache_reader import CacheReader
from truchet.kernels._attention.decode_config import Config
from truchet.kernels._attention.decode_job import Job, Packing, Queries
from truchet.kernels._attention.key_blocks import find_visible_keys
from truchet.kernels._attention.shares import MOST_COST, MOST_CTAS, Part, share_out
from truchet.kernels._hardware import WARP_LANES
from truchet.kernels._layouts import unpack_heads
from truchet.kernels._sizes import round_up
from truchet.library import Mask, Sequence

ROWS_MERGED_PER_BLOCK = 512
"""Merging a part of so many rows is taken to cost as much as a block of keys."""
SHARE_SLACK = 1.17
"""Where the memory's bandwidth bounds the kernel, fewer SMs by this factor still use it up."""
GATHERING_WARPS = 2
LAGGING_STAGES = 4
"""With so many, a block's gathers can stay in flight while the next block's start."""


class Located(NamedTuple):
    job: Job
    span: KeySpan
    first_key: tr.Int
    """The first that any row may see."""


@dataclass(kw_only=True)
class Loader:
    queries: Queries
    cache: Cache
    mask: Mask
    packing: Packing
    config: Config
    splits: tr.Int

    def __post_init__(self) -> None:
        queries = self.queries
        kv_heads = self.cache.v.shape[2]
        self._group = queries.q.shape[-2] // tr.max(kv_heads, 1)
        self._head_tiles = tr.cdiv(self._group, self.packing.heads)
        self._all_head_tiles = self._head_tiles * kv_heads
        self.warps = GATHERING_WARPS if self.cache.is_gathered else 1

        # No tile is split among more CTAs than its cost.
        most_blocks = tr.max(tr.cdiv(self.cache.capacity, self.config.bn), 1)
        self._top_cost = tr.where(self.splits > 1, tr.min(most_blocks, self.splits), most_blocks)
        top_cost = tr.min(self._top_cost, self._count_visible_blocks(queries.most))
        query_tiles = tr.cdiv(queries.most, self.packing.queries)
        if queries.offsets is None:
            query_tiles *= queries.sequences
        else:
            query_tiles += queries.sequences
        most_tiles = MOST_COST // tr.max(top_cost, 1) // tr.max(self._all_head_tiles, 1)
        tr.require(query_tiles <= most_tiles, "there are too many queries and keys for one launch")
        self.most_ctas = tr.clamp(query_tiles * self._all_head_tiles * top_cost, 1, MOST_CTAS)
        self.may_split = (self.splits != 1) & (top_cost > 1)

    def find_jobs(self, visit: Callable[[Located], None], cta: tr.Int, ctas: tr.Int) -> None:
        share_out(
            lambda part: visit(self._locate(part)),
            cta=cta,
            ctas=ctas,
            sequences=self.queries.sequences,
            tiles=self._count_tiles,
            find_cost=self._find_cost,
            merge_cost=self.packing.rows / ROWS_MERGED_PER_BLOCK,
            keeps_tiles_whole=self.splits == 1,
            slack=SHARE_SLACK if self.config.is_bound_by_memory else 1,
        )

    def load_queries(self, job: Job, ring: tr.Ring) -> None:
        """Rows of padding may get another sequence's queries, which reach no other row."""
        packing, q, d = self.packing, self.queries.q, self.config.d
        first = job.query_offset + job.first_query
        queries = slice(first, first + packing.queries)
        heads = slice(job.first_head, job.first_head + packing.heads)
        own = q[job.batch] if self.queries.offsets is None else q
        with ring.produce() as stage:
            tr.copy(own[queries, heads, :d], unpack_heads(stage.q, packing.heads))

    def load_blocks(self, located: Located, keys: tr.Ring, values: tr.Ring) -> None:
        job, span, first_key = located
        cache, config = self.cache, self.config
        reader = CacheReader(
            cache=cache,
            batch=job.batch,
            head=job.kv_head,
            span=span,
            bn=config.bn,
            first_key=first_key,
            warps=self.warps,
        )
        lag = 1 if cache.is_gathered and config.stages >= LAGGING_STAGES else 0
        # The table is read a block ahead, to hide its latency.
        found = reader.look_up(job.low)
        for n in range(job.low, job.high):
            block = reader.place(n, found)
            found = reader.look_up(n + 1)
            for x, ring in (cache.k, keys), (cache.v, values):
                with ring.produce(lag=lag) as stage:
                    block.load(x, stage.x)

    @overload
    def _count_visible_blocks(self, queries: tr.Int) -> tr.Int: ...
    @overload
    def _count_visible_blocks(self, queries: tr.Tile) -> tr.Int | tr.Tile: ...
    def _count_visible_blocks(self, queries: tr.Int | tr.Tile) -> tr.Int | tr.Tile:
        """About the most that the mask lets so many queries see."""
        lookback, bn = self.mask.lookback_bound, self.config.bn
        if lookback is None:
            return MOST_COST
        return tr.max(tr.cdiv(queries, bn) + tr.cdiv(max(lookback, 0), bn), 1)

    @overload
    def _count_tiles(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def _count_tiles(self, batch: slice) -> tr.Int | tr.Tile: ...
    def _count_tiles(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        return tr.cdiv(self.queries.count(batch), self.packing.queries) * self._all_head_tiles

    @overload
    def _find_cost(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def _find_cost(self, batch: slice) -> tr.Int | tr.Tile: ...
    def _find_cost(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        keys, queries = self.cache.count_keys(batch), self.queries.count(batch)
        if not self.mask.hides_nothing:
            # Most masks are causal, so that the average query misses half of the others' keys.
            keys -= tr.min(queries, keys) // 2
        blocks = tr.clamp(tr.cdiv(keys, self.config.bn), 1, self._top_cost)
        return tr.min(blocks, self._count_visible_blocks(queries))

    def _locate(self, part: Part) -> Located:
        packing, bn = self.packing, self.config.bn
        queries = self.queries.count(part.batch)
        span = self.cache.find_span(part.batch)
        keys = span.keys
        query_tiles = tr.cdiv(queries, packing.queries)
        rest, place = divmod(part.tile, tr.max(query_tiles, 1))
        # Tiles are taken from both ends in turn, so that under a causal mask each pair costs alike.
        query_tile = tr.where(place % 2 == 0, place // 2, query_tiles - 1 - place // 2)
        kv_head, head_tile = divmod(rest, tr.max(self._head_tiles, 1))
        first_head = kv_head * self._group + head_tile * packing.heads
        end_head = (kv_head + 1) * self._group
        first_query = query_tile * packing.queries
        last_query = tr.min(first_query + packing.queries, queries) - 1

        # The lanes ask the mask about all the tile's heads at once.
        lanes = tr.arange(round_up(packing.heads, WARP_LANES))
        heads = tr.min(first_head + lanes % packing.heads, end_head - 1)
        query_offset = self.queries.find_offset(part.batch)
        sequence = Sequence(
            part.batch, heads, queries, keys, query_offset=query_offset, key_offset=span.start
        )
        visible = find_visible_keys(self.mask, sequence, first_query, last_query)
        low, high = part.select(visible.start // bn, tr.cdiv(visible.end, bn))
        job = Job(
            ctas=part.ctas,
            first_cta=part.first_cta,
            batch=part.batch,
            query_offset=query_offset,
            queries=queries,
            first_query=first_query,
            first_head=first_head,
            end_head=end_head,
            kv_head=kv_head,
            key_offset=span.start,
            keys=keys,
            low=low,
            high=high,
            full_start=visible.full_start,
            full_end=visible.full_end,
        )
        return Located(job=job, span=span, first_key=visible.start)
