"""The shipped kernels, written in the language. `truchet.ops` chooses and launches them."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from truchet import _lazy

if _TYPE_CHECKING:
    from truchet.kernels._attention.append import append_to_cache
    from truchet.kernels._attention.backward import attention_backward
    from truchet.kernels._attention.decode import attention_decode
    from truchet.kernels._attention.forward import attention
    from truchet.kernels._delta_net.backward import delta_net_backward
    from truchet.kernels._delta_net.decode import delta_net_decode
    from truchet.kernels._delta_net.prefill import delta_net
    from truchet.kernels._delta_net.scales import delta_net_scales
    from truchet.kernels._indexer.backward import indexer_backward
    from truchet.kernels._indexer.loss import indexer_kl_loss
    from truchet.kernels._indexer.scores import indexer
    from truchet.kernels._indexer.topk import indexer_topk
    from truchet.kernels._latent.backward import latent_attention_backward
    from truchet.kernels._latent.forward import latent_attention
    from truchet.kernels._latent.target import indexer_target
    from truchet.kernels._matmul.gemm import gemm
    from truchet.kernels._matmul.grouped import grouped_gemm
    from truchet.kernels._matmul.repack import repack
    from truchet.kernels._matmul.scaled import scaled_gemm
    from truchet.kernels._matmul.split_k import split_k
    from truchet.kernels._quantize.quantize import quantize
else:
    _lazy.import_on_demand(__name__)

__all__ = [
    "append_to_cache",
    "attention",
    "attention_backward",
    "attention_decode",
    "delta_net",
    "delta_net_backward",
    "delta_net_decode",
    "delta_net_scales",
    "gemm",
    "grouped_gemm",
    "indexer",
    "indexer_backward",
    "indexer_kl_loss",
    "indexer_target",
    "indexer_topk",
    "latent_attention",
    "latent_attention_backward",
    "quantize",
    "repack",
    "scaled_gemm",
    "split_k",
]
