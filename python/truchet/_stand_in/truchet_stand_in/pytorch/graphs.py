"""Records an op in a CUDA graph, as a host function that runs at each replay."""

import ctypes
from collections.abc import Callable

import torch
from torch import Tensor

from .. import driver
from ..callers import find_user_line
from .memory import view_at
from .operators import Arguments, Operator, map_tensors, pair_tensors, resize_like

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_host_functions: list[object] = []
"""Keeps alive the functions that graphs point to."""


def _to_meta(tensor: Tensor) -> Tensor:
    if not tensor.is_cuda:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _bind(tensor: Tensor) -> Tensor:
    """A graph holds a device address without owning it, and a number by its value."""
    if tensor.is_cuda:
        return view_at(tensor.untyped_storage().data_ptr(), tensor.device, tensor)
    return tensor if tensor.is_pinned() else tensor.clone()


def allocate_results(operator: Operator, arguments: Arguments) -> object:
    """Finds the results' shapes without the inputs' values, which do not exist yet."""
    if operator.returns_written and not operator.outs:
        return operator.get_written_results(arguments)
    on_meta = map_tensors(_to_meta, arguments)
    if "device" in on_meta:
        on_meta["device"] = torch.device("meta")
    try:
        results = operator.op(**on_meta)
    except (NotImplementedError, RuntimeError) as error:
        raise RuntimeError(f"'{operator.op}' cannot be captured in a CUDA graph") from error
    for name in operator.outs:
        for tensor, model in pair_tensors(arguments[name], on_meta[name]):
            resize_like(tensor, model)
    if operator.returns_written:
        return operator.get_written_results(arguments)
    return map_tensors(lambda result: torch.empty_like(result, device="cuda"), results)


def record(
    run: Callable[[Arguments, object], object], arguments: Arguments, results: object
) -> None:
    """Makes the graph that the current stream captures call `run(arguments, results)`."""
    arguments, results = map_tensors(_bind, (arguments, results))
    line = find_user_line()

    def replay(_: int | None) -> None:
        try:
            run(arguments, results)
        except Exception as error:  # It cannot pass through the driver.
            driver.report("trap", f"an op of a CUDA graph fails at its replay: {error}", "", *line)

    _host_functions.append(_HostFunction(replay))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if status := driver.library.cuLaunchHostFunc(stream, _host_functions[-1], None):
        raise RuntimeError(f"cuLaunchHostFunc fails with status {status}")
