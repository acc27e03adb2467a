"""Checks the tensors and the options that the indexer's ops share."""

import operator
from typing import Any

from truchet import _arrays
from truchet._arrays import TensorInfo
from truchet.kernels._indexer.scores import HEAD_DIM, HEADS

_MOST = 2**30
"""Positions and ratios stay below this, so that their sums fit in i32."""


def describe_tensor(
    tensor: object, name: str, dtypes: tuple[str, ...], modes: tuple[str, ...]
) -> TensorInfo:
    """Of a tensor that must have one of these types, and modes with these names."""
    info = _arrays.describe(tensor, name)
    if info.dtype not in dtypes:
        raise TypeError(f"argument '{name}' is {info.dtype}, but must be {' or '.join(dtypes)}")
    if len(info.shape) != len(modes):
        listed = ", ".join(modes)
        raise ValueError(f"argument '{name}' has shape {info.shape}, but must be [{listed}]")
    return info


def check_tensor(
    tensor: object, name: str, dtypes: tuple[str, ...], shape: tuple[int, ...], beside: TensorInfo
) -> TensorInfo:
    """Of a tensor that must have this shape, and be on the device of the first argument."""
    info = describe_tensor(tensor, name, dtypes, tuple(map(str, shape)))
    if info.shape != shape:
        raise ValueError(f"argument '{name}' has shape {info.shape}, but must have {shape}")
    if info.ordinal != beside.ordinal:
        raise ValueError(f"argument '{name}' must be on the same device as the others")
    return info


def check_operands(
    q: object, k: object, w: object, dtypes: tuple[str, ...] = ("bf16", "e4m3")
) -> tuple[TensorInfo, TensorInfo, TensorInfo]:
    """Describes q, k and w. The first two must have one of `dtypes`."""
    q_info = describe_tensor(q, "q", dtypes, ("batch", "queries", "heads", "head dim"))
    batches, _, heads, head_dim = q_info.shape
    if heads not in HEADS:
        raise ValueError(f"argument 'q' has {heads} heads, but must have 32 or 64")
    if head_dim != HEAD_DIM:
        raise ValueError(f"the head dim is {head_dim}, but must be {HEAD_DIM}")
    keys = describe_tensor(k, "k", dtypes, ("batch", "keys", "head dim")).shape[1]
    k_info = check_tensor(k, "k", (q_info.dtype,), (batches, keys, head_dim), q_info)
    return q_info, k_info, check_tensor(w, "w", ("f32", "bf16"), q_info.shape[:3], q_info)


def get_integer(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"argument '{name}' is {value!r}, but must be an integer")
    if not least <= operator.index(value) < _MOST:
        raise ValueError(f"argument '{name}' is {value}, but must be from {least} to {_MOST - 1}")
    return operator.index(value)


def get_rule(ratio: Any, offset: Any) -> tuple[int, int]:
    return get_integer(ratio, "ratio", 1), get_integer(offset, "offset", -_MOST)


def check_ranges(
    q: TensorInfo, starts: object, ends: object, ratio: Any, offset: Any
) -> tuple[int, int]:
    """Returns the ratio and the offset. Whatever the tensors hold, the kernels stay in bounds."""
    for name, x in ("starts", starts), ("ends", ends):
        if x is not None:
            check_tensor(x, name, ("i32",), q.shape[:2], q)
    rule = get_rule(ratio, offset)
    if ends is not None and rule != (1, 0):
        raise ValueError("argument 'ends' takes the place of 'ratio' and 'offset'")
    return rule


def check_scales(q: TensorInfo, k: TensorInfo, q_scale: object, k_scale: object) -> None:
    for name, x, info in ("q_scale", q_scale, q), ("k_scale", k_scale, k):
        if x is not None:
            check_tensor(x, name, ("f32",), info.shape[:-1], q)
