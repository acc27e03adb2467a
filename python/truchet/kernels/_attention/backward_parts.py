"""What the backward schedules share. Their scores are transposed, with a row for each key."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.kernels._attention.jobs import Job, list_jobs
from truchet.kernels._attention.softmax import Scoring
from truchet.library import Window, count_group, find_sequence

KEYS = 128
"""Those of one job."""
SLOT = 128
"""In the workspaces, each sequence's queries are padded to whole slots of this many."""
RUN = 256
"""dQ is summed in rows of this many, the longest that one TMA transfer takes."""


def make_room(size: int) -> Any:
    """For so many elements of dQ in shared memory."""
    return tr.tile(tr.f32, size // RUN, RUN).with_layout(f"({size // RUN},{RUN}):({RUN},1)")


def scramble(dq: Any) -> Any:
    """Reorders a tile of dQ so that each thread's part of a product is in runs of 16 bytes."""
    rows, columns = dq.shape
    if tr.target().mma == "tcgen05":
        return dq.reshape(rows, -1, 4).permute(1, 0, 2).reshape(-1, RUN)
    return dq.reshape(-1, 4, 2, 8, columns // 8, 4, 2).permute(0, 4, 1, 3, 5, 2, 6).reshape(-1, RUN)


def unscramble(run: Any, columns: int) -> Any:
    if tr.target().mma == "tcgen05":
        return run.reshape(-1, SLOT, 4).permute(1, 0, 2).reshape(-1, columns)
    parts = run.reshape(-1, columns // 8, 4, 8, 4, 2, 2)
    return parts.permute(0, 2, 5, 3, 1, 4, 6).reshape(-1, columns)


def list_key_jobs(q: Any, k: Any, cu_q: Any, cu_k: Any, *, by_ticket: bool) -> Any:
    """Tiles of keys, a sequence's first first. Their head is the first of its group in q."""
    members = count_group(q.shape[-2], k.shape[-2])

    def swap(is_real: Any, job: Job) -> tuple[Any, Job]:
        tile = tr.max(tr.cdiv(job.queries, KEYS) - 1 - job.tile, 0)
        if cu_k is not None:  # A tile may wait for earlier ones, which bad offsets could leave out.
            is_real &= find_sequence(cu_k, job.first_query // KEYS + job.batch, KEYS) == job.batch
        lengths, starts = (job.keys, job.queries), (job.first_key, job.first_query)
        return is_real, Job(job.batch, job.head * members, *lengths, tile, *starts)

    # A tile of keys reads Q and dO, and adds to dQ in f32, for each head of its group.
    return list_jobs(k, q, cu_k, cu_q, KEYS, by_ticket, 2 * members, swap)


def find_slot(job: Job, is_packed: bool) -> tuple[Any, Any]:
    """Where a sequence starts in the workspaces: along their batch, and along their slots."""
    return (0, job.first_query // SLOT + job.batch) if is_packed else (job.batch, 0)


@dataclass
class Visits:
    """A job needs the blocks of queries from `low` up to `high`. Some need no mask."""

    low: Any
    high: Any
    first_whole: Any
    end_whole: Any

    @property
    def blocks(self) -> Any:
        return tr.range(self.high - 1, self.low - 1, -1)

    def needs_mask(self, block: Any) -> Any:
        return (block < self.first_whole) | (block >= self.end_whole)


class Pass:
    """One launch. A job is a tile of keys, and a step is a block of `rows` queries of one head.

    The heads of a group go fastest, and the last block comes first. Under a causal mask all jobs
    then start together, so those that wait for each other lose little.
    """

    def __init__(
        self, inputs: Any, outputs: Any, offsets: Any, scoring: Scoring, rows: int, ordered: bool
    ) -> None:
        self.q, self.k, self.v, self.dout, self.stats = inputs
        self.sums, self.dk, self.dv = outputs
        self.scoring, self.rows, self.is_packed = scoring, rows, offsets[0] is not None
        self.heads, self.d = self.q.shape[-2:]
        self.group = count_group(self.heads, self.k.shape[-2])
        by_ticket = ordered or scoring.mask != Window()
        self.work = list_key_jobs(self.q, self.k, *offsets, by_ticket=by_ticket)
        self._turns = tr.semaphores(*self.sums.shape[:3], SLOT // rows) if ordered else None

    def find_visits(self, job: Job, tile: Any) -> Visits:
        visits = self._find_for_head(job, tile)
        if type(self.scoring.mask) is not Window:  # Another mask may differ between heads.
            for member in range(1, self.group):
                other = self._find_for_head(self.get_member(job, member), tile)
                visits = Visits(
                    tr.min(visits.low, other.low),
                    tr.max(visits.high, other.high),
                    tr.max(visits.first_whole, other.first_whole),
                    tr.min(visits.end_whole, other.end_whole),
                )
        return visits

    def _find_for_head(self, job: Job, tile: Any) -> Visits:
        def clamp(span: Any) -> list[Any]:
            limits = zip(span, (0, job.queries), strict=True)
            return [tr.clamp(limit if x is None else x, 0, job.queries) for x, limit in limits]

        last = tile * KEYS + KEYS - 1
        some, whole = self.scoring.mask.queries(job, tile * KEYS, last)
        (start, end), (whole_start, whole_end) = clamp(some), clamp(whole)
        return Visits(
            start // self.rows,
            tr.where(start < end, tr.cdiv(end, self.rows), start // self.rows),
            tr.cdiv(whole_start, self.rows),
            tr.where(last < job.keys, whole_end // self.rows, 0),
        )

    def count_steps(self, visits: Visits) -> Any:
        return (visits.high - visits.low) * self.group

    def advance(self, block: Any, member: Any) -> tuple[Any, Any]:
        """The next step. In nested loops the mask would be hoisted, and fill the registers."""
        is_last = member + 1 == self.group
        return tr.where(is_last, block - 1, block), tr.where(is_last, 0, member + 1)

    def get_member(self, job: Job, member: Any) -> Job:
        return dataclasses.replace(job, head=job.head + member)

    def select_keys(self, x: tr.Tensor, job: Job) -> Any:
        return job.select_keys(x, self.heads)

    def select_operands(self, job: Job) -> list[tr.Tensor]:
        """The job's tiles of k and v."""
        return [self.select_keys(x, job).tiled(KEYS, self.d)[job.tile, 0] for x in (self.k, self.v)]

    def select_block(self, x: tr.Tensor, job: Job, block: Any) -> Any:
        return job.select_queries(x).tiled(self.rows, self.d)[block, 0]

    def _locate(self, job: Job, block: Any) -> tuple[Any, Any]:
        batch, first = find_slot(job, self.is_packed)
        slot, part = divmod(tr.max(block, 0), SLOT // self.rows)
        return (batch, job.head, first + slot), part

    def select_stats(self, job: Job, block: Any) -> Any:
        slot, part = self._locate(job, block)
        return self.stats[slot].tiled(2, self.rows)[0, part]

    def select_sums(self, job: Job, block: Any, size: int, piece: int = 0) -> Any:
        slot, part = self._locate(job, block)
        return self.sums[slot].tiled(size // RUN, RUN)[
            part * (self.rows * self.d // size) + piece, 0
        ]

    def find_turn(self, job: Job, block: Any) -> Any:
        """One more than the last tile of keys before the job's that adds to this block, or 0."""
        if self._turns is None:
            return 0
        turn, is_found = job.tile, False
        while turn > 0 and not is_found:
            visits = self.find_visits(job, turn - 1)
            is_found = (visits.low <= block) & (block < visits.high)
            turn = tr.where(is_found, turn, turn - 1)
        return turn

    def wait_turn(self, job: Job, block: Any, turn: Any) -> None:
        if self._turns is not None:
            slot, part = self._locate(job, block)
            self._turns[(*slot, part)].wait(turn)

    def pass_turn(self, job: Job, block: Any, turn: Any) -> None:
        if self._turns is not None:
            slot, part = self._locate(job, block)
            self._turns[(*slot, part)].post(job.tile + 1 - turn)

    def weigh(self, s: Any, lse: Any, job: Job, key: Any, query: Any, masked: Any) -> Any:
        """P, and the factor that makes `dP - delta` into dS. `lse` is a view."""
        j, i = key + tr.coords(s)[0], query + tr.coords(s)[1]
        s, score = s[:], self.scoring.score

        def find_visible() -> Any:
            return (j < job.keys) & self.scoring.mask.keep(job, i, j)

        def exponentiate(x: Any) -> Any:
            return tr.exp2(x * self.scoring.factor - tr.load(lse)[None, :])

        def change(keep: Any) -> Any:
            scaled = s * self.scoring.scale
            p = exponentiate(score(scaled, job, i, j))
            factor = p * score.slope(scaled, job, i, j)
            if keep is not None:  # A user's function may give anything where it is hidden.
                p, factor = tr.where(keep, p, 0), tr.where(keep, factor, 0)
            return p.to(self.q.dtype), factor

        if score is not None:
            # One branch round all of it, so that no slope outlives its element.
            return change(find_visible() & (i < job.queries)) if masked else change(None)
        if masked:
            s = tr.where(find_visible(), s, -math.inf)
        p = exponentiate(s)
        return p, p
