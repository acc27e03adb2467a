"""Python imports this as it starts, since `truchet check --` puts this folder on PYTHONPATH."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _run_hidden_sitecustomize() -> None:
    """Python runs only the first file of this name, and the user may have one too."""
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


importlib.import_module("truchet_stand_in").install()
_run_hidden_sitecustomize()
