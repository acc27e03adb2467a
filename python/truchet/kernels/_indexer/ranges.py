"""Which keys each query may choose from."""

from dataclasses import dataclass
from typing import Any

import truchet as tr


@dataclass
class KeyRanges:
    """Query t of batch b has the keys from `starts[b, t]` up to `ends[b, t]`.

    Without `starts` they begin at 0, and without `ends` they end at `(offset + t + 1) // ratio`.
    Make it outside the roles, since it adds its requirements to the launch.
    """

    batches: Any
    queries: Any
    keys: Any
    starts: tr.Tensor | None
    ends: tr.Tensor | None
    ratio: Any
    offset: Any

    def __post_init__(self) -> None:
        tr.require(self.ratio >= 1, "the ratio must be at least 1")
        tr.require(self.offset <= 2**31 - 1 - self.queries, "the last position must fit in i32")
        for x in self.starts, self.ends:
            assert x is None or x.dtype == tr.i32, "a key range must be i32"
            tr.require_shape(x, (self.batches, self.queries))

    def read(self, batch: Any, query: Any) -> tuple[Any, Any]:
        """`0 <= start <= end <= keys`, whatever the tensors hold. Past the queries it is empty."""
        if self.ends is None:
            end = tr.max(self.offset + query + 1, 0) // tr.max(self.ratio, 1)
        else:
            end = tr.load(self.ends[batch, query])
        end = tr.max(tr.where(query < self.queries, tr.min(end, self.keys), 0), 0)
        if self.starts is None:
            return 0, end
        return tr.max(tr.min(tr.load(self.starts[batch, query]), end), 0), end
