"""What `make` and the GPU kit do on a machine that lacks what they need."""

import shutil
import subprocess
import sys
import zipfile

import pytest

REAL_TOOLS = "cat", "env", "grep", "head", "make", "mktemp", "rm", "uname"
APT_GET = """
echo "$*" >> "$LOG"
case "$*" in
  indextargets*) echo "$MIRROR" ;;
  *SourceList*update*) exit "${SECURITY_STATUS-0}" ;;
esac
"""
APT_CACHE = 'case "$*" in $OFFERED) echo Package: it ;; *) exit 100 ;; esac'
APT = {"apt-get": APT_GET, "apt-cache": APT_CACHE, "dpkg-query": "exit 1"}
DEBIAN = {"MIRROR": "file:/debian/"}


@pytest.fixture
def make(root, tmp_path):
    """Runs make with only mocks and a few plain tools on PATH. Gives its result and apt's calls."""

    def make(target, mocks, **variables):
        tools, log = tmp_path / "bin", tmp_path / "log"
        tools.mkdir()
        log.touch()
        for name in REAL_TOOLS:
            (tools / name).symlink_to(shutil.which(name))
        for name, text in {"id": "echo 0", "nproc": "echo 1", **mocks}.items():
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        (tmp_path / "cmake").symlink_to(root / "cmake")
        for name in "Makefile", "apt-packages.txt":
            shutil.copy(root / name, tmp_path)
        environment = {"PATH": tools, "LOG": log, **variables}
        result = subprocess.run(
            [tools / "make", target], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return result, log.read_text()

    return make


@pytest.mark.parametrize("target", ["all", "demo", "test", "wheel", "gpu-kit"])
@pytest.mark.parametrize(
    ("mocks", "variables", "reason"),
    [
        ({}, {}, "this system has no apt"),
        ({"mlir-tblgen": "echo LLVM version 21.1.0"}, {}, "this system has no apt"),
        (APT, {}, "apt does not offer them"),
        (APT, {"OFFERED": "*clang-22"}, "apt does not offer them"),
        (APT, DEBIAN, "apt does not offer them"),
        (APT, DEBIAN | {"SECURITY_STATUS": "100"}, "apt does not offer them"),
    ],
    ids=["no apt", "MLIR 21", "Ubuntu", "only Clang", "old Debian", "no security suite"],
)
def test_make_stops_at_once_without_llvm_22(make, target, mocks, variables, reason, tmp_path):
    result, calls = make(target, mocks, **variables)
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: Truchet is built with LLVM and MLIR 22, but {reason}")
    assert all(cure in result.stderr for cure in ("make wheel", "apt.llvm.org", "MLIR_DIR"))
    assert "install" not in calls
    assert not [*tmp_path.glob(".venv*"), *tmp_path.glob("build*")]


@pytest.mark.parametrize(
    ("mocks", "variables"),
    [
        ({}, {"MLIR_DIR": "mlir"}),
        (APT, {"CMAKE_FLAGS": "-DMLIR_DIR=mlir"}),
        ({"mlir-tblgen": "echo LLVM version 22.1.0"}, {}),
        ({"mlir-tblgen-22": ""}, {}),
    ],
)
def test_make_goes_on_with_your_own_mlir(make, mocks, variables):
    result, calls = make("system-packages", mocks, **variables)
    assert result.returncode == 0
    assert "are yours to install" in result.stderr
    assert "install" not in calls


@pytest.mark.parametrize("offered", ["*", "*SourceList*"], ids=["listed", "security suite"])
def test_make_installs_what_apt_offers(make, offered):
    result, calls = make("system-packages", APT, OFFERED=offered, **DEBIAN)
    assert result.returncode == 0
    last = calls.splitlines()[-1]
    assert {"install", "clang-22", "libmlir-22-dev"} <= set(last.split())
    assert ("SourceList" in last) == (offered != "*")


def test_only_the_kit_and_the_wheels_need_a_second_python(root, tmp_path):
    def plan(target):
        words = "make", "--dry-run", "-C", root, target, f"KIT_VENV={tmp_path / 'second'}"
        return subprocess.check_output(words, env={"PATH": "/usr/bin:/bin"}, text=True)

    assert "create-python" not in plan("test")
    assert "create-python" in plan("gpu-kit")


OURS, OLDER, NEWER = (f"cp3{sys.version_info.minor + step}" for step in (0, -1, 1))


@pytest.mark.parametrize(
    ("truchet", "other", "message"),
    [
        (f"{OURS}-{OURS}", f"absent-1-{OURS}-{OURS}", None),
        (f"{OLDER}-abi3", "absent-1-py3-none", None),
        (f"{OLDER}-abi3", f"pytest-1-{OLDER}-{OLDER}", None),
        (f"{OLDER}-abi3", f"absent-1-{OLDER}-{OLDER}", "run `pip install absent` first"),
        (f"{OLDER}-{OLDER}", "absent-1-py3-none", f"kit was built for Python 3.{OLDER[3:]}, but"),
        (f"{NEWER}-abi3", "absent-1-py3-none", f"kit was built for Python 3.{NEWER[3:]}, but"),
    ],
)
def test_the_pythons_that_a_kit_runs_on(truchet, other, message, root, tmp_path):
    shutil.copy(root / "kit/bootstrap.py", tmp_path / "run.py")
    for folder in "kit", "wheels", "site/left-by-another-python":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "kit/run.py").write_text("print('started')")
    zipfile.ZipFile(tmp_path / f"wheels/{other}-any.whl", "w").close()
    with zipfile.ZipFile(tmp_path / f"wheels/truchet-1-{truchet}-any.whl", "w") as archive:
        for name in "kernels", "ops":
            archive.writestr(f"truchet/{name}/__init__.py", "")
    result = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)
    if message:
        assert result.returncode == 1
        assert message in result.stderr
    else:
        assert result.stdout == "started\n"
        assert not (tmp_path / "site/left-by-another-python").exists()
