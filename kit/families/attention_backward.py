"""Attention's backward pass, beside flash-attn-4 and cuDNN."""

import itertools
from collections.abc import Iterator, Sequence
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
    get_options,
    make_classic,
    make_llama,
)
from families._attention_reference import CAUSAL, differentiate, level_keys, level_queries
from families._attention_variants import list_variants
from families._published import find_published
from peers import attention as peers
from torch import Tensor
from truchet import ops

KERNELS = ("attention_backward",)


def list_peers(batch: Batch, dout: Tensor, deterministic: bool) -> dict[str, Call]:
    operands, causal = (dout, batch.q, batch.k, batch.v), batch.shape.scores.causal
    found: dict[str, Call] = {}
    if not batch.shape.is_packed:
        backend = peers.choose_backend(batch.device)
        name = f"{backend}, not deterministic" if deterministic else backend
        found[name] = peers.defer(partial(peers.prepare_sdpa_backward, backend, *operands, causal))
    if batch.device == "cuda":
        packing = peers.describe_packing(batch.offsets, max(batch.shape.lengths))
        found[peers.FA4] = peers.defer(
            partial(peers.prepare_fa4_backward, *operands, deterministic, causal=causal, **packing)
        )
    return found


def make(shape: Shape, deterministic: bool, timed: bool, device: str) -> Problem:
    batch, pieces, scores = Batch(shape, device), shape.list_pieces(sampled=timed), shape.scores
    dout = batch.draw(shape.heads[0], shape.value_dim)
    out, lse = batch.attend(return_lse=True)

    def level(parts: Sequence[Sequence[Tensor]]) -> Results:
        dq, dk, dv = zip(*parts, strict=True)
        return (
            torch.cat([level_queries(x, len(x), scores) for x in dq]),
            torch.cat([level_keys(x, len(x), scores) for x in dk]),
            torch.cat([level_keys(x, len(x), scores) for x in dv]),
        )

    def compute(rounded: bool) -> Results:
        operands = [(piece.of_queries(dout), *batch.select_operands(piece)) for piece in pieces]
        return level([differentiate(*own, scores, rounded) for own in operands])

    def select(gradients: Results) -> Results:
        dq, dk, dv = gradients
        return level([(x.of_queries(dq), x.of_keys(dk), x.of_keys(dv)) for x in pieces])

    return Problem(
        ours=partial(
            ops.flash_attn_backward,
            *(dout, batch.q, batch.k, batch.v, out, lse),
            cu_seqlens_q=batch.offsets,
            cu_seqlens_k=batch.offsets,
            deterministic=deterministic,
            **get_options(scores),
        ),
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=list_peers(batch, dout, deterministic) if timed else {},
        flops=(3 + 2 * dout.shape[-1] / shape.head_dim) * shape.product_flops,
        group="" if deterministic else "attention's backward pass",
    )


def name_case(shape: Shape, deterministic: bool) -> str:
    return f"backward {shape.name}{', deterministic' * deterministic}"


def make_timed_case(shape: Shape, deterministic: bool = False) -> Case:
    name, draw = name_case(shape, deterministic), partial(make, shape, deterministic, True)
    return Case(name, draw, peers.FA4_COMPILE_SECONDS, find_published(name))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    forms = [
        (Shape((1100,) * 4, (32, 16), 128, CAUSAL), False),
        (Shape((1100,) * 4, (16, 16), 64), False),
        (Shape((1100,) * 4, (32, 16), 64, CAUSAL), True),
        (Shape((1100,) * 4, (16, 16), 128, dtype=torch.float16), True),
        (Shape(RAGGED, (24, 12), 64, LOCAL), False),
        (Shape(RAGGED, (24, 12), 128, LOCAL), True),
        (Shape((1100,) * 4, (16, 16), 192, CAUSAL, value_dim=128), False),
        (Shape(RAGGED, (16, 8), 256, LOCAL), False),
        (Shape((1100,) * 4, (16, 8), 72), False),
    ]
    for shape, deterministic in [(TINY_PACKED, True)] if small else forms:
        yield Case(name_case(shape, deterministic), partial(make, shape, deterministic, False))


def list_timed_forms() -> Iterator[tuple[Shape, bool]]:
    """Each shape, and whether it is deterministic."""
    yield from ((make_llama(8192, scores), False) for scores in MASKS)
    yield make_classic(4096, 64, CAUSAL), False
    yield make_llama(8192, CAUSAL), True
    yield DOCUMENTS, False
    yield Shape((4096,) * 2, (16, 16), 192, CAUSAL, value_dim=128), False
    yield Shape((4096,) * 2, (16, 16), 256, CAUSAL), False
    for length, deterministic, scores in itertools.product(
        (2048, 4096, 8192, 16384), (False, True), MASKS
    ):
        yield make_llama(length, scores), deterministic
    for length, head_dim, scores in itertools.product((1024, 4096, 16384), (64, 128), MASKS):
        yield make_classic(length, head_dim, scores), False
    for deterministic, scores in itertools.product((False, True), MASKS):
        yield make_llama(32768, scores), deterministic


def get_cases(small: bool) -> Iterator[Case]:
    forms = [(TINY_PADDED, False)] if small else dict.fromkeys(list_timed_forms())
    return itertools.starmap(make_timed_case, forms)


def get_variants(head_dim: int, arch: str) -> list[Variant]:
    vary = partial(list_variants, "attention_backward")
    if arch.startswith("sm_90"):
        tiles = vary({"bm": 64}, {"bm": 64, "stages": 4}) if head_dim == 64 else []
        return tiles + vary({"registers": (240, 24)})
    stages = vary({"stages": 2}) if head_dim == 64 else []
    return stages + vary({"registers": (152, 136, 72)}, {"registers": (136, 152, 88)})


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    if small:
        yield Sweep(make_timed_case(TINY_PADDED), get_variants(TINY_PADDED.head_dim, arch)[:1])
        return
    for shape in make_llama(8192, CAUSAL), make_classic(4096, 64, CAUSAL):
        yield Sweep(make_timed_case(shape), get_variants(shape.head_dim, arch))
