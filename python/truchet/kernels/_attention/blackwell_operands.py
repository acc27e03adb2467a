"""Brings Q, K and V to the forward pass's MMAs on Blackwell.

Of a block, each CTA of a pair has half of the keys, and half of the values' columns. Beside 16-bit
queries, a role of its own widens keys and values of e4m3.
"""

import truchet as tr
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.blackwell_config import BN, Config
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.key_blocks import KeyBlocks
from truchet.kernels._attention.widening import describe_widened, widen
from truchet.library import Mask

CONVERTING_WARPS = 2
GATHERING_WARPS = 2
WARNING_STEPS = 2
"""The next job is fetched so many blocks before the last is loaded. Any earlier, and the jobs would
be shared out less evenly."""


class Operands:
    """The load role fills the `_loaded` rings, and the MMAs read the others, often the same."""

    def __init__(self, batch: Batch, config: Config) -> None:
        self._batch, self._config = batch, config
        shapes = config.shapes
        queries = tr.ring(1, copies=config.tiles, q=tr.tile(shapes.qk_dtype, shapes.q_shape))
        keys = tr.ring(config.k_stages, k=tr.tile(shapes.qk_dtype, shapes.k_shape))
        describe_values = describe_widened if shapes.is_converted else tr.tile
        values = tr.ring(config.v_stages, v=describe_values(shapes.pv_dtype, *shapes.v_shape))
        self.queries = queries
        self.keys = self._loaded_keys = keys
        self.values = self._loaded_values = values
        if shapes.is_converted:
            narrow_keys = tr.ring(config.k_stages, k=tr.tile(tr.e4m3, shapes.k_shape))
            narrow_values = tr.ring(config.v_stages, v=tr.tile(tr.e4m3, shapes.v_shape))
            self._loaded_keys, self._loaded_values = narrow_keys, narrow_values

        nearly_loaded = None if shapes.is_converted else tr.ring(1)
        self._nearly_loaded = nearly_loaded

        is_gathered = batch.sequences.cache.is_gathered
        self.load_warps = GATHERING_WARPS if is_gathered and not shapes.is_converted else 1
        # Releasing a stage waits for its gather, so that is put off until the next has started.
        self._lag = int(is_gathered and config.v_stages > 1)

    def load(self, job: Job, blocks: KeyBlocks, mask: Mask) -> None:
        """K goes a block ahead of V, as QK does of PV."""
        batch, config = self._batch, self._config
        ctas, rank = config.shapes.ctas, config.find_rank()
        k_reader = batch.sequences.read(job, mask, bn=BN // ctas, warps=self.load_warps)
        v_reader = batch.sequences.read(job, mask, bn=BN, warps=self.load_warps)

        def send_keys(n: tr.Int, lag: int = 0) -> None:
            k_reader.send(batch.k, n * ctas + rank, self._loaded_keys, "k", lag=lag)

        def send_values(n: tr.Int, lag: int = 0) -> None:
            block = v_reader.find(n)
            with self._loaded_values.produce(lag=lag) as stage:
                block.load(batch.v, stage.v, column=rank)

        def warn(step: tr.Int) -> None:
            if self._nearly_loaded is not None and step == warning_step:
                self._nearly_loaded.produce().release()

        n = blocks.high - 1
        warning_step = tr.min(blocks.low + WARNING_STEPS, n)
        send_keys(n)
        warn(n)
        for t in range(config.tiles):
            with self.queries[t].produce() as stage:
                job.load_queries(batch.q, config.find_tile(job, t), stage.q)
        for step in range(blocks.high - 2, blocks.low - 1, -1):
            warn(step)
            following = blocks.find(step, n)
            send_keys(following, self._lag)
            send_values(n, self._lag)
            n = following
        send_values(n)

    def look_ahead(self, job: Job) -> None:
        """Brings a job's Q into L2 while its buffers are in use. Returns near the job's end."""
        batch, config = self._batch, self._config
        if batch.sequences.pack == 1:
            q_tiles = job.select_queries(batch.q).tiled(*config.shapes.q_shape)
            for t in range(config.tiles):
                tr.prefetch(q_tiles[config.find_tile(job, t), 0])
        assert self._nearly_loaded is not None
        self._nearly_loaded.consume().release()

    def convert(self, blocks: KeyBlocks) -> None:
        """Those of a job, in the order in which they are loaded."""

        def convert_next(narrow: tr.Ring, wide: tr.Ring, field: str) -> None:
            with narrow.consume() as source, wide.produce() as target:
                widen(source[field], target[field], warps=CONVERTING_WARPS)

        convert_next(self._loaded_keys, self.keys, "k")
        for step in range(blocks.high - 1, blocks.low - 1, -1):
            if step > blocks.low:
                convert_next(self._loaded_keys, self.keys, "k")
            convert_next(self._loaded_values, self.values, "v")
