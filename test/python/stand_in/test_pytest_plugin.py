"""The plug-in that fails a test by its findings. These are made up, which needs no PyTorch."""

import sys

import suites

SUITE = """
import pytest
from truchet_stand_in.driver import report, report_not_judged

report("race", "while collecting")

@pytest.fixture
def faulty():
    report("race", "in a fixture")

def test_clean(): pass
def test_faulty(): report("race", "in the test")
def test_not_judged(): report_not_judged("lacking")
def test_set_up(faulty): pass
def test_skipped(): report("race", "before the skip"), pytest.skip()
def test_clean_again(): pass
"""


def test_each_finding_fails_the_test_that_it_came_from(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    run = suites.run(tmp_path, "sm_90a", tmp_path / "suite.py")
    failures = {name.rpartition(".")[2]: text for name, text in run.failures.items()}
    assert {name: text and text.partition("error: ")[2] for name, text in failures.items()} == {
        "test_clean": None,
        "test_faulty": "in the test",
        "test_not_judged": "lacking",
        "test_set_up": "in a fixture",
        "test_skipped": "before the skip",
        "test_clean_again": None,
    }


def test_a_plain_run_fails_no_test(command, tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    words = "run", "--", sys.executable, "-m", "pytest", "suite.py"
    result = command(*words, status=1, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "5 passed, 1 skipped" in result.stdout
