"""Sparse MLA's backward pass, and the target of the indexer's loss."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import torch
from cases import Case, Problem, Results, Sweep, Variant
from families._rounding import bound_summing_error, round_to
from families._scoring import BF16, sample
from families.indexer_backward import draw_indices
from truchet import ops

KERNELS = ("latent_attention_backward", "indexer_target")
TIME_DEPENDS_ON_DATA = True
"""The indices decide which keys are gathered."""

LATENT = 512
STEP = 64
"""The queries that the reference takes at once."""


class Size(NamedTuple):
    queries: int
    """The last of the sequence."""
    keys: int
    slots: int
    heads: int
    width: int = 576
    """Of the latent and the rotary part together."""

    def describe(self) -> str:
        return (
            f"{self.queries} after {self.keys - self.queries}, {self.heads} heads of {self.width}"
        )

    def count_slots(self, device: str = "cpu") -> torch.Tensor:
        """Those that each query fills."""
        return torch.arange(1, self.keys + 1, device=device)[-self.queries :].clamp(max=self.slots)

    def count_scores(self) -> int:
        return self.heads * int(self.count_slots().sum())


TINY = Size(queries=3, keys=9, slots=5, heads=128)
SLAB = Size(queries=512, keys=8192, slots=2048, heads=128)
"""What the backward pass takes at once at DeepSeek's shape."""
NARROW_SLAB = SLAB._replace(queries=1024, heads=64, width=LATENT)
"""The same at the shape for which cuDNN publishes a time."""


class Inputs(NamedTuple):
    """For a batch of one. `q` and `k` have the latent's channels and then the rotary ones.

    The results of the forward pass are drawn too. The gradients are a formula in them.
    """

    q: torch.Tensor
    k: torch.Tensor
    out: torch.Tensor
    lse: torch.Tensor
    dout: torch.Tensor
    indices: torch.Tensor

    @property
    def scale(self) -> float:
        return float(self.q.shape[3] ** -0.5)

    def split(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """q, k, v and qv."""
        q, k = self.q, self.k
        return q[..., LATENT:], k[..., LATENT:], k[..., :LATENT], q[..., :LATENT]


def draw(size: Size, device: str) -> Inputs:
    queries, keys, slots, heads, width = size
    normal = partial(torch.randn, device=device, dtype=BF16)
    indices = draw_indices(keys, slots, device)[:, -queries:]
    # With this LSE, a query's probabilities add up to about 1.
    lse = size.count_slots(device).log() + torch.rand(1, heads, queries, device=device)
    out, dout = (normal(1, queries, heads, LATENT) for _ in range(2))
    q, k = normal(1, queries, heads, width), normal(1, keys, 1, width)
    return Inputs(q, k, out, lse, dout, indices)


def find_p(x: Inputs, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """P[queries, heads, slots], and those queries' keys."""
    indices = x.indices[0, queries]
    keys = x.k[0, indices.clamp(min=0), 0].double()
    scores = x.q[0, queries].double() @ keys.mT * x.scale
    return (scores - x.lse[0].T[queries, :, None]).exp() * (indices >= 0)[:, None], keys


def drop_empty(gradients: tuple[torch.Tensor, ...]) -> Results:
    """Those of a rotary part that is not there."""
    return tuple(x for x in gradients if x.numel())


def differentiate(x: Inputs, dtype: torch.dtype) -> Results:
    """In float64, but with P, dS and the results rounded to `dtype`."""
    dq, dk = torch.empty_like(x.q, dtype=dtype), torch.zeros_like(x.k, dtype=torch.float64)
    for queries in torch.arange(x.q.shape[1], device=x.q.device).split(STEP):
        p, keys = find_p(x, queries)
        q, out, dout = (y[0, queries].double() for y in (x.q, x.out, x.dout))
        delta = (out * dout).sum(2, keepdim=True)
        ds = round_to(x.scale * p * (dout @ keys[..., :LATENT].mT - delta), dtype)
        dq[0, queries] = (ds @ keys).to(dtype)
        terms = ds.mT @ q
        terms[..., :LATENT] += round_to(p, dtype).mT @ dout
        dk[0, :, 0].index_add_(0, x.indices[0, queries].clamp(min=0).flatten(), terms.flatten(0, 1))
    gradients = x._replace(q=sample(dq).double(), k=round_to(sample(dk), dtype))
    return drop_empty(gradients.split())


def find_target(x: Inputs) -> torch.Tensor:
    queries = sample(torch.arange(x.q.shape[1], device=x.q.device)[None])[0]
    weights = find_p(x, queries)[0].sum(1)[None]
    return weights / weights.sum(2, keepdim=True)


def make_backward(size: Size, deterministic: bool, device: str) -> Problem:
    x = draw(size, device)
    q, k, v, qv = x.split()
    tensors = x.dout, q, k, v, x.out, x.lse
    return Problem(
        ours=lambda: drop_empty(
            ops.flash_attn_backward(
                *tensors, qv=qv, gather_kv_indices=x.indices, deterministic=deterministic
            )
        ),
        reference=partial(differentiate, x, torch.float64),
        model=partial(differentiate, x, BF16),
        tolerance=bound_summing_error(BF16, size.slots),
        select=lambda results: tuple(map(sample, results)),
        flops=2 * (3 * size.width + 2 * LATENT) * size.count_scores(),
    )


def make_target(size: Size, device: str) -> Problem:
    x = draw(size, device)
    q, k, v, qv = x.split()
    return Problem(
        ours=partial(ops.indexer_target, q, k, v, x.lse, x.indices, qv=qv),
        reference=partial(find_target, x),
        tolerance=bound_summing_error(BF16, size.width),
        select=lambda target: sample(cast(torch.Tensor, target)),
        flops=2 * size.width * size.count_scores(),
    )


def backward_case(size: Size, deterministic: bool = False) -> Case:
    name = f"sparse MLA backward {size.describe()}{' deterministic' * deterministic}"
    return Case(name, partial(make_backward, size, deterministic))


def target_case(size: Size) -> Case:
    return Case(f"indexer target {size.describe()}", partial(make_target, size))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    size = TINY if small else Size(1501, 1501, 700, 128)
    yield backward_case(size)
    yield target_case(size)
    if not small:
        yield backward_case(size._replace(heads=48), deterministic=True)


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield target_case(TINY)
        return
    for size in SLAB, NARROW_SLAB, SLAB._replace(queries=SLAB.keys):
        yield backward_case(size)
        yield target_case(size)
    yield backward_case(SLAB, deterministic=True)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    variants = [Variant("4 stages", {"indexer_target": {"stages": 4}})]
    yield Sweep(target_case(TINY if small else SLAB), variants)
