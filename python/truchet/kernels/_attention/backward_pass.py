"""What the backward schedules share. Their S, P, dP and dS are transposed, with a row a key.

A step computes, for a tile of keys and a block of queries:

    S = K Q^T       P = exp(S - LSE)          dV += P dO
    dP = V dO^T     dS = P * (dP - delta)     dK += dS Q     dQ += dS^T K
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import truchet as tr
from truchet.kernels._attention.backward_jobs import (
    BN,
    QueryBlocks,
    find_query_blocks,
    for_member,
    list_key_jobs,
)
from truchet.kernels._attention.backward_workspace import DQ_ROW, SLOT, STATS, Slot, Workspace
from truchet.kernels._attention.jobs import Job, Offsets
from truchet.kernels._attention.scoring import Scoring
from truchet.library import Sequence, count_group


class DifferentiableScoreMod(Protocol):
    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile, /) -> tr.Tile: ...

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile, /) -> tr.Tile | float:
        """The derivative by `s`."""


@dataclass(frozen=True, kw_only=True)
class Operands:
    """The tensors of the main launch."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    dout: tr.Tensor
    dk: tr.Tensor
    dv: tr.Tensor
    offsets: Offsets | None
    workspace: Workspace


class Cursor(NamedTuple):
    """A step of a job: a block of queries, and which head of the group."""

    block: tr.Int
    member: tr.Int


class Recomputed(NamedTuple):
    p: tr.Tile
    ds_factor: tr.Tile
    """dS = ds_factor * (dP - delta). It is P, times the derivative of any `score_mod`."""


class Pass:
    """The main launch. A job is a tile of keys, and a step is a block of `bm` queries of one head.

    The heads of a group go fastest, and the last block comes first. Under a causal mask all jobs
    then start together, so those that wait for each other lose little.
    """

    def __init__(
        self, tensors: Operands, scoring: Scoring, *, bm: int, deterministic: bool
    ) -> None:
        self._tensors = tensors
        self._workspace = tensors.workspace
        self._scoring = scoring
        self._bm = bm
        self._heads, self._d = tensors.q.shape[-2:]
        self.group = count_group(self._heads, tensors.k.shape[-2])
        by_ticket = deterministic or not scoring.mask.hides_nothing
        self.work = list_key_jobs(tensors.q, tensors.k, tensors.offsets, by_ticket=by_ticket)
        self._turns = None
        if deterministic:
            self._turns = tr.semaphores(*self._workspace.dq_accum.shape[:3], SLOT // bm)

    # The steps of a job

    def find_blocks(self, job: Job, tile: tr.Int) -> QueryBlocks:
        """Those that any head of the job's group needs, for a tile of the same sequence's keys."""
        mask = self._scoring.mask
        blocks = find_query_blocks(job, tile, mask, bm=self._bm)
        if not mask.is_same_for_all_heads:
            for member in range(1, self.group):
                other = find_query_blocks(for_member(job, member), tile, mask, bm=self._bm)
                blocks = blocks.join(other)
        return blocks

    def count_steps(self, blocks: QueryBlocks) -> tr.Int:
        return (blocks.high - blocks.low) * self.group

    def advance(self, at: Cursor) -> Cursor:
        """The next step. In nested loops the mask would be hoisted, and fill the registers."""
        is_last = at.member + 1 == self.group
        block = tr.where(is_last, at.block - 1, at.block)
        return Cursor(block=block, member=tr.where(is_last, 0, at.member + 1))

    # Views

    def select_keys(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        """The sequence's rows of a tensor like k."""
        return job.select_keys(x, self._heads)

    def select_key_tile(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        return self.select_keys(x, job).tiled(BN, self._d)[job.tile, 0]

    def select_query_block(self, x: tr.Tensor, job: Job, block: tr.Int) -> tr.Tensor:
        return job.select_queries(x).tiled(self._bm, self._d)[block, 0]

    def select_stats(self, job: Job, block: tr.Int) -> tr.Tensor:
        slot, part = self._locate(job, block)
        return self._workspace.stats[slot].tiled(STATS, self._bm)[0, part]

    def select_dq(self, job: Job, block: tr.Int, *, piece: int = 0, pieces: int = 1) -> tr.Tensor:
        """Where a block's dQ is summed, or one of so many equal pieces of it."""
        slot, part = self._locate(job, block)
        rows = self._bm * self._d // pieces // DQ_ROW
        return self._workspace.dq_accum[slot].tiled(rows, DQ_ROW)[part * pieces + piece, 0]

    def _locate(self, job: Job, block: tr.Int) -> tuple[Slot, tr.Int]:
        """A block's slot, and which part of that it is."""
        first = self._workspace.find_first_slot(job)
        slots_before, part = divmod(tr.max(block, 0), SLOT // self._bm)
        return first._replace(number=first.number + slots_before), part

    # In the deterministic mode, the tiles of keys take turns to add to each block of dQ.

    def find_turn(self, job: Job, block: tr.Int) -> tr.Int:
        """One more than the last tile of keys before the job's that adds to this block, or 0."""
        if self._turns is None:
            return 0
        turn = job.tile
        is_found: bool | tr.Scalar = False
        while turn > 0 and not is_found:
            blocks = self.find_blocks(job, turn - 1)
            is_found = (blocks.low <= block) & (block < blocks.high)
            turn = tr.where(is_found, turn, turn - 1)
        return turn

    def wait_turn(self, job: Job, block: tr.Int, turn: tr.Int) -> None:
        if self._turns is not None:
            slot, part = self._locate(job, block)
            self._turns[(*slot, part)].wait(turn)

    def pass_turn(self, job: Job, block: tr.Int, turn: tr.Int) -> None:
        if self._turns is not None:
            slot, part = self._locate(job, block)
            self._turns[(*slot, part)].post(job.tile + 1 - turn)

    # The softmax

    def recompute_p(
        self,
        qk: tr.Tile,
        lse: tr.Tensor,
        job: Job,
        *,
        first_key: tr.Int,
        first_query: tr.Int,
        masked: bool | tr.Scalar,
    ) -> Recomputed:
        """`lse` is a view, so that it takes registers only when it is needed."""
        scoring = self._scoring
        row, column = tr.coords(qk)
        j = first_key + row
        i = first_query + column
        s = qk[:]

        def exponentiate(s: tr.Tile) -> tr.Tile:
            return tr.exp2(s * scoring.scale_log2 - tr.load(lse)[None, :])

        if scoring.score_mod is None:
            if masked:
                s = tr.where(scoring.is_visible(job, i, j), s, -math.inf)
            p = exponentiate(s)
            return Recomputed(p=p, ds_factor=p)

        score_mod = cast(DifferentiableScoreMod, scoring.score_mod)

        def modify(is_visible: tr.Tile | None) -> Recomputed:
            scaled = s * scoring.scale
            p = exponentiate(score_mod(scaled, job, i, j))
            ds_factor = p * score_mod.slope(scaled, job, i, j)
            if is_visible is not None:
                # A user's function may give anything where it is hidden.
                p = tr.where(is_visible, p, 0)
                ds_factor = tr.where(is_visible, ds_factor, 0)
            return Recomputed(p=p.to(self._tensors.q.dtype), ds_factor=ds_factor)

        # One branch round all of it, so that no derivative outlives its element.
        return modify(scoring.is_visible(job, i, j) & (i < job.queries)) if masked else modify(None)
