"""A step of a server that keeps its states in a pool, as a case."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from cases import Case, Problem, Results
from families._delta_layer import DECAY_ERROR, TUNING_SECONDS, Layer
from truchet import ops


@dataclass(frozen=True)
class Pooled:
    """Each token is a draft with a slot of its own.

    A sequence starts from one more slot, which nothing writes, so the call can be repeated.
    """

    layer: Layer
    dtype: torch.dtype
    """Of the pool."""

    def as_case(self) -> Case:
        kind = "f32" if self.dtype == torch.float32 else "16-bit"
        return Case(f"{self.layer.as_case().name}, {kind} pool", self.make, TUNING_SECONDS)

    def make(self, device: str) -> Problem:
        layer = self.layer
        (count, *state), tokens = layer.state_shape, layer.lengths[0]
        inputs = layer.draw(device)
        slots = torch.randperm(count * (tokens + 1), device=device).view(count, tokens + 1)
        pool = torch.full((slots.numel(), *state), math.nan, dtype=self.dtype, device=device)
        pool[slots[:, tokens]] = inputs["initial_state"] = inputs["initial_state"].to(self.dtype)
        arguments = inputs | {"initial_state": pool, "ssm_state_indices": slots}
        arguments["num_accepted_tokens"] = torch.full((count,), tokens + 1, device=device)

        def model() -> Results:
            o, final = layer.compute(inputs, torch.float32, layer.dtype)
            return o, final.to(self.dtype)

        op = getattr(ops, f"fused_recurrent_{layer.model}")
        moved = sum(x.nbytes for x in inputs.values()) + inputs["v"].nbytes
        return Problem(
            ours=partial(op, **arguments, inplace_final_state=True),
            reference=partial(layer.compute, inputs, torch.float64, torch.float64),
            model=model,
            tolerance=DECAY_ERROR,
            select=lambda results: layer.select((results[0], results[1][slots[:, tokens - 1]])),
            floor_bytes=moved + tokens * inputs["initial_state"].nbytes,
        )
