"""Importing this module gives Hugging Face's transformers `attn_implementation="truchet"`."""

from transformers import AttentionInterface as _AttentionInterface
from transformers import AttentionMaskInterface as _AttentionMaskInterface

from truchet.transformers import _attention, _masks

__all__: list[str] = []

_AttentionInterface.register("truchet", _attention.attend)
_AttentionMaskInterface.register("truchet", _masks.make_mask)
