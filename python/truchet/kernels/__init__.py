"""The shipped kernels, written in the language. `truchet.ops` chooses and launches them."""

from truchet.kernels._gemm import gemm
from truchet.kernels._repack import repack

__all__ = ["gemm", "repack"]
