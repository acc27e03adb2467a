"""What the eight delta-net ops share: a call's arguments, its results and its launch."""

from dataclasses import dataclass, replace
from typing import Generic, Self, cast

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet._kernel import Kernel
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number
from truchet.ops._delta_net_arguments import Infos, check_activation, check_shape, check_tensors
from truchet.ops._delta_net_conversion import Conversion, needs_conversion

Results = tuple[ArrayT, ArrayT | None]
"""The output and the final state."""


@dataclass
class Call(Generic[ArrayT]):
    """The tensors are under the caller's names for them, and the options under the kernels'."""

    q: ArrayT
    k: Array
    v: Array
    scale: float | None
    initial_state: Array | None
    output_final_state: bool
    normalize: bool
    cu_seqlens: Array | None
    gates: dict[str, Array]
    """Those of g, gk, beta, b and w that the model needs."""
    is_per_channel: bool = False
    state_v_first: bool = False
    activate: bool = False
    a_log: Array | None = None
    dt_bias: Array | None = None
    lower_bound: float | None = None
    beta_range: int = 0

    def prefill(self) -> Results[ArrayT]:
        infos = self._check()
        # Without tokens there are only states to copy, and nothing for TMA to describe.
        if 0 in infos["v"].shape or self._count_states(infos) == 0:
            return self._decode(infos)
        if needs_conversion(infos):
            return self._prefill_converted(infos)
        tensors = {
            name: make_addressable(x, infos[name]) if len(infos[name].shape) == 4 else x
            for name, x in self._get_operands().items()
        }
        is_few = 2 * self._count_states(infos) <= infos["q"].device.sm_count
        return self._launch(kernels.delta_net, tensors, infos, 64 if is_few else 128)

    def decode(self) -> Results[ArrayT]:
        return self._decode(self._check())

    def _prefill_converted(self, infos: Infos) -> Results[ArrayT]:
        conversion = Conversion(self._get_tensors(), infos)
        call = self._replace_tensors(conversion.convert())
        call.scale = self._get_scale(infos)
        o, final = call.prefill()
        o = cast(ArrayT, conversion.restore("o", o, infos["v"].shape, infos["v"].dtype))
        if final is None:
            return o, None
        shape = self._get_state_shape(infos)
        return o, cast(ArrayT, conversion.restore("final_state", final, shape, "f32"))

    def _decode(self, infos: Infos) -> Results[ArrayT]:
        is_few = self._count_states(infos) * infos["v"].shape[3] // 32 < infos["q"].device.sm_count
        columns = 16 if is_few else 32
        return self._launch(kernels.delta_net_decode, self._get_operands(), infos, columns)

    def _get_operands(self) -> dict[str, Array]:
        return {"q": self.q, "k": self.k, "v": self.v, **self.gates}

    def _get_tensors(self) -> dict[str, Array]:
        optional = {
            "initial_state": self.initial_state,
            "cu_seqlens": self.cu_seqlens,
            "A_log": self.a_log,
            "dt_bias": self.dt_bias,
        }
        return self._get_operands() | {name: x for name, x in optional.items() if x is not None}

    def _replace_tensors(self, tensors: dict[str, Array]) -> Self:
        return replace(
            self,
            q=cast(ArrayT, tensors["q"]),
            k=tensors["k"],
            v=tensors["v"],
            gates={name: tensors[name] for name in self.gates},
            initial_state=tensors.get("initial_state"),
            a_log=tensors.get("A_log"),
            dt_bias=tensors.get("dt_bias"),
        )

    def _get_scale(self, infos: Infos) -> float:
        if self.scale is None:
            return float(infos["q"].shape[3] ** -0.5)
        return get_number(self.scale, "scale")

    def _get_state_shape(self, infos: Infos) -> tuple[int, ...]:
        (count, _, heads, width), d = infos["v"].shape, infos["q"].shape[3]
        if self.cu_seqlens is not None:
            count = infos["cu_seqlens"].shape[0] - 1
        return (count, heads, width, d) if self.state_v_first else (count, heads, d, width)

    def _count_states(self, infos: Infos) -> int:
        count, heads, *_ = self._get_state_shape(infos)
        return count * heads

    def _launch(
        self, kernel: Kernel, tensors: dict[str, Array], infos: Infos, columns: int
    ) -> Results[ArrayT]:
        o = _arrays.empty(infos["v"].shape, infos["v"].dtype, like=self.q)
        shape = self._get_state_shape(infos)
        final = _arrays.empty(shape, "f32", like=self.q) if self.output_final_state else None
        if 0 in shape:
            return o, final
        states = [self.initial_state, final]
        if self.state_v_first:
            states = [x if x is None else _views.transpose(x) for x in states]
        parameters = [
            x if x is None or len(infos[name].shape) == 1 else _views.reshape(x, -1)
            for name, x in (("A_log", self.a_log), ("dt_bias", self.dt_bias))
        ]
        kernel(
            *(tensors[name] for name in "qkv"),
            o,
            self._get_scale(infos),
            tensors.get("g", tensors.get("gk")),
            tensors.get("b", tensors.get("beta")),
            tensors.get("w"),
            *states,
            self.cu_seqlens,
            *parameters,
            normalize=bool(self.normalize),
            activate=bool(self.activate),
            lower_bound=None if self.lower_bound is None else float(self.lower_bound),
            beta_range=self.beta_range,
            columns=columns,
        )
        return o, final

    def _check(self) -> Infos:
        check_activation(self.activate, self.a_log, self.dt_bias, self.lower_bound)
        infos = check_tensors(self._get_tensors(), is_per_channel=self.is_per_channel)
        modes = "N, HV, V, K" if self.state_v_first else "N, HV, K, V"
        check_shape(infos, "initial_state", modes, self._get_state_shape(infos))
        self._get_scale(infos)
        return infos
