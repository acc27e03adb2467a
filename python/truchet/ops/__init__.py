"""Ready-made operations. Each checks its arguments, allocates its results and launches kernels."""

from truchet.ops._matmul import matmul

__all__ = ["matmul"]
