"""The host side of the GEMM."""

import functools
from typing import Any, NamedTuple

from truchet import _arrays, _devices, kernels
from truchet._arrays import Array, ArrayT, TensorInfo
from truchet._language import dtypes
from truchet._native import runtime
from truchet.kernels._matmul.activations import Activation, find_activation
from truchet.kernels._matmul.split_k import REDUCTIONS
from truchet.ops import _views
from truchet.ops._arguments import check_device, check_dtype, check_tensor, get_integer
from truchet.ops._matmul_plan import MAX_CLUSTER, Plan, choose, count_stages

_FP8 = ("e4m3", "e5m2")
_OPERANDS = ("f16", "bf16", *_FP8)
_WIDE = ("f16", "bf16", "f32")
_MAX_SPLITS = 1024
_TMA_ROW_BITS = 16 * 8
"""TMA stores rows in whole multiples of 16 bytes."""
_PITCH = 16
"""A row of this many elements is a multiple of TMA's 16 bytes for every type."""


class _Product(NamedTuple):
    """What follows from the operands' descriptions, and so is worked out once."""

    a: TensorInfo
    b: TensorInfo
    shape: tuple[int, int]
    k_bytes: int
    dtype: str
    tma_store: bool
    copies_a: bool
    copies_b: bool


def _check_matrix(info: TensorInfo, name: str) -> None:
    if len(info.shape) != 2:
        raise ValueError(f"argument '{name}' has shape {info.shape}, but must be a matrix")
    check_dtype(info.dtype, name, _OPERANDS)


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


def check_out_dtype(out_dtype: object) -> str:
    dtype = _arrays.get_dtype_name(out_dtype, "out_dtype")
    check_dtype(dtype, "out_dtype", _WIDE)
    return dtype


def check_split(split_k: Any, reduction: object) -> int | None:
    if reduction is not None and (not isinstance(reduction, str) or reduction not in REDUCTIONS):
        raise ValueError(
            f"argument 'reduction' is {reduction!r}, but must be one of {', '.join(REDUCTIONS)}"
        )
    if split_k is None:
        return None
    if reduction == "cluster":
        return get_integer(split_k, "split_k", 1, MAX_CLUSTER, ", the most CTAs in a cluster")
    return get_integer(split_k, "split_k", 1, _MAX_SPLITS)


def _is_addressable(info: TensorInfo, k_mode: int) -> bool:
    """Whether TMA and the MMA can read it."""
    return info.suits_tma and (info.dtype not in _FP8 or info.unit_stride == k_mode)


def _repack(matrix: Any, info: TensorInfo, k_mode: int) -> Any:
    """An addressable copy of `matrix`, with K, its mode `k_mode`, as the last."""
    source = matrix if k_mode == 1 else runtime.Transposed(matrix)
    rows, depth = info.shape[1 - k_mode], info.shape[k_mode]
    # Two rows at least, or the rows could be taken for the contiguous mode.
    padded = (max(rows, 2), depth + _PITCH - depth % _PITCH)
    copy = _views.cut(_arrays.empty(padded, info.dtype, like=matrix), slice(rows), slice(depth))
    kernels.repack(source, copy)
    return copy


@functools.lru_cache(maxsize=4096)
def _describe_product(
    a_fields: tuple[object, ...], b_fields: tuple[object, ...], dtype: str | None
) -> _Product:
    a, b = TensorInfo._make(a_fields), TensorInfo._make(b_fields)
    _check_matrix(a, "a")
    _check_matrix(b, "b")
    _check_operands(a, b)
    check_device(b, "b", a)
    (m, k), n, is_fp8 = a.shape, b.shape[1], a.dtype in _FP8
    dtype = dtype or ("bf16" if is_fp8 else a.dtype)
    return _Product(
        a,
        b,
        shape=(m, n),
        k_bytes=k * dtypes.BY_NAME[a.dtype].bits // 8,
        dtype=dtype,
        tma_store=n * dtypes.BY_NAME[dtype].bits % _TMA_ROW_BITS == 0,
        copies_a=not _is_addressable(a, k_mode=1),
        copies_b=not _is_addressable(b, k_mode=0),
    )


@functools.cache
def _configure(
    plan: Plan, arch: str, operands: str, result: str, tma_store: bool
) -> dict[str, object]:
    stages = count_stages(plan, arch, operands, result, tma_store)
    constants = plan.get_constants() | {"stages": stages}
    return constants if tma_store else constants | {"tma_store": False}


def matmul(
    a: ArrayT,
    b: Array,
    *,
    bias: Array | None = None,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    split_k: int | None = None,
    reduction: str | None = None,
    workspace: Array | None = None,
) -> ArrayT:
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

    Under PyTorch it is differentiable in `a`, `b` and `bias`, with any of the named activations.
    """
    dtype = None if out_dtype is None else check_out_dtype(out_dtype)
    product = _describe_product(runtime.describe(a, "a"), runtime.describe(b, "b"), dtype)
    a_info, b_info, shape, k_bytes, dtype, tma_store, copies_a, copies_b = product
    if bias is not None:
        check_tensor(bias, "bias", _WIDE, shape[1:], a_info)
    if split_k is not None or reduction is not None:
        split_k = check_split(split_k, reduction)
    function = None if activation is None else find_activation(activation)

    c: ArrayT = _arrays.empty(shape, dtype, a)
    m, n = shape
    if m == 0 or n == 0:
        return c
    device = _devices.get_device(a_info.ordinal)
    resident = _devices.count_resident_clusters(device)
    arch = device.arch
    plan = choose(m, n, k_bytes, arch, resident, split_k, reduction)
    kernel = kernels.split_k if plan.reduction else kernels.gemm
    constants = _configure(plan, arch, a_info.dtype, dtype, tma_store)
    if function is not None:
        constants = constants | {"activation": function}
    left = _repack(a, a_info, k_mode=1) if copies_a else a
    right = _repack(b, b_info, k_mode=0) if copies_b else runtime.Transposed(b)
    # Even a `with` that does nothing is a few per cent of a call.
    if workspace is None:
        kernel(left, right, c, bias, **constants)
    else:
        with _arrays.use_workspace(workspace):
            kernel(left, right, c, bias, **constants)
    return c
