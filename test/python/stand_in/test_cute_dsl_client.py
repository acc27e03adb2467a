"""CuTe DSL, flash-attn-4 and quack under `truchet check --`, in one process for each target."""

import os
import sys
from pathlib import Path

import pytest
import suites

PEERS = Path(sys.prefix, "peers")
PACKAGES = PEERS, PEERS / "nvidia_cutlass_dsl/dsl_packages"
PAIRS = suites.INPUTS / "cute_dsl_suite.py"
LIBRARIES = "flash_attention_suite.py", "quack_suite.py"
SCALED = "quack_scaled_suite.py"
USER_CACHES = "CUTE_DSL_CACHE_DIR", "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR", "QUACK_CACHE_DIR"

pytestmark = pytest.mark.slow


def run_suites(folder, arch, *names):
    assert PEERS.exists(), "`make test` installs requirements-bench.txt"
    return suites.run(folder, arch, *names, packages=PACKAGES, caches=USER_CACHES)


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    return run_suites(tmp_path_factory.mktemp("hopper"), "sm_90a", PAIRS.name, *LIBRARIES)


@pytest.fixture(scope="module")
def blackwell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
        return run_suites(tmp_path_factory.mktemp("blackwell"), "sm_100a", *LIBRARIES, SCALED)


@pytest.mark.parametrize("target", ["hopper", "blackwell"])
@pytest.mark.parametrize("cases", ["flash_attention_suite.", "quack_suite."])
def test_a_library_is_right_and_has_no_error(target, cases, request):
    assert request.getfixturevalue(target).list_failures(cases) == []


def test_quacks_scaled_products_are_right_in_pairs(blackwell):
    assert blackwell.list_failures("quack_scaled_suite.") == []


def test_quacks_scaled_products_are_right_in_warps(tmp_path):
    """Triton has the products of like operands, but no mixed ones for this target."""
    run = run_suites(tmp_path, "sm_120a", SCALED, "-k", "mxfp6_e2m3")
    assert run.list_failures("quack_scaled_suite.") == []


def test_flash_attentions_last_commit_is_a_warning(blackwell):
    """The lapse is real. The backward's MMA warp ends by releasing its stages of dS and of K to
    both CTAs of its pair, and neither waits for that, as a `producer_tail` would. A commit arrives
    asynchronously, so the PTX ISA lets it reach a CTA that has exited. It is only a warning since
    the peer has seen the commit just before it, with no MMA between them.
    """
    [commit] = [x for x in blackwell.findings if "after that CTA's exit" in x["message"]]
    assert commit["severity"] == "warning" and Path(commit["file"]).name == "flash_bwd_sm100.py"
    assert "consumer_release" in Path(commit["file"]).read_text().splitlines()[commit["line"] - 1]
    assert blackwell.status == 0


@pytest.mark.parametrize(
    ("case", "kind", "words"),
    [
        ("race", "race", "shared memory"),
        ("asm", "out-of-bounds", "'word'"),
        ("overrun", "out-of-bounds", "'scaled'"),
        ("ffi", "out-of-bounds", "'scaled'"),
        ("exported", "out-of-bounds", "'scaled'"),
    ],
)
def test_a_fault_fails_its_own_test_at_its_line(hopper, case, kind, words):
    lines = suites.find_marked_lines(PAIRS, case)
    places = {(x["file"], x["line"]) for x in hopper.findings if x["kind"] == kind}
    assert places & {(str(PAIRS), line) for line in lines}
    failure = hopper.failures[f"cute_dsl_suite.test_{case}[faulty]"]
    assert words in failure and all(f"{PAIRS.name}:{line}:" in failure for line in lines)
    assert hopper.list_failures(f"cute_dsl_suite.test_{case}[mended]") == []
    assert hopper.status == 1


def test_the_users_caches_are_not_written(hopper, blackwell):
    folders = [run.folder / name for run in (hopper, blackwell) for name in USER_CACHES]
    assert [folder for folder in folders if folder.exists()] == []
    private = Path(os.environ["TRUCHET_CACHE_DIR"], "stand-in/cute-dsl")
    assert all(list(private.glob(f"*/{name.lower()}/*")) for name in USER_CACHES)
