"""The cuBLAS that Triton's tutorials and tests compare with, which cannot run on the emulator."""

from typing import TYPE_CHECKING

from triton._C.libtriton import nvidia

if TYPE_CHECKING:
    from torch import Tensor


class CublasLt:
    """Computes with PyTorch's ops, and so on the CPU. `b` is transposed in memory."""

    def __init__(self, workspace: "Tensor") -> None:
        pass

    def matmul(self, a: "Tensor", b: "Tensor", c: "Tensor") -> None:
        c.copy_(a.float() @ b.float().T)

    def gemm(
        self, a: "Tensor", b: "Tensor", c: "Tensor", d: "Tensor", alpha: float, beta: float
    ) -> None:
        d.copy_(c.float().addmm(a.float(), b.float().T, alpha=alpha, beta=beta))


def adapt() -> None:
    nvidia.cublas.CublasLt = CublasLt
