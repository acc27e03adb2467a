"""Triton, Gluon and PyTorch under `truchet check --`.

The suites of Inputs/ run there under pytest, one process for each target, since importing PyTorch
costs more than most cases. The tests here read what came of each case.
"""

import os
import re
import sys
from pathlib import Path

import pytest
import suites

PEERS = Path(sys.prefix, "peers")
PAIRS = suites.INPUTS / "pairs_suite.py"
USER_CACHES = "TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"

pytestmark = pytest.mark.slow


def run_suites(folder, arch, *arguments):
    return suites.run(folder, arch, *arguments, packages=[PEERS], caches=USER_CACHES)


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    names = [f"{name}_suite.py" for name in ("pytorch", "triton", "pairs", "fla")]
    return run_suites(tmp_path_factory.mktemp("hopper"), "sm_90a", *names, "-k", "not four_warps")


@pytest.fixture(scope="module")
def blackwell(tmp_path_factory):
    names = "triton_suite.py", "fla_suite.py"
    return run_suites(tmp_path_factory.mktemp("blackwell"), "sm_100a", *names)


def test_pytorch_runs_its_ops(hopper):
    assert hopper.list_failures("pytorch_suite.") == []


@pytest.mark.parametrize("target", ["hopper", "blackwell"])
@pytest.mark.parametrize("cases", ["triton_suite.", "fla_suite.test_gated_delta_rule"])
def test_a_correct_program_is_right_and_clean(target, cases, request):
    assert request.getfixturevalue(target).list_failures(cases) == []


@pytest.mark.parametrize(
    ("case", "kind", "name"),
    [
        ("overrun", "out-of-bounds", "doubled"),
        ("repeated", "out-of-bounds", "doubled"),
        ("uninitialized", "uninitialized", "totals"),
        ("race", "race", "counter"),
        ("dependent", "race", "handed"),
        ("gluon", "proxy-fence", "store_ones"),
        ("compiled", "out-of-bounds", "unshifted"),
        ("unsupported", "not-modelled", "batch_norm_stats"),
    ],
)
def test_a_fault_fails_its_own_test_at_its_line(hopper, case, kind, name):
    [line] = suites.find_marked_lines(PAIRS, case)
    places = [(x["file"], x["line"]) for x in hopper.findings if x["kind"] == kind]
    assert (str(PAIRS), line) in places
    failure = hopper.failures[f"pairs_suite.test_{case}[faulty]"]
    assert f"pairs_suite.py:{line}:" in failure and f"'{name}'" in failure
    assert hopper.list_failures(f"pairs_suite.test_{case}[mended]") == []
    assert hopper.status == 1


def test_a_finding_names_its_launch(hopper):
    failure = hopper.failures["pairs_suite.test_overrun[faulty]"]
    number, settings = re.search(r"py:(\d+).* 'double' is launched here, (.*)", failure).groups()
    assert "double[(1,)]" in PAIRS.read_text().splitlines()[int(number) - 1]
    assert settings == "with BLOCK=128, num_warps=4, num_stages=3"


def test_the_users_caches_are_not_written(hopper):
    assert [name for name in USER_CACHES if (hopper.folder / name).exists()] == []
    private = Path(os.environ["TRUCHET_CACHE_DIR"], "stand-in")
    assert list(private.glob("triton/*/softmax.ptx")) and list(private.glob("inductor/*/*.py"))


def test_the_race_that_fla_avoids_on_blackwell_is_found(blackwell):
    """The fault is real by the PTX ISA: Triton 3.6 stores an operand to shared memory, and a
    tcgen05.mma, which reads through the async proxy, takes it with no fence.proxy.async between.

    It shows on hardware too, though nobody has shown that this fence is the cause there. The kernel
    was not deterministic on a B300 with four warps (flash-linear-attention issue 945, Triton issue
    10590), and so fla-core keeps only two warps, which pass above.
    """
    assert blackwell.failures["fla_suite.test_four_warps"] is not None
    errors = [x for x in blackwell.findings if x["severity"] == "error"]
    source = PEERS / "fla/ops/common/chunk_delta_h.py"
    assert {(x["kind"], Path(x["file"]).resolve()) for x in errors} == {
        ("proxy-fence", source.resolve())
    }
    assert all("tl.dot(" in source.read_text().splitlines()[x["line"] - 1] for x in errors)
