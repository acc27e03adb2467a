"""The checks of tensors and numbers that all the ops share."""

import operator
from typing import Annotated, Any

from truchet import _arrays
from truchet._arrays import TensorInfo

Refused = Annotated[object, "refused"]
"""A peer's option that must be None or its default, which turns it off.

It has a parameter because some callers silently drop an option that the signature does not name.
"""
Distributed = Annotated[object, "distributed"]
"""An option that needs torch.distributed unless it is None, so that PyTorch has to see the call."""

Hint = Annotated[object, "hint"]
"""A peer's option that only tunes the peer's own kernels. It takes any value, and is ignored."""

_LARGEST = 2.0**127
"""A scale or a cap must fit in f32, also in base 2."""


def check_dtype(dtype: str, name: str, dtypes: tuple[str, ...]) -> None:
    if dtype not in dtypes:
        listed = " or ".join(filter(None, (", ".join(dtypes[:-1]), dtypes[-1])))
        raise TypeError(f"argument '{name}' is {dtype}, but must be {listed}")


def check_device(info: TensorInfo, name: str, beside: TensorInfo) -> None:
    if info.ordinal != beside.ordinal:
        raise ValueError(f"argument '{name}' must be on the same device as the others")


def check_tensor(
    tensor: object,
    name: str,
    dtypes: tuple[str, ...],
    shape: tuple[int | str, ...],
    beside: TensorInfo | None = None,
) -> TensorInfo:
    """Describes a tensor that must have one of these types, this shape and the device of another.

    A string in `shape` names a mode of any extent.
    """
    info = _arrays.describe(tensor, name)
    check_dtype(info.dtype, name, dtypes)
    if len(info.shape) != len(shape) or any(
        extent != wanted and not isinstance(wanted, str)
        for extent, wanted in zip(info.shape, shape, strict=True)
    ):
        listed = ", ".join(map(str, shape))
        raise ValueError(f"argument '{name}' has shape {info.shape}, but must be [{listed}]")
    if beside is not None:
        check_device(info, name, beside)
    return info


def get_number(value: Any, name: str) -> float:
    # torch.compile cannot ask a dynamic float for an attribute.
    if not isinstance(value, float) and (isinstance(value, str) or not hasattr(value, "__float__")):
        raise TypeError(f"argument '{name}' is {value!r}, but must be a number")
    if not isinstance(value, float) and _arrays.has_derivative(value):
        raise NotImplementedError(
            f"argument '{name}' requires a gradient, but is taken as a plain number; detach it"
        )
    if not abs(float(value)) < _LARGEST:
        raise ValueError(f"argument '{name}' is {value}, but must be finite, and below 2**127")
    return float(value)


def is_count(value: object, least: int = 0) -> bool:
    return hasattr(value, "__index__") and bool(value.__index__() >= least)


def get_index(value: Any, name: str, kinds: str = "an integer") -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"argument '{name}' is {value!r}, but must be {kinds}")
    return operator.index(value)


def get_integer(value: Any, name: str, least: int, most: int, why: str = "") -> int:
    """`why` explains `most`."""
    if not least <= (number := get_index(value, name)) <= most:
        raise ValueError(f"argument '{name}' is {number}, but must be from {least} to {most}{why}")
    return number
