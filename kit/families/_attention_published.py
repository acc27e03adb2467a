"""The best times that others have published for attention's cases, by the cases' names."""

import csv
import functools
from pathlib import Path

from cases import Published


@functools.cache
def read_table() -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()))


def find_published(name: str) -> list[Published]:
    return [
        Published(row["gpu"], row["library"], float(row["microseconds"]), row["source"])
        for row in read_table()
        if row["case"] == name
    ]
