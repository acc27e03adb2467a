"""Run-time parameters that take a tuple. Each member is an argument of its own, as `aux[0]` is.

The tuple's length selects a compilation, so it travels among the compile-time constants.
"""

import inspect
from collections.abc import Mapping
from types import UnionType
from typing import Union, get_args, get_origin


def takes_tuple(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        return annotation.partition("[")[0] == "tuple"
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = get_args(annotation) if is_union else (annotation,)
    return any((get_origin(kind) or kind) is tuple for kind in kinds)


def name_length(name: str) -> str:
    """The key of a tuple's length among the constants. No parameter can have it."""
    return f"len({name})"


def name_members(name: str, constants: Mapping[str, object]) -> list[str] | None:
    """Or None, if this parameter was given no tuple."""
    length = constants.get(name_length(name))
    return [f"{name}[{index}]" for index in range(length)] if isinstance(length, int) else None
