"""The quantizers as a custom op."""

from collections.abc import Callable

import torch
from torch import Tensor

from truchet import _arrays
from truchet.ops import _quantize
from truchet.ops._arguments import check_dtype
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules
from truchet.ops._torch.sharding import Modes

_DTYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def _run(**given: object) -> list[Tensor]:
    """A custom op may not return its argument, so a given global scale is left out."""
    arguments: Arguments = given
    results = list(_quantize.quantize(**arguments))
    return results if arguments["global_scale"] is None else results[:2]


def _allocate(
    x: Tensor,
    format: str,
    global_scale: Tensor | None,
    axis: int,
    blocked: bool,
    out_dtype: torch.dtype | None,
    group_size: int | None,
) -> list[Tensor]:
    dtype = _arrays.get_dtype_name(x.dtype, "x")
    chosen = _quantize.choose_format(format, dtype, blocked, out_dtype, group_size)
    transposed = _quantize.is_transposed(tuple(x.shape), axis)
    data, scales = _quantize.allocate(x, (x.mT if transposed else x).shape, chosen, blocked)
    results = list(_quantize.orient(data, scales, chosen, blocked, transposed))
    if chosen.has_global_scale and global_scale is None:
        results.append(x.new_empty((), dtype=torch.float32))
    return results


def _name_modes(
    x: Tensor, format: str, global_scale: Tensor | None, axis: int, blocked: bool, **others: object
) -> Modes:
    """The first mode is sharded if no scale spans it."""
    measures_all = format == "nvfp4" and global_scale is None
    is_rows = x.ndim == 2 and axis % 2 == 1 and format != "fp8_128x128"
    is_apart = (x.ndim > 2 or is_rows) and not (blocked or measures_all or format == "fp8_tensor")
    return Modes({"x": "b"}, ("b",) * (3 if measures_all else 2), "b" * is_apart)


_QUANTIZE = CustomOp(
    "quantize",
    "(Tensor x, str format, Tensor? global_scale=None, *, int axis=-1, bool blocked=False, "
    "ScalarType? out_dtype=None, int? group_size=None) -> Tensor[]",
    _run,
    _allocate,
    Rules(operands=(), count_multiply_adds=lambda **arguments: 0, name_modes=_name_modes),
)


def _call(arguments: Arguments) -> tuple[Tensor, ...]:
    if (dtype := arguments["out_dtype"]) is not None and not isinstance(dtype, torch.dtype):
        name = _arrays.get_dtype_name(dtype, "out_dtype")
        check_dtype(name, "out_dtype", tuple(_DTYPES))
        arguments["out_dtype"] = _DTYPES[name]
    results = tuple(_QUANTIZE.call(arguments))
    return results if arguments["global_scale"] is None else (*results, arguments["global_scale"])


CALLS: dict[str, Callable[[Arguments], object]] = {"quantize": _call}
