"""Predicts four examples and their peers by the same timing model. Nothing is measured."""

import itertools
import sys
from typing import NamedTuple

from _predicted import predict_launches

AIM = 1.1


class Case(NamedTuple):
    name: str
    peer: str
    launches: int = 1
    """Of the example. Each peer has one."""


# In the order in which peers/four_examples.py calls them.
CASES = (
    # quack leaves its partial sums to PyTorch, which is not predicted. Truchet's are charged.
    Case("layernorm_backward", "quack", launches=2),
    Case("cross_entropy", "quack"),
    Case("rope", "Triton"),
    Case("dropout", "Triton"),
)


def main() -> bool:
    is_behind = False
    for gpu in "h100", "b200":
        launches = iter(predict_launches(gpu, "four_examples.py", "truchet"))
        peers = predict_launches(gpu, "four_examples.py", "peers")
        for case, theirs in zip(CASES, peers, strict=True):
            ours = sum(itertools.islice(launches, case.launches))
            is_behind |= ours / theirs > AIM
            name = f"{gpu} {case.name}"
            times = f"{ours:.4g} us predicted, {case.peer} {theirs:.4g}"
            print(f"{name:<28}{ours / theirs:6.2f}   aim: at most {AIM}   ({times})", flush=True)
        if next(launches, None) is not None:
            sys.exit("error: the examples made more launches than CASES says")
    return is_behind


if __name__ == "__main__":
    sys.exit(main())
