"""The checks of the delta-net ops' arguments. Tensors go by the callers' names for them."""

import math
from collections.abc import Mapping

from truchet import _arrays
from truchet._arrays import Array, TensorInfo
from truchet.kernels._delta_net.problem import MOST_KEY_CHANNELS
from truchet.ops._arguments import check_device, check_dtype, get_number
from truchet.ops._attention_arguments import describe_heads

Infos = dict[str, TensorInfo]

_FLOATS = ("f32", "f16", "bf16")
_GATE_TYPES = (*_FLOATS, "f64")
_DTYPES = {"initial_state": _FLOATS, "cu_seqlens": ("i32", "i64")}


def get_beta_range(use_beta_sigmoid_in_kernel: bool, allow_neg_eigval: bool) -> int:
    """What the sigmoid of beta is multiplied by, or 0 for no sigmoid."""
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ValueError("argument 'allow_neg_eigval' needs use_beta_sigmoid_in_kernel=True")
    return bool(use_beta_sigmoid_in_kernel) + bool(allow_neg_eigval)


def get_v_first(state_v_first: bool, transpose_state_layout: bool | None) -> bool:
    if transpose_state_layout is None:
        return state_v_first
    if state_v_first:
        raise ValueError(
            "argument 'transpose_state_layout' is another name for 'state_v_first'; give only one"
        )
    return transpose_state_layout


def refuse(**options: object) -> None:
    """Takes the options of flash-linear-attention that must be off."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(f"argument '{name}' is not supported, so leave it out")


def check_activation(
    activate: bool, a_log: Array | None, dt_bias: Array | None, lower_bound: float | None
) -> None:
    for name, value in ("A_log", a_log), ("dt_bias", dt_bias), ("lower_bound", lower_bound):
        if value is not None and not activate:
            raise ValueError(f"argument '{name}' needs use_gate_in_kernel=True")
    if activate and a_log is None and lower_bound is None:
        raise ValueError("argument 'use_gate_in_kernel' needs 'A_log'")
    if lower_bound is not None and get_number(lower_bound, "lower_bound") > 0:
        raise ValueError(f"argument 'lower_bound' is {lower_bound}, but must be at most 0")


def check_tensors(tensors: Mapping[str, Array], *, is_per_channel: bool) -> Infos:
    """Describes them, and checks all but the shape of the state. `q` comes first."""
    infos: Infos = {}
    for name, x in tensors.items():
        if name in ("q", "k", "v"):
            infos[name] = describe_heads(x, name, 4, _FLOATS)
        else:
            infos[name] = _arrays.describe(x, name)
            check_dtype(infos[name].dtype, name, _DTYPES.get(name, _GATE_TYPES))
        check_device(infos[name], name, infos["q"])
    _check_heads(infos)
    _check_gates(infos, is_per_channel)
    if "cu_seqlens" in infos:
        _check_offsets(infos["cu_seqlens"], infos["q"])
    return infos


def check_shape(infos: Infos, name: str, modes: str, shape: tuple[int, ...]) -> None:
    """A tensor that is not given passes."""
    if name in infos and infos[name].shape != shape:
        raise ValueError(
            f"argument '{name}' has shape {infos[name].shape}, but must be [{modes}], here {shape}"
        )


def _check_size(infos: Infos, name: str, formula: str, size: int) -> None:
    """Models keep their parameters in shapes that broadcast, such as [1, 1, HV, 1]."""
    if name in infos and math.prod(infos[name].shape) != size:
        raise ValueError(
            f"argument '{name}' has shape {infos[name].shape}, but must have {formula} elements, "
            f"here {size}"
        )


def _check_heads(infos: Infos) -> None:
    batch, tokens, key_heads, key_channels = infos["q"].shape
    *_, value_heads, value_channels = infos["v"].shape
    check_shape(infos, "k", "B, T, H, K", infos["q"].shape)
    check_shape(infos, "v", "B, T, HV, V", (batch, tokens, value_heads, value_channels))
    if not 1 <= key_channels <= MOST_KEY_CHANNELS:
        raise ValueError(
            f"the head dim of 'q' is {key_channels}, but must be from 1 to {MOST_KEY_CHANNELS}"
        )
    if value_channels == 0:
        raise ValueError("the head dim of 'v' is 0, but must be at least 1")
    if value_heads and (key_heads == 0 or value_heads % key_heads):
        raise ValueError(f"the {key_heads} heads of 'q' must divide the {value_heads} of 'v'")


def _check_gates(infos: Infos, is_per_channel: bool) -> None:
    batch, tokens, key_heads, channels = infos["q"].shape
    heads, letters = infos["v"].shape[2], "HV"
    # A group of GDN2's value heads may share its decay and its erase gate.
    if "b" in infos and infos["g"].shape[2:3] == (key_heads,):
        heads, letters = key_heads, "H"
    by_head = f"B, T, {letters}", (batch, tokens, heads)
    by_channel = f"B, T, {letters}, K", (batch, tokens, heads, channels)
    check_shape(infos, "g", *(by_channel if is_per_channel else by_head))
    check_shape(infos, "gk", *by_channel)
    check_shape(infos, "b", *by_channel)
    check_shape(infos, "beta", *by_head)
    check_shape(infos, "w", "B, T, HV, V", infos["v"].shape)
    _check_size(infos, "A_log", letters, heads)
    if is_per_channel:
        _check_size(infos, "dt_bias", f"{letters} * K", heads * channels)
    else:
        _check_size(infos, "dt_bias", letters, heads)


def _check_offsets(offsets: TensorInfo, q: TensorInfo) -> None:
    """Only their shape. Whatever they hold, the kernels stay within the tensors."""
    if len(offsets.shape) != 1 or offsets.shape[0] == 0:
        raise ValueError(f"argument 'cu_seqlens' has shape {offsets.shape}, but must be [N + 1]")
    if q.shape[0] != 1:
        raise ValueError(f"with 'cu_seqlens' the batch size must be 1, but it is {q.shape[0]}")
