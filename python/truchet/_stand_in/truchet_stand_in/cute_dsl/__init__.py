"""Makes CuTe DSL, and the libraries that are written in it, compile for the emulator.

Its settings are read while `cutlass` is imported, so this file and `runtime` do not import that.
"""

import os
from types import ModuleType

from .. import caches
from . import runtime

_CACHES = "CUTE_DSL_CACHE_DIR", "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR", "QUACK_CACHE_DIR"


def configure(native_libraries: ModuleType) -> None:
    runtime.replace(native_libraries._cutlass_ir)
    os.environ["CUTE_DSL_LINEINFO"] = "1"
    # With this, FlashAttention and quack would load a cubin in place of the embedded PTX.
    os.environ.pop("CUTE_DSL_PTXAS_PATH", None)
    # quack's keys leave out the target.
    target = os.environ["TRUCHET_STAND_IN_ARCH"]
    for variable in _CACHES:
        folder = caches.get_folder("cute-dsl") / target / variable.lower()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(folder)
