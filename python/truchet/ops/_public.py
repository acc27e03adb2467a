"""The ops as `truchet.ops` offers them."""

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
    _precompile,
    _quantize,
)
from truchet.ops._entry import make_entry

chunk_delta_rule = make_entry(_delta_net.chunk_delta_rule)
chunk_gated_delta_rule = make_entry(_delta_net.chunk_gated_delta_rule)
chunk_gdn2 = make_entry(_delta_net.chunk_gdn2)
chunk_kda = make_entry(_delta_net.chunk_kda)
flash_attn_backward = make_entry(_attention_backward.flash_attn_backward)
flash_attn_func = make_entry(_attention.flash_attn_func)
flash_attn_varlen_func = make_entry(_attention.flash_attn_varlen_func)
flash_attn_with_kvcache = make_entry(_attention_decode.flash_attn_with_kvcache)
fused_recurrent_delta_rule = make_entry(_delta_net_decode.fused_recurrent_delta_rule)
fused_recurrent_gated_delta_rule = make_entry(_delta_net_decode.fused_recurrent_gated_delta_rule)
fused_recurrent_gdn2 = make_entry(_delta_net_decode.fused_recurrent_gdn2)
fused_recurrent_kda = make_entry(_delta_net_decode.fused_recurrent_kda)
grouped_mm = make_entry(_grouped.grouped_mm)
indexer_backward = make_entry(_indexer_backward.indexer_backward)
indexer_kl_loss = make_entry(_indexer_loss.indexer_kl_loss)
indexer_scores = make_entry(_indexer.indexer_scores)
indexer_target = make_entry(_indexer_target.indexer_target)
indexer_topk = make_entry(_indexer_topk.indexer_topk)
matmul = make_entry(_matmul.matmul)
precompile = _precompile.precompile
quantize = make_entry(_quantize.quantize)
scaled_mm = make_entry(_matmul.scaled_mm)
