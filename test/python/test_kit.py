"""The GPU kit's runner, at small sizes on the emulator."""

import json
import re
import shutil
import subprocess
import sys

import pytest

PRELUDE = """
import os, time, torch
from cases import Case, Problem

ONES = torch.ones(64, 64)

def hang():
    time.sleep(600)

def case(name, ours=ONES.clone, **options):
    # What only compiles the case beforehand must not hang or crash too.
    def make(device):
        is_rehearsal = torch._C._len_torch_dispatch_stack()
        return Problem(ONES.clone if is_rehearsal else ours, ONES.double, 0.01, **options)
    return Case(name, make)

def get_cases(small):
"""
FAULTY = {
    "broken": "    import nothing_of_this_name",
    "hanging": "    return case('hangs', hang), case('right')",
    "incorrect": """
    one_wrong = ONES.clone()
    one_wrong[5, 7] = 1.1
    yield case("one wrong", one_wrong.clone)
    yield case("unwritten", lambda: torch.empty(64, 64))
    yield case("third")
""",
    "killing": "    return case('crashes', lambda: os._exit(9)), case('raises', lambda: 1 / 0)",
    "peers": """
    peers = {
        "raising": lambda: 1 / 0,
        "missing": lambda: __import__("nothing_of_this_name"),
        "other": lambda: -ONES,
        "slow": lambda: time.sleep(0.3) or ONES,
        "quick": ONES.clone,
    }
    yield from (case(f"case {index}", peers=peers) for index in range(3))
    yield case("hanging", peer=hang, peer_name="stuck")
""",
}


@pytest.fixture
def run_kit(root, tmp_path):
    out = tmp_path / "out"

    def run(*words, status=0, families=None):
        kit = root / "kit"
        if families:
            kit = shutil.copytree(kit, tmp_path / "kit", ignore=lambda *_: ["families"])
            (kit / "families").mkdir()
            for name, body in families.items():
                (kit / f"families/{name}.py").write_text(PRELUDE + body)
        words = [sys.executable, kit / "run.py", "--emulate", "--out", out, *words]
        child = subprocess.run(words, capture_output=True, text=True)
        assert child.returncode == status, child.stdout + child.stderr
        assert child.stdout == (out / "results.txt").read_text()
        files = {path.name for path in out.iterdir()}
        assert files <= {"results.txt", "results.json", "output.log", "answers.xz"}
        run.report = json.loads((out / "results.json").read_text())
        return {result["name"]: result for result in run.report["results"]}, child.stdout

    return run


def get_statuses(results):
    return {name: result["status"] for name, result in results.items()}


@pytest.mark.slow
def test_the_parts_that_are_scripts(run_kit, tmp_path):
    results, table = run_kit("probes", "rates", "tests", "--only", "stmatrix|clock|test_hardware")
    assert {result["part"] for result in results.values()} == {"probes", "rates", "tests"}
    assert re.search(r"on ([1-9]\d*) of \1$", results["all"]["message"])
    assert (tmp_path / "out/answers.xz").exists()
    assert "rates: " in table


@pytest.mark.slow
def test_timed_cases_and_their_variants(run_kit):
    results, table = run_kit("kernels", "sweep", "--only", "^gemm:")
    timed = results["gemm: bf16 128x128x128"]
    assert 0 < timed["error"] <= timed["limit"] < 0.01
    assert timed["ratio"] == timed["ours"]["median_us"] / timed["peer"]["median_us"]
    assert f"{timed['ratio']:.3f}" in table
    assert re.fullmatch(r"(gemm|split_k):[0-9a-f]{16}", *timed["ptx"])
    variants = [result for result in results.values() if result["part"] == "sweep"]
    assert variants
    assert {variant["peer"]["name"] for variant in variants} == {"as shipped"}
    assert run_kit.report["machine"]["resident_clusters"][:2] == [4, 2]


@pytest.mark.slow
def test_a_fault_loses_no_other_case(run_kit):
    results, table = run_kit("kernels", "--timeout", "5", status=1, families=FAULTY)
    assert list(get_statuses(results).items()) == [
        ("broken", "crash"),
        ("hanging: hangs", "hang"),
        ("incorrect: one wrong", "wrong"),
        ("killing: crashes", "crash"),
        ("peers: case 0", "ok"),
        ("hanging: right", "ok"),
        ("incorrect: unwritten", "wrong"),
        ("killing: raises", "error"),
        ("peers: case 1", "ok"),
        ("incorrect: third", "not run"),
        ("peers: case 2", "ok"),
        ("peers: hanging", "ok"),
    ]
    assert "status 9" in results["killing: crashes"]["message"]
    assert "killing: raises: error: ZeroDivisionError" in table

    first = results["peers: case 0"]
    expected = {"raising": "error", "missing": "absent", "other": "wrong"}
    assert get_statuses(first["peers"]) == expected | {"slow": "ok", "quick": "ok"}
    assert first["peer"]["name"] == "quick"
    assert list(results["peers: case 2"]["peers"]) == ["slow", "quick"]
    assert results["peers: hanging"]["peers"]["stuck"]["status"] == "hang"
    assert results["peers: hanging"]["ours"]["median_us"] > 0


@pytest.mark.slow
def test_the_budget_holds_against_a_peer_that_tunes(run_kit):
    family = """
    tuning = case("tunes", peer=hang, peer_name="tuner")
    return Case(tuning.name, tuning.make, tuning_seconds=600), case("late")
"""
    results, _ = run_kit("kernels", "--budget", "30", "--timeout", "5", families={"slow": family})
    assert get_statuses(results) == {"slow: tunes": "ok", "slow: late": "not run"}
    assert results["slow: tunes"]["peers"]["tuner"]["status"] == "cut off"
    assert run_kit.report["seconds"] <= 30


@pytest.mark.slow
def test_no_peer(run_kit):
    family = "    yield case('alone', peer=lambda: os._exit(1), peer_name='fatal')"
    results, _ = run_kit("kernels", "--no-peer", families={"only": family})
    assert results["only: alone"]["peers"] == {}
    assert results["only: alone"]["ours"]["samples"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["smok"], "there is no part 'smok'"),
        (["--budget", "0"], "--budget is 0"),
        (["--only", "("], "unterminated"),
        (["--arch", "sm_100a"], "--arch needs --emulate"),
    ],
)
def test_bad_options(root, tmp_path, words, message):
    words = [sys.executable, root / "kit/run.py", *words]
    child = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert child.returncode == 2
    assert message in child.stderr
