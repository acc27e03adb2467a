"""The GPU kit by the path that it takes on a GPU."""

import json
import sys

import pytest
from truchet import kernels


@pytest.mark.slow
def test_the_kit_smokes_every_kernel(command, root, tmp_path):
    words = sys.executable, root / "kit/run.py", "smoke", "--budget", 900
    command("check", "--arch", "sm_100a", "--sms", 4, "-o", "check.json", "--", *words)
    report = json.loads((tmp_path / "gpu-results/results.json").read_text())
    assert report["emulated"]
    assert {result["status"] for result in report["results"]} == {"ok"}
    launched = {x.partition(":")[0] for result in report["results"] for x in result["ptx"]}
    assert launched == set(kernels.__all__)
    checked = json.loads((tmp_path / "check.json").read_text())["kernels"]
    assert len(checked) >= len(launched)


def test_what_measures_a_gpu_is_refused(command, root):
    result = command("run", "--", sys.executable, root / "kit/run.py", "probes", status=2)
    assert "'probes' measures a GPU" in result.stderr
