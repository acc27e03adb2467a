"""4-bit weights with 16-bit activations, beside cuBLAS on the same weights in 16 bits."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from cases import Case, Problem, Sweep, Variant
from families._products import BF16, E4M3, F16
from families._rounding import bound_summing_error
from truchet import ops

KERNELS = ("scaled_gemm",)

BLOCKS = {"mxfp4": 32, "nvfp4": 16, "int4": 128}
E2M1 = 0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6
INT4 = *range(8), *range(-8, 0)
"""What each nibble stands for."""
GPT_OSS = 5760, 2880
LLAMA_70B = 57344, 8192
"""The N and K of the gate and up projections."""


@dataclass(frozen=True)
class Quantized:
    size: tuple[int, ...]
    """M, N and K."""
    format: str = "mxfp4"
    dtype: torch.dtype = BF16
    split_k: int | None = None

    def as_case(self) -> Case:
        dtype = "bf16" if self.dtype is BF16 else "f16"
        return Case(f"{dtype} by {self.format} {'x'.join(map(str, self.size))}", self.make)

    def make(self, device: str) -> Problem:
        (m, n, k), block = self.size, BLOCKS[self.format]
        a = torch.randn(m, k, device=device).to(self.dtype)
        pairs = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
        scale_dtype = {"mxfp4": torch.float8_e8m0fnu, "nvfp4": E4M3}.get(self.format, self.dtype)
        scales = (torch.rand(n, -(-k // block), device=device) / 8 + 1 / 64).to(scale_dtype)
        b = pairs if self.format == "int4" else pairs.view(torch.float4_e2m1fn_x2)

        def dequantize() -> torch.Tensor:
            table = torch.tensor(INT4 if self.format == "int4" else E2M1, device=device).float()
            nibbles = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)
            return table[nibbles.int()] * scales.float().repeat_interleave(block, 1)[:, :k]

        @functools.cache
        def get_rounded() -> torch.Tensor:
            return dequantize().to(self.dtype)

        def ours(split_k: int | None = self.split_k, reduction: str | None = None) -> torch.Tensor:
            return ops.matmul(a, b.T, scale_b=scales.T, split_k=split_k, reduction=reduction)

        return Problem(
            ours=ours,
            reference=lambda: a.double() @ dequantize().double().T,
            model=lambda: (a.double() @ get_rounded().double().T).to(self.dtype),
            tolerance=bound_summing_error(self.dtype, k),
            peers={"torch in 16 bits": lambda: a @ get_rounded().T},
            flops=2 * m * n * k,
            floor_bytes=a.nbytes + pairs.nbytes + scales.nbytes + m * n * self.dtype.itemsize,
        )


def get_smoke_cases(small: bool) -> Iterator[Case]:
    m, n, k = (70, 72, 160) if small else (1100, 2008, 2880)
    yield Quantized((5, n, k), split_k=2).as_case()
    yield Quantized((m, n, k), split_k=1).as_case()
    yield Quantized((13, n, k), "int4", F16).as_case()
    yield Quantized((30, n, k), "nvfp4").as_case()


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Quantized((8, 128, 256)).as_case()
        return
    for m in 16, 4096, 1, 32, 128:
        for layer in LLAMA_70B, GPT_OSS:
            yield Quantized((m, *layer)).as_case()
    for m in 16, 4096:
        yield Quantized((m, *LLAMA_70B), "int4", F16).as_case()
        yield Quantized((m, *LLAMA_70B), "nvfp4").as_case()


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    plans = [("cluster", 2), ("cluster", 4), ("stream", 16)]
    variants = [
        Variant(f"{reduction} of {parts}", options={"reduction": reduction, "split_k": parts})
        for reduction, parts in plans
    ]
    if small:
        yield Sweep(Quantized((8, 128, 512), split_k=1).as_case(), variants[:1])
        return
    for layer in LLAMA_70B, GPT_OSS:
        yield Sweep(Quantized((16, *layer)).as_case(), variants)
