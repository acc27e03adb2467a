"""Finds out what kind of mask a model's own code expects."""

import sys

import torch
from transformers import PreTrainedModel


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def may_read_masks(configuration_module: str) -> bool:
    """Whether the models that go with this module's configurations may use a mask themselves.

    One that runs on FlashAttention or FlexAttention cannot count on a dense mask, and says which of
    its layers are causal. Any other may add the mask to its scores, cut it or extend it.
    """
    name = configuration_module.replace(".configuration_", ".modeling_")
    members = vars(sys.modules[name]).values() if name in sys.modules else ()
    classes = [x for x in members if isinstance(x, type) and x.__module__ == name]
    models = [x for x in classes if issubclass(x, PreTrainedModel)]
    return bool(models) and not any(x._supports_flash_attn or x._supports_flex_attn for x in models)
