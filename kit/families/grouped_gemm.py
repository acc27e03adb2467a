"""ops.grouped_mm beside PyTorch's. The floor of a large case is a dense product of its FLOPs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from cases import Call, Case, Problem, Sweep, Variant
from families._products import ACTIVATION_ERROR, BF16, E4M3
from families._rounding import bound_summing_error
from torch.nn import functional
from truchet import ops

KERNELS = ("grouped_gemm",)

BLOCK = 128
"""Of fp8 scales."""
CHOICES = 8
"""The experts of each token, and so how often its row is gathered."""


def draw_ends(rows: int, groups: int) -> list[int]:
    """Sizes differ by up to half of the mean, and start anywhere."""
    shares = torch.rand(groups, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    ends = (shares + 0.5).cumsum(0)
    return [round(end) for end in (ends / ends[-1] * rows).tolist()]


def widen(values: torch.Tensor, scales: torch.Tensor, block_rows: int) -> torch.Tensor:
    factors = scales.repeat_interleave(block_rows, 0).repeat_interleave(BLOCK, 1)
    return values.double() * factors[: values.shape[0], : values.shape[1]]


@dataclass(frozen=True)
class Experts:
    groups: int
    rows: int
    """Of all the groups."""
    n: int
    k: int
    is_fp8: bool = False
    is_fused: bool = False
    """Whether the rows are gathered, and SwiGLU is applied."""
    is_gradient: bool = False
    """Whether it is the weights' gradient, whose groups divide the sum."""

    def as_case(self, label: str) -> Case:
        make = self.make_gradient if self.is_gradient else self.make
        return Case(f"{label} {self.groups} groups, {self.rows}x{self.n}x{self.k}", make)

    def _draw_groups(self, device: str) -> tuple[torch.Tensor, list[slice]]:
        ends = draw_ends(self.rows, self.groups)
        spans = [slice(*span) for span in itertools.pairwise([0, *ends])]
        return torch.tensor(ends, dtype=torch.int32, device=device), spans

    def make_gradient(self, device: str) -> Problem:
        offs, spans = self._draw_groups(device)
        dy, x = (torch.randn(self.rows, n, device=device).to(BF16) for n in (self.n, self.k))

        def reference() -> torch.Tensor:
            return torch.stack([dy[own].double().T @ x[own].double() for own in spans[:2]])

        return Problem(
            ours=lambda: ops.grouped_mm(dy.T, x, offs=offs),
            reference=reference,
            model=lambda: reference().to(BF16),
            tolerance=bound_summing_error(BF16, max(own.stop - own.start for own in spans)),
            peers={"torch": lambda: functional.grouped_mm(dy.T, x, offs=offs)},
            select=lambda gradients: gradients[:2],
            flops=2 * self.rows * self.n * self.k,
            floor_bytes=dy.nbytes + x.nbytes + self.groups * self.n * self.k * BF16.itemsize,
            floor_dtype=BF16,
        )

    def make(self, device: str) -> Problem:
        offs, spans = self._draw_groups(device)
        dtype = E4M3 if self.is_fp8 else BF16
        tokens = self.rows // CHOICES if self.is_fused else self.rows
        # Sums of about 1 meet the activation where it bends.
        x: torch.Tensor = (torch.randn(tokens, self.k, device=device) / self.k**0.5).to(dtype)
        w = torch.randn(self.groups, self.n, self.k, device=device, dtype=BF16).to(dtype)
        index = scale_x = scale_w = None
        tolerance = bound_summing_error(dtype, BLOCK if self.is_fp8 else self.k)
        if self.is_fused:
            index = (torch.randperm(self.rows, device=device) % tokens).int()
            tolerance = 2 * tolerance + ACTIVATION_ERROR
        if self.is_fp8:
            steps, columns = -(-self.k // BLOCK), -(-self.n // BLOCK)
            scale_x = torch.rand(tokens, steps, device=device) + 0.5
            scale_w = torch.rand(self.groups, columns, steps, device=device) + 0.5

        def ours() -> torch.Tensor:
            return ops.grouped_mm(
                x,
                w.mT,
                offs=offs,
                index=index,
                scale_a=scale_x,
                scale_b=None if scale_w is None else scale_w.mT,
                activation="silu" if self.is_fused else None,
                gate="halves" if self.is_fused else None,
            )

        def gather(rows: torch.Tensor) -> torch.Tensor:
            return rows if index is None else rows.index_select(0, index)

        def finish(c: torch.Tensor) -> torch.Tensor:
            gate, up = c.chunk(2, -1)
            return functional.silu(gate) * up if self.is_fused else c

        @cache
        def reference() -> torch.Tensor:
            rows = gather(x.double() if scale_x is None else widen(x, scale_x, 1))
            parts = (
                rows[own] @ (w[g].double() if scale_w is None else widen(w[g], scale_w[g], BLOCK)).T
                for g, own in enumerate(spans)
            )
            return finish(torch.cat(list(parts)))

        peers: dict[str, Call] = {}
        if not self.is_fp8:
            peers["torch"] = lambda: finish(functional.grouped_mm(gather(x), w.mT, offs=offs))
        return Problem(
            ours=ours,
            reference=reference,
            model=lambda: reference().to(BF16),
            tolerance=tolerance,
            peers=peers,
            flops=2 * self.rows * self.n * self.k,
            floor_bytes=x.nbytes + w.nbytes + self.rows * self.n * (1 if self.is_fused else 2),
            floor_dtype=dtype,
        )


def get_smoke_cases(small: bool) -> Iterator[Case]:
    many = Experts(2, 280, 72, 80) if small else Experts(7, 5003, 1032, 1008)
    few = Experts(5, 24, 256, 144) if small else Experts(300, 1000, 768, 1040)
    yield many.as_case("bf16")
    yield replace(many, is_gradient=True).as_case("bf16 weights' gradient")
    yield replace(many, is_fused=True).as_case("bf16 gathered SwiGLU")
    yield replace(few, is_fused=True).as_case("bf16 gathered SwiGLU")
    yield replace(few, is_fp8=True, is_fused=True).as_case("fp8 blocks, gathered SwiGLU")


LARGE = Experts(8, 16384, 4096, 4096)
QWEN = Experts(128, 65536, 1536, 2048)
"""The first projection of Qwen3-30B-A3B, for 8192 tokens."""


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Experts(2, 32, 128, 64).as_case("bf16")
        return
    yield LARGE.as_case("bf16")
    yield replace(QWEN, rows=1024).as_case("bf16 decoding")
    yield replace(QWEN, is_fused=True).as_case("bf16 gathered SwiGLU")
    yield replace(LARGE, is_gradient=True).as_case("bf16 weights' gradient")
    yield replace(LARGE, is_fp8=True).as_case("fp8 blocks")


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    variants = [Variant(f"bands of {n}", {"grouped_gemm": {"group": n}}) for n in (2, 4, 16)]
    if small:
        yield Sweep(Experts(2, 32, 128, 64).as_case("bf16"), variants[:1])
        return
    if not arch.startswith("sm_12"):
        variants += [Variant(f"clusters of {n}", {"grouped_gemm": {"ctas": n}}) for n in (1, 2)]
    yield Sweep(LARGE.as_case("bf16"), variants)
    yield Sweep(QWEN.as_case("bf16"), variants)
