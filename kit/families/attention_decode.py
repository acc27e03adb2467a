"""Decoding, beside flash-attn-4 and PyTorch. Bandwidth bounds it, so the floor is what to watch."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from cases import Call, Case, Problem, Results, Sweep, Variant
from families._attention_batch import LOCAL, Sample, describe_form, get_options
from families._attention_reference import CAUSAL, UNMASKED, Scores, attend
from families._attention_variants import list_variants
from families._published import find_published
from peers import attention as peers
from torch import Tensor
from truchet import ops

KERNELS = ("attention_decode", "append_to_cache")
MOST_COMPARED = 8
"""Of a timed case's sequences."""


@dataclass(frozen=True)
class Shape:
    lengths: tuple[int, ...]
    """With the keys that are appended."""
    heads: tuple[int, int] = (32, 8)
    head_dim: int = 128
    queries: int = 1
    page: int = 0
    appends: bool = False
    """A key for each query."""
    splits: int = 0
    scores: Scores = CAUSAL
    dtype: torch.dtype = torch.bfloat16
    is_8_bit: bool = False
    """The cache."""

    @property
    def is_ragged(self) -> bool:
        return len(set(self.lengths)) > 1

    @property
    def name(self) -> str:
        scores = UNMASKED if self.scores == CAUSAL else self.scores
        words = [
            f"{len(self.lengths)}x{max(self.lengths)}{' ragged' * self.is_ragged}",
            describe_form(self.heads, self.head_dim, scores, self.dtype),
            f"pages of {self.page}" if self.page else "",
            f"chunk of {self.queries}" if self.queries > 1 else "",
            "e4m3 cache" if self.is_8_bit else "",
            "appending" if self.appends else "",
            f"num_splits={self.splits}" if self.splits else "",
        ]
        return "decode " + ", ".join(filter(None, words))


class Batch:
    """Random inputs. A paged cache has its pages in a random order."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.shape, self.device = shape, device
        count, page = len(shape.lengths), shape.page or max(shape.lengths)
        pages = -(-max(shape.lengths) // page)

        def draw(*sizes: int) -> Tensor:
            return torch.randn(*sizes, shape.head_dim, dtype=shape.dtype, device=device)

        self.q = draw(count, shape.queries, shape.heads[0])
        self.k, self.v = (draw(count * pages, page, shape.heads[1]) for _ in "kv")
        if shape.is_8_bit:
            self.k, self.v = (x.to(torch.float8_e4m3fn) for x in (self.k, self.v))
        self.new = [draw(count, shape.queries, shape.heads[1]) for _ in "kv" if shape.appends]
        self.held = [length - shape.queries * shape.appends for length in shape.lengths]
        self.cache_seqlens = torch.tensor(self.held, dtype=torch.int32, device=device)
        self.table: Tensor | None = None
        if shape.page:
            order = torch.randperm(count * pages, dtype=torch.int32, device=device)
            self.table = order.view(count, pages)

    def attend(self, num_splits: int | None = None) -> Tensor:
        out: Tensor = ops.flash_attn_with_kvcache(
            self.q,
            self.k,
            self.v,
            *self.new,
            cache_seqlens=self.cache_seqlens,
            block_table=self.table,
            num_splits=self.shape.splits if num_splits is None else num_splits,
            **get_options(self.shape.scores),
        )
        return out

    def gather(self, b: int) -> tuple[Tensor, Tensor]:
        """A sequence's keys and values. The new ones are not read back from the cache."""
        pages = slice(b, b + 1) if self.table is None else self.table[b]
        k, v = (x[pages].flatten(0, 1)[: self.held[b]].to(self.q.dtype) for x in (self.k, self.v))
        if self.new:
            return torch.cat([k, self.new[0][b]]), torch.cat([v, self.new[1][b]])
        return k, v


def prepare_sdpa(backend: str, batch: Batch) -> Call:
    """PyTorch takes no pages, so it gets a copy of the cache without them."""
    q, k, v = batch.q, batch.k, batch.v
    if batch.table is not None:
        k, v = (x[batch.table].flatten(1, 2)[:, : batch.held[0]] for x in (k, v))
    # With a group's heads as its queries, the peer too reads each key once.
    rows = q.view(len(q), k.shape[2], -1, q.shape[3]).transpose(1, 2)
    return lambda: peers.attend_by_sdpa(backend, rows, k, v, False).transpose(1, 2)


def list_peers(batch: Batch) -> dict[str, Call]:
    """None appends or widens. PyTorch would read all of a ragged cache, which is no fair race."""
    shape = batch.shape
    found: dict[str, Call] = {}
    if shape.appends or shape.is_8_bit:
        return found
    if shape.queries == 1 and not shape.is_ragged:
        backends = peers.BACKENDS if batch.device == "cuda" else [peers.choose_backend("cpu")]
        found = {name: peers.defer(partial(prepare_sdpa, name, batch)) for name in backends}
    if batch.device == "cuda":
        found[peers.FA4] = partial(
            peers.attend_by_fa4,
            *(batch.q, batch.k, batch.v),
            seqused_k=batch.cache_seqlens,
            max_seqlen_k=max(shape.lengths),
            page_table=batch.table,
            causal=shape.queries > 1,
            num_splits=0,
        )
    return found


def make(shape: Shape, timed: bool, device: str) -> Problem:
    batch = Batch(shape, device)
    sample = Sample(shape.lengths, shape.scores, MOST_COMPARED if timed else None)

    def compute(rounded: bool) -> Results:
        return sample.collect(lambda b: attend(batch.q[b], *batch.gather(b), shape.scores, rounded))

    def select(out: Results) -> Results:
        return sample.collect(lambda b: out[b].reshape(batch.q.shape[1:]))

    key_elements = sum(shape.lengths) * shape.heads[1] * shape.head_dim
    return Problem(
        ours=batch.attend,
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=list_peers(batch) if timed else {},
        flops=4 * sum(shape.lengths) * shape.queries * shape.heads[0] * shape.head_dim,
        floor_bytes=2 * (batch.k.itemsize * key_elements + batch.q.nbytes),
        group="decode" if shape.queries == 1 else "",
    )


def make_timed_case(shape: Shape) -> Case:
    draw = partial(make, shape, True)
    return Case(shape.name, draw, peers.FA4_COMPILE_SECONDS, find_published(shape.name))


RAGGED = 32768, *(4 + 977 * b % 4096 for b in range(47))
CHUNK = Shape((5000, 0, 300), queries=300, page=256)
TINY = Shape((600,) * 2, (8, 1), 64)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    ragged = 5000, *(4 + 977 * b % 1024 for b in range(47))
    shapes = [
        Shape(ragged),
        Shape((20000,), (64, 8)),
        Shape(ragged, splits=1),
        Shape(ragged, (64, 8), 64, page=256, dtype=torch.float16),
        Shape(ragged, (16, 8), 256, page=64),
        Shape(ragged, (28, 4), queries=4, page=16, appends=True),
        Shape(ragged, (64, 1), appends=True, splits=3),
        Shape(ragged, queries=2, page=16, scores=LOCAL),
        Shape(ragged, (64, 8), queries=16, page=64),
        Shape(ragged, (32, 8), 96, page=1),
        Shape(ragged, is_8_bit=True),
        Shape(ragged, (64, 8), queries=4, is_8_bit=True),
        Shape((2000, 0, 300), queries=300, page=256),
    ]
    tiny = [TINY, Shape((300, 2), (6, 2), 64, queries=2, page=16, appends=True)]
    for shape in tiny if small else shapes:
        yield Case(shape.name, partial(make, shape, False))


def make_dense(count: int, length: int) -> Shape:
    """The shape for which cuDNN's times are published."""
    return Shape((length,) * count, (64, 8))


def make_paged(count: int, length: int) -> Shape:
    """The shape for which servers' times are published, with pages of their own sizes."""
    return Shape((length,) * count, page=128)


def list_timed_shapes() -> Iterator[Shape]:
    yield make_paged(32, 8192)
    yield make_dense(1, 8192)
    yield Shape(RAGGED, page=16)
    yield make_dense(32, 2048)
    yield make_dense(1, 131072)
    yield CHUNK
    yield Shape(RAGGED, queries=4, page=16, appends=True)
    yield Shape(RAGGED, page=256)
    for heads, head_dim in ((64, 8), 64), ((16, 8), 256), ((32, 32), 128), ((28, 4), 128):
        yield Shape((8192,) * 32, heads, head_dim)
    yield Shape((8192,) * 32, (64, 1))
    yield from (Shape((8192,) * 32, (64, 8), queries=n) for n in (4, 8, 16))
    yield from (Shape((8192,) * 32, (64, 8), queries=n, is_8_bit=True) for n in (1, 8))
    sizes = list(itertools.product((1, 8, 32, 128), (2048, 8192, 32768, 131072)))
    yield from (make_paged(b, n) for b, n in sizes if b * n <= 2**18 and n <= 32768)
    # The largest cache would take 64 GiB.
    yield from itertools.starmap(make_dense, sizes[:-1])


def get_cases(small: bool) -> Iterator[Case]:
    return map(make_timed_case, [TINY] if small else dict.fromkeys(list_timed_shapes()))


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    tiles = list_variants(
        "attention_decode",
        {"bn": 64},
        {"bn": 256},
        {"stages": 4},
        {"bm": 64},
        {"registers": (168, 168, 168)},
    )
    splits = [Variant(f"num_splits={n}", options={"num_splits": n}) for n in (4, 8)]
    if small:
        yield Sweep(make_timed_case(TINY), [tiles[0], splits[0]])
        return
    yield Sweep(make_timed_case(make_paged(32, 8192)), tiles)
    yield Sweep(make_timed_case(make_dense(1, 8192)), tiles + splits)
    yield Sweep(make_timed_case(Shape(RAGGED, page=16)), tiles)
