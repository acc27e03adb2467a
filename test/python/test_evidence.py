"""The manual's tables of evidence and of lines have every shipped kernel, and no other."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import truchet as tr
from truchet import kernels


def read_table():
    page = (Path(__file__).parents[2] / "docs/targets.md").read_text()
    lines = re.search(r"^\| Kernel \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0].splitlines()
    (_, *targets), _, *rows = (re.findall(r"\| ?`?(.+?)`? ?(?=\|)", x) for x in lines if x)
    return {
        (kernel, target): entry
        for kernel, *entries in rows
        for target, entry in zip(targets, entries, strict=True)
    }


TABLE = read_table()


@pytest.mark.slow
def test_the_table_is_what_the_command_lists(command):
    rows = [line.split()[:2] for line in command("list").stdout.splitlines()]
    targets = {target for _, names in rows for target in names.split(",")} - {"any"}
    assert set(TABLE) == {(kernel, target) for kernel, _ in rows for target in targets}
    assert set(TABLE.values()) <= {"H100, clean", "clean", "checked", "no"}
    for arch in targets:
        listed = {line.split()[0] for line in command("list", "--arch", arch).stdout.splitlines()}
        assert listed == {kernel for kernel, _ in rows if TABLE[kernel, arch] != "no"}, arch


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arch"), [x for x, entry in TABLE.items() if entry == "checked"])
def test_a_checked_kernel_passes_and_assembles(name, arch):
    kernel = getattr(kernels, name)
    arguments, _ = kernel._bind((), {}, with_examples=True)
    with tr.emulate(arch, strict=True, sms=4):
        kernel(*arguments)
        assert kernel.compile().cubin.startswith(b"\x7fELF")


def test_every_kernel_has_its_lines_counted(root):
    words = [sys.executable, root / "test/python/kernels/kernel_lines.py"]
    printed = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    for text in printed, (root / "docs/figures.md").read_text().partition("## Lines of code")[2]:
        names = re.findall(r"^\| `(\w+)` \| [1-9]\d* \| [1-9]\d* \|$", text, re.MULTILINE)
        assert sorted(names) == sorted(kernels.__all__)
