"""The SASS instructions for each score in attention's steady loop, as a ratio to flash-attn-4's.

That loop is the shortest that computes a row's worth of exponentials, which leaves out those that
mask. Each thread rounds its scores to 16 bits in pairs, and so they are counted. On Blackwell it
is the softmax role's loop. Both sides' PTX goes through the same ptxas. No GPU is needed.
"""

import itertools
import subprocess
import tempfile
from pathlib import Path

import truchet
from _peers import PACKAGE, get_command, get_environment
from _sass import find_loops
from truchet import kernels, library


def measure(sass: str) -> tuple[int, int]:
    """The instructions and the scores of one thread in one trip."""
    loops = [loop for loop in find_loops(sass) if sum("MUFU.EX2" in x for x in loop) >= 32]
    loop = min(loops, key=len)
    return len(loop), 2 * sum("F2FP.BF16" in text for text in loop)


def disassemble_peer(arch: str, head_dim: int, causal: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        words = get_command("flash_attn_4.py", arch, head_dim, causal)
        subprocess.run(words, cwd=folder, env=get_environment(folder), check=True)
        (ptx,) = Path(folder).glob("*.ptx")
        plain = ptx.with_name("peer.ptx")
        plain.write_text(ptx.read_text().rstrip("\0\n"))
        words = [str(PACKAGE / "bin/truchet"), "compile", str(plain), "--emit", "sass"]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def disassemble_ours(arch: str, head_dim: int, causal: bool) -> str:
    tensors = dict.fromkeys("qkvo", f"bf16[1,300,2,{head_dim}]")
    with truchet.emulate(arch):
        mask = library.Window(right=0 if causal else None)
        return kernels.attention.compile(**tensors, mask=mask).sass


def main() -> None:
    print(f"{'':22}{'ours':>10}{'a score':>9}{'flash-attn-4':>14}{'a score':>9}{'ratio':>7}")
    for case in itertools.product(("sm_90a", "sm_100a"), (64, 128), (False, True)):
        ours, peer = measure(disassemble_ours(*case)), measure(disassemble_peer(*case))
        own, other = ours[0] / ours[1], peer[0] / peer[1]
        name = f"{case[0]} d={case[1]} {'causal' * case[2]}"
        counts = ["{}/{}".format(*side) for side in (ours, peer)]
        print(
            f"{name:22}{counts[0]:>10}{own:9.2f}{counts[1]:>14}{other:9.2f}{own / other:7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
