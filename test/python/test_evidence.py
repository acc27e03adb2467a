"""The manual's table of evidence has every shipped kernel and target, and no other."""

import re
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
