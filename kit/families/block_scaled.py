"""MXFP8, MXFP4 and NVFP4 with blocked scales, beside cuBLAS through PyTorch."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from cases import Case, Problem, Sweep, Variant
from families._products import BF16, E4M3
from families._rounding import bound_summing_error
from families.weights import E2M1, LLAMA_70B
from truchet import ops

KERNELS = ("scaled_gemm",)
LACKED_BY = ("sm_90a",)

FORMATS = {
    "mxfp8": (8, 8, 32),
    "mxfp4": (4, 4, 32),
    "nvfp4": (4, 4, 16),
    "mxfp8 by mxfp4": (8, 4, 32),
}
"""The bits of a and of b, and the block."""


class Operand:
    """`[rows, depth]`, whose elements are all e2m1's numbers."""

    def __init__(self, rows: int, depth: int, bits: int, block: int, device: str) -> None:
        self._shape, self._block = (rows, depth), block
        self._pairs = torch.randint(256, (rows, depth // 2), dtype=torch.uint8, device=device)
        packs = bits == 4
        self.values = self._pairs.view(torch.float4_e2m1fn_x2) if packs else self._unpack().to(E4M3)
        # A tile of 128 rows by 4 scales is 32 lines, each with four rows that are 32 apart.
        tiles = -(-rows // 128), -(-depth // (4 * block))
        scales = torch.rand(*tiles, 32, 4, 4, device=device) / 8 + 1 / 64
        self._tiles = scales.to(torch.float8_e8m0fnu if block == 32 else E4M3)
        self.scales = self._tiles.flatten()

    def _unpack(self) -> torch.Tensor:
        nibbles = torch.stack([self._pairs & 15, self._pairs >> 4], -1).flatten(1)
        return torch.tensor(E2M1, device=nibbles.device)[nibbles.int()]

    def dequantize(self) -> torch.Tensor:
        rows, depth = self._shape
        scales = self._tiles.float().permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)
        return self._unpack().double() * scales.repeat_interleave(self._block, 1)[:rows, :depth]


@dataclass(frozen=True)
class Scaled:
    size: tuple[int, ...]
    """M, N and K."""
    format: str
    split_k: int | None = None

    def as_case(self) -> Case:
        return Case(f"{self.format} {'x'.join(map(str, self.size))}", self.make)

    def make(self, device: str) -> Problem:
        (m, n, k), (a_bits, b_bits, block) = self.size, FORMATS[self.format]
        a, b = Operand(m, k, a_bits, block, device), Operand(n, k, b_bits, block, device)

        def ours() -> torch.Tensor:
            return ops.matmul(
                a.values, b.values.T, scale_a=a.scales, scale_b=b.scales, split_k=self.split_k
            )

        def cublas() -> torch.Tensor:
            recipe = getattr(F.ScalingType, f"BlockWise1x{block}")
            swizzle = F.SwizzleType.SWIZZLE_32_4_4
            scales = a.scales, recipe, b.scales, recipe
            return F.scaled_mm(a.values, b.values.T, *scales, swizzle, swizzle)

        def reference() -> torch.Tensor:
            return a.dequantize() @ b.dequantize().T

        return Problem(
            ours=ours,
            reference=reference,
            model=lambda: reference().to(BF16),
            # Blackwell keeps the sums of every type in f32.
            tolerance=bound_summing_error(BF16, k),
            peers={"torch": cublas} if a_bits == b_bits else {},
            flops=2 * m * n * k,
            floor_bytes=sum(x.values.nbytes + x.scales.nbytes for x in (a, b))
            + m * n * BF16.itemsize,
        )


def get_smoke_cases(small: bool) -> Iterator[Case]:
    m, n, k = (70, 72, 320) if small else (1100, 2008, 2880)
    for format in FORMATS:
        yield Scaled((m, n, k), format, split_k=1).as_case()
    yield Scaled((5, n, k), "nvfp4", split_k=2).as_case()


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Scaled((8, 128, 256), "nvfp4").as_case()
        return
    for size in (8192, 8192, 8192), (16, *LLAMA_70B), (4096, 4096, 4096):
        for format in reversed(FORMATS):
            yield Scaled(size, format).as_case()


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    """Two narrow accumulators take turns, where one wide one must be emptied first."""
    size = (136, 128, 256) if small else (8192, 8192, 8192)
    narrow = Variant("128 columns", constants={"scaled_gemm": {"bn": 128}})
    yield Sweep(Scaled(size, "nvfp4", split_k=1).as_case(), [narrow])
