"""What the backward schedules share: a job holds a tile, and sweeps the other side's blocks.

A step computes some of these, for keys K and V, and queries Q with the gradient dO of their output:

    S = Q K^T       P = exp(S - LSE)          dV += P^T dO
    dP = dO V^T     dS = P * (dP - delta)     dK += dS^T Q     dQ += dS K

The rows of S, P, dP and dS are always those of the job's own tile. So they are transposed in a job
of keys, which makes P and dS the left operands of the gradients that it keeps.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, TypeVar, cast

import truchet as tr
from truchet.kernels._attention.backward_jobs import (
    BN,
    Blocks,
    UsedRows,
    find_key_blocks,
    find_query_blocks,
    for_member,
    list_key_jobs,
    list_zigzag_jobs,
)
from truchet.kernels._attention.backward_workspace import DELTA, LSE, Workspace
from truchet.kernels._attention.dropout import Kept
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.scoring import Scoring
from truchet.library import Sequence, count_group, find_head

T = TypeVar("T")


class DifferentiableScoreMod(Protocol):
    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile, /) -> tr.Tile: ...

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile, /) -> tr.Tile | float:
        """The derivative by `s`."""


class Widths(NamedTuple):
    """The columns of the tiles. Beyond a head dim, TMA reads zeros and stores nothing."""

    qk: int
    """Of Q and K."""
    vo: int
    """Of V and dO."""


@dataclass(frozen=True, kw_only=True)
class Operands:
    """The tensors of the main launches."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    dout: tr.Tensor
    dq: tr.Tensor
    dk: tr.Tensor
    dv: tr.Tensor
    widths: Widths
    used: UsedRows
    workspace: Workspace
    is_zigzag: bool
    """Whether the jobs of keys are those of `list_zigzag_jobs`."""


class Cursor(NamedTuple):
    """A step of a job: a block, and which head of the group."""

    block: tr.Int
    member: tr.Int


class Part(NamedTuple):
    """Which of the equal parts of a step's scores a tile is, along each axis."""

    row: tr.Int = 0
    column: tr.Int = 0


class Recomputed(NamedTuple):
    p: tr.Tile
    """After any dropout."""
    ds_factor: tr.Tile
    """dS = ds_factor * (dP - delta). It is P, times the derivative of any `score_mod`."""
    kept: Kept | None = None
    """What dropout has kept, of P and so of dP."""


class Sweep(ABC):
    """A launch's jobs, each of `BN` rows, and their steps, each of `size` columns.

    The heads of a group go fastest, and the last block comes first unless `Blocks.is_rising`.
    """

    query_axis: ClassVar[int]
    """Of a step's scores."""
    work: tr.Work[Job]
    group: tr.Int
    """The heads of q that a job visits."""

    def __init__(self, tensors: Operands, scoring: Scoring, size: int) -> None:
        self.tensors = tensors
        self.scoring = scoring
        self.size = size
        self.queries_per_step = (BN, size)[self.query_axis]

    # The steps of a job

    @abstractmethod
    def find_span(self, job: Job, tile: tr.Int) -> Blocks:
        """The blocks in the mask's spans, for any head of the job and a tile of its sequence."""

    def find_blocks(self, job: Job, tile: tr.Int) -> Blocks:
        """Those that any head of the job needs."""
        blocks = self.find_span(job, tile)
        if not self.scoring.mask.has_empty_blocks:
            return blocks
        return blocks.skip_empty(lambda block: self._may_see(job, tile, block))

    def visits(self, job: Job, tile: tr.Int, block: tr.Int) -> bool | tr.Scalar:
        """Whether the job of another tile of this sequence has steps for the block."""
        blocks = self.find_span(job, tile)
        is_within = (blocks.low <= block) & (block < blocks.high)
        if not self.scoring.mask.has_empty_blocks:
            return is_within
        return is_within & self._may_see(job, tile, block).item()

    def _may_see(self, job: Job, tile: tr.Int, block: tr.Tile | tr.Int) -> tr.Tile:
        """Whether a sparse mask leaves any of the job's heads anything of a block."""
        mask = self.scoring.mask
        i, j = self._order(tile * BN, block * self.size)
        rows, columns = self._order(BN, self.size)
        is_seen = tr.full(getattr(block, "shape", ()), False)
        for member in range(1 if mask.is_same_for_all_heads else self.group):
            is_seen |= mask.classify_block(for_member(job, member), i, j, rows, columns)[0]
        return is_seen

    def for_each_step(self, job: Job, visit: Callable[[Job, tr.Int], None]) -> None:
        """Calls `visit` with the job for each step's head, and with the step's block."""
        blocks = self.find_blocks(job, job.tile)
        block = blocks.high
        for number in blocks.downwards():
            block = blocks.find(number, block)
            for member in range(self.group):
                visit(for_member(job, member), block)

    def count_steps(self, blocks: Blocks) -> tr.Int:
        return (blocks.high - blocks.low) * self.group

    def advance(self, at: Cursor, blocks: Blocks) -> Cursor:
        """The next step. In nested loops the mask would be hoisted, and fill the registers."""
        is_last = at.member + 1 == self.group
        if blocks.search is None:
            block = tr.where(is_last, blocks.find_next(at.block), at.block)
        else:
            block = blocks.search.find_below(at.block) if is_last else at.block
        return Cursor(block=block, member=tr.where(is_last, 0, at.member + 1))

    # Views

    @abstractmethod
    def select_own(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        """The sequence's rows of a tensor of the side that the job holds a tile of."""

    @abstractmethod
    def select_tiles(self, job: Job, rows: int, tile: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        """The left operands of S and of dP."""

    @abstractmethod
    def select_blocks(self, job: Job, block: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        """The right operands of S and of dP, before their transposition."""

    def select_stats(self, job: Job, block: tr.Int) -> tr.Tensor:
        """Those of a step's queries."""
        queries = (job.tile, block)[self.query_axis]
        return self.tensors.workspace.select_stats(job, queries, self.queries_per_step)

    def _select_q_do(self, job: Job, rows: int, tile: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        tensors = self.tensors
        return (
            job.select_queries(tensors.q).tiled(rows, tensors.widths.qk)[tile, 0],
            job.select_queries(tensors.dout).tiled(rows, tensors.widths.vo)[tile, 0],
        )

    def _select_k_v(self, job: Job, rows: int, tile: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        tensors = self.tensors
        return (
            self._select_keys(tensors.k, job).tiled(rows, tensors.widths.qk)[tile, 0],
            self._select_keys(tensors.v, job).tiled(rows, tensors.widths.vo)[tile, 0],
        )

    def _select_keys(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        """All tensors like k share one unsigned division, which spares the loads' registers."""
        head = find_head(tr.max(job.head, 0), self.tensors.q.shape[-2], self.tensors.k.shape[-2])
        return job.select_key_head(x, head)

    # The softmax and its derivative

    def recompute_p(
        self,
        qk: tr.Tile,
        stats: tr.Tensor,
        job: Job,
        block: tr.Int,
        part: Part,
        *,
        masked: bool | tr.Scalar,
    ) -> Recomputed:
        """`stats` is a view, so that the LSE takes registers only when it is needed."""
        scoring = self.scoring
        row, column = tr.coords(qk)
        first_row = job.tile * BN + part.row * qk.shape[0]
        first_column = block * self.size + part.column * qk.shape[1]
        i, j = self._order(first_row + row, first_column + column)
        first_query, first_key = self._order(first_row, first_column)

        is_any_visible: tr.Tile | tr.Int = True
        if scoring.mask.has_empty_blocks:
            queries, keys = self._order(*qk.shape)
            verdict = scoring.mask.classify_block(job, first_query, first_key, queries, keys)
            is_any_visible, is_all_visible = verdict
            is_whole = (first_query + queries <= job.queries) & (first_key + keys <= job.keys)
            masked = not (is_all_visible & is_whole)
        kept = None
        if scoring.dropout is not None:
            transposed = self.query_axis == 1
            kept = scoring.dropout.draw(
                qk.shape, job, first_query, first_key, transposed=transposed
            )
        s = qk[:]

        def drop(p: tr.Tile) -> tr.Tile:
            return p if kept is None else kept.rescale(p)

        def exponentiate(s: tr.Tile) -> tr.Tile:
            return tr.exp2(s * scoring.scale_log2 - self._load_stat(stats[LSE], s, part))

        if scoring.score_mod is None:
            if not is_any_visible:
                s = tr.full(s.shape, -math.inf)
            elif masked:
                s = tr.where(scoring.is_visible(job, i, j), s, -math.inf)
            p = exponentiate(s)
            return Recomputed(p=drop(p), ds_factor=p, kept=kept)

        score_mod = cast(DifferentiableScoreMod, scoring.score_mod)

        def modify(is_visible: tr.Tile | None) -> Recomputed:
            scaled = s * scoring.scale
            p = exponentiate(score_mod(scaled, job, i, j))
            ds_factor = p * score_mod.slope(scaled, job, i, j)
            if is_visible is not None:
                # A user's function may give anything where it is hidden.
                p = tr.where(is_visible, p, 0)
                ds_factor = tr.where(is_visible, ds_factor, 0)
            return Recomputed(p=drop(p).to(self.tensors.q.dtype), ds_factor=ds_factor, kept=kept)

        # One branch round all of it, so that no derivative outlives its element.
        return modify(scoring.is_visible(job, i, j) & (i < job.queries)) if masked else modify(None)

    def load_delta(self, stats: tr.Tensor, scores: tr.Tile, part: Part) -> tr.Tile:
        return self._load_stat(stats[DELTA], scores, part)

    def find_ds(self, weights: Recomputed, dp: tr.Tile, delta: tr.Tile) -> tr.Tile:
        if weights.kept is not None:
            dp = weights.kept.rescale(dp[:])
        ds = (dp - delta) * weights.ds_factor.to(tr.f32)
        return ds.to(self.tensors.q.dtype)

    def _order(self, own: T, other: T) -> tuple[T, T]:
        """That of the queries, and that of the keys."""
        return (own, other) if self.query_axis == 0 else (other, own)

    def _load_stat(self, stat: tr.Tensor, scores: tr.Tile, part: Part) -> tr.Tile:
        """One number for each query of the scores, broadcast against them."""
        axis = self.query_axis
        values = tr.load(stat.tiled(scores.shape[axis])[part[axis]])
        return values[:, None] if axis == 0 else values[None, :]


class KeySweep(Sweep):
    """A job is a tile of keys. It visits the queries of all the heads of its group.

    Under a causal mask all jobs start at the same block, so those that wait for each other lose
    little.
    """

    query_axis = 1

    def __init__(
        self, tensors: Operands, scoring: Scoring, size: int, *, is_ordered: bool = False
    ) -> None:
        super().__init__(tensors, scoring, size)
        self.group = count_group(tensors.q.shape[-2], tensors.k.shape[-2])
        if tensors.is_zigzag:
            self.work = list_zigzag_jobs(tensors.q, tensors.k)
        else:
            by_ticket = is_ordered or not scoring.mask.hides_nothing
            self.work = list_key_jobs(tensors.q, tensors.k, tensors.used, by_ticket=by_ticket)

    def find_span(self, job: Job, tile: tr.Int) -> Blocks:
        mask = self.scoring.mask
        blocks = find_query_blocks(job, tile, mask, size=self.size)
        if not mask.is_same_for_all_heads:
            for member in range(1, self.group):
                other = find_query_blocks(for_member(job, member), tile, mask, size=self.size)
                blocks = blocks.join(other)
        if self.tensors.is_zigzag:
            # A pair's second tile goes back the way that its first came, as all the others' do.
            return replace(blocks, is_rising=2 * tile >= tr.cdiv(job.keys, BN))
        return blocks

    def select_own(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        return self._select_keys(x, job)

    def select_tiles(self, job: Job, rows: int, tile: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        return self._select_k_v(job, rows, tile)

    def select_blocks(self, job: Job, block: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        return self._select_q_do(job, self.size, block)


class QuerySweep(Sweep):
    """A job is a tile of the queries of one head, as in the forward pass."""

    query_axis = 0

    def __init__(self, tensors: Operands, scoring: Scoring, size: int) -> None:
        super().__init__(tensors, scoring, size)
        self.group = 1
        is_uneven = not scoring.mask.hides_nothing
        tiling = tensors.used.tile_queries(tensors.q, tensors.k, rows=BN, is_uneven=is_uneven)
        self.work = tiling.hand_out(tiling.locate)

    def find_span(self, job: Job, tile: tr.Int) -> Blocks:
        return find_key_blocks(job, tile, self.scoring.mask, size=self.size)

    def select_own(self, x: tr.Tensor, job: Job) -> tr.Tensor:
        return job.select_queries(x)

    def select_tiles(self, job: Job, rows: int, tile: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        return self._select_q_do(job, rows, tile)

    def select_blocks(self, job: Job, block: tr.Int) -> tuple[tr.Tensor, tr.Tensor]:
        return self._select_k_v(job, self.size, block)
