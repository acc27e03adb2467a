"""MLA's forward pass, dense and sparse, and heads of 512. flash-attn-4 has MLA on Blackwell."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from cases import Call, Case, Problem, Results, Sweep, Variant
from families._attention_batch import Sample
from families._attention_reference import CAUSAL, UNMASKED, average, list_blocks
from peers import attention as peers
from torch import Tensor
from truchet import ops

KERNELS = ("latent_attention",)
ROTARY, LATENT = 64, 512
SCALED_CHANNELS = 128
PAGE = 64
MOST_SEQUENCES, MOST_QUERIES = 4, 16
"""So many sequences are compared, and of each so many queries."""


@dataclass(frozen=True)
class Shape:
    lengths: tuple[int, ...]
    heads: int = 128
    queries: int = 1
    topk: int = 0
    is_quantized: bool = False
    is_paged: bool = True
    wide_kv_heads: int = 0
    """If not 0, this is ordinary attention with heads of 512."""

    @property
    def name(self) -> str:
        ragged = " ragged" * (len(set(self.lengths)) > 1)
        heads = f"{self.heads}/{self.wide_kv_heads}" if self.wide_kv_heads else self.heads
        words = [
            f"{'heads of 512' if self.wide_kv_heads else 'MLA'} "
            f"{len(self.lengths)}x{max(self.lengths)}{ragged}",
            f"{heads} heads",
            f"{self.queries} queries" if self.queries > 1 else "",
            f"top {self.topk}" if self.topk else "",
            "fp8 cache" if self.is_quantized else "",
        ]
        return ", ".join(filter(None, words))


class Batch:
    """Random inputs. A paged cache has its pages in a random order."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.shape = shape
        count, longest = len(shape.lengths), max(shape.lengths)
        draw = partial(torch.randn, dtype=torch.bfloat16, device=device)
        self.options: dict[str, Tensor] = {}
        self.lengths = torch.tensor(shape.lengths, dtype=torch.int32, device=device)
        slots = count, longest
        if shape.is_paged:
            slots = count * -(-longest // PAGE), PAGE
            order = torch.randperm(slots[0], dtype=torch.int32, device=device)
            self.options["page_table"] = order.view(count, -1)

        rows = count, shape.queries, shape.heads
        if shape.wide_kv_heads:
            self.q = draw(*rows, LATENT)
            self.k, self.v = (draw(*slots, shape.wide_kv_heads, LATENT) for _ in "kv")
        else:
            self.q, self.options["qv"] = draw(*rows, ROTARY), draw(*rows, LATENT)
            self.v, self.k = draw(*slots, 1, LATENT + ROTARY).split([LATENT, ROTARY], -1)
        if shape.is_quantized:
            self.v = self.v.to(torch.float8_e4m3fn)
            scales = torch.rand(*slots, 1, LATENT // SCALED_CHANNELS, device=device)
            self.options["v_descale"] = scales + 0.5
        if shape.topk:
            # Each query's keys are spread evenly over those that it may see, from a random start.
            seen = self.lengths[:, None] + torch.arange(1 - shape.queries, 1, device=device)
            seen, slot = seen[..., None].clamp(min=1), torch.arange(shape.topk, device=device)
            start = torch.randint(longest, (*rows[:2], 1), device=device)
            spread = (start + slot * (seen // shape.topk).clamp(min=1)) % seen
            self.options["gather_kv_indices"] = torch.where(slot < seen, spread, -1).int()

    def attend(self, num_splits: int = 0) -> Tensor:
        out: Tensor = ops.flash_attn_with_kvcache(
            self.q,
            self.k,
            self.v,
            cache_seqlens=self.lengths,
            causal=not self.shape.topk,
            num_splits=num_splits,
            **self.options,  # type: ignore[arg-type]
        )
        return out

    def read(self, x: Tensor, b: int) -> Tensor:
        """A sequence's part of a tensor like v."""
        table = self.options.get("page_table")
        rows = slice(b, b + 1) if table is None else table[b]
        # PyTorch cannot index e4m3 on every device.
        own = x.view(torch.uint8)[rows].view(x.dtype)
        return own.flatten(0, 1)[: self.shape.lengths[b]]

    def compute(self, b: int, rounded: bool) -> Tensor:
        """A sequence's last queries, as ordinary attention on the joined channels."""
        q, k, v = self.q[b, -MOST_QUERIES:], self.read(self.k, b), self.read(self.v, b)
        if self.shape.is_quantized:
            scales = self.read(self.options["v_descale"], b).repeat_interleave(SCALED_CHANNELS, -1)
            v = (v.float() * scales).to(q.dtype)
        if "qv" in self.options:
            q, k = torch.cat([self.options["qv"][b, -MOST_QUERIES:], q], -1), torch.cat([v, k], -1)
        out = torch.zeros(*q.shape[:2], LATENT, dtype=torch.float64, device=q.device)
        dtype = q.dtype if rounded else torch.float64
        if not self.shape.topk:
            for block in list_blocks(q, k, CAUSAL, rounded):
                out[block.place] = average(block, v, dtype)
            return out
        for i, indices in enumerate(self.options["gather_kv_indices"][b, -MOST_QUERIES:]):
            keys = indices[(indices >= 0) & (indices < len(k))]
            for block in list_blocks(q[i : i + 1], k[keys], UNMASKED, rounded):
                out[i : i + 1][block.place] = average(block, v[keys], dtype)
        return out


def list_peers(batch: Batch) -> dict[str, Call]:
    shape = batch.shape
    is_blackwell = batch.q.is_cuda and torch.cuda.get_device_capability()[0] == 10
    if not is_blackwell or shape.wide_kv_heads or (shape.topk and shape.is_paged):
        return {}
    options = {"seqused_k": batch.lengths, "causal": not shape.topk, **batch.options}
    splits = 1 if shape.topk else 0
    attend = partial(peers.attend_by_fa4, batch.q, batch.k, batch.v, num_splits=splits, **options)
    return {peers.FA4: attend}


def count_pairs(shape: Shape) -> int:
    """Of a query and a key that it sees."""
    most = shape.topk or max(shape.lengths)
    seen = (length - i for length in shape.lengths for i in range(min(shape.queries, length)))
    return sum(min(keys, most) for keys in seen)


def make(shape: Shape, timed: bool, device: str) -> Problem:
    batch = Batch(shape, device)
    seen = [min(length, shape.topk or length) for length in shape.lengths]
    sample = Sample(seen, CAUSAL, MOST_SEQUENCES if timed else None)

    def compute(rounded: bool) -> Results:
        return sample.collect(lambda b: batch.compute(b, rounded))

    def select(out: Results) -> Results:
        return sample.collect(lambda b: out[b][-MOST_QUERIES:])

    depth = LATENT if shape.wide_kv_heads else LATENT + ROTARY
    cached = [batch.k, batch.v, *([batch.options["v_descale"]] if shape.is_quantized else [])]
    key_bytes = sum(x[0, 0].numel() * x.itemsize for x in cached)
    keys = min(sum(shape.lengths), count_pairs(shape))
    return Problem(
        ours=batch.attend,
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=list_peers(batch) if timed else {},
        flops=2 * count_pairs(shape) * shape.heads * (depth + LATENT),
        floor_bytes=keys * key_bytes + batch.q.shape[:3].numel() * (depth + LATENT) * 2,
    )


def make_timed_case(shape: Shape) -> Case:
    return Case(shape.name, partial(make, shape, True), peers.FA4_COMPILE_SECONDS)


TINY = Shape((300, 70), 16)
RAGGED = 5000, *(4 + 977 * b % 1024 for b in range(23))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    shapes = [
        Shape(RAGGED, 16),
        Shape(RAGGED, queries=2),
        Shape((3000,), queries=200, topk=512, is_paged=False),
        Shape(RAGGED, queries=2, topk=512, is_quantized=True),
        Shape((1000, 700), 8, queries=600, is_paged=False, wide_kv_heads=2),
    ]
    for shape in [TINY] if small else shapes:
        yield Case(shape.name, partial(make, shape, False))


def list_timed_shapes() -> Iterator[Shape]:
    yield Shape((4096,) * 128, queries=2)
    yield Shape((8192,), queries=4096, topk=2048, is_paged=False)
    yield Shape((16384,) * 64, queries=2, topk=2048, is_quantized=True)
    yield Shape((4096,), 32, queries=4096, is_paged=False, wide_kv_heads=4)
    for count, length, heads in itertools.product((64, 8), (4096, 16384), (16, 128)):
        yield Shape((length,) * count, heads)


def get_cases(small: bool) -> Iterator[Case]:
    return map(make_timed_case, [TINY] if small else list_timed_shapes())


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    splits = [Variant(f"num_splits={n}", options={"num_splits": n}) for n in (2, 4)]
    yield Sweep(make_timed_case(TINY if small else Shape((4096,) * 8)), splits)
