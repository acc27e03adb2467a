"""Imports a peer: the host's own, the packed kit's, or the one that `make bench` installs."""

import importlib
import site
import sys
from pathlib import Path
from types import ModuleType

FOLDERS = Path(__file__).resolve().parents[2] / "site/peers", Path(sys.prefix, "peers")


def import_peer(module_name: str) -> ModuleType:
    """Raises ModuleNotFoundError if it is absent. A packed kit's site is on the path already."""
    for folder in map(str, FOLDERS):
        if folder not in sys.path:
            # This also reads .pth files, by which CuTe DSL is found.
            site.addsitedir(folder)
    return importlib.import_module(module_name)
