"""ops.matmul beside cuBLAS. Operands that TMA cannot address go through repack."""

from functools import partial

import torch
from cases import Case, Problem
from truchet import ops

KERNELS = ("gemm", "repack")

BF16, F16, E4M3 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
# The N and K of the projections in Llama 3.
LAYERS = {
    "8B qkv": (6144, 4096),
    "8B gate+up": (28672, 4096),
    "8B down": (4096, 14336),
    "70B qkv": (10240, 8192),
    "70B down": (8192, 28672),
}
ACTIVATIONS = {
    "relu": torch.relu,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
}


def draw(rows, columns, dtype, order, device):
    """`order` is "r" for row-major or "c" for column-major."""
    if order == "c":
        return draw(columns, rows, dtype, "r", device).T
    return torch.randn(rows, columns, device=device).to(dtype)


def make_product(device, *, size, dtype=BF16, orders="rc", timed=False, group="", **options):
    m, n, k = size
    a, b = draw(m, k, dtype, orders[0], device), draw(k, n, dtype, orders[1], device)
    peer, tolerance = partial(torch.matmul, a, b), torch.finfo(dtype).eps / 2
    if dtype == E4M3:
        # Like ours, the fast mode leaves all the sums to the tensor cores.
        one = torch.ones((), device=device)
        peer = partial(torch._scaled_mm, a, b, one, one, out_dtype=BF16, use_fast_accum=True)
        tolerance = torch.finfo(BF16).eps / 2
    return Problem(
        ours=lambda: ops.matmul(a, b, **options),
        reference=lambda: a.double() @ b.double(),
        tolerance=tolerance,
        peer=peer if timed else None,
        peer_name="cuBLAS" if device == "cuda" else "torch",
        flops=2 * m * n * k,
        floor_bytes=(m + n) * k * dtype.itemsize + 2 * m * n,
        group=group,
    )


def make_epilogue(device, *, size, activation):
    m, n, k = size
    a, b = draw(m, k, BF16, "r", device), draw(k, n, BF16, "c", device) / k**0.5
    bias = torch.randn(n, device=device)
    return Problem(
        ours=lambda: ops.matmul(a, b, bias=bias, activation=activation, out_dtype=torch.float32),
        reference=lambda: ACTIVATIONS[activation](a.double() @ b.double() + bias),
        tolerance=2**-15,
    )


def get_cases(small):
    def product(label, size, **options):
        name = f"{label} {'x'.join(map(str, size))}"
        return Case(name, partial(make_product, size=size, **options))

    ragged = (136, 264, 72) if small else (3000, 2600, 1000)
    yield product("one tile", (128, 256, 64))
    for orders in ("cr",) if small else ("rc", "rr", "cc", "cr"):
        yield product(f"f16 orders {orders}", ragged, dtype=F16, orders=orders)
    yield product("unaligned", (67, 31, 45) if small else (1001, 999, 777))
    for activation in ("gelu",) if small else ACTIVATIONS:
        make = partial(make_epilogue, size=ragged, activation=activation)
        yield Case(f"bias and {activation}", make)

    for size in (128,) if small else (1024, 2048, 4096, 8192):
        yield product("bf16", (size,) * 3, timed=True, group="gemm" * (size > 1024))
    yield product("e4m3", (128 if small else 8192,) * 3, dtype=E4M3, timed=True)
    if small:
        return
    yield product("bf16 orders rr", (4096,) * 3, orders="rr", timed=True)
    for layer, (n, k) in LAYERS.items():
        yield product(f"bf16 Llama {layer}", (4096, n, k), timed=True, group="gemm")
    yield product("bf16 Llama 8B gate+up, decoding", (128, *LAYERS["8B gate+up"]), timed=True)
