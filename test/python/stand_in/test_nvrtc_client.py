"""NVRTC, through `cuda.core` and `cuda.bindings`, under `truchet check --`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import suites

PAIRS = suites.INPUTS / "nvrtc_suite.py"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvrtc")
    return suites.run(folder, "sm_90a", PAIRS.name, caches=["PROGRAM_CACHE_DIR"])


def test_the_mended_programs_are_right_and_clean(run):
    mended = [text for name, text in run.failures.items() if name.endswith("[mended]")]
    assert mended == [None] * 3
    assert run.status == 1


@pytest.mark.parametrize(("case", "words"), [("race", "'staged'"), ("cached", "'numbers'")])
def test_a_fault_in_a_string_is_at_its_python_line(run, case, words):
    lines = suites.find_marked_lines(PAIRS, case)
    failure = run.failures[f"nvrtc_suite.test_{case}[faulty]"]
    assert lines and all(f"{PAIRS.name}:{line}:" in failure for line in lines)
    assert words in failure


def test_a_fault_in_a_named_program_is_in_a_copy_of_that_name(run):
    [finding] = [x for x in run.findings if Path(x["file"]).name == "count.cu"]
    assert finding["kind"] == "out-of-bounds"
    assert "bindings" in Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]
    assert "'numbers'" in run.failures["nvrtc_suite.test_bindings[faulty]"]


def test_the_users_cache_is_not_written(run):
    assert not (run.folder / "PROGRAM_CACHE_DIR").exists()


def test_cupy_gets_one_message_with_the_cure(tmp_path):
    """A package of that name does what CuPy's static runtime does first."""
    package = tmp_path / "cupy"
    package.mkdir()
    source = "int cuGetExportTable(); int start() { return -cuGetExportTable(0L, 0L); }"
    compile = ["clang-22", "-w", "-shared", "-fPIC", "-xc", "-", "-o", package / "runtime.so"]
    subprocess.run(compile, input=source.encode(), check=True)
    (package / "_environment.py").touch()
    script = (
        "import ctypes, os, cupy._environment\n"
        "os.mkdir(os.environ['CUPY_CACHE_DIR'])\n"
        "runtime = ctypes.CDLL(os.path.abspath('cupy/runtime.so'))\n"
        "assert runtime.start() and runtime.start()"
    )
    result = subprocess.run(
        [suites.COMMAND, "check", "--", sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"CUPY_CACHE_DIR": str(tmp_path / "kernels")},
        capture_output=True,
        text=True,
    )
    [error] = [line for line in result.stderr.splitlines() if "error:" in line]
    assert "CuPy" in error and "cuda.core" in error
    assert result.returncode == 3 and not (tmp_path / "kernels").exists()
