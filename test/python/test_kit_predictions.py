"""kit/predict.py, and how a run is held against its predictions."""

import json

import catalog
import numpy as np
import predict
import predictions
import pytest
import stalls
import table
import truchet as tr
from truchet._profile import profile_twins

MACHINE = {"gpu": "NVIDIA H200", "sms": 132, "resident_clusters": [132], "versions": {}}


@pytest.mark.slow
def test_an_update_keeps_the_other_cases_and_drops_those_that_are_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "FOLDER", tmp_path)
    earlier = {"gemm: e4m3 128x128x128": {"us": 1}, "gemm: gone": {"us": 2}}
    (tmp_path / "h200.json").write_text(json.dumps({"cases": earlier}))
    predict.update(["h200"], "^gemm:", first=1, again=False, small=True)

    cases = predictions.load.__wrapped__("NVIDIA H200")
    assert set(cases) == {"gemm: bf16 128x128x128", "gemm: e4m3 128x128x128"}
    assert cases["gemm: e4m3 128x128x128"] == {"us": 1}
    new = cases["gemm: bf16 128x128x128"]
    assert 0 < new["low"] <= new["us"] <= new["high"] and len(new["ptx"]) == 1
    assert predictions.load.__wrapped__("NVIDIA GH200") == {}


def test_only_changed_code_is_predicted_again(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "FOLDER", tmp_path)
    path = tmp_path / "h200.json"

    def update(*gpus, again=False):
        predict.update(gpus, "^gemm:", first=1, again=again, small=True)
        (case,) = json.loads(path.read_text())["cases"].values()
        return case

    def overwrite(**fields):
        path.write_text(json.dumps({"cases": {"gemm: bf16 128x128x128": alone | fields}}))

    alone = update("h200")
    overwrite(us=-1)
    assert update("h200")["us"] == -1
    assert update("h200", again=True) == alone
    overwrite(us=-1, ptx=["gemm:other"])
    assert update("h200") == alone
    overwrite(us=-1)
    assert update("h100", "h200") == alone


@pytest.mark.slow
def test_a_twin_has_its_own_constants():
    @tr.kernel
    def double(x):
        row = tr.grid(x.shape[0])
        with tr.role("all", warps=8):
            x[row, :4096] = tr.load(x[row, :4096]) * 2

    x = np.zeros((8192, 4096), np.float32)
    with profile_twins("h100", "h200") as (h100, h200):
        double(x)
    with tr.profile("h200") as alone:
        double(x)
    assert h200.microseconds == alone.microseconds < 0.8 * h100.microseconds
    # An update in place hits in L2, and still has to be written back.
    assert h100.launches[0]["dram_bytes"] == pytest.approx(2 * x.nbytes, rel=0.01)


def test_the_table_judges_only_predictions_of_the_timed_code():
    def make(name, measured, ptx):
        predicted = {"us": 110, "low": 95, "high": 125, "ptx": [ptx]}
        ours = {"median_us": measured, "cycles": 1, "megahertz": 1}
        result = {"part": "kernels", "name": name, "status": "ok", "floor_us": 0, "ptx": ["k:1"]}
        return result | {"ours": ours, "predicted": predicted}

    results = [make("near", 100, "k:1"), make("far", 55, "k:1"), make("changed", 1, "k:2")]
    report = {"machine": MACHINE, "emulated": False, "commit": "", "seconds": 0}
    text = table.format_table(report | {"results": results})
    heading, near, _, changed = text.splitlines()[4:8]
    assert heading.endswith("predicted us") and len(near) == len(heading)
    assert near.endswith(" 110.0") and changed.endswith(" 110.0*")
    assert "for 2 cases err by 55% in the median and 100% at most" in text
    assert "1.48 in the geometric mean, and 1 times lie in their ranges" in text
    assert "1 predictions, marked *" in text


def test_stamps_are_held_against_the_model():
    entry = next(iter(catalog.find_jobs("stalls", "gemm", True, "sm_90a").values()))
    with tr.emulate(strict=True):
        result = stalls.compare_stalls(entry.make_problem("cpu").ours)
    assert result["status"] == "ok"
    assert [launch["source"] for launch in result["profiles"]] == ["predicted", "measured"]
    for source in "predicted", "measured":
        shares = [x for name, x in result["values"].items() if name.endswith(f"waits {source}")]
        assert 0 < max(shares) < 1
