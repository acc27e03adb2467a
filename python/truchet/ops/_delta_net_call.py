"""What the eight delta-net ops share: a call's checks, its results and its launch."""

from dataclasses import dataclass
from typing import Any

from truchet import _arrays, kernels
from truchet._arrays import TensorInfo
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import check_device, check_dtype, get_number
from truchet.ops._attention_arguments import describe_heads

_HEAD_DIMS = (64, 128)
_FLOATS = ("f32", "f16", "bf16")


@dataclass
class Call:
    """The tensors are under the caller's names for them, and the options under the kernels'."""

    q: Any
    k: Any
    v: Any
    scale: Any
    initial_state: Any
    output_final_state: bool
    normalize: bool
    cu_seqlens: Any
    gates: dict[str, Any]
    """Those of g, gk, beta, b and w that the model needs."""
    is_per_channel: bool = False
    state_v_first: bool = False
    activate: bool = False
    a_log: Any = None
    dt_bias: Any = None
    lower_bound: Any = None
    beta_range: int = 0

    def prefill(self) -> tuple[Any, Any]:
        infos = self._check()
        # Without tokens there are only states to copy, and nothing for TMA to describe.
        if 0 in infos["v"].shape:
            return self._decode(infos)
        tensors = {
            name: make_addressable(x, infos[name]) if len(infos[name].shape) == 4 else x
            for name, x in self._get_operands().items()
        }
        is_few = 2 * self._count_states(infos) <= infos["q"].device.sm_count
        return self._launch(kernels.delta_net, tensors, infos, 64 if is_few else 128)

    def decode(self) -> tuple[Any, Any]:
        return self._decode(self._check())

    def _decode(self, infos: dict[str, TensorInfo]) -> tuple[Any, Any]:
        is_few = self._count_states(infos) * infos["v"].shape[3] // 32 < infos["q"].device.sm_count
        columns = 16 if is_few else 32
        return self._launch(kernels.delta_net_decode, self._get_operands(), infos, columns)

    def _get_operands(self) -> dict[str, Any]:
        return {"q": self.q, "k": self.k, "v": self.v} | self.gates

    def _get_state_shape(self, infos: dict[str, TensorInfo]) -> tuple[int, ...]:
        (count, _, heads, width), d = infos["v"].shape, infos["q"].shape[3]
        if self.cu_seqlens is not None:
            count = infos["cu_seqlens"].shape[0] - 1
        return (count, heads, width, d) if self.state_v_first else (count, heads, d, width)

    def _count_states(self, infos: dict[str, TensorInfo]) -> int:
        count, heads, *_ = self._get_state_shape(infos)
        return count * heads

    def _launch(
        self, kernel: Any, tensors: dict[str, Any], infos: dict[str, TensorInfo], columns: int
    ) -> tuple[Any, Any]:
        d, bound = infos["q"].shape[3], self.lower_bound
        scale = d**-0.5 if self.scale is None else get_number(self.scale, "scale")
        o = _arrays.empty(infos["v"].shape, infos["v"].dtype, like=self.q)
        shape = self._get_state_shape(infos)
        final = _arrays.empty(shape, "f32", like=self.q) if self.output_final_state else None
        if 0 in shape:
            return o, final
        states = [self.initial_state, final]
        if self.state_v_first:
            states = [x if x is None else _views.transpose(x) for x in states]
        kernel(
            *(tensors[name] for name in "qkv"),
            o,
            scale,
            tensors.get("g", tensors.get("gk")),
            tensors.get("b", tensors.get("beta")),
            tensors.get("w"),
            *states,
            self.cu_seqlens,
            self.a_log,
            self.dt_bias,
            normalize=bool(self.normalize),
            activate=bool(self.activate),
            lower_bound=None if bound is None else float(bound),
            beta_range=self.beta_range,
            columns=min(columns, infos["v"].shape[3]),
        )
        return o, final

    def _check(self) -> dict[str, TensorInfo]:
        self._check_activation()
        optional = {
            "initial_state": self.initial_state,
            "cu_seqlens": self.cu_seqlens,
            "A_log": self.a_log,
            "dt_bias": self.dt_bias,
        }
        tensors = self._get_operands() | {n: x for n, x in optional.items() if x is not None}
        infos = {}
        for name, x in tensors.items():
            is_main = name in ("q", "k", "v")
            infos[name] = describe_heads(x, name, 4) if is_main else _arrays.describe(x, name)
            check_device(infos[name], name, infos["q"])
        _check_types(infos)
        _check_heads(infos)
        self._check_gates(infos)
        if self.cu_seqlens is not None:
            _check_offsets(infos["cu_seqlens"], infos["q"])
        modes = "N, HV, V, K" if self.state_v_first else "N, HV, K, V"
        _check_shape(infos, "initial_state", modes, self._get_state_shape(infos))
        return infos

    def _check_activation(self) -> None:
        parts = {"A_log": self.a_log, "dt_bias": self.dt_bias, "lower_bound": self.lower_bound}
        for name, value in parts.items():
            if value is not None and not self.activate:
                raise ValueError(f"argument '{name}' needs use_gate_in_kernel=True")
        if self.activate and self.a_log is None and self.lower_bound is None:
            raise ValueError("argument 'use_gate_in_kernel' needs 'A_log'")
        if self.lower_bound is not None and get_number(self.lower_bound, "lower_bound") > 0:
            raise ValueError(f"argument 'lower_bound' is {self.lower_bound}, but must be at most 0")

    def _check_gates(self, infos: dict[str, TensorInfo]) -> None:
        (*tokens, key_heads, d), heads = infos["q"].shape, infos["v"].shape[2]
        letters = "HV"
        # A group of GDN2's value heads may share its decay and its erase gate.
        if "b" in infos and infos["g"].shape[2:3] == (key_heads,):
            heads, letters = key_heads, "H"
        by_head = f"B, T, {letters}", (*tokens, heads)
        by_channel = f"B, T, {letters}, K", (*tokens, heads, d)
        _check_shape(infos, "g", *(by_channel if self.is_per_channel else by_head))
        _check_shape(infos, "gk", *by_channel)
        _check_shape(infos, "b", *by_channel)
        _check_shape(infos, "beta", *by_head)
        _check_shape(infos, "w", "B, T, HV, V", infos["v"].shape)
        _check_shape(infos, "A_log", letters, (heads,))
        if not self.is_per_channel:
            _check_shape(infos, "dt_bias", letters, (heads,))
        elif "dt_bias" in infos and infos["dt_bias"].shape == (heads, d):
            self.dt_bias = self.dt_bias.reshape(heads * d)
        else:
            _check_shape(infos, "dt_bias", f"{letters} * K", (heads * d,))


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


def refuse(**options: Any) -> None:
    """Takes the options of flash-linear-attention that must be off."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(f"argument '{name}' is not supported, so leave it out")


def _check_types(infos: dict[str, TensorInfo]) -> None:
    allowed: dict[str, tuple[str, ...]] = {"initial_state": ("f32",), "cu_seqlens": ("i32", "i64")}
    for name, info in infos.items():
        if name in ("k", "v", "b", "w") and info.dtype != infos["q"].dtype:
            raise TypeError(f"argument '{name}' is {info.dtype}, but 'q' is {infos['q'].dtype}")
        check_dtype(info.dtype, name, allowed.get(name, _FLOATS))


def _check_shape(
    infos: dict[str, TensorInfo], name: str, modes: str, shape: tuple[int, ...]
) -> None:
    if name in infos and infos[name].shape != shape:
        raise ValueError(
            f"argument '{name}' has shape {infos[name].shape}, but must be [{modes}], here {shape}"
        )


def _check_heads(infos: dict[str, TensorInfo]) -> None:
    q, v = infos["q"].shape, infos["v"].shape
    _check_shape(infos, "k", "B, T, H, K", q)
    _check_shape(infos, "v", "B, T, HV, V", (*q[:2], *v[2:]))
    for name, shape in ("q", q), ("v", v):
        if shape[3] not in _HEAD_DIMS:
            raise ValueError(f"the head dim of '{name}' is {shape[3]}, but must be 64 or 128")
    if v[2] and (q[2] == 0 or v[2] % q[2]):
        raise ValueError(f"the {q[2]} heads of 'q' must divide the {v[2]} of 'v'")


def _check_offsets(offsets: TensorInfo, q: TensorInfo) -> None:
    """Only their shape. Whatever they hold, the kernels stay within the tensors."""
    if len(offsets.shape) != 1 or offsets.shape[0] == 0:
        raise ValueError(f"argument 'cu_seqlens' has shape {offsets.shape}, but must be [N + 1]")
    if q.shape[0] != 1:
        raise ValueError(f"with 'cu_seqlens' the batch size must be 1, but it is {q.shape[0]}")
