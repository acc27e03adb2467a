"""The sequences of the forward pass: which jobs they make, and where each job finds its keys."""

from dataclasses import dataclass
from typing import cast

import truchet as tr
from truchet.kernels._attention.cache import Cache, KeySpan
from truchet.kernels._attention.cache_reader import CacheReader
from truchet.kernels._attention.gqa_packing import list_packed_jobs
from truchet.kernels._attention.jobs import Job, Tiling
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._hardware import WARP_ROWS
from truchet.library import Mask, find_head

MOST_PACKED = WARP_ROWS
"""Heads of one tile. Each warp's rows then hold whole queries."""


@dataclass(frozen=True, kw_only=True)
class Sequences:
    q: tr.Tensor
    cache: Cache
    cu_q: tr.Tensor | None = None
    query_lengths: tr.Tensor | None = None
    pack: int = 1
    """So many heads of a group share the tile of a sequence's last queries."""

    @property
    def count(self) -> tr.Int:
        return self.q.shape[0] if self.cu_q is None else self.cu_q.shape[0] - 1

    def check(self) -> None:
        tr.require_shape(self.cu_q, (None,))
        self.cache.check_for_reading(self.count)
        lengths = self.query_lengths
        assert lengths is None or lengths.dtype == tr.i32, "query_lengths must be i32"
        tr.require_shape(lengths, (self.count,))

    def check_packing(self, scoring: Scoring) -> None:
        pack = self.pack
        is_power = 0 < pack <= MOST_PACKED and pack.bit_count() == 1
        assert is_power, f"pack is {pack}, but must be a power of two up to {MOST_PACKED}"
        assert pack == 1 or scoring.dropout is None, "dropout needs pack to be 1"
        assert pack == 1 or can_pack(scoring.mask), (
            "a mask that depends on the head, or that has empty blocks, needs pack to be 1"
        )

    def list_jobs(
        self, mask: Mask, *, rows: int, ctas: int = 1, fetcher: str = "load"
    ) -> tr.Work[Job]:
        tiling = Tiling(
            self.q,
            self.cu_q,
            self.cache,
            rows=rows,
            is_uneven=not mask.hides_nothing,
            query_lengths=self.query_lengths,
            ctas=ctas,
            fetcher=fetcher,
        )
        if self.pack > 1:
            return list_packed_jobs(tiling, self.pack)
        return tiling.hand_out(tiling.locate)

    def read(self, job: Job, mask: Mask, *, bn: int, warps: int | None = None) -> CacheReader:
        first_key = None
        if self.cache.page is not None:
            (first_key, _), _ = mask.keys(job, 0, job.queries - 1)
        return CacheReader(
            cache=self.cache,
            batch=job.batch,
            head=find_head(job.head, self.q.shape[-2], self.cache.k.shape[-2]),
            span=KeySpan(job.key_offset, job.keys),
            bn=bn,
            warps=warps,
            first_key=0 if first_key is None else tr.max(cast(tr.Int, first_key), 0),
        )


def can_pack(mask: Mask) -> bool:
    """Whether a tile of several heads needs just the blocks of keys that its first head does."""
    return mask.hides_nothing or (mask.is_same_for_all_heads and not mask.has_empty_blocks)
