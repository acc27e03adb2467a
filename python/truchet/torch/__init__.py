"""Kernels and the shipped ops as PyTorch custom ops, for autograd and `torch.compile`.

Importing this module imports PyTorch, and registers the shipped ops in `torch.ops.truchet`.
"""

from truchet.torch._attention import flash_attn_func, flash_attn_varlen_func
from truchet.torch._delta_net import (
    chunk_delta_rule,
    chunk_gated_delta_rule,
    chunk_gdn2,
    chunk_kda,
    fused_recurrent_delta_rule,
    fused_recurrent_gated_delta_rule,
    fused_recurrent_gdn2,
    fused_recurrent_kda,
)
from truchet.torch._indexer import indexer_kl_loss, indexer_topk
from truchet.torch._matmul import matmul
from truchet.torch._register import register

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gdn2",
    "chunk_kda",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "fused_recurrent_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_gdn2",
    "fused_recurrent_kda",
    "indexer_kl_loss",
    "indexer_topk",
    "matmul",
    "register",
]
