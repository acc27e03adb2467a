"""What the eight delta-net ops share: a call's arguments, its results and its launch."""

from dataclasses import dataclass, field, replace
from typing import Generic, Self, cast

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet._kernel import Kernel
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number
from truchet.ops._delta_net_arguments import Infos, check_activation, check_shape, check_tensors
from truchet.ops._delta_net_conversion import Conversion, needs_conversion
from truchet.ops._delta_net_plan import plan_prefill
from truchet.ops._delta_net_serving import Serving, count_chunks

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
    serving: Serving = field(default_factory=Serving)

    def prefill(self) -> Results[ArrayT]:
        """Intermediate states are a third result. A type for both forms could not be unpacked."""
        infos = self._check(takes_drafts=False)
        if not self.serving.returns_intermediate:
            return self._prefill(infos, None)
        (batch, tokens, *_), (count, *state) = infos["v"].shape, self._get_state_shape(infos)
        chunks = count_chunks(tokens, None if self.cu_seqlens is None else count)
        allocate = _arrays.empty if self.cu_seqlens is None else _arrays.zeros
        intermediate = allocate((batch, chunks, *state), infos["k"].dtype, like=self.q)
        return cast(Results[ArrayT], (*self._prefill(infos, intermediate), intermediate))

    def _prefill(self, infos: Infos, intermediate: Array | None) -> Results[ArrayT]:
        # Without tokens there are only states to copy, and nothing for TMA to describe.
        if 0 in infos["v"].shape or self._count_states(infos) == 0:
            return self._decode(infos)
        if needs_conversion(infos):
            if not self.serving.has_pool:
                return self._prefill_converted(infos, intermediate)
            if intermediate is not None:
                raise ValueError(
                    "with a pool of states, 'return_intermediate_states' needs inputs of one "
                    "16-bit type, whose head dims are multiples of 8"
                )
            # Converting would copy the whole pool, and the recurrence takes any tensors.
            return self._decode(infos)
        tensors = {
            name: make_addressable(x, infos[name]) if len(infos[name].shape) == 4 else x
            for name, x in self._get_operands().items()
        }
        shape = self._get_state_shape(infos)
        plan = plan_prefill(infos, shape[0], is_per_channel=self.is_per_channel)
        return self._launch(
            kernels.delta_net,
            tensors,
            infos,
            shape,
            chunk_states=self._view_k_first(intermediate),
            **plan._asdict(),
        )

    def decode(self) -> Results[ArrayT]:
        infos = self._check(takes_drafts=True)
        return self._decode(infos, every_token=self.serving.keeps_every_token())

    def _prefill_converted(self, infos: Infos, intermediate: Array | None) -> Results[ArrayT]:
        conversion = Conversion(self._get_tensors(), infos)
        call = self._replace_tensors(conversion.convert())
        call.scale = self._get_scale(infos)
        results = call.prefill()
        o, final = results[:2]
        if intermediate is not None:
            conversion.restore_intermediate(cast(Array, results[-1]), intermediate)
        o = cast(ArrayT, conversion.restore("o", o, infos["v"].shape, infos["v"].dtype))
        if final is None:
            return o, None
        shape = self._get_state_shape(infos)
        return o, cast(ArrayT, conversion.restore("final_state", final, shape, "f32"))

    def _decode(self, infos: Infos, *, every_token: bool = False) -> Results[ArrayT]:
        (batch, tokens, _, width), (count, *state) = infos["v"].shape, self._get_state_shape(infos)
        is_few = self._count_states(infos) * width // 64 < infos["q"].device.sm_count
        # Where a thread needs over 128, small CTAs fill an SM's registers more closely.
        is_hopper = infos["q"].device.arch.startswith("sm_90")
        needs_registers = every_token or (self.is_per_channel and is_hopper)
        return self._launch(
            kernels.delta_net_decode,
            self._get_operands(),
            infos,
            (batch * tokens if every_token else count, *state),
            columns=32 if is_few or needs_registers else 64,
            order=self._find_order(infos),
            accepted=self.serving.accepted,
            every_token=every_token,
        )

    def _find_order(self, infos: Infos) -> str | None:
        """Of a state's axes in memory, if each state is dense."""
        given = infos.get("initial_state")
        if given is not None and given.strides[2:] != (given.shape[3], 1):
            return None
        return "vk" if self.state_v_first else "kv"

    def _view_k_first(self, states: Array | None) -> Array | None:
        return _views.transpose(states) if self.state_v_first and states is not None else states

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
        self,
        kernel: Kernel,
        tensors: dict[str, Array],
        infos: Infos,
        final_shape: tuple[int, ...],
        **options: object,
    ) -> Results[ArrayT]:
        serving = self.serving
        o = cast(ArrayT | None, serving.out)
        if o is None:
            o = _arrays.empty(infos["v"].shape, infos["v"].dtype, like=self.q)
        has_final = self.output_final_state and not serving.inplace
        final = _arrays.empty(final_shape, "f32", like=self.q) if has_final else None
        results = o, cast(ArrayT, self.initial_state) if serving.inplace else final
        if self._count_states(infos) == 0:
            return results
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
            self._view_k_first(self.initial_state),
            self._view_k_first(final),
            self.cu_seqlens,
            *parameters,
            indices=serving.indices,
            inplace=serving.inplace,
            normalize=bool(self.normalize),
            activate=bool(self.activate),
            lower_bound=None if self.lower_bound is None else float(self.lower_bound),
            beta_range=self.beta_range,
            **options,
        )
        _arrays.mark_written(serving.out, self.initial_state if serving.inplace else None)
        return results

    def _check(self, *, takes_drafts: bool) -> Infos:
        check_activation(self.activate, self.a_log, self.dt_bias, self.lower_bound)
        infos = check_tensors(self._get_tensors(), is_per_channel=self.is_per_channel)
        modes = "N, HV, V, K" if self.state_v_first else "N, HV, K, V"
        count, *state = self._get_state_shape(infos)
        self.serving.check(infos, count, takes_drafts=takes_drafts)
        if self.serving.indices is not None:
            modes = modes.replace("N", "slots")
            count = next(iter(infos["initial_state"].shape), 0)
        check_shape(infos, "initial_state", modes, (count, *state))
        self._get_scale(infos)
        return infos
