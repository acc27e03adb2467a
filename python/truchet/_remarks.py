"""Passes the compiler's warnings on as Python's, at the lines of the user's that caused them."""

import os
import warnings
from collections import defaultdict
from typing import Any

from truchet._native import compiler

_PACKAGE = os.path.dirname(__file__) + os.sep

_registries: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
"""For each file, what `warnings` has already shown."""


def warn_of_remarks(bundle: compiler.Bundle) -> None:
    """Warns at the innermost line outside Truchet, since the user can change no other."""
    for kind, message, locations in bundle.warnings:
        own = [location for location in locations if not location.startswith(_PACKAGE)]
        # The caller's constants or functions may cause a spill at a line of Truchet's.
        if not own and kind != "spill":
            continue
        file, line, _ = (own or locations)[0].rsplit(":", 2)
        warnings.warn_explicit(message, RuntimeWarning, file, int(line), registry=_registries[file])
