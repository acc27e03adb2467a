"""The best times that others have published, in microseconds, from _published.csv.

A shape is M x N x K for `gemm` and `gemm_fp8_block`; queries x earlier keys x heads for `indexer`;
sequences x tokens x key heads x value heads for a delta model; and the case's name for
`attention`.
"""

import csv
from functools import cache
from pathlib import Path

from cases import Published

GPUS = "H100", "H200", "B200", "GB200"


@cache
def read_times(operation: str) -> dict[str, list[Published]]:
    """By the shape, as the file spells it."""
    times: dict[str, list[Published]] = {}
    for row in csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()):
        if row["operation"] == operation:
            times.setdefault(row["shape"], []).extend(
                Published(gpu, row["library"], float(row[gpu]), row["source"])
                for gpu in GPUS
                if row[gpu]
            )
    return times


def read_published(operation: str) -> dict[tuple[int, ...], list[Published]]:
    """By the shape's sizes."""
    return {tuple(map(int, shape.split("x"))): own for shape, own in read_times(operation).items()}


def find_published(attention_case: str) -> list[Published]:
    return read_times("attention").get(attention_case, [])
