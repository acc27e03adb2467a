"""The target of the indexer's loss as a custom op. It is a constant, as in distillation."""

from collections.abc import Callable

import torch
from torch import Tensor

from truchet.ops import _indexer_target
from truchet.ops._torch import attention_rules
from truchet.ops._torch.attention import fill_rotary_part
from truchet.ops._torch.custom_op import Arguments, CustomOp


def _allocate(q: Tensor, k: Tensor, indices: Tensor | None, **others: object) -> Tensor:
    slots = k.shape[-3] if indices is None else indices.shape[-1]
    return q.new_empty((*q.shape[:-2], slots), dtype=torch.float32)


_TARGET = CustomOp(
    "indexer_target",
    "(Tensor q, Tensor k, Tensor v, Tensor lse, Tensor? indices, Tensor? qv, float? softmax_scale, "
    "bool causal, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? seqused_k) -> Tensor",
    _indexer_target.indexer_target,
    _allocate,
    attention_rules.TARGET,
)


def _find_target(arguments: Arguments) -> object:
    arguments = fill_rotary_part(arguments, "k", "v")
    return _TARGET.call(
        {name: x.detach() if isinstance(x, Tensor) else x for name, x in arguments.items()}
    )


CALLS: dict[str, Callable[[Arguments], object]] = {"indexer_target": _find_target}
