"""What nvcc makes of ordinary CUDA C++ runs, gives the right results, and raises no alarm."""

import math
import re
import subprocess

import numpy as np
import nvcc
import pytest

MODES = {"optimized": ["-O3", "-lineinfo"], "debug": ["-G"]}
each_mode = pytest.mark.parametrize("mode", MODES)


def list_cases(source):
    return re.findall(r"^CASE\((\w+)", (nvcc.INPUTS / source).read_text(), re.MULTILINE)


def name_kernel(source, mode, entry):
    return f"{nvcc.build_ptx(source, *MODES[mode])}:{entry}"


@pytest.fixture(scope="module")
def host_results():
    program = nvcc.build(
        "language.cu",
        ".host",
        "-arch=sm_90a",
        "-x=c++",
        "-cudart=none",
        "-include=cuda_runtime.h",
        "-D__noinline__=",
    )
    lines = subprocess.check_output([program], text=True).splitlines()
    return [line.split() for line in lines]


@pytest.mark.slow
@each_mode
@pytest.mark.parametrize("case", list_cases("language.cu"))
def test_cpp_computes_what_it_does_on_the_host(command, tmp_path, host_results, mode, case):
    expected = [int(value) for name, value in host_results if name == case]
    kernel, count = name_kernel("language.cu", mode, case), len(expected)
    command(
        "check",
        kernel,
        "--strict",
        f"--block={count}",
        f"--arg=out=u64[{count}]",
        "--save=out=out.npy",
    )
    assert np.load(tmp_path / "out.npy").tolist() == expected


@each_mode
@pytest.mark.parametrize(
    ("source", "case"),
    [("intrinsics.cu", case) for case in list_cases("intrinsics.cu")]
    + [
        pytest.param("libraries.cu", case, marks=pytest.mark.slow)
        for case in list_cases("libraries.cu")
    ],
)
def test_kernel_passes_its_own_assertions(command, tmp_path, mode, source, case):
    launch = ["--grid=4", "--block=96", "--smem=1024"]
    arguments = ["--arg=data=i32[4096]=0", "--arg=finished=i32[1]=0", "--save=finished=n.npy"]
    command("check", name_kernel(source, mode, case), "--strict", *launch, *arguments)
    assert np.load(tmp_path / "n.npy")[0] == 4 * 96


def evaluate(x):
    """The rows of math.cu, in double precision."""
    unit = (x / (abs(x) + 1)).astype(float)
    shifted = (unit.astype(x.dtype) + 2).astype(float)
    x = x.astype(float)
    size = abs(x)
    erf, erfc, gamma = map(np.vectorize, (math.erf, math.erfc, math.gamma))
    return [
        *(np.sin(x), np.cos(x), np.tan(x), np.arcsin(unit), np.arctan2(x, 3), np.exp(unit)),
        *(np.expm1(unit), np.log(size), np.log1p(size), np.log10(size), size**0.375, size**0.5),
        *(size**-0.5, np.cbrt(x), np.hypot(x, 2), np.tanh(x), np.sinh(unit), np.arcsinh(x)),
        *(erf(x), erfc(unit), gamma(shifted), np.fmod(x, 3), np.round(x), np.frexp(x)[0]),
        *(x / 128, 1 / x),
    ]


@each_mode
@pytest.mark.parametrize(("entry", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_math_library_keeps_its_accuracy(command, tmp_path, mode, entry, dtype):
    x = (np.geomspace(1e-6, 1e15, 64) * np.resize([1, -1], 64)).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    expected = evaluate(x)
    arguments = ["--arg=x=x.npy", f"--arg=y={entry}[{len(expected)},64]", "--save=y=y.npy"]
    command("check", name_kernel("math.cu", mode, entry), "--strict", "--block=64", *arguments)
    # CUDA documents errors of up to 10 units in the last place for these functions.
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, 10 * np.finfo(dtype).eps)


@each_mode
def test_printf(command, mode):
    result = command("check", name_kernel("messages.cu", mode, "print"), "--block=2", "--arg=n=3")
    assert "-3  0.75 text 10000000000 d% 3  |\n" in result.stdout


@each_mode
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("failAssertion", "assertion failed: threadIdx.x < n"),
        ("overflowStack", "stack"),
        ("useAfterFree", "freed"),
        ("overrunHeap", "out of bounds"),
        ("freeTwice", "freed"),
        ("faultInHeader", "out of bounds"),
    ],
)
def test_fault_is_reported_at_its_line(command, mode, entry, message):
    kernel = name_kernel("messages.cu", mode, entry)
    result = command("check", kernel, "--block=4", "--arg=n=3", status=1)
    line = nvcc.find_line("messages.cu", entry)
    assert re.search(rf"messages\.cu:{line}:\d+: error: .*{message}", result.stderr), result.stderr
