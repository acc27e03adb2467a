"""Kernels and the shipped ops as PyTorch custom ops, for autograd and `torch.compile`.

Importing this module imports PyTorch, and registers each shipped op as `torch.ops.truchet.NAME`.
"""

from truchet.torch._matmul import matmul
from truchet.torch._register import register

__all__ = ["matmul", "register"]
