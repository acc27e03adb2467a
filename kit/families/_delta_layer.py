"""A call of one of the delta-net ops, as a case."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from cases import Case, Problem, Published, Results
from families._delta_rule import Tokens, run_chunks
from peers.fla import bind_fla
from torch.nn.functional import normalize
from truchet import ops

LOWER_BOUND = -5.0
"""Of a token's log decay, where the kernel activates the gate."""
MOST_COMPARED = 2**17
"""With more tokens times heads than this, only three heads are compared."""
DECAY_ERROR = 2**-12
"""The model's decays are exact. The kernel's sums of a chunk's log2 decays reach 512, where f32
rounds by 2^-16. 64 such roundings walk to 2^-13, and a decay takes the difference of two sums."""
TUNING_SECONDS = 45


@dataclass(frozen=True)
class Layer:
    model: str
    lengths: Sequence[int]
    """Unequal ones are packed."""
    key_heads: int
    value_heads: int
    d: int = 128
    dtype: torch.dtype = torch.bfloat16
    decodes: bool = False
    has_initial: bool = False
    has_final: bool = True
    is_raw: bool = False
    """For KDA: the kernel normalizes q and k, and activates both gates."""
    group: str = ""
    value_dim: int | None = None
    """By default `d`."""

    @cached_property
    def is_packed(self) -> bool:
        return len(set(self.lengths)) > 1

    @cached_property
    def dv(self) -> int:
        return self.value_dim or self.d

    @cached_property
    def state_shape(self) -> tuple[int, ...]:
        return len(self.lengths), self.value_heads, self.d, self.dv

    @cached_property
    def compared_heads(self) -> list[int]:
        if sum(self.lengths) * self.value_heads <= MOST_COMPARED:
            return list(range(self.value_heads))
        return [0, self.value_heads // 2 + 1, self.value_heads - 1]

    def as_case(self, published: Sequence[Published] = ()) -> Case:
        size = f"{len(self.lengths)}{' packed' if self.is_packed else f'x{self.lengths[0]}'}"
        name = f"{self.model}{' decode' * self.decodes} {size}"
        name += f", {self.key_heads}/{self.value_heads} heads"
        name += ", f16" * (self.dtype == torch.float16) + ", raw gates" * self.is_raw
        name += ", f32" * (self.dtype == torch.float32)
        name += f", head dims {self.d}/{self.dv}" * (self.value_dim is not None)
        return Case(name, self.make, TUNING_SECONDS, published)

    def draw(self, device: str) -> dict[str, torch.Tensor]:
        """By the names of the op's arguments."""
        normal, uniform = partial(torch.randn, device=device), partial(torch.rand, device=device)
        tokens = (1, sum(self.lengths)) if self.is_packed else (len(self.lengths), self.lengths[0])
        keys, values = (*tokens, self.key_heads, self.d), (*tokens, self.value_heads, self.dv)
        channels = *values[:3], self.d
        inputs = {name: normal(keys, dtype=self.dtype) for name in "qk"}
        inputs["v"] = normal(values, dtype=self.dtype)
        if self.is_raw:
            inputs["beta"] = normal(values[:3], dtype=self.dtype)
            inputs["g"] = normal(channels, dtype=self.dtype)
            inputs["A_log"] = uniform(self.value_heads) / 2
            inputs["dt_bias"] = -6 * uniform(self.value_heads * self.d)
        else:
            inputs |= {name: normalize(inputs[name], dim=-1) for name in "qk"}
            gates: Mapping[str, Sequence[int]]
            gates = {"b": keys, "w": values} if self.model == "gdn2" else {"beta": values[:3]}
            inputs |= {name: uniform(shape, dtype=self.dtype) for name, shape in gates.items()}
            decays = {"gdn2": keys, "kda": channels, "gated_delta_rule": values[:3]}
            if shape := decays.get(self.model):
                # From slow decay, which makes the state matter, to fast.
                inputs["g"] = uniform(shape) * -torch.logspace(-2, 0.5, shape[-1], device=device)
        if self.has_initial:
            inputs["initial_state"] = normal(self.state_shape) / 4
        if self.is_packed:
            inputs["cu_seqlens"] = torch.tensor([0, *self.lengths], device=device).cumsum(0)
        return inputs

    def widen(self, inputs: Mapping[str, torch.Tensor]) -> Tokens:
        """The compared heads, in the terms that all four models share."""

        def pick(x: torch.Tensor) -> torch.Tensor:
            own = [head * x.shape[2] // self.value_heads for head in self.compared_heads]
            return x.reshape(*x.shape[:3], -1)[:, :, own].transpose(1, 2).double()

        q, k, v = (pick(inputs[name]) for name in "qkv")
        b, w = (pick(inputs[name if self.model == "gdn2" else "beta"]) for name in "bw")
        g = pick(inputs["g"]) if "g" in inputs else torch.zeros_like(b)
        if self.is_raw:
            q, k = normalize(q, dim=-1), normalize(k, dim=-1)
            b = w = b.sigmoid()
            rate = pick(inputs["A_log"][None, None]).exp()
            bias = pick(inputs["dt_bias"].view(1, 1, -1, self.d))
            g = LOWER_BOUND * (rate * (g + bias)).sigmoid()
        return Tokens(q * self.d**-0.5, k, b * k, w * v, g)

    def compute(
        self, inputs: Mapping[str, torch.Tensor], operands: torch.dtype, out: torch.dtype
    ) -> Results:
        """For the compared heads, with the products' operands and the output in those types."""
        tokens = self.widen(inputs)
        state = tokens.key.new_zeros(len(self.lengths), len(self.compared_heads), self.d, self.dv)
        if self.has_initial:
            state += inputs["initial_state"][:, self.compared_heads]
        if self.is_packed:
            spans = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
            parts = [
                run_chunks(tokens.cut(*span), own, operands)
                for span, own in zip(spans, state[:, None], strict=True)
            ]
            o, state = torch.cat([o for o, _ in parts], 2), torch.cat([own for _, own in parts])
        else:
            o, state = run_chunks(tokens, state, operands)
        o = o.transpose(1, 2).to(out)
        return (o, state) if self.has_final else (o,)

    def select(self, results: Results) -> Results:
        o = results[0][:, :, self.compared_heads]
        return (o, results[1][:, self.compared_heads]) if self.has_final else (o,)

    def make(self, device: str) -> Problem:
        inputs = self.draw(device)
        options: dict[str, object] = {"output_final_state": self.has_final}
        if self.is_raw:
            steps = "qk_l2norm", "gate", "beta_sigmoid"
            options |= {f"use_{step}_in_kernel": True for step in steps}
            options |= {"safe_gate": True, "lower_bound": LOWER_BOUND}
        function = f"{'fused_recurrent' if self.decodes else 'chunk'}_{self.model}"
        moved = sum(x.nbytes for x in inputs.values()) + inputs["v"].nbytes
        # Decoding works in f32, and rounds only its output.
        # The chunks take f32 through f16.
        narrow = torch.float16 if self.dtype == torch.float32 else self.dtype
        operands, out = (torch.float32, self.dtype) if self.decodes else (narrow, narrow)
        peers = {"FLA": bind_fla(self.model, function, inputs, options)}
        return Problem(
            ours=partial(getattr(ops, function), **inputs, **options),
            reference=partial(self.compute, inputs, torch.float64, torch.float64),
            model=partial(self.compute, inputs, operands, out),
            tolerance=DECAY_ERROR,
            select=self.select,
            peers=peers if device == "cuda" else {},
            floor_bytes=moved + 4 * math.prod(self.state_shape) * self.has_final,
            group=self.group,
        )
