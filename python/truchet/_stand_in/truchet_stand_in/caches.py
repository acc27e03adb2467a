"""Where other compilers keep their caches while they run under the emulator.

Their own caches must stay as they are: an entry made here holds PTX where a GPU expects a cubin.
"""

import functools
import os
from pathlib import Path

from . import driver


@functools.cache
def get_folder(compiler: str) -> Path:
    """A folder in Truchet's cache, or one for this run alone if that is off or read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("TRUCHET_CACHE_DIR", os.path.join(home, "truchet"))
    if root and os.environ.get("TRUCHET_CACHE_MIB") != "0":
        folder = Path(root, "stand-in", compiler).absolute()
        if _make_writable(folder):
            return folder
    folder = driver.FOLDER / compiler
    folder.mkdir(exist_ok=True)
    return folder


def _make_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)
