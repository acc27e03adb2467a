"""Kernels and the shipped ops as PyTorch custom ops, for autograd and `torch.compile`.

Importing this module imports PyTorch, and registers the shipped ops in `torch.ops.truchet`.
"""

from truchet.torch._ops import (
    chunk_delta_rule,
    chunk_gated_delta_rule,
    chunk_gdn2,
    chunk_kda,
    declare,
    flash_attn_backward,
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    fused_recurrent_delta_rule,
    fused_recurrent_gated_delta_rule,
    fused_recurrent_gdn2,
    fused_recurrent_kda,
    grouped_mm,
    indexer_backward,
    indexer_kl_loss,
    indexer_scores,
    indexer_target,
    indexer_topk,
    matmul,
    quantize,
    scaled_mm,
)
from truchet.torch._register import register

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gdn2",
    "chunk_kda",
    "declare",
    "flash_attn_backward",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "fused_recurrent_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_gdn2",
    "fused_recurrent_kda",
    "grouped_mm",
    "indexer_backward",
    "indexer_kl_loss",
    "indexer_scores",
    "indexer_target",
    "indexer_topk",
    "matmul",
    "quantize",
    "register",
    "scaled_mm",
]
