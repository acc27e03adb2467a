"""Predicts shipped kernels and their peers by the same timing model. Nothing is measured."""

import argparse
import re
import sys
from typing import NamedTuple

from _predicted import predict_launches

AIM = 1.15


class Case(NamedTuple):
    family: str
    sizes: tuple[int, ...]
    peer: str
    gpus: tuple[str, ...] = ("h100", "b200")


CASES = (
    Case("gemm", (4096, 4096, 4096), "quack"),
    Case("gemm", (1024, 1024, 1024), "quack"),
    Case("gemm", (256, 4096, 4096), "quack"),
    Case("gemm", (128, 6144, 4096), "quack"),
    Case("attention", (2, 8192, 64, 8), "flash-attn-4"),
    *(
        Case("forward", (*widths, causal), "flash-attn-4", ("h100",))
        for widths in ((64, 64), (96, 96), (128, 128), (192, 128), (256, 256))
        for causal in (0, 1)
    ),
    Case("backward", (64, 64, 0), "flash-attn-4"),
    Case("backward", (128, 128, 0), "flash-attn-4"),
    Case("backward", (128, 128, 1), "flash-attn-4"),
    Case("backward", (192, 128, 0), "flash-attn-4"),
    Case("backward", (256, 256, 0), "flash-attn-4"),
    Case("serving", (2048, 4096, 0, 1), "flash-attn-4"),
    Case("serving", (2048, 4096, 0, 16), "flash-attn-4"),
    Case("serving", (2048, 4096, 0, 256), "flash-attn-4"),
    Case("serving", (2048, 4096, 32, 16), "flash-attn-4"),
    Case("mla", (1, 296, 64, 4096, 2048), "flash-attn-4", ("b200",)),
    Case("gated_delta_rule", (8192, 16, 32), "fla-core"),
    Case("gdn_training", (4096, 16, 32), "fla-core"),
    Case("gdn2", (8192, 16), "fla-core"),
    *(
        Case("kda_pool", sizes, "fla-core")
        for sizes in ((1, 1, 32), (32, 1, 32), (32, 1, 16), (16, 4, 16))
    ),
)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="picks rows by name")
    only = parser.parse_args().only
    is_behind = False
    for case in CASES:
        for gpu in case.gpus:
            name = f"{gpu} {case.family} {'x'.join(map(str, case.sizes))}"
            if not re.search(only, name):
                continue
            ours, theirs = (
                sum(predict_launches(gpu, "one_call.py", side, case.family, *case.sizes))
                for side in ("truchet", case.peer)
            )
            is_behind |= ours / theirs > AIM
            times = f"{ours:.4g} us predicted, {case.peer} {theirs:.4g}"
            print(f"{name:<36}{ours / theirs:6.2f}   aim: at most {AIM}   ({times})", flush=True)
    return is_behind


if __name__ == "__main__":
    sys.exit(main())
