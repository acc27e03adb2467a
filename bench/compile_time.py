"""The time from source to cubin, in a fresh process with empty caches, as a ratio to a peer's.

Ours are the shipped kernels, for sm_90a. The peers' are in peers/. No GPU is needed. Name kernels
on the command line to time only those.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _peers import get_command, get_environment

ROUNDS = 5


def compile_ours(call: str) -> list[str]:
    program = f"from truchet import kernels, library; open('out.cubin', 'wb').write({call}.cubin)"
    return [sys.executable, "-c", program]


KERNELS = {
    "gemm": {
        "Truchet": compile_ours("kernels.gemm.compile()"),
        "Triton": get_command("triton_gemm.py"),
    },
    "attention": {
        "Truchet": compile_ours("kernels.attention.compile(mask=library.Window(right=0))"),
        "Triton": get_command("triton_attention.py"),
        "CuTe DSL": get_command("flash_attn_4.py", "sm_90a", 128, True),
    },
    "delta_net": {
        "Truchet": compile_ours("kernels.delta_net.compile()"),
        "Triton": get_command("fla_gdn2.py"),
    },
}


def measure(words: list[str]) -> tuple[float, float]:
    """The wall-clock and the CPU seconds of one process, with its children."""
    with tempfile.TemporaryDirectory() as folder:
        used, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(words, cwd=folder, env=get_environment(folder), check=True)
        wall = time.perf_counter() - start
        if not any(x.read_bytes().startswith(b"\x7fELF") for x in Path(folder).rglob("*.cubin")):
            sys.exit(f"error: {words} wrote no cubin")
        return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    print(f"{'':22}{'wall s':>8}{'ours / it':>11}{'CPU s':>8}{'ours / it':>11}")
    for kernel in sys.argv[1:] or KERNELS:
        sides = KERNELS[kernel]
        # The first round only warms the system's file cache. The sides alternate.
        _, *rounds = [[measure(words) for words in sides.values()] for _ in range(1 + ROUNDS)]
        medians = [
            [statistics.median(times) for times in zip(*side, strict=True)]
            for side in zip(*rounds, strict=True)
        ]
        our_wall, our_cpu = medians[0]
        for name, (wall, cpu) in zip(sides, medians, strict=True):
            times = f"{wall:8.2f}{our_wall / wall:11.3f}{cpu:8.2f}{our_cpu / cpu:11.3f}"
            print(f"{kernel:12}{name:10}{times}", flush=True)


if __name__ == "__main__":
    main()
