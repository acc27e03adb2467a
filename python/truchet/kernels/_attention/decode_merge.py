"""The decoding kernel's merge role, which joins the results for parts of a tile's keys."""

import math
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.decode_job import Job, Packing
from truchet.kernels._attention.hardware import WARP_ROWS

STRIP = WARP_ROWS
"""The rows that are merged at a time."""
SLOTS_PER_CTA = 2
"""A CTA shares at most two tiles with others."""


class Partial(NamedTuple):
    """Attention over some of the keys, for a strip of rows."""

    o: tr.Tile
    lse: tr.Tile


def combine(parts: list[Partial]) -> Partial:
    """The result for the union of their keys."""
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


class Merger:
    def __init__(
        self, o: tr.Tensor, lse: tr.Tensor | None, packing: Packing, *, parts_in_flight: int
    ) -> None:
        self._o = o
        self._lse = lse
        self._packing = packing
        self._parts_in_flight = parts_in_flight
        self._d = int(o.shape[3])
        self._strips = packing.rows // STRIP
        ctas = tr.resident_clusters()
        self._arrivals = tr.workspace(tr.i32, ctas, zeroed=True)
        self._o_parts = tr.workspace(tr.f32, SLOTS_PER_CTA * ctas, self._strips, STRIP, self._d)
        self._lse_parts = tr.workspace(tr.f32, SLOTS_PER_CTA * ctas, self._strips, STRIP)

    def merge(self, job: Job, partials: tr.Ring, cta: tr.Int) -> None:
        """Joins what the copies of the math role found, and then what the job's CTAs found."""
        # The next tile that is shared starts in this one's last CTA or later, so these are its own.
        first_slot = SLOTS_PER_CTA * job.first_cta
        slots = slice(first_slot, first_slot + job.ctas)
        o_parts = self._o_parts[slots]
        lse_parts = self._lse_parts[slots]

        with partials.consume() as stage:
            for strip in tr.range(self._strips):
                result = self._combine_copies(stage, strip)
                if job.ctas == 1:
                    self._store(job, strip, result)
                else:
                    tr.copy(result.o, o_parts[cta - job.first_cta, strip])
                    tr.copy(result.lse, lse_parts[cta - job.first_cta, strip])

        if job.ctas > 1:
            earlier = tr.atomic("add", self._arrivals[job.first_cta], 1, order="acq_rel")
            if earlier == job.ctas - 1:
                for strip in tr.range(self._strips):
                    result = self._combine_ctas(o_parts[:, strip], lse_parts[:, strip], job.ctas)
                    self._store(job, strip, result)

    def _combine_copies(self, stage: tr.Stage, strip: tr.Int) -> Partial:
        o_strips = stage.o.tiled(STRIP, self._d)
        lse_strips = stage.lse.tiled(STRIP)
        parts = [
            Partial(o=tr.load(o_strips[copy, strip, 0]), lse=tr.load(lse_strips[copy, strip]))
            for copy in range(stage.o.shape[0])
        ]
        return combine(parts) if len(parts) > 1 else parts[0]

    def _combine_ctas(self, o_parts: tr.Tensor, lse_parts: tr.Tensor, ctas: tr.Int) -> Partial:
        def load_part(first: tr.Int, n: int) -> Partial:
            o = tr.load(o_parts[first + n])
            exists = n == 0 or n < ctas - first
            return Partial(o=o, lse=tr.where(exists, tr.load(lse_parts[first + n]), -math.inf))

        result = Partial(o=tr.zeros((STRIP, self._d)), lse=tr.full((STRIP,), -math.inf))
        for step in range(tr.cdiv(ctas, self._parts_in_flight)):
            first = step * self._parts_in_flight
            parts = [load_part(first, n) for n in range(self._parts_in_flight)]
            result = combine([result, *parts])
        return result

    def _store(self, job: Job, strip: tr.Int, result: Partial) -> None:
        """Unpacks a strip's rows into queries and heads."""
        head_count = min(self._packing.heads, STRIP)
        query_count = STRIP // head_count
        query, head = divmod(strip * STRIP, self._packing.heads)
        first_query = job.first_query + query
        queries = slice(first_query, first_query + query_count)
        heads = slice(head, head + head_count)
        # The edge of this slice drops the rows that are padding.
        group = slice(job.first_head, job.end_head)
        o = result.o.to(self._o.dtype).reshape(query_count, head_count, self._d)
        tr.copy(o, self._o[job.batch, :, group][queries, heads])
        if self._lse is not None:
            lse = result.lse.reshape(query_count, head_count)
            tr.copy(lse, self._lse[job.batch, group].T[queries, heads])
