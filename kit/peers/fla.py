"""flash-linear-attention's delta rules."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from cases import Call, Results

from peers._installed import import_peer


def bind_fla(
    model: str, function: str, inputs: Mapping[str, torch.Tensor], options: Mapping[str, object]
) -> Call:
    """The first call imports the function, and tunes it for these inputs."""
    group = inputs["v"].shape[2] // inputs["q"].shape[2]
    # Its GDN2 has no grouped heads, so its own layer repeats them.
    repeated = "qkgb" if model == "gdn2" and group > 1 else ""

    def run(operation: Callable[..., Results]) -> Results:
        copies = {name: inputs[name].repeat_interleave(group, 2) for name in repeated}
        return operation(**{**inputs, **copies}, **options)

    @cache
    def prepare() -> Callable[..., Results]:
        operation: Callable[..., Results] = getattr(import_peer(f"fla.ops.{model}"), function)
        import_peer("peers.triton_tuning").tune(function, lambda: run(operation))
        return operation

    return lambda: run(prepare())


def bind_fla_backward(model: str, inputs: Mapping[str, torch.Tensor], dout: torch.Tensor) -> Call:
    """The backward pass alone, of a call with no options. The first call runs the forward pass."""
    function = f"chunk_{model}"

    @cache
    def prepare() -> Call:
        operation = getattr(import_peer(f"fla.ops.{model}"), function)
        leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}

        def start() -> Call:
            with torch.enable_grad():
                node = operation(**leaves)[0].grad_fn
            # Autograd's engine would move to the forward pass's stream, and out of a graph.
            return lambda: node.apply(dout, None)[: len(leaves)]

        import_peer("peers.triton_tuning").tune(function, lambda: start()())
        return start()

    return lambda: prepare()()
