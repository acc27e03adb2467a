"""Attention of one sequence in float64, exactly or with the rounding that any kernel must do."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

MOST_SCORES = 2**26
"""So many are held at a time."""


@dataclass(frozen=True)
class Scores:
    """A query sees so many keys before and after its own. The last query's is the last key."""

    left: int | None = None
    right: int | None = None
    softcap: float = 0

    @property
    def causal(self) -> bool:
        return self.left is None and self.right == 0

    def find_spans(self, queries: int, keys: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Where each query's keys start and end."""
        own = torch.arange(keys - queries, keys, device=device)
        start = own - (keys if self.left is None else self.left)
        end = own + 1 + (queries if self.right is None else self.right)
        return start.clamp(0, keys), end.clamp(0, keys)


UNMASKED = Scores()
CAUSAL = Scores(right=0)


def level_queries(x: Tensor, keys: int, scores: Scores) -> Tensor:
    """Gives the rows of an output, or of dq, one typical size, and flattens them.

    A mean of n values shrinks as the root of n, and so does its error. Unlevelled, the rounding of
    a few short rows would set a limit under which a long row could lose whole blocks of keys.
    """
    start, end = scores.find_spans(len(x), keys, x.device)
    return (x.double() * (end - start).clamp(min=1).sqrt()[:, None, None]).flatten()


def level_keys(x: Tensor, queries: int, scores: Scores) -> Tensor:
    """The same for dk or dv, to which a query that sees n keys adds a variance of 1 / n**2."""
    start, end = scores.find_spans(queries, len(x), x.device)
    added = (end - start).clamp(min=1).double() ** -2
    steps = added.new_zeros(len(x) + 1).index_add(0, start, added).index_add(0, end, -added)
    variance = steps.cumsum(0)[:-1].clamp(min=max(len(x), 1) ** -2)
    return (x.double() * variance.rsqrt()[:, None, None]).flatten()


@dataclass
class Block:
    """Some queries of the heads that share one head of keys."""

    place: tuple[slice, slice]
    key_head: int
    weights: Tensor
    """[queries, heads, keys]. No maximum is taken off, so that not even the largest is exact."""
    total: Tensor
    slope: Tensor | float
    """Of a score, by the product of its query and key."""


def round_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).double()


def list_blocks(q: Tensor, k: Tensor, scores: Scores, rounded: bool) -> Iterator[Block]:
    group, scale = q.shape[1] // k.shape[1], q.shape[2] ** -0.5
    start, end = scores.find_spans(len(q), len(k), q.device)
    columns = torch.arange(len(k), device=q.device)
    height = max(MOST_SCORES // max(group * len(k), 1), 1)
    for first in range(0, len(q), height):
        rows = slice(first, first + height)
        hidden = (columns < start[rows, None, None]) | (columns >= end[rows, None, None])
        for head in range(k.shape[1]):
            place = rows, slice(head * group, (head + 1) * group)
            s = (q[place].double() * scale) @ k[:, head].double().T
            slope: Tensor | float = scale
            if scores.softcap:
                squashed = torch.tanh(s / scores.softcap)
                # Like f16, tanh.approx has a relative error of up to 2**-11.
                squashed = round_to(squashed, torch.float16) if rounded else squashed
                s, slope = scores.softcap * squashed, scale * (1 - squashed.square())
            weights = s.exp_().masked_fill_(hidden, 0)
            total = weights.sum(2, keepdim=True)
            yield Block(place, head, weights, total.masked_fill_(total == 0, 1), slope)


def average(block: Block, v: Tensor, dtype: torch.dtype) -> Tensor:
    """The weights are rounded to be an operand, and the result to be stored."""
    sums = round_to(block.weights, dtype) @ v[:, block.key_head].double()
    return round_to(sums / block.total, dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, scores: Scores, rounded: bool) -> Tensor:
    """The operands are [length, heads, head dim], and give scores of about a normal size."""
    out = q.new_zeros((*q.shape[:2], v.shape[2]), dtype=torch.float64)
    for block in list_blocks(q, k, scores, rounded):
        out[block.place] = average(block, v, q.dtype if rounded else torch.float64)
    return out


def differentiate(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, scores: Scores, rounded: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns dq, dk and dv. What is rounded is the output, P, dS and these."""
    dtype = q.dtype if rounded else torch.float64
    dq, dk, dv = (x.new_zeros(x.shape, dtype=torch.float64) for x in (q, k, v))
    for block in list_blocks(q, k, scores, rounded):
        head, change = block.key_head, dout[block.place].double()
        p = block.weights / block.total
        delta = (average(block, v, dtype) * change).sum(2, keepdim=True)
        ds = round_to(p * (change @ v[:, head].double().T - delta) * block.slope, dtype)
        dq[block.place] = ds @ k[:, head].double()
        dk[:, head] += ds.flatten(0, 1).T @ q[block.place].double().flatten(0, 1)
        dv[:, head] += round_to(p, dtype).flatten(0, 1).T @ change.flatten(0, 1)
    return round_to(dq, dtype), round_to(dk, dtype), round_to(dv, dtype)
