"""Installs the package as its users do, away from the checkout.

One wheel serves all the tests. It is for the Python at WHEEL_TEST_PYTHON, or else for this one.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from truchet import _native, kernels

pytestmark = pytest.mark.slow

USE = """
import sys
import truchet
assert truchet.__file__.startswith(sys.prefix) and "numpy" not in sys.modules
import numpy as np, truchet.ops, truchet.testing
a = np.random.default_rng(0).integers(-3, 4, (136, 72)).astype(np.float16)
with truchet.emulate(sms=4):
    assert (truchet.ops.matmul(a, a.T, out_dtype="f32") == a.astype(int) @ a.T.astype(int)).all()
assert callable(truchet.tune)
print(open("/proc/self/maps").read())
"""
ON_DEBIAN_12 = platform.libc_ver() == ("glibc", "2.36")
LIST_MODULES = "import sys; print(*sys.modules)"
SYSTEM_LIBRARIES = r"(ld-linux.*|linux-vdso|libc|libm|libgcc_s|libstdc\+\+|libtruchet)\.so"


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_minor_version(python):
    return int(run(python, "-c", "import sys; print(sys.version_info.minor)"))


def make(folder, *words, **variables):
    """As a user would run it, but with the packages that are installed already."""
    dropped = "MAKEFLAGS", "PYTHONPATH"
    environment = {name: x for name, x in os.environ.items() if name not in dropped} | variables
    run("make", "-C", folder, f"VENV={sys.prefix}", *words, env=environment)


def copy_repository(root, folder):
    """With the working tree as it is now."""
    listed = run("git", "-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, folder / name)
    git = "git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]:
        run(*git, *words)


@pytest.fixture(autouse=True)
def _away(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def python(root):
    return root / os.environ.get("WHEEL_TEST_PYTHON", sys.executable)


@pytest.fixture(scope="module")
def made(root, python, tmp_path_factory):
    """A folder with what `make wheel` and `make gpu-kit` leave of a clone that is since gone."""
    folder, clone = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("clone")
    copy_repository(root, clone)
    (folder / "commit").write_text(run("git", "-C", clone, "rev-parse", "--short", "HEAD"))
    options = [f"WHEEL_PYTHONS={python}", *([] if ON_DEBIAN_12 else ["WHEEL_PLATFORM=auto"])]
    make(clone, "wheel", *options, CCACHE_STATSLOG=str(folder / "ccache.log"))
    (wheel,) = (clone / "dist").iterdir()
    make(clone, "gpu-kit", f"KIT_PYTHON={python}", f"KIT_WHEEL={wheel}")
    for name in "dist", "gpu-kit":
        shutil.move(clone / name, folder)
    shutil.rmtree(clone)
    return folder


@pytest.fixture(scope="module")
def wheel(made):
    return next((made / "dist").iterdir())


@pytest.fixture(scope="module")
def scripts(python, wheel, tmp_path_factory):
    """The bin folder of a virtual environment that holds only the wheel and NVIDIA's tools."""
    folder = tmp_path_factory.mktemp("venv")
    run(python, "-m", "venv", folder)
    run(folder / "bin/python", "-E", "-m", "pip", "install", "--no-compile", f"{wheel}[toolkit]")
    return folder / "bin"


@pytest.fixture
def alone(_away):
    """The virtual environment is not activated, and no toolkit is on PATH."""
    return os.environ | {"PATH": "/usr/bin:/bin"}


@pytest.fixture
def kit(made, tmp_path):
    return shutil.copytree(made / "gpu-kit", tmp_path / "kit")


def test_the_wheel_suits_older_systems_and_newer_pythons(wheel, python):
    """auditwheel gives the platform's tag only to a wheel that needs nothing newer."""
    _, _, python_tag, abi, system = wheel.stem.split("-")
    is_stable = get_minor_version(python) >= 12
    assert (python_tag, abi) == (("cp312", "abi3") if is_stable else ("cp311", "cp311"))
    assert system.startswith("manylinux_2_34_" if ON_DEBIAN_12 else "manylinux_")
    assert wheel.stat().st_size < 40 * 2**20
    names = zipfile.ZipFile(wheel).namelist()
    assert "truchet/py.typed" in names
    libraries = {name.removeprefix("truchet/") for name in names if ".so" in name}
    assert libraries == {
        "_native.abi3.so"
        if is_stable
        else f"_native.cpython-311-{platform.machine()}-linux-gnu.so",
        "lib/libtruchet.so",
        "lib/libtruchet-runtime.so",
        "lib/stand-in/libcuda.so.1",
        "lib/stand-in/libcudart.so.13",
    }


def test_the_wheel_reuses_the_compiler_cache(made):
    """`make` has compiled it all, bar the module on the stable ABI and a folder's name."""
    sources = (made / "ccache.log").read_text().split("# ")[1:]
    compiled = {entry.split("\n")[0] for entry in sources if "cache_hit" not in entry}
    assert len(sources) > 100
    its_own = r"cmake_pch|/truchet\.cpp|python/native/|nanobind/"
    assert [name for name in compiled if not re.search(its_own, name)] == []


def test_the_wheel_needs_neither_llvm_nor_ptxas(scripts, wheel, alone):
    alone["TRUCHET_PTXAS"] = ""
    mapped = run(scripts / "python", "-c", USE, env=alone)
    assert "libtruchet.so" in mapped
    assert not re.search("libLLVM|libMLIR", mapped)
    assert wheel.name.split("-")[1] in run(scripts / "truchet", "--version")
    assert "ran on the emulator" in run(scripts / "truchet", "run", "gemm", "--emulate", env=alone)
    assert "no findings" in run(scripts / "truchet", "check", "gemm", env=alone)

    checked = scripts / "truchet", "check", "--"
    assert "ran on Truchet emulator" in run(*checked, scripts / "truchet", "run", "gemm", env=alone)
    assert "truchet_stand_in" in run(*checked, scripts / "python", "-c", LIST_MODULES, env=alone)
    (folder,) = scripts.parent.glob("lib/*/site-packages/truchet/lib")
    for file in scripts / "truchet", folder / "libtruchet.so", folder / "stand-in/libcuda.so.1":
        for line in run("ldd", file).splitlines():
            assert re.search(SYSTEM_LIBRARIES, line)


def test_the_toolkit_extra_serves_compile_and_profile(scripts, alone):
    # Wrappers show which tools are chosen, even where a toolkit is installed too.
    (folder,) = scripts.parent.glob("lib/*/site-packages/nvidia/cu13/bin")
    tools = folder / "ptxas", folder / "nvdisasm"
    for tool in tools:
        tool.rename(tool.with_suffix(".real"))
        tool.write_text('#!/bin/sh\ntouch "$0.used"\nexec "$0.real" "$@"\n')
        tool.chmod(0o755)
    assert "HGMMA" in run(scripts / "truchet", "compile", "gemm", "--emit", "sass", env=alone)
    assert all(tool.with_suffix(".used").exists() for tool in tools)
    assert "predicted for the H100" in run(scripts / "truchet", "profile", "gemm", env=alone)


def test_the_c_api(scripts, root, alone):
    prefix = run(scripts / "truchet", "--prefix").strip()
    run("cmake", "-S", root / "examples/c", "-B", "c", f"-DTruchet_ROOT={prefix}")
    run(shutil.which("cmake"), "--build", "c", env=alone | {"TRUCHET_PTXAS": ""})
    assert run("c/gemm", "c/gemm.bundle").startswith("0 of ")


def test_the_command_finds_its_package_and_its_python(scripts, python, tmp_path, alone):
    """As after `pip install --user`, where `python3` may be another version."""
    prefix = tmp_path / "a [prefix]"
    (prefix / "bin").mkdir(parents=True)
    command = shutil.copy(scripts / "truchet", prefix / "bin")
    lost = subprocess.run([command, "--version"], capture_output=True, text=True)
    assert lost.returncode == 1
    assert f"no Python under {prefix} has the truchet package" in lost.stderr

    version = f"python3.{get_minor_version(python)}"
    package = f"lib/{version}/site-packages/truchet"
    shutil.copytree(scripts.parent / package, prefix / package, copy_function=os.link)
    (prefix / "bin/python3").symlink_to("/bin/false")
    assert "gemm" in run(command, "list", env=alone | {"PATH": str(scripts)})


def test_the_gpu_kit_needs_only_python(kit, python):
    assert sum(path.stat().st_size for path in kit.rglob("*")) < 50 * 2**20
    # Without its site-packages, this Python has nothing but what the kit carries.
    probe = kit / "run.py", "probes", "--emulate", "--only", "stmatrix"
    assert "1 ok" in run(python, "-S", *probe)
    assert (kit / "site/numpy").is_dir()
    environment = os.environ | {"PYTHONPATH": str(kit / "site"), "TRUCHET_PYTHON": str(python)}
    gemm_tests = kit / "test/python/kernels/test_gemm.py"
    assert " passed" in run(python, "-m", "pytest", f"{gemm_tests}::test_sizes", env=environment)

    source = kit / "kernels/_matmul/gemm.py"
    source.write_text(source.read_text().replace('"""c[M,N] =', '"""Edited: c[M,N] ='))
    assert "Edited" in run(kit / "site/truchet/bin/truchet", "list", env=environment)


def test_the_packed_kit_smokes_every_kernel(kit, made, tmp_path):
    """Only this Python has PyTorch, so its module joins the wheel, which may be another's."""
    (wheel,) = kit.glob("wheels/truchet-*.whl")
    module = Path(_native.__file__)
    with zipfile.ZipFile(wheel, "a") as archive:
        if f"truchet/{module.name}" not in archive.namelist():
            archive.write(module, f"truchet/{module.name}")
    tag = f"cp3{sys.version_info.minor}"
    wheel.rename(wheel.with_name(f"truchet-0-{tag}-{tag}-any.whl"))
    with open(kit / "kernels/__init__.py", "a") as file:
        file.write(f"open({str(tmp_path / 'imported')!r}, 'w').close()\n")

    run(sys.executable, kit / "run.py", "smoke", "--emulate", "--budget", "900")
    assert (tmp_path / "imported").exists()
    report = json.loads(Path("gpu-results/results.json").read_text())
    assert report["commit"] == (made / "commit").read_text().strip()
    results = {result["name"]: result for result in report["results"]}
    assert results.pop("block_scaled")["status"] == "skipped", "Hopper has no MMA with scales"
    assert {result["status"] for result in results.values()} == {"ok"}
    launched = {x.partition(":")[0] for result in results.values() for x in result["ptx"]}
    assert launched == set(kernels.__all__)
