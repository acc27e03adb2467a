"""What the roles of the decoding kernel agree on."""

from dataclasses import dataclass

import truchet as tr


@dataclass(frozen=True, kw_only=True)
class Packing:
    """A tile's `rows` are `heads` heads of one group for each of some queries (GQA packing)."""

    rows: int
    heads: int

    @property
    def queries(self) -> int:
        return self.rows // self.heads


@dataclass(kw_only=True)
class Job:
    """Some blocks of keys, for one tile of packed rows."""

    batch: tr.Int
    first_query: tr.Int
    first_head: tr.Int
    end_head: tr.Int
    """Where the group ends. Rows of later heads are padding."""
    keys: tr.Int
    """Of the sequence."""
    low: tr.Int
    high: tr.Int
    """The job has the blocks from `low` up to here."""
    full_start: tr.Int
    full_end: tr.Int
    """All rows see the keys from `full_start` up to here."""
    first_cta: tr.Int
    ctas: tr.Int
    """So many from `first_cta` share the tile."""
