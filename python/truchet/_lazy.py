"""Puts off a package's imports until their names are asked for."""

import ast
import functools
import os
import sys
from importlib import import_module

from truchet._advice import describe_missing


def import_on_demand(package: str) -> None:
    """Serves the names that the package imports under `if TYPE_CHECKING`."""
    namespace = vars(sys.modules[package])
    folder = os.path.dirname(namespace["__file__"])

    @functools.cache
    def find_homes() -> dict[str, str]:
        tree = ast.parse(namespace["__loader__"].get_source(package))
        (block,) = (node for node in tree.body if isinstance(node, ast.If))
        imports = (node for node in block.body if isinstance(node, ast.ImportFrom))
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> object:
        # `from truchet import ops` asks here before it imports, so this answer must be quick.
        if os.path.isfile(os.path.join(folder, name, "__init__.py")):
            raise AttributeError(
                f"module '{package}' has no attribute '{name}'; import {package}.{name} first"
            )
        homes = find_homes()
        if name not in homes:
            raise AttributeError(describe_missing(package, name, namespace.get("__all__", homes)))
        namespace[name] = getattr(import_module(homes[name]), name)
        return namespace[name]

    namespace.update(__getattr__=find, __dir__=lambda: sorted({*namespace, *find_homes()}))
