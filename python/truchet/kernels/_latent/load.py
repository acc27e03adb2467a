"""The rings of latent attention's operands, and the roles that fill them.

Shared memory has room for only two blocks, so each strip of v has a ring of its own, and is loaded
again as soon as its last product is done. With qv, one strip serves as key and as value.
"""

from functools import partial

import truchet as tr
from truchet.kernels._attention.cache import KeySpan
from truchet.kernels._attention.cache_reader import CacheReader
from truchet.kernels._hardware import OPERAND_BYTES, SWIZZLE_COLUMNS
from truchet.kernels._latent.jobs import Job, Splits, deal_out
from truchet.kernels._latent.problem import BN, ROWS, STRIP, Problem
from truchet.kernels._layouts import unpack_heads
from truchet.kernels._selection import NO_KEY, load_positions
from truchet.layout import Layout

RESERVED_BYTES = 3072
"""The shared memory that is left for barriers, jobs, slots and the rows' scales."""
MOST_STAGES = 4
SLOT_STAGES = 2
DEQUANTIZED_ROWS = 16
PARTS_IN_FLIGHT = 2
"""A warp has so many parts of a quantized strip in registers, each of so many rows."""
QUANTIZED_PART = Layout(shape=((4, 2, 2, 2), (16, 4)), stride=((256, 1, 1024, 2), (16, 4)))
"""A lane has 16 channels of 4 rows. Eight lanes take half of two rows, which lie in other banks."""

Path = tuple[str | tuple[str, ...], ...]
"""The roles that hold a stage after its producer."""


def count_stages(problem: Problem) -> tuple[int, int]:
    """Those of the ring of k, and of each ring of v, that fit beside Q and a tile of P."""
    keys, values = problem.key_strips, problem.value_strips
    channel_bytes = BN * OPERAND_BYTES
    free = (tr.target().shared_bytes - RESERVED_BYTES) // channel_bytes - BN
    free -= keys.padded + (0 if problem.qv is None else values.padded)
    value_stages = min(max(free // (keys.padded + values.padded), 1), MOST_STAGES)
    key_stages = (free - value_stages * values.padded) // keys.width
    return min(key_stages, MOST_STAGES * len(keys)), value_stages


class Operands:
    """Launches the CTAs, and runs every role that loads.

    The schedule's `roles` follow the jobs. Of those, `multiplier` takes the queries and k, and
    `scorer` the selected positions. Strip i of v goes along `value_paths[i]`. The schedule
    loads the first `resident_strips` of qv itself, and their room becomes a stage more for v.
    """

    def __init__(
        self,
        problem: Problem,
        splits: Splits | None,
        *,
        roles: tuple[str, ...],
        multiplier: str,
        scorer: str,
        value_paths: list[Path],
        registers: int | None = None,
        resident_strips: int = 0,
    ) -> None:
        self._problem = problem
        dtype = problem.o.dtype
        keys, values = problem.key_strips, problem.value_strips
        is_gathered = problem.is_gathered
        # A warp waits for its own gathers, so each strip has one, and none holds up another.
        strip_loaders = [f"gather{i}" if is_gathered else "load_v" for i in range(len(values))]
        value_loaders = tuple(dict.fromkeys(strip_loaders))
        followers = (*roles, *value_loaders, *(["find"] if is_gathered else []))
        self.jobs = deal_out(problem, splits, followers)

        key_stages, value_stages = count_stages(problem)
        first_qv = resident_strips * STRIP
        self.queries = declare_queries(problem, multiplier, first_qv)
        if problem.q is not None:
            self.keys = tr.ring(key_stages, k=tr.tile(dtype, BN, keys.width))
        self.values = []
        for strip, (loader, path) in enumerate(zip(strip_loaders, value_paths, strict=True)):
            stages = value_stages + int(strip < resident_strips)
            latent = tr.ring(stages, path=(loader, *path), v=tr.tile(dtype, BN, STRIP))
            self.values.append(latent)

        if is_gathered:
            readers = value_loaders if problem.q is None else ("load", *value_loaders)
            block = tr.tile(tr.i32, BN)
            fields = {"slots": block}
            if problem.indices is not None:
                readers = (*readers, scorer)
                fields |= {"positions": block, "is_full": tr.tile(tr.i32, 1)}
            self.found = tr.ring(SLOT_STAGES, path=("find", readers), copies=1, **fields)
            with tr.role("find", warps=1, registers=registers):
                self.jobs.follow(self._find_slots)
            for strip, name in enumerate(strip_loaders):
                with tr.role(name, warps=1, registers=registers):
                    self.jobs.follow(partial(self._gather_values, strip))
        else:
            with tr.role("load_v", warps=1, registers=registers):
                self.jobs.follow(self._load_values)

        def load(job: Job) -> None:
            load_queries(problem, job, self.queries, first_qv)
            if problem.q is not None:
                (self._gather_keys if is_gathered else self._load_keys)(job)

        with tr.role("load", warps=1, registers=registers):
            self.jobs.lead(load)
            tr.launch_dependents()

    def _load_keys(self, job: Job) -> None:
        strips, reader = self._problem.key_strips, make_reader(self._problem, job)
        for n in range(job.low, job.high):
            block = reader.find(n)
            for strip in range(len(strips)):
                with self.keys.produce() as stage:
                    block.load(self._problem.cache.k[..., strips[strip]], stage.k)

    def _load_values(self, job: Job) -> None:
        strips, reader = self._problem.value_strips, make_reader(self._problem, job)
        for n in range(job.low, job.high):
            block = reader.find(n)
            for strip, ring in enumerate(self.values):
                with ring.produce() as stage:
                    block.load(self._problem.cache.v[..., strips[strip]], stage.v)

    def _find_slots(self, job: Job) -> None:
        """Tells the gathers where each key lies, and the softmax which key it is."""
        reader, mask = make_reader(self._problem, job), self._problem.scoring.mask
        is_mask_applied = mask.hides_nothing or mask.is_same_for_all_heads
        for n in range(job.low, job.high):
            positions = find_positions(self._problem, job, n)
            slots = reader.find_slots(positions)
            with self.found.produce() as stage:
                stage.slots[:] = slots
                if self._problem.indices is not None:
                    stage.positions[:] = tr.where(positions == NO_KEY, job.keys, positions)
                    stage.is_full[0] = tr.i32(is_mask_applied and (positions != NO_KEY).all())

    def _gather_keys(self, job: Job) -> None:
        strips = self._problem.key_strips
        pool = make_reader(self._problem, job).select_slots(self._problem.cache.k)
        for _ in range(job.low, job.high):
            with self.found.consume() as found:
                slots = tr.load(found.slots)
            for strip in range(len(strips)):
                with self.keys.produce() as stage:
                    gather(pool, slots, strips[strip].start, stage.k)

    def _gather_values(self, strip: int, job: Job) -> None:
        problem, ring = self._problem, self.values[strip]
        channels = problem.value_strips[strip]
        reader = make_reader(self._problem, job)
        pool = reader.select_slots(problem.cache.v)
        if problem.v_descale is None:
            for _ in range(job.low, job.high):
                with self.found.consume() as found:
                    slots = tr.load(found.slots)
                with ring.produce() as stage:
                    gather(pool, slots, channels.start, stage.v)
        else:
            scales = reader.select_slots(problem.v_descale)[:, strip]
            for _ in range(job.low, job.high):
                with self.found.consume() as found:
                    dequantize(pool[:, channels], scales, found.slots, ring)


def declare_queries(problem: Problem, multiplier: str, first_qv: int = 0) -> tr.Ring:
    """The ring of a tile's q, and of its qv from the channel `first_qv` on."""
    widths = {
        "q": problem.key_strips.padded,
        "qv": 0 if problem.qv is None else problem.value_strips.padded - first_qv,
    }
    dtype = problem.o.dtype
    fields = {name: tr.tile(dtype, ROWS, width) for name, width in widths.items() if width}
    queries = tr.ring(1, path=("load", multiplier), copies=1, **fields)
    return queries  # A ring takes its name from its variable.


def load_queries(problem: Problem, job: Job, queries: tr.Ring, first_qv: int = 0) -> None:
    """Fills that ring. It has one stage, so a prefetch hides the latency between two jobs."""
    for x, strips in (problem.q, problem.key_strips), (problem.qv, problem.value_strips):
        if x is not None:
            for strip in range(len(strips)):
                tr.prefetch(job.select_rows(problem, x, strips[strip]))
    with queries.produce() as stage:
        for name, x, first in ("q", problem.q, 0), ("qv", problem.qv, first_qv):
            if x is not None:
                width = int(stage[name].shape[1])
                source = job.select_rows(problem, x, slice(first, first + width))
                tr.copy(source, unpack_heads(stage[name], problem.pack))


def make_reader(problem: Problem, job: Job) -> CacheReader:
    return CacheReader(
        cache=problem.cache,
        batch=job.batch,
        head=job.kv_head,
        span=KeySpan(job.key_start, job.keys),
        bn=BN,
        first_key=job.first_key,
    )


def find_positions(problem: Problem, job: Job, n: tr.Int, size: int = BN) -> tr.Tile:
    """Of block `n` of `size` keys, in their sequence. An empty slot has NO_KEY."""
    if problem.indices is None:
        return n * size + tr.arange(size)
    positions = load_positions(job.select_indices(problem), n, size, job.keys)
    mask = problem.scoring.mask
    if mask.hides_nothing or not mask.is_same_for_all_heads:
        return positions
    i = tr.full((1, 1), job.first_query, tr.i32)
    j = tr.max(positions, 0)[None, :]
    is_seen = mask.keep(job.describe(job.first_head), i, j)
    return tr.where(is_seen, positions[None, :], NO_KEY).reshape(size)


def dequantize(pool: tr.Tensor, scales: tr.Tensor, slots: tr.Tensor, ring: tr.Ring) -> None:
    """Fills the next stage. Its first rows are on their way before the stage is free."""

    def fetch(part: int) -> tuple[tr.Tile, tr.Tile]:
        own = tr.load(slots.tiled(DEQUANTIZED_ROWS)[part])
        return tr.load(pool[own], layout=QUANTIZED_PART), tr.load(scales[own])

    parts = BN // DEQUANTIZED_ROWS
    fetched = [fetch(part) for part in range(PARTS_IN_FLIGHT)]
    with ring.produce() as stage:
        for part in range(parts):
            x, scale = fetched[part]
            restored = (x.to(tr.f32) * scale[:, None]).to(stage.v.dtype)
            stage.v.tiled(DEQUANTIZED_ROWS, STRIP)[part, 0] = restored
            if len(fetched) < parts:
                fetched.append(fetch(len(fetched)))


def gather(pool: tr.Tensor, slots: tr.Tile, first: tr.Int, target: tr.Tensor) -> None:
    """With few columns at a time a thread copies from few rows, and so needs few addresses."""
    for column in range(0, int(target.shape[1]), SWIZZLE_COLUMNS):
        source = pool[slots, first + column : first + column + SWIZZLE_COLUMNS]
        tr.copy(source, target[:, column : column + SWIZZLE_COLUMNS])
