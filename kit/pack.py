"""Fills a folder with all that the kit needs on a host without a network. Needs Python 3.12."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_MIB = 50
CARRIED = "einops|fla-core|ml_dtypes|numpy|pytest|tqdm"
COPIES = {
    "run.py": "kit/bootstrap.py",
    "kernels": "python/truchet/kernels",
    "ops": "python/truchet/ops",
    **{name: name for name in ("examples", "kit", "pyproject.toml", "test/Inputs", "test/python")},
}


def fill(folder):
    for name, source in COPIES.items():
        if (ROOT / source).is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "build")
            shutil.copytree(ROOT / source, folder / name, ignore=ignored)
        else:
            shutil.copy(ROOT / source, folder / name)
    pinned = "".join(path.read_text() for path in ROOT.glob("requirements*.txt"))
    carried = re.findall(rf"^(?:{CARRIED})==\S+", pinned, flags=re.MULTILINE)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--wheel-dir", folder / "wheels", ROOT, *carried], check=True)


def main(folder):
    if folder.exists() and any(folder.iterdir()) and not (folder / "kit/pack.py").exists():
        sys.exit(f"error: {folder} holds something other than a kit")
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch))
        size = sum(path.stat().st_size for path in Path(scratch).rglob("*")) / 2**20
        if size >= LIMIT_MIB:
            sys.exit(f"error: the kit takes {size:.1f} MiB, but must stay under {LIMIT_MIB}")
        # Only the kit's own entries are replaced, so that results stay.
        for name in ("examples", "kernels", "kit", "ops", "site", "test", "wheels"):
            shutil.rmtree(folder / name, ignore_errors=True)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
        folder.chmod(0o755)
    print(f"{folder} takes {size:.1f} MiB. On the GPU's host, run: python3 {folder}/run.py")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
