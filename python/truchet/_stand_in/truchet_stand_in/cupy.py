"""CuPy cannot run on the emulator, but importing it would make a folder in the user's cache."""

import os
from types import ModuleType

from . import driver


def configure(_: ModuleType) -> None:
    os.environ["CUPY_CACHE_DIR"] = str(driver.FOLDER / "cupy")
