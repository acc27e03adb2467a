"""Ready-made operations. Each checks its arguments, allocates its results and launches kernels."""

from truchet.ops._attention import flash_attn_func, flash_attn_varlen_func
from truchet.ops._attention_backward import flash_attn_backward
from truchet.ops._attention_decode import flash_attn_with_kvcache
from truchet.ops._matmul import matmul

__all__ = [
    "flash_attn_backward",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "matmul",
]
