"""The host side of the GEMM."""

from typing import Any

from truchet import _arrays, _devices, kernels
from truchet._arrays import TensorInfo
from truchet.kernels._activations import Activation, find_activation
from truchet.kernels._split_k import REDUCTIONS
from truchet.ops._arguments import check_device, check_dtype, check_tensor, get_integer
from truchet.ops._matmul_plan import MAX_CLUSTER, choose

_FP8 = ("e4m3", "e5m2")
_OPERANDS = ("f16", "bf16", *_FP8)
_WIDE = ("f16", "bf16", "f32")
_MAX_SPLITS = 1024
_PITCH = 16
"""A row of this many elements is a multiple of TMA's 16 bytes for every type."""


def _describe_matrix(matrix: object, name: str) -> TensorInfo:
    info = _arrays.describe(matrix, name)
    if len(info.shape) != 2:
        raise ValueError(f"argument '{name}' has shape {info.shape}, but must be a matrix")
    check_dtype(info.dtype, name, _OPERANDS)
    return info


def _check_operands(a: TensorInfo, b: TensorInfo) -> None:
    if a.dtype != b.dtype and not (a.dtype in _FP8 and b.dtype in _FP8):
        raise TypeError(
            f"argument 'a' is {a.dtype} and 'b' is {b.dtype}, "
            "but they must have one type, or both be fp8"
        )
    if a.shape[1] != b.shape[0]:
        raise ValueError(
            f"argument 'a' has shape {a.shape} and 'b' has shape {b.shape}, "
            "but b must have a row for each column of a"
        )


def _check_out_dtype(out_dtype: object) -> str:
    dtype = _arrays.get_dtype_name(out_dtype, "out_dtype")
    check_dtype(dtype, "out_dtype", _WIDE)
    return dtype


def _check_split(split_k: Any, reduction: object) -> int | None:
    if reduction is not None and (not isinstance(reduction, str) or reduction not in REDUCTIONS):
        raise ValueError(
            f"argument 'reduction' is {reduction!r}, but must be one of {', '.join(REDUCTIONS)}"
        )
    if split_k is None:
        return None
    if reduction == "cluster":
        return get_integer(split_k, "split_k", 1, MAX_CLUSTER, ", the most CTAs in a cluster")
    return get_integer(split_k, "split_k", 1, _MAX_SPLITS)


def _make_addressable(matrix: Any, info: TensorInfo, k_mode: int) -> Any:
    """`matrix` with K as its last mode, copied if TMA or the MMA could not read it."""
    matrix = matrix if k_mode == 1 else matrix.T
    if info.suits_tma and (info.dtype not in _FP8 or info.unit_stride == k_mode):
        return matrix
    rows, depth = info.shape[1 - k_mode], info.shape[k_mode]
    # Two rows at least, or the rows could be taken for the contiguous mode.
    padded = (max(rows, 2), depth + _PITCH - depth % _PITCH)
    copy = _arrays.empty(padded, info.dtype, like=matrix)[:rows, :depth]
    kernels.repack(matrix, copy)
    return copy


def _record(
    a: Any, b: Any, bias: Any, activation: Any, out_dtype: Any, split_k: Any, reduction: Any
) -> Any:
    """Goes through the custom op, which comes back here with gradients turned off."""
    import torch

    from truchet.torch import matmul

    if out_dtype is not None:
        dtypes = dict(zip(_WIDE, (torch.float16, torch.bfloat16, torch.float32), strict=True))
        out_dtype = dtypes[_check_out_dtype(out_dtype)]
    options = {"split_k": _check_split(split_k, reduction), "reduction": reduction}
    return matmul(a, b, bias=bias, activation=activation, out_dtype=out_dtype, **options)


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    split_k: int | None = None,
    reduction: str | None = None,
    workspace: Any = None,
) -> Any:
    """Returns `activation(a @ b + bias)`, accumulated in f32, as a new row-major matrix.

    Args:
        a: `[M, K]` in f16, bf16, e4m3 or e5m2, with any strides.
        b: `[K, N]` in the same type; the two fp8 types may be mixed.
        bias: `[N]` in f16, bf16 or f32.
        activation: "relu", "silu", "gelu", "gelu_tanh", or a function from tile to tile.
        out_dtype: f16, bf16 or f32. By default the operands' type, or bf16 for fp8.
        split_k: Into how many parts to split K. By default the shape and the GPU decide.
        reduction: How the parts are added: "cluster", "serial", "unswizzled" or "stream".
        workspace: A contiguous tensor to use as scratch memory, in place of a new one.
    """
    if _arrays.needs_gradient(a, b, bias):
        with _arrays.use_workspace(workspace):
            return _record(a, b, bias, activation, out_dtype, split_k, reduction)
    a_info, b_info = _describe_matrix(a, "a"), _describe_matrix(b, "b")
    _check_operands(a_info, b_info)
    check_device(b_info, "b", a_info)
    if bias is not None:
        check_tensor(bias, "bias", _WIDE, b_info.shape[1:], a_info)
    if out_dtype is None:
        dtype = "bf16" if a_info.dtype in _FP8 else a_info.dtype
    else:
        dtype = _check_out_dtype(out_dtype)
    if split_k is not None or reduction is not None:
        split_k = _check_split(split_k, reduction)
    constants: dict[str, object] = {}
    if activation is not None:
        constants["activation"] = find_activation(activation)
    if b_info.shape[1] % (4 if dtype == "f32" else 8):
        constants["tma_store"] = False

    (m, k), n, device = a_info.shape, b_info.shape[1], a_info.device
    c = _arrays.empty((m, n), dtype, like=a)
    if m == 0 or n == 0:
        return c
    k_bytes = k if a_info.dtype in _FP8 else 2 * k
    resident = _devices.count_resident_clusters(device)
    plan = choose(m, n, k_bytes, device.arch, resident, split_k, reduction)
    a, b = _make_addressable(a, a_info, k_mode=1), _make_addressable(b, b_info, k_mode=0)
    with _arrays.use_workspace(workspace):
        if plan.reduction is None:
            kernels.gemm(a, b, c, bias, bn=plan.bn, stages=plan.stages, **constants)
        else:
            kernels.split_k(a, b, c, bias, **plan._asdict(), **constants)
    return c
