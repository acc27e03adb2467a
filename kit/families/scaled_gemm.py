"""fp8 with f32 scales, beside cuBLAS and the times published for DeepGEMM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import torch
from cases import Case, Sweep, Variant
from families._products import E4M3, F32, BaseProduct, Operands, draw
from families._published import read_published
from families._rounding import bound_summing_error
from torch.nn import functional

KERNELS = ("scaled_gemm",)

DEPTH = 128
"""So many products are summed in the tensor cores before they are promoted."""
WHOLE = 2**30
BLOCKS = {
    "TensorWise": (WHOLE, WHOLE),
    "RowWise": (1, WHOLE),
    "BlockWise1x128": (1, DEPTH),
    "BlockWise128x128": (DEPTH, DEPTH),
}
"""The rows and the elements along K that share a scale, by PyTorch's name."""
TENSORS, ROWS = ("TensorWise", "TensorWise"), ("RowWise", "RowWise")
DEEPSEEK, STRIPS = ("BlockWise1x128", "BlockWise128x128"), ("BlockWise1x128", "BlockWise1x128")


def draw_scales(values: torch.Tensor, recipe: str) -> torch.Tensor:
    shape = (-(-n // size) for n, size in zip(values.shape, BLOCKS[recipe], strict=True))
    return torch.rand(*shape, device=values.device) + 0.5


def widen(values: torch.Tensor, scales: torch.Tensor, recipe: str) -> torch.Tensor:
    rows, steps = (
        torch.arange(n, device=values.device) // size
        for n, size in zip(values.shape, BLOCKS[recipe], strict=True)
    )
    return values.double() * scales[rows[:, None], steps]


def arrange_for_cublas(scales: torch.Tensor, recipe: str, is_b: bool) -> torch.Tensor:
    if recipe == "BlockWise1x128":
        return scales.T.contiguous().T
    if recipe == "BlockWise128x128":
        return functional.pad(scales, (0, -scales.shape[1] % 4)).T
    return scales.T if is_b else scales


@dataclass(frozen=True)
class ScaledProduct(BaseProduct):
    recipes: tuple[str, str] = DEEPSEEK

    def draw_operands(self, device: str) -> Operands:
        m, n, k = self.size
        recipe_a, recipe_b = self.recipes
        a, b = (draw(rows, k, E4M3, "r", device) for rows in (m, n))
        scale_a, scale_b = draw_scales(a, recipe_a), self.shrink(draw_scales(b, recipe_b))

        @cache
        def arrange() -> tuple[torch.Tensor, torch.Tensor]:
            left = arrange_for_cublas(scale_a, recipe_a, is_b=False)
            return left, arrange_for_cublas(scale_b, recipe_b, is_b=True)

        def cublas() -> torch.Tensor:
            left, right = arrange()
            first, second = (getattr(functional.ScalingType, name) for name in self.recipes)
            return functional.scaled_mm(a, b.T, left, first, right, second)

        return Operands(
            a=a,
            b=b.T,
            scale_a=scale_a,
            scale_b=scale_b.T,
            multiply_exactly=lambda: widen(a, scale_a, recipe_a) @ widen(b, scale_b, recipe_b).T,
            summing_error=bound_summing_error(E4M3, DEPTH),
            peers={"cuBLAS": cublas} if device == "cuda" else {},
        )


def get_smoke_cases(small: bool) -> Iterator[Case]:
    ragged = partial(ScaledProduct, (136, 144, 272) if small else (4000, 3608, 2064))
    yield ragged(split_k=1).as_case("1x128 by 128x128, ragged")
    yield ragged(STRIPS, split_k=1).as_case("1x128 by 1x128, ragged")
    fused = ragged(ROWS, out_dtype=F32, activation="gelu", split_k=1)
    yield fused.as_case("rows, bias and gelu")
    yield ragged(TENSORS, split_k=2, reduction="serial").as_case("tensors, serial")
    few_rows = ScaledProduct(
        (13, 136, 400) if small else (13, 20008, 4112), split_k=2, reduction="cluster"
    )
    yield few_rows.as_case("1x128 by 128x128, cluster, few rows")


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield ScaledProduct((128, 128, 256)).as_case("fp8 blocks")
        return
    published = read_published("gemm_fp8_block")
    for size in dict.fromkeys([(4096, 4096, 7168), (64, 7168, 16384), *published]):
        yield ScaledProduct(size, group="fp8 blocks").as_case("fp8 blocks", published[size])
    yield ScaledProduct((4096, 4096, 7168), ROWS).as_case("fp8 rows")
    yield ScaledProduct((4096, 4096, 7168), STRIPS).as_case("fp8 1x128 by 1x128")


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    plans = [
        Variant(f"cluster of {parts}", options={"reduction": "cluster", "split_k": parts})
        for parts in (2, 1, 4)
    ]
    if small:
        yield Sweep(ScaledProduct((16, 128, 512)).as_case("fp8 blocks"), plans[:1])
        return
    for size in (64, 7168, 16384), (128, 4096, 7168):
        yield Sweep(ScaledProduct(size).as_case("fp8 blocks"), plans)
