"""What the latent attention kernel is given, and how it cuts that into tiles."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.jobs import shorten
from truchet.kernels._attention.scoring import Scoring, check_sinks
from truchet.kernels._hardware import SWIZZLE_COLUMNS, WARPGROUP_ROWS
from truchet.layout import Layout
from truchet.library import count_group, read_span

ROWS = WARPGROUP_ROWS
"""Of a tile. At 512 channels, their sums take half of an SM's registers or tensor memory."""
BN = 64
"""The keys of a block. Shared memory holds two blocks beside the queries."""
STRIP = 128
"""The channels of a block that are loaded, multiplied and freed together."""
WIDEST_VALUE = 512
WIDEST_SCORE = 576
"""The most channels that a score adds up, those of q and qv together."""
SHORTEST_PIECE = 16
"""Pages that cut a block into shorter pieces would take too many TMA copies, and are gathered."""
WHOLE_VECTORS = Layout(
    shape=((4, 8, 4), (8, 2, STRIP // 32)), stride=((8 * ROWS, 1, 16), (ROWS, 8, 32 * ROWS))
)
"""A strip of a tile in an MMA's layout, but with 8 neighbours in each lane instead of 2.

No shared memory is left for it to pass through, and pairs would fill only half of each sector.
"""


@dataclass(frozen=True)
class Strips:
    """Cuts some `channels` into strips of one `width`. The last is filled up with zeros."""

    channels: int
    width: int = STRIP

    def __len__(self) -> int:
        return tr.cdiv(self.channels, self.width)

    def __getitem__(self, strip: int) -> slice:
        return slice(strip * self.width, (strip + 1) * self.width)

    @property
    def padded(self) -> int:
        return len(self) * self.width


@dataclass(kw_only=True)
class Problem:
    """`latent_attention` describes these."""

    q: tr.Tensor | None
    qv: tr.Tensor | None
    cache: Cache
    """Without q, its k is v again."""
    o: tr.Tensor
    lse: tr.Tensor | None
    scoring: Scoring
    indices: tr.Tensor | None
    v_descale: tr.Tensor | None
    cu_q: tr.Tensor | None
    query_lengths: tr.Tensor | None
    pack: int
    """A tile's rows are so many heads of one group, for each of some queries (GQA packing)."""
    ctas: int
    """So many tiles, of neighbouring heads, share each MMA."""

    def __post_init__(self) -> None:
        o, v = self.o, self.cache.v
        tr.require_shape(o, (None,) * (4 if self.cu_q is None else 3))
        d = 0 if self.q is None else int(self.q.shape[-1])
        self.key_strips = Strips(d, SWIZZLE_COLUMNS if d <= SWIZZLE_COLUMNS else STRIP)
        self.value_strips = Strips(int(v.shape[-1]))
        self.sequences = o.shape[0] if self.cu_q is None else self.cu_q.shape[0] - 1
        self.bn = self.ctas * BN
        """The keys of a job's block. Each CTA loads BN of them for the scores."""
        self._check()

        self.kv_heads = v.shape[-2]
        self.group = count_group(o.shape[-2], self.kv_heads)
        self.head_tiles = tr.cdiv(self.group, self.pack)
        if self.ctas > 1:
            tr.require(self.head_tiles % self.ctas == 0, "a group's tiles must make whole pairs")
        self.queries_per_tile = ROWS // self.pack
        last_query = tr.clamp(o.shape[-3], 1, self.queries_per_tile) - 1
        self.live_rows = last_query * self.pack + tr.min(self.group, self.pack)
        """The later rows of every tile are padding."""

    @property
    def is_gathered(self) -> bool:
        """Whether threads load the keys row by row, rather than TMA."""
        page = self.cache.page
        has_short_pieces = page is not None and page % SHORTEST_PIECE != 0
        needs_threads = self.indices is not None or self.v_descale is not None
        return needs_threads or has_short_pieces or self.cache.is_gathered

    def find_rank(self) -> tr.Int:
        """This CTA's place in its pair."""
        return tr.raw.block_id(0) % self.ctas if self.ctas > 1 else 0

    def find_queries(self, batch: tr.Int) -> tuple[tr.Int, tr.Int]:
        """The row of a packed batch at which a sequence starts, and its number of queries."""
        offset: tr.Int = 0
        queries = self.o.shape[1]
        if self.cu_q is not None:
            offset, queries = read_span(self.cu_q, batch, self.o.shape[0])
        return offset, shorten(queries, self.query_lengths, batch)

    def _check(self) -> None:
        q, qv, o, cache = self.q, self.qv, self.o, self.cache
        *rows, heads, _ = o.shape
        d, dv = self.key_strips.channels, self.value_strips.channels
        assert q is not None or qv is not None, "q and qv cannot both be None"
        assert 0 < dv <= WIDEST_VALUE, f"v has {dv} channels, but may have {WIDEST_VALUE} at most"
        depth = d + (0 if qv is None else dv)
        assert depth <= WIDEST_SCORE, f"q and qv have {depth} channels, but at most {WIDEST_SCORE}"
        assert self.pack > 0 and ROWS % self.pack == 0, f"pack must divide {ROWS}"
        assert self.indices is None or self.pack == ROWS, f"with indices, pack must be {ROWS}"
        is_quantized = cache.v.dtype == tr.e4m3
        assert is_quantized == (self.v_descale is not None), "v in e4m3 and v_descale go together"
        if self.ctas > 1:
            assert self.pack == ROWS, f"with ctas=2, pack must be {ROWS}"
            assert qv is not None and dv == WIDEST_VALUE, f"ctas=2 needs a qv of {WIDEST_VALUE}"
            assert not is_quantized, "with ctas=2, v cannot be in e4m3"

        cache.check_for_reading(self.sequences)
        *slots, kv_heads, _ = cache.k.shape
        tr.require_shape(cache.v, (*slots, kv_heads, dv))
        tr.require_shape(o, (*rows, heads, dv))
        tr.require_shape(qv, o.shape)
        if q is not None:
            tr.require_shape(q, (*rows, heads, d))
            tr.require_shape(cache.k, (*slots, kv_heads, d))
        tr.require_shape(self.lse, (*rows[:-1], heads, rows[-1]))
        check_sinks(self.scoring.sinks, heads)
        tr.require_shape(self.indices, (*rows, None))
        tr.require_shape(self.query_lengths, (self.sequences,))
        tr.require_shape(self.v_descale, (*slots, kv_heads, len(self.value_strips)))
        tr.require(heads % tr.max(kv_heads, 1) == 0, "the heads of v must divide those of o")
