"""Configures lit. Run `lit build/test`, or `lit build/test/Command` for one folder."""

# ruff: noqa: F821
import os
import shlex
from pathlib import Path

import lit.formats

build = Path(config.build_dir)
source = Path(__file__).parent

config.name = "Truchet"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".ptx", ".test"]
config.excludes = ["Inputs", "fuzz", "python", "unit"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "test")

# truchet-opt, truchet, FileCheck, not and split-file work with or without a leading %.
tools = [build / "bin", build / "python/truchet/bin", config.llvm_tools_dir, os.environ["PATH"]]
tools.append(Path(config.python).parents[1] / "rubin/nvidia/cu13/bin")
config.environment["PATH"] = os.pathsep.join(map(str, tools))
config.environment["PYTHONPATH"] = str(build / "python")
config.environment["TRUCHET_CACHE_DIR"] = str(build / "test/cache")
config.environment["TRUCHET_VERIFY_EACH"] = "1"
config.environment["HOME"] = os.environ.get("HOME", "")
config.substitutions += [
    *((f"%{tool}", tool) for tool in ("truchet", "FileCheck", "not", "split-file")),
    ("%python", shlex.quote(config.python)),
    ("%root", shlex.quote(str(source.parent))),
    # `%exits 2 truchet ...` passes only if the command's exit status is 2.
    ("%exits", f"sh {shlex.quote(str(source / 'Inputs/exits.sh'))}"),
]
