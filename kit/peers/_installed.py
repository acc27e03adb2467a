"""Imports a peer: the host's own, the packed kit's, or the one that `make bench` installs."""

import importlib
import site
import sys
from pathlib import Path
from types import ModuleType

INSTALLED = str(Path(sys.prefix, "peers"))


def import_peer(module_name: str) -> ModuleType:
    """Raises ImportError if it is absent. The packed kit's site is on the path from the start."""
    if INSTALLED not in sys.path:
        # This also reads .pth files, by which CuTe DSL is found.
        site.addsitedir(INSTALLED)
    return importlib.import_module(module_name)
