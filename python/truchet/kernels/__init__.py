"""The shipped kernels, written in the language. `truchet.ops` chooses and launches them."""

from truchet.kernels._attention.forward import attention
from truchet.kernels._gemm import gemm
from truchet.kernels._repack import repack
from truchet.kernels._split_k import split_k

__all__ = ["attention", "gemm", "repack", "split_k"]
