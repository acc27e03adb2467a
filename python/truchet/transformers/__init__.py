"""Importing this module gives Hugging Face's transformers `attn_implementation="truchet"`."""

from torch.nn.modules.module import register_module_module_registration_hook as _on_new_child
from transformers import AttentionInterface as _AttentionInterface
from transformers import AttentionMaskInterface as _AttentionMaskInterface

from truchet.transformers import _attention, _delta_net, _masks

__all__: list[str] = []

_AttentionInterface.register("truchet", _attention.attend)
_AttentionMaskInterface.register("truchet", _masks.make_mask)
_on_new_child(_delta_net.adopt_layers)
