"""A product by `ops.matmul`, as a case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from cases import Case, Problem, Published
from families._rounding import bound_summing_error
from torch.nn import functional
from truchet import ops

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}
ACTIVATION_ERROR = 2**-18
"""The approximate exponential and reciprocal, and the polynomial for erf, each err by under 2^-20
of their argument or result. An activation combines up to four of them."""


def draw(rows: int, columns: int, dtype: torch.dtype, order: str, device: str) -> torch.Tensor:
    """`order` is "r" for row-major or "c" for column-major."""
    if order == "c":
        return draw(columns, rows, dtype, "r", device).T
    return torch.randn(rows, columns, device=device).to(dtype)


@dataclass(frozen=True)
class Product:
    size: tuple[int, ...]
    """M, N and K."""
    dtype: torch.dtype = BF16
    orders: str = "rc"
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
        a = draw(m, k, self.dtype, self.orders[0], device)
        b = draw(k, n, self.dtype, self.orders[1], device)
        bias, tolerance = None, bound_summing_error(self.dtype, k)
        if self.activation:
            # Sums of about 1 meet the activation where it bends.
            b, bias = b / k**0.5, torch.randn(n, device=device)
            tolerance += ACTIVATION_ERROR

        def ours(
            split_k: int | None = self.split_k, reduction: str | None = self.reduction
        ) -> torch.Tensor:
            return ops.matmul(
                a,
                b,
                bias=bias,
                activation=self.activation,
                out_dtype=self.out_dtype,
                split_k=split_k,
                reduction=reduction,
            )

        def reference() -> torch.Tensor:
            c = a.double() @ b.double()
            c = c if bias is None else c + bias
            return ACTIVATIONS[self.activation](c) if self.activation else c

        peer = partial(torch.matmul, a, b)
        if self.dtype.itemsize == 1:
            # Like ours, the fast mode leaves all the sums to the tensor cores.
            one = torch.ones((), device=device)
            peer = partial(torch._scaled_mm, a, b, one, one, out_dtype=BF16, use_fast_accum=True)
        return Problem(
            ours=ours,
            reference=reference,
            model=lambda: reference().to(self.out_dtype),
            tolerance=tolerance,
            peers={} if self.activation else {"cuBLAS" if device == "cuda" else "torch": peer},
            flops=2 * m * n * k,
            floor_bytes=a.nbytes + b.nbytes + m * n * self.out_dtype.itemsize,
            group=self.group,
        )
