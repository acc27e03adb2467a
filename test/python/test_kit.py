"""The GPU kit, at small sizes on the emulator."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from truchet import kernels

FAULTY_FAMILY = """
import os, time, torch
from cases import Case, Problem

def get_cases(small):
    ones = torch.ones(64, 64)
    def one_wrong():
        result = ones.clone()
        result[5, 7] = 1.1
        return result
    for name, ours in {
        "hangs": lambda: time.sleep(600),
        "one wrong": one_wrong,
        "unwritten": lambda: torch.empty(64, 64),
        "crashes": lambda: os._exit(9),
        "right": ones.clone,
        "raises": lambda: 1 / 0,
    }.items():
        yield Case(name, lambda device, ours=ours: Problem(ours, ones.double, 0.01))
"""


@pytest.fixture
def run_kit(root, tmp_path):
    def run(*words, status=0, kit=root / "kit"):
        words = [sys.executable, kit / "run.py", "--emulate", "--out", tmp_path, *words]
        child = subprocess.run(words, capture_output=True, text=True)
        assert child.returncode == status, child.stdout + child.stderr
        assert child.stdout == (tmp_path / "results.txt").read_text()
        report = json.loads((tmp_path / "results.json").read_text())
        return {result["name"]: result for result in report["results"]}, child.stdout

    return run


def test_every_shipped_kernel_is_in_a_family(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "kit")
    families = [runpy.run_path(str(path)) for path in (root / "kit/families").glob("*.py")]
    assert {name for family in families for name in family["KERNELS"]} == set(kernels.__all__)
    for family in families:
        names = [case.name for case in family["get_cases"](small=False)]
        assert len(set(names)) == len(names) > 0


@pytest.mark.slow
def test_the_probes_answers_are_saved(run_kit, tmp_path):
    results, _ = run_kit("probes", "--only", "stmatrix")
    assert re.search(r"on ([1-9]\d*) of \1$", results["all"]["message"])
    assert (tmp_path / "answers.xz").exists()


@pytest.mark.slow
def test_the_kernels_and_the_hardware_tests(run_kit):
    results, table = run_kit("kernels", "tests", "--timeout", "200", "--budget", "1000")
    assert {result["part"] for result in results.values()} == {"kernels", "tests"}
    timed = results["gemm: bf16 128x128x128"]
    assert 0 < timed["error"] <= timed["limit"] < 0.01
    assert timed["ratio"] == timed["ours"]["median_us"] / timed["peer"]["median_us"]
    assert f"{timed['ratio']:.3f}" in table


@pytest.mark.slow
def test_a_fault_in_one_case_loses_no_other(run_kit, root, tmp_path):
    kit = shutil.copytree(root / "kit", tmp_path / "kit", ignore=lambda *_: ["families"])
    (kit / "families").mkdir()
    (kit / "families/broken.py").write_text("import nothing_of_this_name")
    (kit / "families/faulty.py").write_text(FAULTY_FAMILY)
    results, table = run_kit("kernels", "--timeout", "10", status=1, kit=kit)
    assert {name: result["status"] for name, result in results.items()} == {
        "broken": "crash",
        "faulty: hangs": "hang",
        "faulty: one wrong": "wrong",
        "faulty: unwritten": "wrong",
        "faulty: crashes": "crash",
        "faulty: right": "ok",
        "faulty: raises": "error",
    }
    assert "ZeroDivisionError" in table
