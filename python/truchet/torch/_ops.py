"""The ops as `truchet.torch` offers them: every call goes through a custom op."""

import truchet.ops._torch  # noqa: F401, for a saved graph must find the custom ops.
from truchet.ops import (
    _attention,
    _attention_backward,
    _attention_decode,
    _delta_net,
    _delta_net_decode,
    _grouped,
    _indexer,
    _indexer_backward,
    _indexer_loss,
    _indexer_target,
    _indexer_topk,
    _matmul,
    _quantize,
)
from truchet.ops._entry import make_entry
from truchet.ops._names import give_name

chunk_delta_rule = make_entry(_delta_net.chunk_delta_rule, is_custom_op=True)
chunk_gated_delta_rule = make_entry(_delta_net.chunk_gated_delta_rule, is_custom_op=True)
chunk_gdn2 = make_entry(_delta_net.chunk_gdn2, is_custom_op=True)
chunk_kda = make_entry(_delta_net.chunk_kda, is_custom_op=True)
flash_attn_backward = make_entry(_attention_backward.flash_attn_backward, is_custom_op=True)
flash_attn_func = make_entry(_attention.flash_attn_func, is_custom_op=True)
flash_attn_varlen_func = make_entry(_attention.flash_attn_varlen_func, is_custom_op=True)
flash_attn_with_kvcache = make_entry(_attention_decode.flash_attn_with_kvcache, is_custom_op=True)
fused_recurrent_delta_rule = make_entry(
    _delta_net_decode.fused_recurrent_delta_rule, is_custom_op=True
)
fused_recurrent_gated_delta_rule = make_entry(
    _delta_net_decode.fused_recurrent_gated_delta_rule, is_custom_op=True
)
fused_recurrent_gdn2 = make_entry(_delta_net_decode.fused_recurrent_gdn2, is_custom_op=True)
fused_recurrent_kda = make_entry(_delta_net_decode.fused_recurrent_kda, is_custom_op=True)
grouped_mm = make_entry(_grouped.grouped_mm, is_custom_op=True)
indexer_backward = make_entry(_indexer_backward.indexer_backward, is_custom_op=True)
indexer_kl_loss = make_entry(_indexer_loss.indexer_kl_loss, is_custom_op=True)
indexer_scores = make_entry(_indexer.indexer_scores, is_custom_op=True)
indexer_target = make_entry(_indexer_target.indexer_target, is_custom_op=True)
indexer_topk = make_entry(_indexer_topk.indexer_topk, is_custom_op=True)
matmul = make_entry(_matmul.matmul, is_custom_op=True)
quantize = make_entry(_quantize.quantize, is_custom_op=True)
scaled_mm = make_entry(_matmul.scaled_mm, is_custom_op=True)


def declare(*values: object) -> None:
    """Makes your own masks, score functions and activations known to the graphs that you load.

    A graph names each by its code and the values that the code reads, so both must be as they were
    when it was traced.
    """
    for value in values:
        give_name(value)
