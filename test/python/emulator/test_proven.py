"""What proven kernels rely on passes, and what is not modelled is neither a pass nor an error."""

import json
import re
import shlex
from pathlib import Path

import pytest

PROVEN = Path(__file__).parents[4] / "shared/cases/proven"
HEADER = ".version 8.8\n.target sm_90a\n"


@pytest.mark.skipif(not PROVEN.is_dir(), reason="needs ../shared")
def test_the_patterns_of_proven_kernels_pass(command):
    for case in sorted(PROVEN.glob("*.ptx")):
        mode, _, *options = shlex.split(re.search(r"^// truchet (.*)", case.read_text(), re.M)[1])
        command(mode, case, *options)


@pytest.mark.parametrize(
    ("text", "status", "outcome", "line"),
    [
        (".address_size 32\n.entry k() { ret; }", 3, "not-modelled", 3),
        (".address_size 64\n.entry k() .blocksareclusters { ret; }", 3, "not-modelled", 4),
        (".address_size 64\n.entry k() { ret }", 2, "malformed", 4),
    ],
)
def test_what_cannot_be_run_has_a_verdict_in_json(tmp_path, command, text, status, outcome, line):
    (tmp_path / "k.ptx").write_text(HEADER + text)
    result = command("check", "k.ptx", "--block", 1, "--json", status=status)
    verdict = json.loads(result.stdout)
    assert verdict["outcome"] == outcome
    assert [finding["line"] for finding in verdict["findings"]] == [line]
    assert f"k.ptx:{line}:" in result.stderr
