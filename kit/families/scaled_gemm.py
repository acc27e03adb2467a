"""fp8 with f32 scales, beside cuBLAS and the times published for DeepGEMM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from cases import Case, Problem, Published, Sweep, Variant
from families._products import ACTIVATION_ERROR, ACTIVATIONS, BF16, E4M3, F32, draw
from families._published import read_published
from families._rounding import bound_summing_error
from torch.nn import functional
from truchet import ops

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
class ScaledProduct:
    size: tuple[int, ...]
    """M, N and K."""
    recipes: tuple[str, str] = DEEPSEEK
    out_dtype: torch.dtype = BF16
    activation: str | None = None
    """With one there is also a bias."""
    split_k: int | None = None
    reduction: str | None = None
    group: str = ""

    def as_case(self, label: str, published: Sequence[Published] = ()) -> Case:
        return Case(f"{label} {'x'.join(map(str, self.size))}", self.make, published=published)

    def make(self, device: str) -> Problem:
        m, n, k = self.size
        recipe_a, recipe_b = self.recipes
        a, b = (draw(rows, k, E4M3, "r", device) for rows in (m, n))
        scale_a, scale_b = draw_scales(a, recipe_a), draw_scales(b, recipe_b)
        bias, tolerance = None, bound_summing_error(E4M3, DEPTH)
        if self.activation:
            # Sums of about 1 meet the activation where it bends.
            scale_b, bias = scale_b / k**0.5, torch.randn(n, device=device)
            tolerance += ACTIVATION_ERROR

        def ours(
            split_k: int | None = self.split_k, reduction: str | None = self.reduction
        ) -> torch.Tensor:
            return ops.matmul(
                a,
                b.T,
                scale_a=scale_a,
                scale_b=scale_b.T,
                bias=bias,
                activation=self.activation,
                out_dtype=self.out_dtype,
                split_k=split_k,
                reduction=reduction,
            )

        def reference() -> torch.Tensor:
            c = widen(a, scale_a, recipe_a) @ widen(b, scale_b, recipe_b).T
            return (
                ACTIVATIONS[self.activation](c + bias)
                if self.activation and bias is not None
                else c
            )

        @cache
        def arrange() -> tuple[torch.Tensor, torch.Tensor]:
            left = arrange_for_cublas(scale_a, recipe_a, is_b=False)
            return left, arrange_for_cublas(scale_b, recipe_b, is_b=True)

        def cublas() -> torch.Tensor:
            left, right = arrange()
            first, second = (getattr(functional.ScalingType, name) for name in self.recipes)
            return functional.scaled_mm(a, b.T, left, first, right, second)

        return Problem(
            ours=ours,
            reference=reference,
            model=lambda: reference().to(self.out_dtype),
            tolerance=tolerance,
            peers={"cuBLAS": cublas} if device == "cuda" and not self.activation else {},
            flops=2 * m * n * k,
            floor_bytes=a.nbytes + b.nbytes + m * n * self.out_dtype.itemsize,
            group=self.group,
        )


def get_smoke_cases(small: bool) -> Iterator[Case]:
    ragged = partial(ScaledProduct, (136, 144, 272) if small else (4000, 3608, 2064))
    yield ragged(split_k=1).as_case("1x128 by 128x128, ragged")
    yield ragged(STRIPS, split_k=1).as_case("1x128 by 1x128, ragged")
    yield ragged(ROWS, F32, "gelu", split_k=1).as_case("rows, bias and gelu")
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
