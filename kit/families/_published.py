"""The best times that others have published, in microseconds, from _published.csv.

A shape is M x N x K for `gemm`; queries x earlier keys x heads for `indexer`; and sequences x
tokens x key heads x value heads for a delta model.
"""

import csv
from functools import cache
from pathlib import Path

from cases import Published

GPUS = "H100", "H200", "B200", "GB200"


@cache
def read_published(operation: str) -> dict[tuple[int, ...], list[Published]]:
    times: dict[tuple[int, ...], list[Published]] = {}
    for row in csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()):
        if row["operation"] == operation:
            shape = tuple(map(int, row["shape"].split("x")))
            times.setdefault(shape, []).extend(
                Published(gpu, row["library"], float(row[gpu]), row["source"])
                for gpu in GPUS
                if row[gpu]
            )
    return times
