"""The delta rule's backward pass alone, beside flash-linear-attention's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
import truchet.torch  # noqa: F401, since it defines the custom op.
from cases import Case, Problem, Results, Sweep, Variant
from families._delta_layer import DECAY_ERROR, LOWER_BOUND, TUNING_SECONDS, Layer
from families._published import read_published
from peers.fla import bind_fla_backward

KERNELS = ("delta_net_backward",)

MODELS = "gated_delta_rule", "kda", "gdn2", "delta_rule"
ORDER = "q", "k", "v", "g", "beta", "b", "w", "initial_state", "A_log", "dt_bias"
"""Of the gradients."""
PARAMETERS = "A_log", "dt_bias"


def select_group(layer: Layer, name: str, x: torch.Tensor) -> torch.Tensor:
    """The part of a tensor that belongs to the first head of q and k. Only that is compared."""
    axis = 0 if name in PARAMETERS else 1 if name == "initial_state" else 2
    return x if name == "cu_seqlens" else x.chunk(layer.key_heads, axis)[0]


def differentiate(
    layer: Layer, inputs: Mapping[str, torch.Tensor], dout: torch.Tensor, dtype: torch.dtype
) -> Results:
    """By autograd, which rounds a gradient wherever the forward pass rounds to `dtype`."""
    group = replace(layer, key_heads=1, value_heads=layer.value_heads // layer.key_heads)
    own = {name: select_group(layer, name, x) for name, x in inputs.items()}
    leaves = {name: own[name].double().requires_grad_() for name in ORDER if name in own}
    with torch.enable_grad():
        o = group.compute(own | leaves, dtype, torch.float64)[0]
    found = torch.autograd.grad(o, list(leaves.values()), select_group(layer, "v", dout).double())
    if dtype == torch.float64:
        return found
    return tuple(x.to(own[name].dtype) for name, x in zip(leaves, found, strict=True))


def make(layer: Layer, timed: bool, device: str) -> Problem:
    inputs = layer.draw(device)
    names = [name for name in ORDER if name in inputs]
    dout = torch.randn_like(inputs["v"])
    gates = inputs.get("g"), inputs.get("beta", inputs.get("b")), inputs.get("w")

    def run() -> Results:
        return tuple(
            torch.ops.truchet.delta_net_backward(
                *(dout, None, inputs["q"], inputs["k"], inputs["v"], *gates),
                *map(inputs.get, ("initial_state", *PARAMETERS, "cu_seqlens")),
                scale=None,
                normalize=layer.is_raw,
                activate=layer.is_raw,
                lower_bound=LOWER_BOUND if layer.is_raw else None,
                beta_range=int(layer.is_raw),
                state_v_first=False,
            )
        )

    def select(gradients: Results) -> Results:
        return tuple(map(partial(select_group, layer), names, gradients))

    has_peer = timed and device == "cuda"
    return Problem(
        ours=run,
        reference=partial(differentiate, layer, inputs, dout, torch.float64),
        model=partial(differentiate, layer, inputs, dout, layer.dtype),
        tolerance=DECAY_ERROR,
        select=select,
        peers={"FLA": bind_fla_backward(layer.model, inputs, dout)} if has_peer else {},
        floor_bytes=2 * sum(x.nbytes for x in inputs.values()) + dout.nbytes,
        group="delta-net's backward pass",
    )


def as_case(layer: Layer, *, timed: bool) -> Case:
    shape = len(layer.lengths), layer.lengths[0], layer.key_heads, layer.value_heads
    published = read_published(f"{layer.model}_backward").get(shape, []) if timed else []
    name = f"backward {layer.as_case().name}"
    return Case(name, partial(make, layer, timed), 2 * TUNING_SECONDS * timed, published)


TINY = Layer("gated_delta_rule", [70, 5], 1, 2, d=64, has_initial=True)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    layers = [TINY, Layer("kda", [70], 1, 1, d=64)]
    if not small:
        layers = [Layer(model, [600] * 3, 16, 32, has_initial=True) for model in MODELS]
        layers += [
            Layer("kda", [600, 31, 257], 8, 8, is_raw=True),
            Layer("gated_delta_rule", [63, 129, 700], 4, 8, d=64, dtype=torch.float16),
            Layer("gated_delta_rule", [600], 4, 4, d=96, value_dim=192),
        ]
    return (as_case(layer, timed=False) for layer in layers)


def get_cases(small: bool) -> Iterator[Case]:
    layers = [
        Layer("gated_delta_rule", [8192], 16, 32),
        Layer("gdn2", [8192], 16, 16),
        Layer("gated_delta_rule", [32768], 16, 32),
        Layer("gated_delta_rule", [1024] * 8, 16, 32),
        Layer("gated_delta_rule", [8192], 4, 8),
        Layer("kda", [8192], 32, 32),
    ]
    return (as_case(layer, timed=True) for layer in ([TINY] if small else layers))


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    variants = [Variant(f"{n} columns", {"delta_net_backward": {"columns": n}}) for n in (64, 128)]
    layer = TINY if small else Layer("gated_delta_rule", [8192], 16, 32)
    yield Sweep(as_case(layer, timed=True), variants[:1] if small else variants)
