"""quack's GEMM, through its autotuner."""

import torch
from quack.gemm_interface import gemm


def test_gemm():
    """Small integers make every sum exact, and the tiles at both edges are partial."""
    torch.manual_seed(0)
    a, b = torch.randint(-3, 4, (264, 520)), torch.randint(-3, 4, (520, 136))
    result = gemm(a.bfloat16().cuda(), b.bfloat16().cuda())
    assert torch.equal(result.cpu(), (a @ b).bfloat16())
