"""Finds loops in disassembled code."""

import re
from collections.abc import Iterator


def find_loops(sass: str) -> Iterator[list[str]]:
    """The instructions from each label to a branch back to it."""
    code: list[str] = []
    labels: dict[str, int] = {}
    for line in sass.splitlines():
        if label := re.match(r"\s*(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*);", line):
            code.append(instruction[1])
            branch = re.search(r"\bBRA\b.*`\((\.L\w+)\)", line)
            if branch and branch[1] in labels:
                yield code[labels[branch[1]] :]
