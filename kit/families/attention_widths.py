"""Attention's forward pass with uncommon head dims, values of another width than keys, and e4m3."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from cases import Call, Case, Problem, Results, Sweep
from families._attention_reference import round_to
from families._attention_variants import list_variants
from peers import attention as peers
from torch import Tensor
from truchet import ops

KERNELS = ("attention",)
E4M3 = torch.float8_e4m3fn
BF16 = torch.bfloat16
DESCALE = 0.75
E4M3_WEIGHT = 100
"""The model rounds P as if a row's largest were this. It is no power of two, as it need not be."""


@dataclass(frozen=True)
class Shape:
    length: int
    heads: int
    d: int
    dv: int
    q_dtype: torch.dtype = BF16
    kv_dtype: torch.dtype = BF16

    @property
    def name(self) -> str:
        words = [f"attention 1x{self.length}", f"{self.heads} heads of {self.d} and {self.dv}"]
        if self.kv_dtype == E4M3:
            words.append("e4m3" if self.q_dtype == E4M3 else "e4m3 keys and values")
        return ", ".join([*words, "causal"])


def make(shape: Shape, timed: bool, device: str) -> Problem:
    def draw(width: int, dtype: torch.dtype) -> Tensor:
        return torch.randn(1, shape.length, shape.heads, width, device=device).to(dtype)

    operands = {
        "q": draw(shape.d, shape.q_dtype),
        "k": draw(shape.d, shape.kv_dtype),
        "v": draw(shape.dv, shape.kv_dtype),
    }
    descale = torch.full((1, shape.heads), DESCALE, device=device)
    q_descale, kv_descale = (
        descale if x == E4M3 else None for x in (shape.q_dtype, shape.kv_dtype)
    )

    def compute(rounded: bool) -> Results:
        q, k, v = (
            x[0, :, 0].double() * (DESCALE if x.dtype == E4M3 else 1) for x in operands.values()
        )
        s = q @ k.T * shape.d**-0.5
        s.masked_fill_(torch.ones_like(s, dtype=torch.bool).triu(1), -math.inf)
        p = (s - s.amax(1, keepdim=True)).exp() * E4M3_WEIGHT
        out = (round_to(p, shape.q_dtype) if rounded else p) @ v / p.sum(1, keepdim=True)
        return round_to(out, BF16) if rounded else out

    def select(out: Results) -> Results:
        assert isinstance(out, Tensor)
        return out[0, :, 0]

    found: dict[str, Call] = {}
    if timed and device == "cuda" and kv_descale is None:
        found[peers.FA4] = partial(peers.attend_by_fa4, *operands.values(), causal=True)
    return Problem(
        ours=partial(
            ops.flash_attn_func,
            *operands.values(),
            causal=True,
            q_descale=q_descale,
            k_descale=kv_descale,
            v_descale=kv_descale,
        ),
        reference=partial(compute, rounded=False),
        model=partial(compute, rounded=True),
        select=select,
        peers=found,
        flops=shape.heads * shape.length**2 * (shape.d + shape.dv),
    )


def list_shapes(length: int) -> list[Shape]:
    widths = (192, 128), (96, 96), (72, 72), (64, 256)
    return [
        *(Shape(length, 32, d, dv) for d, dv in widths),
        *(Shape(length, 32, 128, 128, q_dtype, E4M3) for q_dtype in (E4M3, BF16)),
    ]


TINY = Shape(200, 1, 48, 80, E4M3, E4M3)


def make_timed_case(shape: Shape) -> Case:
    return Case(shape.name, partial(make, shape, True), peers.FA4_COMPILE_SECONDS)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    shapes = [TINY] if small else list_shapes(1100)
    return (Case(shape.name, partial(make, shape, False)) for shape in shapes)


def get_cases(small: bool) -> Iterator[Case]:
    return map(make_timed_case, [TINY] if small else list_shapes(8192))


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    """For the heads of MLA's prefill."""
    shape = TINY if small else list_shapes(8192)[0]
    changes = [{"ctas": 1}, {"bm": 128}] if arch.startswith("sm_10") else [{"bn": 64}]
    yield Sweep(
        make_timed_case(shape), list_variants("attention", *changes[: 1 if small else None])
    )
