"""Attention's forward pass, beside flash-attn-4 and cuDNN."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from cases import Call, Case, Problem, Results, Sweep, Variant
from families._attention_batch import (
    DOCUMENTS,
    LOCAL,
    MASKS,
    RAGGED,
    TINY_PACKED,
    TINY_PADDED,
    Batch,
    Shape,
    make_classic,
    make_llama,
)
from families._attention_reference import CAUSAL, Scores, attend, level_queries
from families._attention_variants import list_variants
from families._published import find_published
from peers import attention as peers

KERNELS = ("attention",)


def list_peers(batch: Batch) -> dict[str, Call]:
    shape, operands = batch.shape, (batch.q, batch.k, batch.v)
    found: dict[str, Call] = {}
    if not shape.is_packed:
        backend = peers.choose_backend(batch.device)
        found[backend] = partial(peers.attend_by_sdpa, backend, *operands, shape.scores.causal)
    if batch.device == "cuda":
        packing = peers.describe_packing(batch.offsets, max(shape.lengths))
        found[peers.FA4] = partial(
            peers.attend_by_fa4, *operands, causal=shape.scores.causal, **packing
        )
    return found


def make(shape: Shape, timed: bool, device: str) -> Problem:
    batch, pieces, scores = Batch(shape, device), shape.list_pieces(sampled=timed), shape.scores

    def level(parts: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([level_queries(part, len(part), scores) for part in parts])

    def compute(rounded: bool) -> Results:
        return level([attend(*batch.select_operands(x), scores, rounded) for x in pieces])

    def select(out: Results) -> Results:
        assert isinstance(out, torch.Tensor)
        return level([piece.of_queries(out) for piece in pieces])

    return Problem(
        ours=batch.attend,
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=list_peers(batch) if timed else {},
        flops=2 * shape.product_flops,
        group="attention",
    )


def make_timed_case(shape: Shape) -> Case:
    name = f"attention {shape.name}"
    return Case(name, partial(make, shape, True), peers.FA4_COMPILE_SECONDS, find_published(name))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    shapes = [
        Shape((1100,) * 4, (32, 8), 128, CAUSAL),
        Shape((1100,) * 4, (24, 24), 64),
        Shape((1100,) * 4, (16, 8), 256, CAUSAL),
        Shape((1100,) * 4, (32, 8), 128, dtype=torch.float16),
        Shape((1100,) * 4, (24, 1), 64, Scores(left=200, right=70)),
        *(Shape(RAGGED, (24, 6), head_dim, LOCAL) for head_dim in (64, 128, 256)),
    ]
    for shape in (TINY_PADDED, TINY_PACKED) if small else shapes:
        yield Case(f"attention {shape.name}", partial(make, shape, False))


def list_timed_shapes() -> Iterator[Shape]:
    yield from (make_llama(8192, scores) for scores in MASKS)
    yield from (make_classic(4096, head_dim, CAUSAL) for head_dim in (64, 256))
    yield make_llama(2048, CAUSAL)
    yield DOCUMENTS
    for length, batch in itertools.product((1024, 4096, 8192, 16384), (1, 4)):
        yield Shape((length,) * batch, (32, 8), 128, CAUSAL)
    for length, scores in itertools.product((2048, 4096, 16384, 32768), MASKS):
        yield make_llama(length, scores)
    yield from itertools.starmap(
        make_classic, itertools.product((1024, 4096, 16384), (64, 128, 256), MASKS)
    )


def get_cases(small: bool) -> Iterator[Case]:
    return map(make_timed_case, [TINY_PADDED] if small else dict.fromkeys(list_timed_shapes()))


def get_variants(head_dim: int, arch: str) -> list[Variant]:
    vary = partial(list_variants, "attention")
    if arch.startswith("sm_90"):
        return {
            64: vary({"stages": 3}, {"bn": 96}, {"bm": 128, "bn": 192, "registers": (232, 40)}),
            128: vary(
                {"bn": 176, "registers": (240, 24)},
                {"bn": 160},
                {"stages": 3},
                {"registers": (240, 24)},
                {"bm": 192, "bn": 64, "registers": (160, 32)},
            ),
            256: vary({"bn": 64}, {"registers": (240, 24)}),
        }[head_dim]
    registers = vary({"registers": (176, 88, 72)}, {"registers": (192, 72, 56)})
    tiles = {
        64: vary({"stages": 4}, {"bm": 128}),
        128: vary({"ctas": 2}, {"stages": 3}, {"bm": 128}),
        256: vary({"ctas": 1}),
    }
    return tiles[head_dim] + registers


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    if small:
        yield Sweep(make_timed_case(TINY_PADDED), get_variants(TINY_PADDED.head_dim, arch)[:1])
        return
    shapes = [make_llama(8192, scores) for scores in MASKS]
    shapes += [make_classic(4096, head_dim, CAUSAL) for head_dim in (64, 256)]
    for shape in shapes:
        yield Sweep(make_timed_case(shape), get_variants(shape.head_dim, arch))
