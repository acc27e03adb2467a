"""docs/finding-a-race.md: its code runs, and its reports are the real ones."""

import re
import runpy

import numpy as np
import pytest
import truchet as tr


@pytest.fixture
def page(root, tmp_path):
    """Its text. Its code is then in the test's folder."""
    text = (root / "docs/finding-a-race.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (tmp_path / "handoff.py").write_text("\n\n".join(blocks))
    return text


def test_the_reports_are_real(page, command):
    sessions = re.findall(r"^\$ truchet (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    for (words, shown), status in zip(sessions, [1, 0, 1, 0, 0], strict=True):
        result = command(*words.split(), status=status)
        assert result.stdout + result.stderr == shown
    assert "error: data race" in sessions[0][1]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_all_give_the_right_numbers_and_only_one_races(page, tmp_path, arch):
    versions = runpy.run_path(str(tmp_path / "handoff.py"))
    g, w = np.arange(128, dtype=np.float32), np.arange(64, dtype=np.float32) - 9
    for name in "elected", "counted", "ringed":
        out, is_sound = np.zeros((128, 64), np.float32), name != "elected"
        with tr.emulate(arch, check=is_sound, strict=is_sound):
            versions[name](g, w, out)
        np.testing.assert_array_equal(out, np.outer(g, w))
    with tr.emulate(arch), pytest.raises(tr.CheckError, match="data race"):
        versions["elected"](g, w, out)
