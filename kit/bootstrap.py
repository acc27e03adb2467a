"""The kit's one command. It unpacks the wheels beside it, once, and starts kit/run.py."""

import importlib.util
import os
import shutil
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EDITABLE = ("kernels", "ops")
STAMP = f"unpacked-for-3.{sys.version_info.minor}"
"""Another version of Python lacks other packages, and so unpacks anew."""


def unpack(wheel: Path, site: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = archive.extract(member, site)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def check_python(wheel: Path) -> None:
    package, *_, python, abi, _ = wheel.name.split("-")
    if abi == "none":
        return
    needed, ours = int(python.removeprefix("cp3")), sys.version_info.minor
    if ours == needed or (abi == "abi3" and ours > needed):
        return
    problem = f"built for Python 3.{needed}, but this is {sys.version.split()[0]}"
    if package == "truchet":
        sys.exit(f"error: the kit was {problem}")
    sys.exit(f"error: the kit's {package} was {problem}; run `pip install {package}` first")


def fill(site: Path) -> None:
    partial = site.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    for wheel in sorted((HERE / "wheels").glob("*.whl")):
        # PyTorch was installed with the host's own NumPy and the like, so those stay.
        package = wheel.name.partition("-")[0].lower()
        if package == "truchet" or not importlib.util.find_spec(package):
            check_python(wheel)
            unpack(wheel, partial)
    for wheel in (HERE / "wheels/peers").glob("*.whl"):
        unpack(wheel, partial / "peers")
    for name in EDITABLE:
        shutil.rmtree(partial / "truchet" / name)
        (partial / "truchet" / name).symlink_to(f"../../{name}")
    (partial / STAMP).touch()
    partial.rename(site)


def main() -> None:
    (wheel,) = HERE.glob("wheels/truchet-*.whl")
    check_python(wheel)
    site = HERE / "site"
    if not (site / STAMP).exists():
        shutil.rmtree(site, ignore_errors=True)
        fill(site)
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    words = [sys.executable, str(HERE / "kit/run.py"), *sys.argv[1:]]
    os.execve(sys.executable, words, os.environ | {"PYTHONPATH": paths})


if __name__ == "__main__":
    main()
