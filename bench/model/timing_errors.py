"""How far the timing model is from measured times, beside a roofline.

TIMES is a CSV file with the columns `gpu`, `kernel`, `shape`, `dtype`, `value` and `unit`.
PROFILES is a folder with what `truchet profile -o N.json` wrote for row N, counted from 0.
Rows without a file are left out. A row's prediction is the sum over its launches.
"""

import argparse
import csv
import itertools
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

APART = 1.15
"""Two measured times that differ by less are not a pair."""


class Case(NamedTuple):
    chip: str
    family: str
    problem: tuple[str, ...]
    """Cases of one problem are ranked against each other."""
    measured: float
    refused: bool = False
    predicted: float = 0
    low: float = 0
    high: float = 0
    roofline: float = 0


def read_microseconds(row: dict[str, str]) -> float:
    value, shape = float(row["value"]), row["shape"]
    extents = [int(digits) for digits in re.findall(r"\d+", shape)]
    volume = extents[0] ** 3 if shape.startswith("M=N=K=") else math.prod(extents)
    match row["unit"]:
        case "us":
            return value
        case "ms":
            return value * 1e3
        case "TFLOP/s":
            return 2 * volume / value / 1e6
        case "GB/s":  # A softmax of f32 reads one tensor and writes one.
            return 2 * 4 * volume / value / 1e3
        case "TiB/s":  # A sum of f32 reads two and writes one.
            return 3 * 4 * volume / 2**40 / value * 1e6
    raise SystemExit(f"error: unknown unit {row['unit']!r}")


def read_case(row: dict[str, str], profile: Path) -> Case:
    chip = "Hopper" if row["gpu"].startswith("H") else "Blackwell"
    family = row["kernel"].partition("/")[0]
    problem = (row["gpu"], family, row["shape"], row["dtype"])
    case = Case(chip, family, problem, read_microseconds(row))
    launches = json.loads(profile.read_text())["launches"]
    if any("refused" in launch for launch in launches):
        return case._replace(refused=True)
    return case._replace(
        predicted=sum(launch["microseconds"] for launch in launches),
        low=sum(launch["low"] for launch in launches),
        high=sum(launch["high"] for launch in launches),
        roofline=sum(max(launch["floor_microseconds"].values()) for launch in launches),
    )


def describe_errors(cases: Sequence[Case], estimate: Callable[[Case], float]) -> list[str]:
    """The median and the 90th percentile of the error, the bias, and the pairs in order."""
    errors = [estimate(case) / case.measured - 1 for case in cases]
    sizes = sorted(map(abs, errors))
    in_order = [
        estimate(fast) < estimate(slow)
        for fast, slow in itertools.permutations(cases, 2)
        if fast.problem == slow.problem and slow.measured > APART * fast.measured
    ]
    return [
        f"{statistics.median(sizes):.0%}",
        f"{sizes[math.ceil(0.9 * len(sizes)) - 1]:.0%}",
        f"{statistics.median(errors):+.0%}",
        f"{sum(in_order)} of {len(in_order)}",
    ]


def describe_group(name: str, group: Sequence[Case]) -> list[str]:
    cases = [case for case in group if not case.refused]
    cells = [name, str(len(cases)), str(len(group) - len(cases))]
    if not cases:
        return cells
    in_range = sum(case.low <= case.measured <= case.high for case in cases)
    scale = statistics.median(case.measured / case.roofline for case in cases)
    return [
        *cells,
        *describe_errors(cases, lambda case: case.predicted),
        str(in_range),
        describe_errors(cases, lambda case: case.roofline)[0],
        ", ".join(describe_errors(cases, lambda case: scale * case.roofline)[:2]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", metavar="TIMES", type=Path)
    parser.add_argument("profiles", metavar="PROFILES", type=Path)
    arguments = parser.parse_args()
    groups: defaultdict[str, list[Case]] = defaultdict(list)
    for index, row in enumerate(csv.DictReader(arguments.times.read_text().splitlines())):
        if (profile := arguments.profiles / f"{index}.json").exists():
            case = read_case(row, profile)
            groups[case.chip].append(case)
            groups[f"{case.chip}: {case.family}"].append(case)

    header = ["Rows", "Predicted", "Refused", "Median error", "90th percentile", "Bias"]
    header += ["Pairs in order", "In range", "Roofline", "Scaled roofline"]
    rows = [describe_group(name, group) for name, group in sorted(groups.items())]
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
