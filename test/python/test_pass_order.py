"""A pipeline that lacks a pass, or has two the wrong way round, is refused or does the same."""

import re
import subprocess
from collections import Counter

import pytest
from pages import ROOT, TOOLS

GEMM = (ROOT / "examples/gemm.mlir").read_text()
ATOMIC = """truchet.kernel @draw(%x: !truchet.view<i32, global>, %y: !truchet.view<i32, global>) {
  truchet.role "all" warps 4 {
    %one = arith.constant 1 : i32
    %old = truchet.atomic add %one, %x relaxed gpu : i32, <i32, global>
    truchet.store %old, %y per_thread : i32, <i32, global>
  }
}"""
ON_BLACKWELL = GEMM.replace("16}) {", '16}) attributes {arch = "sm_100a"} {')
# Without one of these the code is as right as with it, but slower or less well checked.
OPTIONAL = {
    "align-offsets",
    "pad-tiles",
    "fold-integers",
    "check-lowerable",
    "strip-debug",
    "assign-registers",
    "pack-f32",
    "add-hints",
}
# These have no work in that kernel.
IDLE = {"expand-conversions", "await-launch"}
RELEASED = """check-lowerable promote-variables strip-debug assign-warps use-tensor-memory
    use-warp-mma promote-variables share-atomics choose-swizzles infer-layouts defer-releases
    place-waits await-commits lower-rings promote-variables allocate-tensor-memory allocate-shared
    strip-host-code lower-tma lower-launch-control lower-tcgen05 lower-tensor-memory lower-wgmma
    lower-warp-mma lower-matrix-copies lower-vector-copies strip-debug lower-debug
    promote-variables lower-mbarriers pack-f32 lower-tiles lower-math lower-roles lower-kernel"""
ORDERING = r"(?:nvvm\.[\w.]*|\b)(?:wait|fence|barrier|commit)[\w.]*"


def lower(passes, source=GEMM):
    flags = [f"--truchet-{name}" for name in passes]
    command = [TOOLS / "truchet-opt", "--mlir-print-op-on-diagnostic=false", *flags]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def count_ordering(result):
    assert result.returncode == 0, result.stderr
    return Counter(re.findall(ORDERING, result.stdout))


@pytest.fixture(scope="module")
def passes():
    command = [TOOLS / "truchet-opt", "--truchet-pipeline", "--dump-pass-pipeline"]
    dump = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    # The simplifier has no flag.
    return [name for name in re.findall(r"truchet-([\w-]+)", dump) if name != "simplify"]


@pytest.fixture(scope="module")
def expected(passes):
    counts = count_ordering(lower(passes))
    assert counts["nvvm.fence.proxy"] and counts["nvvm.wgmma.wait.group.sync.aligned"]
    return counts


@pytest.mark.slow
def test_a_missing_pass_is_named(passes, expected):
    for name in dict.fromkeys(passes[:-1]):
        result = lower([other for other in passes if other != name])
        if name in OPTIONAL | IDLE:
            assert count_ordering(result) == expected, name
        else:
            assert result.returncode == 1, name
            assert f"error: truchet-{name} must run before" in result.stderr


@pytest.mark.slow
def test_neighbours_that_change_places_are_refused_or_independent(passes, expected):
    refused = set()
    for at in range(len(passes) - 1):
        first, second = passes[at : at + 2]
        result = lower([*passes[:at], second, first, *passes[at + 2 :]])
        if result.returncode:
            assert result.returncode == 1, (first, second, result.stderr)
            assert f"error: truchet-{first} must run before" in result.stderr
            refused.add((first, second))
        else:
            assert count_ordering(result) == expected, (first, second)
    assert {("defer-releases", "place-waits"), ("lower-roles", "add-hints")} <= refused


def test_the_order_is_kept_from_one_command_to_the_next(passes, expected):
    at = passes.index("place-waits")
    halfway = lower(passes[:at]).stdout
    assert count_ordering(lower(passes[at:], halfway)) == expected
    assert "error: truchet-place-waits must run before" in lower(passes[at + 1 :], halfway).stderr


def assert_refused_at_the_end(passes, name, source):
    """Without the first pass the order is free, but wrong code is still refused."""
    assert lower(passes[1:], source).returncode == 0
    result = lower([other for other in passes[1:] if other != name], source)
    assert f"error: this kernel was lowered without truchet-{name}," in result.stderr


def test_rings_are_never_lowered_without_their_waits(passes, command):
    source = command("compile", "gemm", "--emit", "mlir").stdout
    assert_refused_at_the_end(passes, "place-waits", source)


def test_tcgen05_is_never_lowered_without_its_commits(passes):
    assert_refused_at_the_end(passes, "await-commits", ON_BLACKWELL)


def test_the_result_of_an_atomic_is_never_left_in_one_thread(passes):
    assert_refused_at_the_end(passes, "share-atomics", ATOMIC)


def test_the_released_list_of_passes_still_reduces_across_warps(passes):
    source = """truchet.kernel @sum(%x: !truchet.view<1024xf32, global>
        {truchet.unit_stride = 0, truchet.align = 16}, %y: !truchet.view<f32, global>) {
      truchet.role "all" warps 4 {
        %tile = truchet.load %x : <1024xf32, global> -> tensor<1024xf32>
        %sum = truchet.reduce sum %tile along 0 : tensor<1024xf32> -> f32
        truchet.store %sum, %y : f32, <f32, global>
      }
    }"""
    counts = count_ordering(lower(RELEASED.split(), source))
    assert any("barrier" in name for name in counts)
    assert counts == count_ordering(lower(passes, source))


def test_the_passes_for_each_family_stand_for_select_mma(passes, expected):
    at = passes.index("select-mma")
    older = [*passes[:at], "use-tensor-memory", "use-warp-mma", *passes[at + 1 :]]
    assert count_ordering(lower(older)) == expected
