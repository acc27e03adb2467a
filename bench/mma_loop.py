"""The length in SASS of the shipped GEMM's MMA loop, as a ratio to CUTLASS's.

A loop runs from a label to the branch back to it. The MMA loop is the shortest that holds an MMA,
and its length is given for four MMAs, which is one stage of 64 along K. Both kernels go through
the same ptxas. No GPU is needed.
"""

import re
import subprocess
import sys
from pathlib import Path

import truchet
from _sass import find_loops

sys.path.append(str(Path(__file__).absolute().parents[1] / "test/python/emulator"))
import nvcc

PEERS = {"sm_90a": "cutlass_gemm.cu", "sm_100a": "cutlass_pair_gemm.cu"}
COMMAND = Path(truchet.__file__).parent / "bin/truchet"
MMA = re.compile(r"\b(HGMMA|UTCHMMA)\b")


def measure(kernel, arch):
    """The instructions and the MMAs in the MMA loop of a shipped kernel or a PTX file."""
    words = [COMMAND, "compile", kernel, "--arch", arch, "--emit", "sass"]
    sass = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    loops = [(len(loop), sum(bool(MMA.search(text)) for text in loop)) for loop in find_loops(sass)]
    return min(loop for loop in loops if loop[1])


def main():
    print(f"{'':18}{'instructions':>14}{'MMAs':>6}{'per 4 MMAs':>12}{'/ CUTLASS':>11}")
    for arch, source in PEERS.items():
        peer = measure(nvcc.extract_ptx(nvcc.build_cutlass(source, arch)), arch)
        for name, (length, mmas) in {"CUTLASS": peer, "Truchet": measure("gemm", arch)}.items():
            ratio = length / mmas / (peer[0] / peer[1])
            print(f"{arch:9}{name:9}{length:14}{mmas:6}{4 * length / mmas:12.1f}{ratio:11.2f}")


if __name__ == "__main__":
    main()
