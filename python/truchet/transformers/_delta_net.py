"""Puts the delta-net ops under the linear layers of hybrid models.

transformers has no interface for these layers: each calls functions of its model's file, and hands
its own keywords on to them. So those functions are wrapped, and a layer whose model has selected
Truchet gets one more keyword, which diverts the call. Every other model runs as before.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from truchet import ops

Results = tuple[Tensor, Tensor | None]
"""The output, and the final state if it is wanted."""
Rule = Callable[..., Results]

_KEYWORD = "use_truchet"

_REPLACEMENTS: dict[str, Rule] = {
    "torch_chunk_gated_delta_rule": ops.chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": ops.fused_recurrent_gated_delta_rule,
    "chunk_kimi_delta_attention": ops.chunk_kda,
    "recurrent_kimi_delta_attention": ops.fused_recurrent_kda,
}
"""By the name of the function in a model's file."""


def _run(
    op: Rule,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    **others: object,
) -> Results:
    return op(
        query,
        key,
        value,
        g=g,
        beta=beta,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        cu_seqlens=cu_seq_lens_q if cu_seqlens is None else cu_seqlens,
    )


@dataclass(frozen=True)
class Diversion:
    original: Rule
    replacement: Rule

    def __call__(self, *arguments: Tensor, **keywords: object) -> Results:
        is_selected = keywords.pop(_KEYWORD, False)
        rule: Rule = functools.partial(_run, self.replacement) if is_selected else self.original
        return rule(*arguments, **keywords)


@dataclass(frozen=True)
class Selector:
    """A layer's hook. It reads the configuration at each call, since a model may change it."""

    config: PreTrainedConfig

    def __call__(
        self, layer: nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        if self.config._attn_implementation != "truchet":
            return arguments, keywords
        return arguments, {**keywords, _KEYWORD: True}


def _adopt_layer(layer: nn.Module, config: PreTrainedConfig) -> None:
    forward = inspect.unwrap(type(layer).forward)
    names = _REPLACEMENTS.keys() & getattr(forward, "__code__", _run.__code__).co_names
    if not names or any(isinstance(x, Selector) for x in layer._forward_pre_hooks.values()):
        return
    scope = forward.__globals__
    for name in names:
        if not isinstance(scope[name], Diversion):
            scope[name] = Diversion(scope[name], _REPLACEMENTS[name])
    layer.register_forward_pre_hook(Selector(config), with_kwargs=True)


def adopt_layers(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PyTorch calls this whenever a module gets a child. The innermost model comes first."""
    if isinstance(parent, PreTrainedModel) and child is not None:
        for layer in child.modules():
            _adopt_layer(layer, parent.config)
