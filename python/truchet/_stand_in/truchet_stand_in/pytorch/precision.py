"""Computes in f32 and rounds once, as CUDA's kernels do for f16 and bf16.

The CPU's elementwise kernels do so by themselves. Some of those that accumulate do not, or are
slow, and a test would then blame the kernel that it compares with them.
"""

import torch
from torch import Tensor

from .operators import Arguments, Operator, list_tensors, map_tensors, pair_tensors, resize_like

PRODUCTS = {"_addmm_activation", "addbmm", "addmm", "addmv", "baddbmm", "bmm", "dot", "mm"}
_ACCUMULATING = PRODUCTS | {
    "_cdist_forward",
    "_log_softmax",
    "_logcumsumexp",
    "_softmax",
    "avg_pool3d",
    "avg_pool3d_backward",
    "convolution",
    "convolution_backward",
    "cumprod",
    "cumsum",
    "embedding_dense_backward",
    "linalg_vector_norm",
    "mean",
    "mse_loss",
    "native_group_norm",
    "native_group_norm_backward",
    "native_layer_norm",
    "nll_loss_forward",
    "norm",
    "prod",
    "std",
    "std_mean",
    "sum",
    "trace",
    "var",
    "var_mean",
}
_TAKING_F32_TOO = {
    "_log_softmax_backward_data",
    "_softmax_backward_data",
    "native_layer_norm_backward",
}
_NARROW = torch.float16, torch.bfloat16
_DTYPE_PARAMETERS = "dtype", "input_dtype"


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _NARROW else tensor


def _find_result_dtype(operator: Operator, arguments: Arguments) -> torch.dtype | None:
    """None if the CPU's kernel is to take the arguments as they are, or to refuse them."""
    if operator.family not in _ACCUMULATING and operator.family not in _TAKING_F32_TOO:
        return None
    inputs = [value for name, value in arguments.items() if name not in operator.outs]
    dtypes = [tensor.dtype for tensor in list_tensors(inputs) if tensor.is_floating_point()]
    narrow = [dtype for dtype in dtypes if dtype in _NARROW]
    if len(set(dtypes)) > 1 and operator.family not in _TAKING_F32_TOO:
        return None
    for name in _DTYPE_PARAMETERS:
        if isinstance(chosen := arguments.get(name), torch.dtype):
            return chosen if chosen in _NARROW else None
    if not narrow:
        return None
    return torch.float32 if arguments.get("half_to_float") else narrow[0]


def call(operator: Operator, arguments: Arguments) -> object:
    """Runs the op's CPU kernel."""
    dtype = _find_result_dtype(operator, arguments)
    if dtype is None:
        return operator.op(**arguments)
    wide = map_tensors(_widen, arguments)
    wide |= {name: torch.float32 for name in _DTYPE_PARAMETERS if wide.get(name)}
    if "half_to_float" in wide:
        wide["half_to_float"] = False
    results = operator.op(**wide)
    for name in operator.written:
        for tensor, computed in pair_tensors(arguments[name], wide[name]):
            resize_like(tensor, computed)
            tensor.copy_(computed)
    if operator.family == "native_layer_norm":
        output, *statistics = results
        return output.to(dtype), *statistics
    return map_tensors(lambda x: x.to(dtype) if x.dtype == torch.float32 else x, results)
