"""How compile time grows with a kernel's size, for several ways in which kernels grow.

    python bench/compile_growth.py [--arch A] [--only NAME]

Each kernel is compiled to PTX at two sizes. The exponent is 1 if the time is proportional to the
size, and 2 if it grows with the square. The time of an empty kernel is taken off both.
It is this process's CPU time, which leaves out ptxas.
"""

import argparse
import math
import os
import time
from typing import NamedTuple

os.environ["TRUCHET_CACHE_MIB"] = "0"

import truchet as tr

ROWS = {"x": "f32[64,128]", "n": 0}
MATRICES = {"a": "bf16[128,64]", "c": "f32[128,128]", "n": 0}


@tr.kernel(example=ROWS)
def loads(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        x[0, :128] = sum(tr.load(x[i, :128]) for i in range(size))


@tr.kernel(example=ROWS)
def columns(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        x[0, :128] = sum(tr.load(x[n, 128 * i : 128 * i + 128]) for i in range(size))


@tr.kernel(example=ROWS)
def tiles(x: tr.Tensor, n: int, *, size: int):
    rows = x.tiled(2, 128)
    with tr.role("all"):
        for i in range(size):
            rows[n + i, 0] = tr.load(rows[n + i, 0]) + 1


@tr.kernel(example=ROWS)
def shared(x: tr.Tensor, n: int, *, size: int):
    buffer = tr.shared(tr.tile(tr.f32, 64, 128))
    with tr.role("all"):
        tr.copy(x[:64, :128], buffer)
        x[0, :128] = sum(tr.load(buffer[(n + i) % 61]) for i in range(size))


@tr.kernel(example=ROWS)
def stores(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        row = tr.load(x[0, :128])
        for i in range(size):
            x[i + 1, :128] = row + i


@tr.kernel(example=ROWS)
def copies(x: tr.Tensor, n: int, *, size: int):
    buffer = tr.shared(tr.tile(tr.f32, 32, 32))
    with tr.role("all"):
        for i in range(size):
            buffer[:, :] = tr.full((32, 32), i, tr.f32)
            tr.copy(buffer, x[32 * i : 32 * i + 32, :32])


@tr.kernel(example=ROWS)
def arithmetic(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        row = tr.load(x[0, :128])
        for i in range(size):
            row = row * row + i
        x[0, :128] = row


@tr.kernel(example=ROWS)
def reductions(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        row = tr.load(x[0, :128])
        for _ in range(size):
            row = row - row.sum()
        x[0, :128] = row


@tr.kernel(example=ROWS)
def branches(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        row = tr.load(x[0, :128])
        for i in range(size):
            if n > i:
                row += tr.load(x[i, :128])
        x[0, :128] = row


@tr.kernel(example=ROWS)
def loops(x: tr.Tensor, n: int, *, size: int):
    with tr.role("all"):
        row = tr.load(x[0, :128])
        for i in range(size):
            for j in range(n):
                row += tr.load(x[i + j, :128])
        x[0, :128] = row


@tr.kernel(example=ROWS)
def depth(x: tr.Tensor, n: int, *, size: int):
    buffer = tr.shared(tr.tile(tr.f32, 32, 32))

    def nest(levels: int) -> None:
        if levels:
            for _ in range(n):
                nest(levels - 1)
        else:
            tr.copy(x[:32, :32], buffer)
            x[32:64, :32] = tr.load(buffer)

    with tr.role("all"):
        nest(size)


@tr.kernel(example=MATRICES)
def mmas(a: tr.Tensor, c: tr.Tensor, n: int, *, size: int):
    buffer = tr.shared(tr.tile(tr.bf16, 128, 64))
    with tr.role("all", warps=4):
        tr.copy(a[:128, :64], buffer)
        total = tr.accumulator(tr.f32, (128, 128))
        for _ in range(size):
            tr.mma(buffer, buffer.T, total)
        c[:128, :128] = total


@tr.kernel(example=ROWS)
def stages(x: tr.Tensor, n: int, *, size: int):
    ring = tr.ring(2, rows=tr.tile(tr.f32, 4, 128))
    with tr.role("load", warps=1):
        for i in range(size):
            with ring.produce() as stage:
                tr.copy(x[4 * i + 4 : 4 * i + 8, :128], stage.rows)
    with tr.role("add", warps=4):
        total = tr.zeros((4, 128))
        for _ in range(size):
            with ring.consume() as stage:
                total += tr.load(stage.rows)
        x[:4, :128] = total


class Growth(NamedTuple):
    kernel: tr.Kernel
    small: int
    large: int


GROWTHS = {
    "loads": Growth(loads, 100, 600),
    "columns": Growth(columns, 100, 600),
    "tiles": Growth(tiles, 40, 240),
    "shared": Growth(shared, 100, 600),
    "stores": Growth(stores, 100, 600),
    "copies": Growth(copies, 40, 240),
    "arithmetic": Growth(arithmetic, 400, 2400),
    "reductions": Growth(reductions, 20, 120),
    "branches": Growth(branches, 50, 300),
    "loops": Growth(loops, 25, 150),
    "depth": Growth(depth, 4, 16),
    "mmas": Growth(mmas, 4, 24),
    "stages": Growth(stages, 40, 240),
}


def measure(kernel: tr.Kernel, size: int) -> float:
    start = time.process_time()
    kernel.compile(size=size)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--only", choices=GROWTHS, action="append")
    options = parser.parse_args()
    with tr.emulate(options.arch):
        measure(arithmetic, 1)
        empty = measure(arithmetic, 0)
        print(f"{'growth':<12}{'size':>6}{'ms':>8}{'size':>6}{'ms':>8}{'exponent':>10}")
        for name in options.only or GROWTHS:
            kernel, small, large = GROWTHS[name]
            short, long = measure(kernel, small), measure(kernel, large)
            exponent = math.log((long - empty) / (short - empty), large / small)
            print(
                f"{name:<12}{small:>6}{short * 1e3:>8.0f}{large:>6}{long * 1e3:>8.0f}"
                f"{exponent:>10.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
