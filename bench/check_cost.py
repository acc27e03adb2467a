"""A small Triton test under `truchet check --`, beside the same under Triton's interpreter.

Each figure is of a whole command, imports included, after a run that fills the caches.
"""

import os
import sys
import tempfile
from typing import NamedTuple

from _peers import PACKAGE, get_command

ROUNDS = 10
REPEATS = 3
FLAT = 1.05
"""Memory counts as flat if ten times the launches take at most this much more."""


class Cost(NamedTuple):
    seconds: float
    """Processor time, which a busy machine disturbs less."""
    mebibytes: float


def measure(command: list[str], **settings: str) -> Cost:
    process = os.posix_spawn(command[0], command, os.environ | settings)
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit(f"error: {' '.join(command)} fails")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def interpret(rounds: int) -> Cost:
    return measure(get_command("triton_test.py", "cpu", rounds), TRITON_INTERPRET="1")


def check(rounds: int) -> Cost:
    prefix = [str(PACKAGE / "bin/truchet"), "check", "--"]
    return measure(prefix + get_command("triton_test.py", "cuda", rounds))


def main() -> bool:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRUCHET_CACHE_DIR"] = folder
        print(f"cold: checked {check(1).seconds:.2f} s")
        for rounds in 1, ROUNDS:
            pairs = [(check(rounds), interpret(rounds)) for _ in range(REPEATS)]
            checked, interpreted = map(min, zip(*pairs, strict=True))
            print(f"{rounds} rounds: checked {checked}, interpreted {interpreted}")
            ratio = checked.seconds / interpreted.seconds
            rows.append((f"checked / interpreted, {3 * rounds} launches", ratio, 1))
        growth = check(10 * ROUNDS).mebibytes / checked.mebibytes
        rows.append(("memory at 10 x the launches", growth, FLAT))
    for name, value, aim in rows:
        print(f"{name:<40}{value:6.2f}   aim: at most {aim:g}")
    return any(value > aim for _, value, aim in rows)


if __name__ == "__main__":
    sys.exit(main())
