"""Binding a call's arguments, choosing a compilation, and the cache behind it."""

import gc
import linecache
import os
import runpy
import shutil
import sysconfig
import weakref
from typing import Annotated

import numpy as np
import pytest
import truchet as tr


@pytest.fixture
def axpy(root):
    """A kernel that has compiled nothing yet."""
    return runpy.run_path(str(root / "test/Inputs/axpy.py"))["axpy"]


def make(size=300, dtype=np.float32):
    return np.arange(size, dtype=dtype), np.zeros(size, dtype)


def make_fill(annotation, traces):
    def fill(y, value: annotation, *, constant=None):
        traces.append((y.shape[-1] if isinstance(y.shape[-1], int) else None, constant))
        with tr.role("all", warps=1):
            tr.copy(tr.full((32,), value, y.dtype), y.tiled(32)[0])

    return fill


def test_arguments_go_by_position_by_name_or_by_default(axpy):
    x, y = make()
    with tr.emulate(strict=True):
        axpy(x, y)
        np.testing.assert_array_equal(y, 2 * x)
        axpy(z=x, y=y, x=x, block=256)
        np.testing.assert_array_equal(y, 3 * x)
        axpy(x, y, 0.5, then=lambda value: -value)
        np.testing.assert_array_equal(y, -x / 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k, x, y: k(x), TypeError, "'axpy' needs a value for 'y'"),
        (lambda k, x, y: k(x, y, 1, x, 2), TypeError, "takes 4 run-time arguments"),
        (lambda k, x, y: k(x, y, x=x), TypeError, "two values for 'x'"),
        (lambda k, x, y: k(x, y, blok=1), TypeError, "no parameter 'blok'; did you mean 'block'"),
        (lambda k, x, y: k(x, y, block=[1]), TypeError, "'block' must be hashable"),
        (lambda k, x, y: k(x, y, 2**31), ValueError, "'alpha' is 2147483648, but must fit in i32"),
        (lambda k, x, y: k(x, y[:4]), ValueError, r"axpy.py:9:\d+: error: x and y must be equally"),
        (lambda k, x, y: k(x, y, block=0), tr.CompileError, r"axpy.py:10:\d+: error: "),
    ],
)
def test_a_bad_call_says_what_to_change(axpy, call, error, message):
    x, y = make()
    axpy(x, y.copy())
    with pytest.raises(error, match=message):
        call(axpy, x, y)
    assert not y.any()


@pytest.mark.parametrize(
    "annotation",
    [tr.i64, "tr.i64", Annotated[tr.Scalar, tr.i64], "Annotated[tr.Scalar | None, tr.i64]"],
)
def test_an_annotation_gives_a_scalar_its_type(annotation):
    y = np.zeros(32, np.int64)
    fill = tr.kernel(make_fill(annotation, []))
    fill(y, -(2**40))
    assert (y == -(2**40)).all()
    with pytest.raises(TypeError, match="'value' is a float, but must be an integer"):
        fill(y, 1.5)


def test_only_a_static_extent_recompiles():
    traces = []
    dynamic = tr.kernel(make_fill(float, traces))
    static = tr.kernel(static={"y": [-1]})(make_fill(float, traces))
    for fill in dynamic, static:
        for size in 32, 1, 7, 32:
            y = np.zeros(size, np.float32)
            fill(y, size)
            assert (y == size).all()
    dynamic(np.zeros(0, np.float32), 0)
    assert [extent for extent, _ in traces] == [None, 32, 1, 7]


def test_constants_that_are_equal_but_unlike_compile_apart():
    traces = []
    fill = tr.kernel(make_fill(float, traces))
    constants = [1, 1.0, True, 0.0, -0.0, (1, 2), (1.0, 2)]
    for constant in constants * 2:
        fill(np.zeros(32, np.float32), 0, constant=constant)
    assert [repr(constant) for _, constant in traces] == list(map(repr, constants))


def test_a_kernel_refuses_a_device_that_it_does_not_list():
    fill = tr.kernel(targets=("sm_100a",))(make_fill(float, []))
    with pytest.raises(ValueError, match="written for sm_100a, but the device is sm_90a"):
        fill(np.zeros(32, np.float32), 0)


def test_a_misspelt_option_is_refused_at_the_definition():
    with pytest.raises(tr.CompileError, match=r"test_calling.py:\d+:1: error: static= .*'yy'"):
        tr.kernel(static={"yy": [0]})(make_fill(float, []))


def test_a_kernel_that_has_run_can_be_collected():
    fill = tr.kernel(make_fill(float, []))
    fill(np.zeros(32, np.float32), 0)
    alive = weakref.ref(fill)
    del fill
    gc.collect()
    assert alive() is None


@pytest.mark.slow
def test_compile_takes_specs_and_examples(axpy):
    compiled = axpy.compile(x="f16[8]", block=256)
    assert ".target sm_90a" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert "STG" in compiled.sass
    x, y = make(dtype=np.float16)[0], make()[1]
    compiled(x, y, 3)
    np.testing.assert_array_equal(y, 3 * x)


def test_a_report_counts_at_the_authors_lines(axpy):
    report = axpy.report("f32[256]", "f32[256]")
    assert report["ptxas"]["entries"][0]["spill_store_bytes"] == 0
    (launch,) = report["launches"]
    traffic = {line["line"]: line["global_bytes"] for line in launch["lines"]}
    assert (traffic[12], traffic[15]) == (1024, 1024)


def test_the_cache_is_keyed_by_the_code(axpy, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path))

    def count_after(*arguments, **keywords):
        axpy.compile(*arguments, **keywords)
        return len({(p.name, p.stat().st_ino) for p in tmp_path.glob("llvmcache-*")})

    def add(offset):
        return lambda value: value + offset

    assert count_after() == 1
    assert count_after("f32[7]", "f32[7]", 5.0) == 1
    assert count_after(block=256) == 2
    assert count_after(then=add(1)) == 3
    assert count_after(then=add(1)) == 3
    assert count_after(then=add(2)) == 4
    monkeypatch.setenv("TRUCHET_PTXAS", "")
    assert count_after() == 5


def test_the_cache_spares_ptxas_and_survives_damage(axpy, tmp_path, monkeypatch):
    log, ptxas = tmp_path / "log", tmp_path / "ptxas"
    ptxas.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {find_ptxas()} "$@"\n')
    ptxas.chmod(0o755)
    monkeypatch.setenv("TRUCHET_PTXAS", str(ptxas))
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path))
    cubin = axpy.compile().cubin
    assert axpy.compile().cubin == cubin
    assert log.read_text().count("sm_90a") == 1
    (entry,) = tmp_path.glob("llvmcache-*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert axpy.compile().cubin == cubin
    assert log.read_text().count("sm_90a") == 2


def find_ptxas():
    wheel = sysconfig.get_path("purelib") + "/nvidia/cu13/bin"
    return shutil.which("ptxas", path=f"{os.environ['PATH']}:{wheel}:/usr/local/cuda/bin")


def test_a_kernel_compiles_with_no_room_on_any_disk(axpy, monkeypatch):
    monkeypatch.setenv("TRUCHET_CACHE_DIR", "/dev/full/cache")
    monkeypatch.setenv("TMPDIR", "/dev/full")
    x, y = make()
    axpy.compile()(x, y, 3)
    np.testing.assert_array_equal(y, 3 * x)


def test_a_kernel_may_be_defined_in_a_notebook_cell(root, monkeypatch):
    source, name = (root / "test/Inputs/axpy.py").read_text(), "<ipython-input-3-5f2a>"
    # As IPython runs a cell.
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    scope = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), scope)
    x, y = make()
    scope["axpy"](x, y)
    np.testing.assert_array_equal(y, 2 * x)
