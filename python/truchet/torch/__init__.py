"""Kernels and the shipped ops as PyTorch custom ops, for autograd and `torch.compile`.

Importing this module imports PyTorch, and registers the shipped ops in `torch.ops.truchet`.
"""

from truchet.torch._attention import flash_attn_func, flash_attn_varlen_func
from truchet.torch._matmul import matmul
from truchet.torch._register import register

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "matmul", "register"]
