"""Attention with sinks, dropout, ALiBi and masks that read tensors, forward and backward."""

import math
import runpy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict

import torch
from cases import Case, Problem, Results, Sweep
from families._attention_reference import round_to
from families._attention_variants import list_variants
from torch import Tensor
from truchet import library, ops

KERNELS = ("attention", "attention_backward")
DROPOUT_REFERENCE = Path(__file__).parents[2] / "test/python/kernels/dropout_reference.py"
BLOCK = 128
DENSITY = 0.25
PROBABILITY = 0.1
SEED = 3, 4
HEAD_DIM = 128


@dataclass(frozen=True)
class Shape:
    length: int
    heads: int
    features: tuple[str, ...]
    backward: bool = False

    @property
    def name(self) -> str:
        words = [f"1x{self.length}", f"{self.heads} heads of {HEAD_DIM}", *self.features]
        return f"{'backward' if self.backward else 'attention'} {', '.join(words)}"


class Options(TypedDict, total=False):
    mask: library.Mask
    aux_tensors: list[Tensor]
    alibi_slopes: Tensor
    learnable_sink: Tensor
    dropout_p: float
    dropout_seed: Tensor


def draw_options(shape: Shape, device: str) -> Options:
    options: Options = {}
    if "block-sparse" in shape.features:
        side = math.ceil(shape.length / BLOCK)
        blocks = (torch.rand(side, side) < DENSITY) | torch.eye(side, dtype=torch.bool)
        options |= {"mask": library.BlockSparse(BLOCK, BLOCK), "aux_tensors": [blocks.to(device)]}
    elif "key padding" in shape.features:
        is_token = torch.arange(shape.length, device=device)[None] >= shape.length // 10
        options |= {"mask": library.KeyPadding(), "aux_tensors": [is_token]}
    if "ALiBi" in shape.features:
        options["alibi_slopes"] = torch.rand(shape.heads, device=device) / BLOCK
    if "sinks" in shape.features:
        options["learnable_sink"] = torch.rand(shape.heads, device=device) + math.log(shape.length)
    if "dropout" in shape.features:
        options |= {"dropout_p": PROBABILITY, "dropout_seed": torch.tensor(SEED, device=device)}
    return options


def find_weights(q: Tensor, k: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """The first head's softmax, and what dropout multiplies it by."""
    s = q @ k.T * HEAD_DIM**-0.5
    j = torch.arange(len(k), device=k.device)
    if "alibi_slopes" in options:
        s -= options["alibi_slopes"][0] * (j[:, None] - j).abs()
    if "aux_tensors" in options:
        (flags,) = options["aux_tensors"]
        is_sparse = isinstance(options["mask"], library.BlockSparse)
        s.masked_fill_(~(flags[j[:, None] // BLOCK, j // BLOCK] if is_sparse else flags), -math.inf)
    sink = options["learnable_sink"][0].double().exp() if "learnable_sink" in options else 0
    factors = s.new_ones(())
    if "dropout_p" in options:
        find_factors = runpy.run_path(str(DROPOUT_REFERENCE))["find_factors"]
        factors = s.new_tensor(find_factors(PROBABILITY, SEED, 0, 1, *s.shape)[0])
    return s.exp() / (s.exp().sum(1, keepdim=True) + sink), factors


def make(shape: Shape, device: str) -> Problem:
    size = 1, shape.length, shape.heads, HEAD_DIM
    operands = [torch.randn(size, dtype=torch.bfloat16, device=device) for _ in range(4)]
    options = draw_options(shape, device)
    ours = partial(ops.flash_attn_func, *operands[1:], **options)
    if shape.backward:
        ours = partial(ops.flash_attn_backward, *operands, *ours(return_lse=True), **options)

    def compute(dtype: torch.dtype) -> Results:
        dout, q, k, v = (x[0, :, 0].double() for x in operands)
        p, factors = find_weights(q, k, options)
        kept = round_to(p * factors, dtype)
        out = round_to(kept @ v, dtype)
        if not shape.backward:
            return out
        ds = round_to(p * (dout @ v.T * factors - (out * dout).sum(1, keepdim=True)), dtype)
        ds *= HEAD_DIM**-0.5
        return tuple(round_to(x, dtype) for x in (ds @ k, ds.T @ q, kept.T @ dout))

    def select(results: Results) -> Results:
        if isinstance(results, Tensor):
            return results[0, :, 0]
        return tuple(x[0, :, 0] for x in results[:3])

    share = DENSITY if "block-sparse" in shape.features else 1
    products = 5 if shape.backward else 2
    return Problem(
        ours=ours,
        reference=partial(compute, torch.float64),
        model=partial(compute, torch.bfloat16),
        select=select,
        flops=products * 2 * shape.heads * shape.length**2 * HEAD_DIM * share,
    )


def list_cases(shapes: list[Shape]) -> Iterator[Case]:
    return (Case(shape.name, partial(make, shape)) for shape in shapes)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    mixes = ("block-sparse", "sinks", "dropout"), ("key padding", "ALiBi")
    if small:
        return list_cases([Shape(200, 1, mixes[0], backward=True)])
    return list_cases(
        [Shape(1100, 32, mix, backward) for mix in mixes for backward in (False, True)]
    )


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        return list_cases([Shape(200, 1, ("block-sparse", "sinks", "dropout"))])
    features = "dropout", "block-sparse", "key padding"
    return list_cases(
        [Shape(4096, 32, (x,), backward) for backward in (False, True) for x in features]
    )


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    """Fewer queries a job let more blocks be skipped."""
    (case,) = list_cases(
        [Shape(200, 1, ("block-sparse",)) if small else Shape(4096, 32, ("block-sparse",))]
    )
    yield Sweep(case, list_variants("attention", {"bm": BLOCK}))
