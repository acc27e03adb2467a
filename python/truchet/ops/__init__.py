"""Ready-made operations. Each checks its arguments, allocates its results and launches kernels."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from truchet import _lazy

if _TYPE_CHECKING:
    from truchet.ops._public import (
        chunk_delta_rule,
        chunk_gated_delta_rule,
        chunk_gdn2,
        chunk_kda,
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
        precompile,
        quantize,
        scaled_mm,
    )
else:
    _lazy.import_on_demand(__name__)

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gdn2",
    "chunk_kda",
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
    "precompile",
    "quantize",
    "scaled_mm",
]
