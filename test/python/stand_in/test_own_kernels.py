"""Truchet's own kernels on CUDA tensors, by the path that they take on a GPU."""

import re
import sys

import pytest


def test_findings_have_the_authors_names(command, root):
    run = "truchet", "run", root / "examples/handoff.py"
    path = {"PATH": command("--prefix").stdout.strip() + "/bin", "TRUCHET_PYTHON": sys.executable}
    errors = command("check", "--", *run, status=1, **path).stderr
    assert re.search(r"handoff\.py:22:\d+: error: .* of 'weights'.*\[role 'math'", errors)
    cured = command("check", "--strict", "--", *run, "-Dcured=True", **path)
    assert "ran on Truchet emulator (sm_90a)" in cured.stdout


@pytest.mark.slow
def test_consecutive_calls_overlap_in_a_stream_and_in_a_graph(command, root):
    program = root / "test/python/stand_in/Inputs/dependent_calls.py"
    errors = command("check", "--strict", "--", sys.executable, program, status=1).stderr
    racing = re.findall(r"dependent_calls\.py:(\d+):\d+: error: .* of the previous launch", errors)
    lines = program.read_text().splitlines()
    assert [lines[int(n) - 1].split("# ")[1] for n in racing] == ["in a stream", "in a graph"]


@pytest.mark.slow
def test_the_tests_marked_gpu(command, root):
    files = sorted((root / "test/python").glob("test_*.py"))
    marked = [path for path in files if "pytest.mark.gpu" in path.read_text()]
    words = sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *marked
    result = command("check", "--strict", "--sms", 8, "--", *words)
    assert re.match(r"\d\d+ passed, \d+ deselected in", result.stdout.splitlines()[-1])
