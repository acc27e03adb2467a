"""Fills a folder with all that the kit needs on a host with this Python and no network."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_MIB = 50
CARRIED = "einops|fla-core|ml_dtypes|numpy|pytest|tqdm"
FLASH_ATTN_4 = r"apache-tvm-ffi|flash-attn-4|nvidia-cutlass-dsl[\w-]*|quack-kernels"
"""With what it needs beyond PyTorch. CuTe DSL's compiler alone is over twice the limit."""
PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
COPIES = {
    "run.py": "kit/bootstrap.py",
    "kernels": "python/truchet/kernels",
    "ops": "python/truchet/ops",
    **{name: name for name in ("examples", "kit", "pyproject.toml", "test/Inputs", "test/python")},
}


def find_pins(names: str) -> list[str]:
    pinned = "".join(path.read_text() for path in ROOT.glob("requirements*.txt"))
    return re.findall(rf"^(?:{names})==\S+", pinned, flags=re.MULTILINE)


def measure_mib(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*")) / 2**20


def fill(folder: Path, wheel: Path | None) -> None:
    for name, source in COPIES.items():
        if (ROOT / source).is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "build")
            shutil.copytree(ROOT / source, folder / name, ignore=ignored)
        else:
            shutil.copy(ROOT / source, folder / name)
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.run(describe, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
    (folder / "kit/commit.txt").write_text(commit)
    wheels = ["--wheel-dir", str(folder / "wheels"), str(wheel or ROOT), *find_pins(CARRIED)]
    subprocess.run([*PIP, "wheel", *wheels], check=True)


def add_flash_attn_4(folder: Path) -> None:
    wheels = ["--dest", str(folder / "wheels/peers"), *find_pins(FLASH_ATTN_4)]
    subprocess.run([*PIP, "download", "--no-deps", *wheels], check=True)


def main(folder: Path, with_flash_attn_4: bool, wheel: Path | None = None) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / "kit/pack.py").exists():
        sys.exit(f"error: {folder} holds something other than a kit")
    if wheel and not (wheel.is_file() and wheel.match("truchet-*.whl")):
        sys.exit(f"error: {wheel} is not a wheel of Truchet")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        fill(scratch, wheel)
        if (size := measure_mib(scratch)) >= LIMIT_MIB:
            sys.exit(f"error: the kit takes {size:.1f} MiB, but must stay under {LIMIT_MIB}")
        if with_flash_attn_4:
            add_flash_attn_4(scratch)
            size = measure_mib(scratch)
        # Only the kit's own entries are replaced, so that results stay.
        for entry in ("examples", "kernels", "kit", "ops", "site", "test", "wheels"):
            shutil.rmtree(folder / entry, ignore_errors=True)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
        folder.chmod(0o755)
    print(f"{folder} takes {size:.1f} MiB. On the GPU's host, run: python3 {folder}/run.py")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wheel", type=Path, help="carry this wheel instead of building one")
    parser.add_argument(
        "--with-flash-attn-4",
        action="store_true",
        help=f"also carry that peer, which adds about 130 MiB to the limit of {LIMIT_MIB}",
    )
    main(**vars(parser.parse_args()))
