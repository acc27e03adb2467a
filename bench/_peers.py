"""Runs the scripts of peers/, each of which leaves its cubins in the current folder."""

import os
import sys
from pathlib import Path

import truchet

PACKAGE = Path(truchet.__file__).absolute().parent
INSTALLED = Path(sys.prefix, "peers")


def get_command(script: str, *arguments: object) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("peers") / script), *map(str, arguments)]


def get_environment(folder: str) -> dict[str, str]:
    """With every compiler's cache in `folder`."""
    if not INSTALLED.exists():
        sys.exit("error: the peers are not installed; run `make bench`")
    paths = PACKAGE.parent, INSTALLED, INSTALLED / "nvidia_cutlass_dsl/dsl_packages"
    caches = "TRITON_CACHE_DIR", "TRUCHET_CACHE_DIR", "CUTE_DSL_CACHE_DIR"
    settings = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONWARNINGS": "ignore"}
    return os.environ | settings | {name: f"{folder}/{name}" for name in caches}
