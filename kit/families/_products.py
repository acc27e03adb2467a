"""A product by `ops.matmul`, as a case."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import torch
from cases import Call, Case, Problem, Published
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


@dataclass(frozen=True, kw_only=True)
class Operands:
    a: torch.Tensor
    b: torch.Tensor
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None
    multiply_exactly: Callable[[], torch.Tensor]
    summing_error: float
    peers: Mapping[str, Call]


@dataclass(frozen=True)
class BaseProduct(ABC):
    """The options of `ops.matmul`, whatever the operands' format."""

    size: tuple[int, ...]
    """M, N and K."""
    _: KW_ONLY
    out_dtype: torch.dtype = BF16
    activation: str | None = None
    """With one there is also a bias, and no peer."""
    split_k: int | None = None
    reduction: str | None = None
    group: str = ""

    @abstractmethod
    def draw_operands(self, device: str) -> Operands:
        """One factor of the product must have gone through `shrink`."""

    def shrink(self, factor: torch.Tensor) -> torch.Tensor:
        """Sums of about 1 meet an activation where it bends."""
        return factor / math.sqrt(self.size[2]) if self.activation else factor

    def as_case(self, label: str, published: Sequence[Published] = ()) -> Case:
        return Case(f"{label} {'x'.join(map(str, self.size))}", self.make, published=published)

    def make(self, device: str) -> Problem:
        m, n, k = self.size
        operands = self.draw_operands(device)
        bias = torch.randn(n, device=device) if self.activation else None

        def ours(
            split_k: int | None = self.split_k, reduction: str | None = self.reduction
        ) -> torch.Tensor:
            return ops.matmul(
                operands.a,
                operands.b,
                scale_a=operands.scale_a,
                scale_b=operands.scale_b,
                bias=bias,
                activation=self.activation,
                out_dtype=self.out_dtype,
                split_k=split_k,
                reduction=reduction,
            )

        def reference() -> torch.Tensor:
            c = operands.multiply_exactly()
            c = c if bias is None else c + bias
            return ACTIVATIONS[self.activation](c) if self.activation else c

        return Problem(
            ours=ours,
            reference=reference,
            model=lambda: reference().to(self.out_dtype),
            tolerance=operands.summing_error + (ACTIVATION_ERROR if self.activation else 0),
            peers={} if self.activation else operands.peers,
            flops=2 * m * n * k,
            floor_bytes=operands.a.nbytes + operands.b.nbytes + m * n * self.out_dtype.itemsize,
            group=self.group,
        )


@dataclass(frozen=True)
class Product(BaseProduct):
    dtype: torch.dtype = BF16
    orders: str = "rc"

    def draw_operands(self, device: str) -> Operands:
        m, n, k = self.size
        a = draw(m, k, self.dtype, self.orders[0], device)
        b = self.shrink(draw(k, n, self.dtype, self.orders[1], device))
        peer = partial(torch.matmul, a, b)
        if self.dtype.itemsize == 1:
            # Like ours, the fast mode leaves all the sums to the tensor cores.
            one = torch.ones((), device=device)
            peer = partial(torch._scaled_mm, a, b, one, one, out_dtype=BF16, use_fast_accum=True)
        return Operands(
            a=a,
            b=b,
            multiply_exactly=lambda: a.double() @ b.double(),
            summing_error=bound_summing_error(self.dtype, k),
            peers={"cuBLAS" if device == "cuda" else "torch": peer},
        )
