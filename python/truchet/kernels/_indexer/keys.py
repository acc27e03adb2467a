"""Where the indexer's keys and their scales lie: in a padded batch, or in pages."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.cache_reader import CacheReader


@dataclass(frozen=True)
class Keys:
    """`k` is [B, Sk, D], or with a `table` [pages, page, D]. `scales` is like it, less D."""

    k: tr.Tensor
    scales: tr.Tensor | None
    table: tr.Tensor | None
    page: int | None

    @property
    def count(self) -> tr.Int:
        """Of each sequence."""
        return self.k.shape[1] * (1 if self.table is None else self.table.shape[1])

    def check(self, batches: tr.Int, head_dim: tr.Int) -> None:
        tr.require_shape(self.k, (batches if self.table is None else None, None, head_dim))
        tr.require_shape(self.scales, self.k.shape[:2])
        self._as_cache().check_for_reading(batches)

    def send(self, batch: tr.Int, n: tr.Int, ring: tr.Ring, *, block: int, strips: int) -> None:
        """Block `n` of a sequence's keys takes a stage for each strip of its channels."""
        cache = self._as_cache()
        reader = CacheReader(
            cache=cache, batch=batch, head=0, span=cache.find_span(batch), bn=block
        )
        found = reader.find(n)
        for strip in range(strips):
            with ring.produce() as stage:
                found.load(cache.k, stage.k, strip)

    def load_scales(self, batch: tr.Int, n: tr.Int, *, block: int) -> tr.Tile | float:
        if self.scales is None:
            return 1.0
        if self.page is None:
            return tr.load(self.scales[batch].tiled(block)[n])
        cache = self._as_cache()
        first = tr.max(n, 0) * block
        # Whole pages may have any stride, as they do where each follows its keys.
        if self.page % block == 0:
            page = cache.find_page(batch, first // self.page)
            return tr.load(self.scales[page].tiled(block)[first % self.page // block])
        if block % self.page == 0:
            pages = cache.find_page(batch, first // self.page + tr.arange(block // self.page))
            return tr.load(self.scales[pages, : self.page]).reshape(block)
        index, slot = divmod(first + tr.arange(block), self.page)
        return tr.gather(self.scales, cache.find_page(batch, index), slot)

    def _as_cache(self) -> Cache:
        one_head = self.k.reshape(*self.k.shape[:2], 1, self.k.shape[2])
        return Cache(k=one_head, v=one_head, table=self.table, page=self.page)
