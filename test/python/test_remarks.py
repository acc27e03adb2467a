"""Remarks: what a report lists, and what a compilation warns of."""

import inspect
import json
import re
import runpy
import warnings

import numpy as np
import pytest
import truchet as tr
from truchet import _remarks


@tr.kernel(static={"c": [0, 1]}, example={"c": "f32[128,64]"})
def product(c: tr.Tensor, *, rows=128, warps=4, dtype=tr.f16, twist=None, manual=False):
    a, b = tr.shared(tr.tile(dtype, rows, 32)), tr.shared(tr.tile(dtype, 32, 64))
    with tr.role("math", warps=warps, manual=manual):  # the role
        tr.copy(tr.zeros((rows, 32), dtype), a)
        tr.copy(tr.zeros((32, 64), dtype), b)
        x = tr.load(a) if twist == "a" else a
        y = tr.load(b) if twist == "b" else b
        sums = tr.accumulator(tr.f32, (rows, 64))  # the accumulator
        if twist != "branch" or tr.raw.warp_id() < 2:  # the branch
            tr.mma(x, y, sums)  # the MMA
        c[:rows, :64] = sums
        if twist == "reduce":
            c[:rows, 0] = tr.load(sums).max(1)  # the reduction
        if twist == "chain":
            c[:rows, :64] = tr.mma(tr.load(a), b)  # another MMA
        if twist == "each_warp":
            with tr.each_warp(1):  # each warp
                c[:16, :64] = tr.mma(a[:16, :], b)


@tr.kernel(static={"x": [0]}, example={"x": "f32[65536]"})
def hoard(x: tr.Tensor):
    with tr.role("all", warps=32):
        half = tr.load(x[:32768])
        rest = tr.load(x[32768:65536])
        total = half.sum() + rest.sum()  # the peak
        x[:32768] = half / total
        x[32768:65536] = rest / total


def line_of(comment):
    with open(__file__) as source:
        [line] = (n for n, text in enumerate(source, 1) if text.rstrip().endswith(f"# {comment}"))
    return line


def compile_and_listen(kernel, arch, **constants):
    with tr.emulate(arch), warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        return kernel.compile(**constants), heard


@pytest.mark.parametrize(
    ("arch", "instruction"),
    [
        ("sm_90a", "wgmma m64n64k16"),
        ("sm_100a", "tcgen05.mma m128n64k16"),
        ("sm_120a", "mma.sync m16n8k16"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_best_instruction_is_named_and_is_no_warning(arch, instruction):
    with tr.emulate(arch):
        assert product.report()["remarks"] == [
            {
                "kind": "mma",
                "file": __file__,
                "line": line_of("the MMA"),
                "message": f"{instruction} adds f16 times f16 to f32",
                "warning": False,
            }
        ]


@pytest.mark.parametrize(
    ("arch", "constants", "culprit", "cause"),
    [
        ("sm_90a", {"twist": "b", "manual": True}, "the MMA", "operand b is in registers; copy"),
        ("sm_90a", {"dtype": tr.f32, "manual": True}, "the MMA", "f32 in a manual role"),
        ("sm_90a", {"warps": 2}, "the role", "multiple of 4 warps, not 2"),
        ("sm_90a", {"rows": 80}, "the accumulator", "a multiple of 64 rows"),
        ("sm_100a", {"twist": "chain", "manual": True}, "another MMA", "all the role's sums"),
        ("sm_100a", {"twist": "reduce", "warps": 8, "manual": True}, "the reduction", "along rows"),
        ("sm_90a", {"twist": "branch"}, "the branch", "only some warps"),
        ("sm_100a", {"rows": 192}, "the accumulator", "multiples of 128 and 16"),
    ],
)
def test_a_fallback_is_a_warning_at_its_cause(arch, constants, culprit, cause):
    compiled, heard = compile_and_listen(product, arch, **constants)
    assert "mma.sync" in compiled.ptx
    first = heard[0]
    assert (first.category, first.filename) == (RuntimeWarning, __file__)
    assert first.lineno == line_of(culprit)
    assert str(first.message).startswith(f"the MMA at line {line_of('the MMA')} is mma.sync")
    assert cause in str(first.message)


@pytest.mark.parametrize(
    ("constants", "culprit"),
    [({"rows": 32}, "the accumulator"), ({"twist": "each_warp"}, "each warp")],
)
@pytest.mark.filterwarnings("error")
def test_work_of_a_warps_size_is_only_a_remark(constants, culprit):
    remarks = product.report(**constants)["remarks"]
    found = [(each["line"], each["warning"]) for each in remarks if each["kind"] == "mma_fallback"]
    assert found == [(line_of(culprit), False)]


@pytest.mark.parametrize(
    ("arch", "constants", "cause", "place"),
    [
        ("sm_90a", {"twist": "b"}, "operand b is in registers", "shared memory"),
        ("sm_100a", {"twist": "a"}, "operand a is in registers", "tensor memory"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_copied_operand_is_a_remark(arch, constants, cause, place):
    with tr.emulate(arch):
        remarks = product.report(**constants)["remarks"]
    [remark] = (each for each in remarks if each["kind"] == "mma_operand")
    assert remark["line"] == line_of("the MMA")
    assert re.match(f"{cause}, .* copy it to {place};", remark["message"])


def test_a_cause_within_truchet_is_laid_at_the_users_call(tmp_path, monkeypatch):
    helper = tmp_path / "helper.py"
    helper.write_text("import truchet as tr\ndef square(x):\n    return tr.mma(x, x)\n")
    square = runpy.run_path(str(helper))["square"]

    @tr.kernel(example={"c": "f32[64,64]"})
    def caller(c: tr.Tensor):
        with tr.role("math", warps=4, manual=True):
            c[:64, :64] = square(tr.zeros((64, 64), tr.f16))  # the call

    _, [warning] = compile_and_listen(caller, "sm_90a")
    assert (warning.filename, warning.lineno) == (str(helper), 3)
    monkeypatch.setattr(_remarks, "_PACKAGE", str(tmp_path))
    _, [warning] = compile_and_listen(caller, "sm_90a")
    assert (warning.filename, warning.lineno) == (__file__, line_of("the call"))


def test_a_shipped_kernel_warns_only_of_a_spill(monkeypatch):
    monkeypatch.setattr(_remarks, "_PACKAGE", __file__)
    assert compile_and_listen(product, "sm_90a", warps=2)[1] == []
    assert len(compile_and_listen(hoard, "sm_90a")[1]) == 1


def test_a_launch_warns_too():
    with pytest.warns(RuntimeWarning, match="slower than wgmma"):
        product(np.zeros((128, 64), np.float32), warps=6)


@pytest.mark.parametrize(
    ("kernel", "constants", "text"),
    [(product, {"warps": 2}, "slower than wgmma"), (hoard, {}, "'hoard' spills")],
)
def test_the_cache_warns_again(kernel, constants, text, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path))
    stored = []
    for _ in range(2):
        _, [warning] = compile_and_listen(kernel, "sm_90a", **constants)
        assert text in str(warning.message)
        assert warning.filename == __file__
        stored += [entry.stat().st_ino for entry in tmp_path.glob("llvmcache-*")]
    assert len(stored) == 2
    assert stored[0] == stored[1], "the second compilation wrote the entry anew"


def test_a_report_lists_a_spill_where_the_most_tiles_are_live():
    [remark] = hoard.report()["remarks"]
    assert (remark["kind"], remark["file"], remark["warning"]) == ("spill", __file__, True)
    assert remark["line"] == line_of("the peak")


@pytest.mark.slow
def test_the_command_warns_and_a_bundle_keeps_the_remarks(command, tmp_path):
    (tmp_path / "a:b.py").write_text("import truchet as tr\n" + inspect.getsource(product.function))
    result = command("compile", "a:b.py", "-D", "warps=2", "--emit", "bundle", "-o", "saved")
    assert re.fullmatch(r"a:b.py:5:\d+: warning: the MMA at line 12 is mma.sync.*\n", result.stderr)
    remarks = json.loads(command("report", "./saved", "--json").stdout)["remarks"]
    assert [(each["kind"], each["file"], each["line"]) for each in remarks] == [
        ("mma_fallback", "a:b.py", 5),
        ("mma", "a:b.py", 12),
    ]
    assert ": mma: mma.sync m16n8k16" in command("report", "./saved").stdout
