"""The kernels of docs/finding-a-race.md all give the right numbers, though one races."""

import runpy

import numpy as np
import pytest
import truchet as tr
from pages import read_blocks, write_files


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_all_give_the_right_numbers_and_only_one_races(root, tmp_path, arch):
    write_files(read_blocks(root / "docs/finding-a-race.md"), tmp_path)
    versions = runpy.run_path(str(tmp_path / "handoff.py"))
    g, w = np.arange(128, dtype=np.float32), np.arange(64, dtype=np.float32) - 9
    for name in "elected", "counted", "ringed":
        out, is_sound = np.zeros((128, 64), np.float32), name != "elected"
        with tr.emulate(arch, check=is_sound, strict=is_sound):
            versions[name](g, w, out)
        np.testing.assert_array_equal(out, np.outer(g, w))
    with tr.emulate(arch), pytest.raises(tr.CheckError, match="data race"):
        versions["elected"](g, w, out)
