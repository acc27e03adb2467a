"""Installs the package as its users do, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from truchet import kernels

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
LIST_MODULES = "import sys; print(*sys.modules)"
SYSTEM_LIBRARIES = r"(ld-linux.*|linux-vdso|libc|libm|libgcc_s|libstdc\+\+|libtruchet)\.so"


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def _away(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CCACHE_STATSLOG", str(tmp_path / "ccache.log"))


@pytest.fixture
def clone(root, tmp_path):
    """A repository in another folder, which holds the working tree as it is now."""
    folder = tmp_path / "clone"
    listed = run("git", "-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
    git = "git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]:
        run(*git, *words)
    return folder


@pytest.fixture
def scripts(tmp_path):
    """The bin folder of an empty virtual environment."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


def assert_reused_the_compiler_cache():
    """`make` has compiled it all, bar what holds a folder's name."""
    sources = Path("ccache.log").read_text().split("# ")[1:]
    compiled = {Path(entry.split("\n")[0]).name for entry in sources if "cache_hit" not in entry}
    assert len(sources) > 100
    assert {name for name in compiled if name.endswith(".cpp")} <= {"truchet.cpp"}


def assert_works(scripts):
    # The environment is not activated, and has no ptxas.
    alone = os.environ | {"PATH": "/usr/bin:/bin", "TRUCHET_PTXAS": ""}
    mapped = run(scripts / "python", "-c", USE, env=alone)
    assert "libtruchet.so" in mapped
    assert not re.search("libLLVM|libMLIR", mapped)
    for line in run("ldd", scripts / "truchet").splitlines():
        assert re.search(SYSTEM_LIBRARIES, line)
    assert "ran on the emulator" in run(scripts / "truchet", "run", "gemm", "--emulate", env=alone)

    checked = scripts / "truchet", "check", "--"
    assert "ran on Truchet emulator" in run(*checked, scripts / "truchet", "run", "gemm", env=alone)
    assert "truchet_stand_in" in run(*checked, scripts / "python", "-c", LIST_MODULES, env=alone)
    (folder,) = scripts.parent.glob("lib/*/site-packages/truchet/lib/stand-in")
    for line in run("ldd", folder / "libcuda.so.1").splitlines():
        assert re.search(SYSTEM_LIBRARIES, line)
    return alone


def test_the_wheel(clone, scripts, root, tmp_path):
    run(scripts / "pip", "wheel", "--no-deps", "--wheel-dir", "dist", clone)
    assert_reused_the_compiler_cache()
    (wheel,) = (tmp_path / "dist").iterdir()
    assert wheel.stat().st_size < 40 * 2**20
    assert "truchet/py.typed" in zipfile.ZipFile(wheel).namelist()
    shutil.rmtree(clone)

    run(scripts / "pip", "install", wheel)
    alone = assert_works(scripts)
    version = wheel.name.split("-")[1]
    assert version in run(scripts / "truchet", "--version")

    prefix = run(scripts / "truchet", "--prefix").strip()
    run("cmake", "-S", root / "examples/c", "-B", "c", f"-DTruchet_ROOT={prefix}")
    run(shutil.which("cmake"), "--build", "c", env=alone)
    assert run("c/gemm", "c/gemm.bundle").startswith("0 of ")


def test_a_git_url_with_nvidias_own_ptxas(clone, scripts):
    extras = tomllib.loads((clone / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    run(scripts / "pip", "install", f"git+{clone.as_uri()}", *extras["toolkit"])
    assert_reused_the_compiler_cache()
    alone = assert_works(scripts)

    # A stand-in shows which ptxas is chosen, even where a toolkit is installed too.
    del alone["TRUCHET_PTXAS"]
    (ptxas,) = scripts.parent.glob("lib/*/site-packages/nvidia/cu13/bin/ptxas")
    ptxas.rename(ptxas.with_suffix(".real"))
    ptxas.write_text('#!/bin/sh\ntouch "$0.used"\nexec "$0.real" "$@"\n')
    ptxas.chmod(0o755)
    assert "HGMMA" in run(scripts / "truchet", "compile", "gemm", "--emit", "sass", env=alone)
    assert ptxas.with_suffix(".used").exists()


def test_the_gpu_kit_needs_only_python_3_12(clone, root, tmp_path):
    python = root / ".venv-3.12/bin/python"
    assert python.exists(), "`make test` installs it"
    kit = tmp_path / "kit"
    run(python, clone / "kit/pack.py", kit)
    assert sum(path.stat().st_size for path in kit.rglob("*")) < 50 * 2**20
    shutil.rmtree(clone)

    assert "1 ok" in run(python, kit / "run.py", "probes", "--emulate", "--only", "stmatrix")
    if sys.version_info[:2] != (3, 12):
        refusal = subprocess.run([sys.executable, kit / "run.py"], capture_output=True, text=True)
        assert "built for Python 3.12" in refusal.stderr
    environment = os.environ | {"PYTHONPATH": str(kit / "site"), "TRUCHET_PYTHON": str(python)}
    gemm_tests = kit / "test/python/kernels/test_gemm.py"
    assert " passed" in run(python, "-m", "pytest", f"{gemm_tests}::test_sizes", env=environment)

    source = kit / "kernels/_matmul/gemm.py"
    source.write_text(source.read_text().replace('"""c[M,N] =', '"""Edited: c[M,N] ='))
    assert "Edited" in run(kit / "site/truchet/bin/truchet", "list", env=environment)


def test_the_packed_kit_smokes_every_kernel(clone, tmp_path):
    """Packed for this Python, which has PyTorch."""
    kit = tmp_path / "kit"
    run(sys.executable, clone / "kit/pack.py", kit)
    commit = run("git", "-C", clone, "rev-parse", "--short", "HEAD").strip()
    shutil.rmtree(clone)
    with open(kit / "kernels/__init__.py", "a") as file:
        file.write(f"open({str(tmp_path / 'imported')!r}, 'w').close()\n")

    run(sys.executable, kit / "run.py", "smoke", "--emulate", "--budget", "900")
    assert (tmp_path / "imported").exists()
    report = json.loads(Path("gpu-results/results.json").read_text())
    assert report["commit"] == commit
    results = {result["name"]: result for result in report["results"]}
    assert results.pop("block_scaled")["status"] == "skipped", "Hopper has no MMA with scales"
    assert {result["status"] for result in results.values()} == {"ok"}
    launched = {x.partition(":")[0] for result in results.values() for x in result["ptx"]}
    assert launched == set(kernels.__all__)
