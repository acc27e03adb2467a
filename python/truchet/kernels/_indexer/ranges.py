"""Which keys each query may choose from."""

from dataclasses import dataclass

import truchet as tr

MAX_I32 = 2**31 - 1
MOST_UNROLLED = 6
"""The ranges that a helper warp has the registers to load at once."""


@dataclass(frozen=True)
class KeyRanges:
    """Query t of batch b has the keys from `starts[b, t]` up to `ends[b, t]`.

    Without `starts` they begin at 0, and without `ends` they end at `(offset + t + 1) // ratio`.
    Make it outside the roles, since it adds its requirements to the launch.
    """

    batches: tr.Int
    queries: tr.Int
    keys: tr.Int
    starts: tr.Tensor | None
    ends: tr.Tensor | None
    ratio: tr.Int
    offset: tr.Int

    def __post_init__(self) -> None:
        tr.require(self.ratio >= 1, "the ratio must be at least 1")
        tr.require(self.offset <= MAX_I32 - self.queries, "the last position must fit in i32")
        for x in self.starts, self.ends:
            assert x is None or x.dtype == tr.i32, "a key range must be i32"
            tr.require_shape(x, (self.batches, self.queries))

    def read(self, batch: tr.Int, query: tr.Int) -> tuple[tr.Int, tr.Int]:
        """`0 <= start <= end <= keys`, whatever the tensors hold. Past the queries it is empty."""
        if self.ends is None:
            end = tr.max(self.offset + query + 1, 0) // tr.max(self.ratio, 1)
        else:
            end = tr.load(self.ends[batch, query]).item()
        end = tr.where(query < self.queries, tr.min(end, self.keys), 0)
        end = tr.max(end, 0)
        if self.starts is None:
            return 0, end
        start = tr.load(self.starts[batch, query]).item()
        return tr.max(tr.min(start, end), 0), end

    def find_hull(self, batch: tr.Int, first_query: tr.Int, count: int) -> tuple[tr.Int, tr.Int]:
        """The least range that holds those of `count` queries. It is reversed if all are empty."""
        first = self.keys
        last: tr.Int = 0
        present = tr.min(self.queries - first_query, count)
        for t in range(count) if count <= MOST_UNROLLED else tr.range(present):
            start, end = self.read(batch, first_query + t)
            first = tr.where(start < end, tr.min(first, start), first)
            last = tr.where(start < end, tr.max(last, end), last)
        return first, last
