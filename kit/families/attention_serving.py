"""Prefill from a paged cache, alone and in one launch with decoding, beside flash-attn-4."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from cases import Call, Case, Problem, Results, Sweep, Variant
from families._attention_batch import LOCAL, Sample, describe_form, get_options
from families._attention_reference import CAUSAL, Scores, attend
from peers import attention as peers
from torch import Tensor
from truchet import ops

KERNELS = ("attention", "append_to_cache")
READS = ("TMA", "gathers")
MOST_COMPARED = 4
"""Of a timed case's sequences."""


@dataclass(frozen=True)
class Shape:
    queries: tuple[int, ...]
    keys: tuple[int, ...]
    """With those that are appended."""
    page: int
    heads: tuple[int, int] = (32, 8)
    head_dim: int = 128
    appends: bool = False
    """A key for each query, with rotary embedding."""
    scores: Scores = CAUSAL

    @property
    def name(self) -> str:
        decoding = self.queries.count(1)
        words = [
            f"{sum(self.queries) - decoding} prefilling and {decoding} decoding tokens",
            describe_form(self.heads, self.head_dim, self.scores, torch.bfloat16),
            f"pages of {self.page}",
            "appending" if self.appends else "",
        ]
        return "serve " + ", ".join(filter(None, words))


class Batch:
    """Random inputs, with the pages in a random order."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.shape = shape
        count, pages = len(shape.keys), -(-max(shape.keys) // shape.page)

        def draw(*sizes: int) -> Tensor:
            return torch.randn(*sizes, shape.head_dim, dtype=torch.bfloat16, device=device)

        def to_i32(numbers: list[int]) -> Tensor:
            return torch.tensor(numbers, dtype=torch.int32, device=device)

        self.starts = [0, *itertools.accumulate(shape.queries)]
        self.offsets = to_i32(self.starts)
        self.q = draw(self.starts[-1], shape.heads[0])
        self.k, self.v = (draw(count * pages, shape.page, shape.heads[1]) for _ in "kv")
        self.new = [draw(self.starts[-1], shape.heads[1]) for _ in "kv" if shape.appends]
        self.held = [k - q * shape.appends for q, k in zip(shape.queries, shape.keys, strict=True)]
        self.cache_seqlens = to_i32(self.held)
        self.table = torch.randperm(count * pages, dtype=torch.int32, device=device).view(count, -1)
        angles = 2 * torch.pi * torch.rand(max(shape.keys), shape.head_dim // 2, device=device)
        self.cos, self.sin = angles.cos(), angles.sin()

    def attend(self) -> Tensor:
        appends = self.shape.appends
        out: Tensor = ops.flash_attn_with_kvcache(
            self.q,
            self.k,
            self.v,
            *self.new,
            cache_seqlens=self.cache_seqlens,
            page_table=self.table,
            cu_seqlens_q=self.offsets,
            max_seqlen_q=max(self.shape.queries),
            cu_seqlens_k_new=self.offsets if appends else None,
            rotary_cos=self.cos if appends else None,
            rotary_sin=self.sin if appends else None,
            **get_options(self.shape.scores),
        )
        return out

    def select_tokens(self, x: Tensor, b: int) -> Tensor:
        return x[self.starts[b] : self.starts[b + 1]]

    def rotate(self, x: Tensor, b: int) -> Tensor:
        positions = slice(self.held[b], self.held[b] + len(x))
        turns = torch.complex(self.cos[positions], self.sin[positions])[:, None]
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    def gather(self, b: int) -> tuple[Tensor, Tensor, Tensor]:
        """A sequence's operands. The new keys and values are not read back from the cache."""
        q = self.select_tokens(self.q, b)
        k, v = (x[self.table[b]].flatten(0, 1)[: self.held[b]] for x in (self.k, self.v))
        if not self.new:
            return q, k, v
        new_k, new_v = (self.select_tokens(x, b) for x in self.new)
        return self.rotate(q, b), torch.cat([k, self.rotate(new_k, b)]), torch.cat([v, new_v])


def list_peers(batch: Batch) -> dict[str, Call]:
    """flash-attn-4 does not append."""
    if batch.new or not batch.q.is_cuda:
        return {}
    call = partial(
        peers.attend_by_fa4,
        *(batch.q, batch.k, batch.v),
        cu_seqlens_q=batch.offsets,
        max_seqlen_q=max(batch.shape.queries),
        seqused_k=batch.cache_seqlens,
        max_seqlen_k=max(batch.shape.keys),
        page_table=batch.table,
        causal=True,
    )
    return {peers.FA4: call}


def make(shape: Shape, timed: bool, device: str) -> Problem:
    batch = Batch(shape, device)
    sample = Sample(shape.keys, shape.scores, MOST_COMPARED if timed else None)

    def compute(rounded: bool) -> Results:
        return sample.collect(lambda b: attend(*batch.gather(b), shape.scores, rounded))

    def select(out: Results) -> Results:
        assert isinstance(out, Tensor)
        return sample.collect(partial(batch.select_tokens, out))

    causal_scores = sum(q * (k - q / 2) for q, k in zip(shape.queries, shape.keys, strict=True))
    key_elements = sum(shape.keys) * shape.heads[1] * shape.head_dim
    return Problem(
        ours=batch.attend,
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=list_peers(batch) if timed else {},
        flops=4 * causal_scores * shape.heads[0] * shape.head_dim,
        floor_bytes=2 * batch.q.element_size() * (key_elements + batch.q.numel()),
    )


TINY = Shape((1, 150), (90, 160), 1, (2, 1), 64, appends=True)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    queries, keys = (1, 1, 700, 3, 1, 129), (3000, 1, 1000, 500, 257, 129)
    shapes = [
        Shape(queries, keys, 16, appends=True),
        Shape(queries, keys, 1, (28, 4), scores=LOCAL),
        Shape(queries, keys, 256, (16, 8), 256),
    ]
    for shape in [TINY] if small else shapes:
        yield Case(shape.name, partial(make, shape, False))


def list_timed_shapes() -> Iterator[Shape]:
    decoding = tuple(1024 + 977 * b % 4096 for b in range(32))
    for page in 16, 1, 256:
        yield Shape((1,) * len(decoding) + (2048,), (*decoding, 4096), page)
        yield Shape((4096,), (8192,), page)


def get_cases(small: bool) -> Iterator[Case]:
    for shape in [TINY] if small else list_timed_shapes():
        yield Case(shape.name, partial(make, shape, True), peers.FA4_COMPILE_SECONDS)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    """Pages of 16 can be read by TMA or gathered."""
    shapes = [replace(TINY, page=16)] if small else [x for x in list_timed_shapes() if x.page == 16]
    variants = [Variant(name, {"attention": {"gather": name == "gathers"}}) for name in READS]
    for shape in shapes:
        yield Sweep(Case(shape.name, partial(make, shape, False)), variants)
