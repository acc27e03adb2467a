"""The indexer's inputs and scores, which its families share."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import torch
from families._rounding import bound_summing_error
from peers._installed import import_peer

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
D = 128
SAMPLES = 61
"""About so many queries are compared, to keep the reference short."""
TUNING_SECONDS = 15
SPREAD = 4
"""A score's error is that of its products, times up to 2 for a query's and key's weights and
scales, and 2 since scores of -inf count as 0 in the typical size."""


class Keywords(TypedDict, total=False):
    """Those that `ops.indexer_scores`, its kernel and `ops.indexer_topk` share."""

    q_scale: torch.Tensor | None
    k_scale: torch.Tensor | None
    starts: torch.Tensor
    ends: torch.Tensor
    ratio: int
    offset: int
    block_table: torch.Tensor


def sample(x: torch.Tensor, count: int = SAMPLES) -> torch.Tensor:
    """Along the second axis, up to its last place. An odd step visits every place in a tile."""
    step = x.shape[1] // count | 1
    return x[:, (x.shape[1] - 1) % step :: step]


@dataclass(frozen=True)
class Operands:
    """For a batch of one."""

    q: torch.Tensor
    k: torch.Tensor
    w: torch.Tensor
    q_scale: torch.Tensor | None
    k_scale: torch.Tensor | None
    starts: torch.Tensor
    ends: torch.Tensor

    def score_sample(self, dtype: torch.dtype) -> torch.Tensor:
        """The sampled queries' scores, with all arithmetic in `dtype`."""
        q, k, w = sample(self.q).to(dtype), self.k.to(dtype), sample(self.w).to(dtype)
        if self.q_scale is not None and self.k_scale is not None:
            q, k = q * sample(self.q_scale)[..., None], k * self.k_scale[..., None]
        scores = torch.einsum("bths,bth->bts", torch.einsum("bthd,bsd->bths", q, k).relu_(), w)
        return self.mask_sample(scores)

    def mask_sample(self, scores: torch.Tensor) -> torch.Tensor:
        key = torch.arange(self.k.shape[1], device=self.k.device)
        is_outside = (key < sample(self.starts)[..., None]) | (key >= sample(self.ends)[..., None])
        return scores.masked_fill(is_outside, -torch.inf)

    def count_scores(self) -> int:
        return int((self.ends - self.starts).sum())

    def count_flops(self) -> int:
        return 2 * self.q.shape[2] * self.q.shape[3] * self.count_scores()

    def count_bytes(self) -> int:
        return self.q.nbytes + self.k.nbytes + self.w.nbytes


@dataclass(frozen=True)
class Scoring:
    tokens: int
    heads: int
    dtype: torch.dtype = BF16
    ratio: int = 1
    earlier: int = 0
    """The tokens before the first query."""
    packed: Sequence[int] = ()
    """The lengths of the sequences, if there are several."""
    fills: bool = True
    """Whether the scores outside a query's range are set to -inf."""
    head_dim: int = D
    page: int = 0
    """The keys of a page, which divides theirs, if they are in pages."""

    @property
    def keys(self) -> int:
        return (self.earlier + self.tokens) // self.ratio

    @property
    def tolerance(self) -> float:
        return SPREAD * bound_summing_error(self.dtype, self.head_dim)

    def describe(self) -> str:
        after = f" after {self.earlier}" if self.earlier else ""
        width = f" of {self.head_dim}" if self.head_dim != D else ""
        pages = f", pages of {self.page}" if self.page else ""
        return f"{self.tokens}{after}, {self.heads} heads{width}{pages}"

    def draw(self, device: str) -> Operands:
        normal = partial(torch.randn, device=device)
        q = normal(1, self.tokens, self.heads, self.head_dim).to(self.dtype)
        k = normal(1, self.keys, self.head_dim).to(self.dtype)
        w = normal(1, self.tokens, self.heads) / (self.head_dim * self.heads) ** 0.5
        q_scale = k_scale = None
        if self.dtype == E4M3:
            q_scale = 0.5 + torch.rand_like(w)
            k_scale = 0.5 + torch.rand(1, self.keys, device=device)
        places = torch.arange(self.tokens, device=device, dtype=torch.int32)[None]
        starts, ends = torch.zeros_like(places), (self.earlier + places + 1) // self.ratio
        for first in itertools.accumulate(self.packed):
            starts[:, first:] = first
        return Operands(q, k, w, q_scale, k_scale, starts, ends)

    def get_keywords(self, x: Operands) -> Keywords:
        scales: Keywords = {"q_scale": x.q_scale, "k_scale": x.k_scale}
        if self.packed:
            return {**scales, "starts": x.starts, "ends": x.ends}
        return {**scales, "ratio": self.ratio, "offset": self.earlier}

    def place_keys(self, x: Operands) -> tuple[torch.Tensor, Keywords]:
        """`k` and the keywords of an op, with the keys in shuffled pages if there are any."""
        keywords = self.get_keywords(x)
        if not self.page:
            return x.k, keywords
        order = torch.randperm(self.keys // self.page, device=x.k.device)
        keywords["block_table"] = order.argsort().int()[None]
        if x.k_scale is not None:
            keywords["k_scale"] = x.k_scale.view(-1, self.page)[order]
        pages = x.k.view(torch.uint8).view(len(order), self.page, -1)
        return pages[order].view(self.dtype), keywords

    def run_triton(self, x: Operands) -> torch.Tensor:
        scores: torch.Tensor = import_peer("peers.triton_indexer").score(
            x.q, x.k, x.w, x.q_scale, x.k_scale, self.ratio, self.earlier, self.fills
        )
        return scores
