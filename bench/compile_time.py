"""The time from source to cubin, in a fresh process with empty caches, as a ratio to a peer's.

Ours are the shipped kernels, for sm_90a. The peers' are in peers/. No GPU is needed. Some peers
spend seconds on importing torch, so the time is also given without what `-X importtime` counts.

No compiler that emits our PTX could be quicker than ptxas is on it, so that is shown as a floor.
"""

import argparse
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from _peers import get_command, get_environment

sys.path.append(str(Path(__file__).absolute().parents[1] / "test/python/emulator"))
import nvcc

OUTERMOST_IMPORT = re.compile(r"^import time: +\d+ \| +(\d+) \| \S", re.MULTILINE)

OURS = """
import resource
from truchet import kernels, library
open("out.cubin", "wb").write({call}.cubin)
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), file=open("ptxas-seconds", "w"))
"""


class Seconds(NamedTuple):
    """Of a process and its children."""

    wall: float
    without_imports: float
    cpu: float
    ptxas: float
    """Its CPU time, which is known only for our side."""


def compile_ours(call: str) -> list[str]:
    return [sys.executable, "-c", OURS.format(call=call)]


def compile_cutlass(name: str) -> list[str]:
    options = "-cubin", "-arch=sm_90a", "-O3", "-DNDEBUG", "--expt-relaxed-constexpr"
    return nvcc.get_command(*options, f"-I{nvcc.get_cutlass_include()}", nvcc.INPUTS / name)


KERNELS = {
    "gemm": {
        "Truchet": compile_ours("kernels.gemm.compile()"),
        "Triton": get_command("triton_gemm.py"),
        "CuTe DSL": get_command("quack_gemm.py"),
        "nvcc": compile_cutlass("cutlass_gemm.cu"),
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


def measure(words: list[str]) -> Seconds:
    with tempfile.TemporaryDirectory() as folder:
        environment = get_environment(folder) | {"PYTHONPROFILEIMPORTTIME": "1"}
        used, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        run = subprocess.run(words, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)
        wall = time.perf_counter() - start
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        cubins = (path.read_bytes() for path in Path(folder).rglob("*.cubin"))
        if run.returncode or not any(cubin.startswith(b"\x7fELF") for cubin in cubins):
            log = re.sub(r"(?m)^import time:.*\n", "", run.stderr)
            sys.exit(f"{log}error: {words} failed or wrote no cubin")
        importing = sum(map(int, OUTERMOST_IMPORT.findall(run.stderr))) / 1e6
        note = Path(folder, "ptxas-seconds")
        return Seconds(
            wall, wall - importing, used, float(note.read_text()) if note.exists() else 0
        )


def print_row(kernel: str, name: str, its: Seconds, ours: Seconds) -> None:
    pairs = zip(its[:3], ours[:3], strict=True)
    columns = "".join(f"{seconds:12.2f}{seconds / base:10.2f}" for seconds, base in pairs)
    print(f"{kernel:11}{name:9}{columns}", flush=True)


def compare(kernel: str, rounds: int) -> None:
    """The sides alternate. nvcc takes so long that it runs once."""
    sides = KERNELS[kernel]
    times = {name: [measure(words)] for name, words in sides.items()}
    repeated = [name for name in sides if name != "nvcc"]
    # Their first run has only warmed the system's file cache.
    times.update({name: [] for name in repeated})
    for name in rounds * repeated:
        times[name].append(measure(sides[name]))
    medians = {
        name: Seconds(*map(statistics.median, zip(*times[name], strict=True))) for name in sides
    }
    ours = medians["Truchet"]
    print_row(kernel, "ptxas", Seconds(*4 * [ours.ptxas]), ours)
    for name, side in medians.items():
        print_row(kernel, name, side, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"any of {', '.join(KERNELS)}; by default, all")
    parser.add_argument("--rounds", type=int, default=5, help="how many times each side is timed")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"no peer is known for {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    titles = "whole s", "no import s", "CPU s"
    print(f"{'':20}" + "".join(f"{title:>12}{'/ ours':>10}" for title in titles))
    for kernel in options.kernels or KERNELS:
        compare(kernel, options.rounds)


if __name__ == "__main__":
    main()
