"""Drops or weakens each wait, fence and barrier in a kernel's PTX, one at a time."""

import linecache
import re
from typing import NamedTuple

SYNCHRONIZES = re.compile(
    r"\s*(?:@\S+\s+)?((?:bar\.|barrier\.|mbarrier\.|fence\.|membar|setmaxnreg|wgmma\.(?!mma)"
    r"|cp\.async[.a-z]*_group|tcgen05\.(?:fence|wait|commit|dealloc|relinquish))[^\s;]*)"
)
WEAKENINGS = [
    ("one more in flight", r"(wait_group\S*\s+)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}"),
    ("reads only", r"(bulk\.wait_group)\s", r"\1.read "),
    ("relaxed", r"(try_wait\.parity|mbarrier\.arrive)(?=\.shared)", r"\1.relaxed.cta"),
    ("relaxed", r"(mbarrier\.\S*)\.(?:acquire|release)\b", r"\1.relaxed"),
    ("relaxed", r"(cluster\.arrive)(?!\.relaxed)", r"\1.relaxed"),
    ("CTA scope", r"(mbarrier\.\S*\.(?:acquire|release))\.cluster", r"\1.cta"),
    ("no waiting", r"bar\.sync", "bar.arrive"),
    ("warp only", r"bar\.sync.*;", "bar.warp.sync -1;"),
    ("global only", r"(fence\.proxy\.async)\.shared::cta", r"\1.global"),
]


class Mutant(NamedTuple):
    instruction: str
    change: str
    source: str
    """The text of the kernel's line for which the instruction was emitted."""
    location: str
    ptx: str

    def __str__(self):
        return f"{self.location}: {self.instruction}: {self.change}: {self.source}"


def mutate(ptx):
    files = dict(re.findall(r'^\s*\.file\s+(\d+) "([^"]*)"', ptx, re.MULTILINE))
    lines = ptx.splitlines(keepends=True)
    file, number = "", 0
    for index, line in enumerate(lines):
        # Line 0 is no line: LLVM gives it to the code that it has moved or merged.
        if place := re.match(r"\s*\.loc\s+(\d+) ([1-9]\d*)", line):
            file, number = files[place[1]], int(place[2])
        if not (match := SYNCHRONIZES.match(line)):
            continue
        instruction = re.sub(r"\.(sync\.aligned|shared\S*|cta_group\S*|parity)", "", match[1])
        source = linecache.getline(file, number).strip()
        for change, (changed, text) in list_changes(lines, index).items():
            mutated = "".join([*lines[:changed], text, *lines[changed + 1 :]])
            yield Mutant(instruction, change, source, f"{file}:{number}", mutated)


def list_changes(lines, index):
    """For each change to the instruction at `index`, the line that it replaces and the new text."""
    line = lines[index]
    changes = {"dropped": (index, "\n")}
    if wait := re.search(r"try_wait\S*\s+(%\w+)", line):
        branch = next(i for i in range(index, len(lines)) if " bra " in lines[i])
        changes["dropped"] = index, f"setp.eq.u32 {wait[1]}, 0, 0;\n"
        changes["no loop"] = branch, "\n"
    for change, pattern, replacement in WEAKENINGS:
        if re.search(pattern, line):
            changes[change] = index, re.sub(pattern, replacement, line)
    return changes
