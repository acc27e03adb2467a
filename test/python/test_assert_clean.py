"""assert_clean passes a clean kernel, and names each way in which another is not."""

import inspect

import numpy as np
import pytest
import truchet as tr
from truchet import _arrays, raw
from truchet.testing import assert_clean

RAGGED = {"x": "f32[40,32]", "y": "f32[40,32]"}
DYNAMIC_ARRAY = """{
  .local .b32 array[256]; .reg .b32 base, at;
  mov.u32 base, array; st.local.b32 [base+4], 7; mad.lo.u32 at, $1, 4, base;
  st.local.b32 [at], $1;
  mad.lo.u32 at, $1, 8, base; ld.local.b32 $0, [at+4];
}"""


@tr.kernel(example={"x": "f32[64,32]", "y": "f32[64,32]"}, targets=("sm_90a",))
def move(x, y, *, fault=None):
    """y = x, a tile of 32 by 32 to each CTA, unless it is asked to be at fault."""
    m = tr.grid(x.tiled(32, 32).grid[0])
    source, target = x.tiled(32, 32)[m, 0], y.tiled(32, 32)[m, 0]
    buffer = tr.shared(tr.tile(tr.f32, 32, 32).with_layout("(32,32):(32,1)", swizzle=0))
    by_columns = "(32,32):(32,1)"
    with tr.role("move", warps=1):
        tile = tr.load(source, layout=by_columns)
        if fault == "conflicts":
            tr.copy(tile, buffer.T)  # down a bank
            tile = tr.load(buffer.T, layout=by_columns)
        if fault == "sectors":
            tile += tr.load(source[:, 3]).sum()  # one column
        if fault == "scalar":
            tile += tr.load(x[0, 0])
        if fault == "stack":
            tile += raw.ptx(DYNAMIC_ARRAY, m, results=tr.i32).to(tr.f32)
        if fault == "unknown":
            raw.ptx("{ .reg .b32 r; vadd.s32.s32.s32 r, $0, $0; }", m)
        tr.copy(tile, target)
        if fault == "race" and x.shape[0] % 32 != 0:
            tr.copy(tile, y.tiled(32, 32)[0, 0])  # the first CTA's


@tr.kernel(example={"x": "f32[768,128]", "y": "f32[768,128]"})
def hoard(x, y):
    """Each of 1024 threads has 64 registers, and holds 96 values."""
    with tr.role("hoard", warps=32):
        tr.copy(tr.load(x.tiled(768, 128)[0, 0]), y.tiled(768, 128)[0, 0])


@tr.kernel(example={"a": "f16[64,64]", "c": "f32[64,64]"}, targets=("sm_90a",))
def square_with_a_call(a, c):
    """ptxas serializes MMAs that are in flight across a call."""
    buffer = tr.shared(a.tiled(64, 64).tile)
    with tr.role("square", warps=4):
        tr.copy(a.tiled(64, 64)[0, 0], buffer)
        acc = tr.accumulator(tr.f32, (64, 64))
        tr.mma(buffer, buffer.T, acc)
        raw.ptx(
            "{ .reg .b64 to; mov.b64 to, 0; .reg .pred p; setp.lt.s32 p, $0, 0;"
            "type: .callprototype _ (); @p call to, type; }",
            a.shape[0],
        )
        tr.mma(buffer, buffer.T, acc)
        tr.copy(acc, c.tiled(64, 64)[0, 0])


def find_problems(kernel, cases=(), fault=None, **options):
    with pytest.raises(AssertionError, match=f"'{kernel.name}' is not clean") as caught:
        assert_clean(kernel, cases, full_tiles={"fault": fault} if fault else {}, **options)
    return str(caught.value)


def locate(text):
    lines, first = inspect.getsourcelines(move.function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}:"


def test_a_clean_kernel_passes_and_its_arrays_are_left_alone():
    arrays = {"x": np.ones((32, 32), np.float32), "y": np.zeros((32, 32), np.float32)}
    assert_clean(
        move, [RAGGED, {"x": "f32[0,32]"}], full_tiles=arrays, instructions=[r"ld\.global"]
    )
    assert not arrays["y"].any()


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-2, 1::3], np.s_[2:, 4:], np.s_[:0]])
def test_the_copy_of_a_view_selects_the_same_compilation(key):
    view = np.arange(96, dtype=np.float32).reshape(8, 12)[key]
    copy = _arrays.replicate(view)
    assert _arrays.describe(copy) == _arrays.describe(view)
    assert np.array_equal(copy, view) and not np.shares_memory(copy, view)
    assert not copy.size or copy.ctypes.data % 128 < 16


def test_a_race_at_one_size_only():
    problems = find_problems(move, [RAGGED | {"fault": "race"}], fault="race")
    assert "for sm_90a with x=f32[40,32], y=f32[40,32], fault=race:" in problems
    assert "with fault=race:" not in problems
    assert locate("the first CTA's") in problems


def test_what_the_emulator_cannot_judge():
    assert "the emulator cannot judge it" in find_problems(move, fault="unknown")


@pytest.mark.slow
def test_spills():
    assert "'hoard' spills" in find_problems(hoard, seeds=[0])


def test_a_stack_frame():
    assert "'move' has a stack frame of 1024 bytes" in find_problems(move, fault="stack")


def test_a_note_of_lost_speed():
    assert "ptxas notes C75" in find_problems(square_with_a_call)


def test_no_ptxas(monkeypatch):
    monkeypatch.setenv("TRUCHET_PTXAS", "")
    assert "no ptxas" in find_problems(move)


def test_bank_conflicts():
    problems = find_problems(move, fault="conflicts")
    assert f"{locate('down a bank')} {16 * (32 - 4)} bank conflicts in 16 requests" in problems


def test_partial_sectors():
    assert f"{locate('one column')} uses 12.5% of" in find_problems(move, fault="sectors")


@pytest.mark.slow
def test_edges_scalars_and_exempted_lines_are_not_judged():
    assert_clean(move, [{"x": "f32[64,27]", "y": "f32[64,27]"}], full_tiles={"fault": "scalar"})
    assert_clean(move, [], full_tiles={"fault": "sectors"}, unjudged=["source[:, 3]"])


def test_a_missing_instruction():
    problems = find_problems(move, instructions=["ld.global", "wgmma"])
    assert problems.splitlines()[2:] == ["  the PTX has no 'wgmma'"]


def test_full_tiles_that_launch_nothing():
    with pytest.raises(AssertionError, match="nothing was launched"):
        assert_clean(move, [], full_tiles={"x": "f32[0,32]"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": RAGGED}, "each case must be a dictionary"),
        ({"instructions": "wgmma"}, "must be a list of strings"),
        ({"seeds": []}, "nothing would be checked"),
        ({"full_tiles": {"falut": 1}}, "did you mean 'fault'"),
        ({"targets": ["sm_100a"]}, "sm_100a"),
    ],
)
def test_wrong_usage(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        assert_clean(move, **{"cases": [], "full_tiles": {}} | options)
