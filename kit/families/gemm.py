"""ops.matmul beside cuBLAS. Operands that TMA cannot address go through repack."""

from collections.abc import Iterator
from functools import partial

from cases import Case, Sweep, Variant
from families._products import ACTIVATIONS, E4M3, E5M2, F16, F32, Product

KERNELS = ("gemm", "repack")

LAYERS = {
    "8B qkv": (6144, 4096),
    "8B gate+up": (28672, 4096),
    "8B down": (4096, 14336),
    "70B qkv": (10240, 8192),
    "70B down": (8192, 28672),
}
"""The N and K of the projections in Llama 3."""
HOPPER_TILES = (256, 3), (192, 4), (128, 4), (128, 6)
BLACKWELL_TILES = (256, 4), (256, 5), (192, 6), (128, 8)
CONSUMER_TILES = (128, 3), (64, 4)
"""The columns and the stages of other tiles that fit shared memory."""


def get_smoke_cases(small: bool) -> Iterator[Case]:
    # Left alone, the planner might choose the kernel split_k.
    ragged = partial(Product, (136, 72, 80) if small else (4000, 3608, 1008), split_k=1)
    yield ragged().as_case("bf16 ragged")
    for orders in "rc", "rr", "cc", "cr":
        yield ragged(F16, orders, out_dtype=F16).as_case(f"f16 orders {orders}")
    yield Product((67, 31, 45) if small else (3001, 2999, 777), split_k=1).as_case("unaligned")
    yield ragged(E4M3).as_case("e4m3 ragged")
    for activation in ACTIVATIONS:
        yield ragged(out_dtype=F32, activation=activation).as_case(f"bias and {activation}")
    yield ragged(E5M2, "rr").as_case("e5m2 orders rr")
    yield Product((128, 256, 64), split_k=1).as_case("one tile")


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Product((128,) * 3).as_case("bf16")
        yield Product((128,) * 3, E4M3).as_case("e4m3")
        return
    yield Product((4096,) * 3, group="gemm").as_case("bf16")
    yield Product((8192,) * 3, E4M3).as_case("e4m3")
    yield Product((1024,) * 3).as_case("bf16")
    yield Product((128, *LAYERS["8B gate+up"])).as_case("bf16 Llama 8B gate+up, decoding")
    for size in 8192, 2048:
        yield Product((size,) * 3, group="gemm").as_case("bf16")
    for layer, (n, k) in LAYERS.items():
        yield Product((4096, n, k), group="gemm").as_case(f"bf16 Llama {layer}")
    yield Product((4096,) * 3, orders="rr").as_case("bf16 orders rr")


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    others = CONSUMER_TILES if arch.startswith("sm_12") else BLACKWELL_TILES
    variants = [
        Variant(f"{bn} columns, {stages} stages", {"gemm": {"bn": bn, "stages": stages}})
        for bn, stages in (HOPPER_TILES if arch.startswith("sm_9") else others)
    ]
    variants += [Variant(f"groups of {rows}", {"gemm": {"group": rows}}) for rows in (2, 4, 16)]
    variants.append(Variant("stores from registers", {"gemm": {"tma_store": False}}))
    if small:
        yield Sweep(Product((136, 264, 320), split_k=1).as_case("bf16"), variants[:1])
        return
    yield Sweep(Product((4096,) * 3, split_k=1).as_case("bf16"), variants)
    yield Sweep(Product((8192,) * 3, E4M3, split_k=1).as_case("e4m3"), variants)
    yield Sweep(Product((2048,) * 3, split_k=1).as_case("bf16"), variants)
