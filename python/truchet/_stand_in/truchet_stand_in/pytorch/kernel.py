"""The kernel that stands for each of ATen's CUDA kernels."""

import functools

import torch
from torch import Tensor

from .. import driver
from ..callers import find_user_line
from . import graphs, precision
from .definedness import find_undefined, mark_written
from .generators import draw_generator
from .memory import CPU, view_values
from .operators import Arguments, Operator, list_tensors, map_tensors, pair_tensors, resize_like
from .substitutes import SUBSTITUTES


class CpuKernel:
    def __init__(self, overload: str) -> None:
        self._overload = overload

    @functools.cached_property
    def _operator(self) -> Operator:
        """Made at the first call, since a program uses few of the ops."""
        if self._overload not in SUBSTITUTES and not _has_cpu_kernel(self._overload):
            message = f"PyTorch's op '{self._overload}' has no CPU kernel, so it cannot be emulated"
            cure = "compute this with other ops, or on the CPU"
            driver.report_not_judged(message, cure, *find_user_line())
            raise NotImplementedError(message)
        return Operator(self._overload)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        operator = self._operator
        arguments = dict(zip(operator.parameters, args, strict=False)) | kwargs
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowAutograd():
            _check_devices(operator, arguments)
            _wrap_numbers(operator, arguments)
            if not torch._C._cuda_isCurrentStreamCapturing():
                return _run(operator, arguments)
            results = graphs.allocate_results(operator, arguments)
            graphs.record(functools.partial(_replay, operator), arguments, results)
            return results


def _has_cpu_kernel(overload: str) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{overload}", "CPU")


def _check_devices(operator: Operator, arguments: Arguments) -> None:
    """Refuses a mixture of devices as a GPU would. Some other ops take indices from the CPU."""
    is_strict = operator.family in precision.PRODUCTS or operator.family == "cat"
    if (is_strict or torch.Tag.pointwise in operator.op.tags) and any(
        tensor.is_cpu and tensor.dim() and tensor.numel() for tensor in list_tensors(arguments)
    ):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            "cuda:0 and cpu!"
        )


def _wrap_numbers(operator: Operator, arguments: Arguments) -> None:
    """The dispatcher gives Python the 3 of `x % 3` as a number, which few ops take back."""
    for name in operator.tensors:
        number = arguments.get(name)
        if isinstance(number, int | float | complex) and not _takes_numbers(operator):
            dtype = torch.result_type(next(list_tensors(arguments)), number)
            arguments[name] = torch.scalar_tensor(number, dtype=dtype, device=CPU)


def _takes_numbers(operator: Operator) -> bool:
    return torch._C._should_allow_numbers_as_tensors(operator.overload.partition(".")[0])


def _move_to_host(operator: Operator, arguments: Arguments) -> Arguments:
    on_host = map_tensors(view_values, arguments)
    for name in operator.outs:  # The kernel may resize these, which a view would not allow.
        on_host[name] = map_tensors(Tensor.clone, on_host[name])
    if "device" in operator.parameters:
        on_host["device"] = CPU
    if "generator" in operator.parameters:
        on_host["generator"] = draw_generator(arguments.get("generator"))
    return on_host


def _store(tensor: Tensor, values: Tensor, undefined: Tensor | None) -> Tensor:
    view_values(tensor).copy_(values)
    mark_written(tensor, undefined)
    return tensor


def _run(operator: Operator, arguments: Arguments, destinations: object = None) -> object:
    """Puts new results in `destinations`, or else in new tensors."""
    on_host = _move_to_host(operator, arguments)
    substitute = SUBSTITUTES.get(operator.overload)
    results = substitute(**on_host) if substitute else precision.call(operator, on_host)
    undefined = find_undefined(operator, arguments, on_host)
    for name in operator.written:
        for tensor, values in pair_tensors(arguments.get(name), on_host.get(name)):
            if name in operator.outs:
                resize_like(tensor, values)
                _store(tensor, values, undefined)
            else:
                mark_written(tensor, undefined)
    if operator.returns_written:
        return operator.get_written_results(arguments)
    if destinations is None:
        destinations = map_tensors(lambda x: torch.empty_like(x, device="cuda"), results)
    for tensor, values in pair_tensors(destinations, results):
        _store(tensor, values, undefined)
    return destinations


def _replay(operator: Operator, arguments: Arguments, destinations: object) -> None:
    with torch._C.DisableTorchFunction(), torch.inference_mode():
        _run(operator, arguments, destinations)
