"""fla-core's gated delta rule, against its own reference in plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
import triton
from fla.ops.common import chunk_delta_h
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.ops.gated_delta_rule.naive import naive_recurrent_gated_delta_rule

SHAPE = 1, 150, 1, 64  # Two whole chunks, and a part of one.


def make_inputs():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, *SHAPE, device="cuda")
    beta, decay = torch.rand(2, *SHAPE[:3], device="cuda")
    narrow = {"q": F.normalize(q, dim=-1), "k": F.normalize(k, dim=-1), "v": v, "beta": beta}
    return {name: x.bfloat16() for name, x in narrow.items()} | {"g": -0.1 * decay}


@pytest.mark.parametrize("op", [chunk_gated_delta_rule, fused_recurrent_gated_delta_rule])
def test_gated_delta_rule(op):
    inputs = make_inputs() | {"output_final_state": True}
    results, references = op(**inputs), naive_recurrent_gated_delta_rule(**inputs)
    for result, expected in zip(results, references, strict=True):
        assert (result - expected).norm() / expected.norm() < 0.005  # As in fla's own tests.


def test_four_warps(monkeypatch):
    """Puts back a configuration that fla-core has withdrawn on Blackwell."""
    tuner = chunk_delta_h.chunk_gated_delta_rule_fwd_kernel_h_blockdim64.fn
    monkeypatch.setattr(tuner, "configs", [triton.Config({"BV": 32}, num_warps=4, num_stages=2)])
    chunk_gated_delta_rule(**make_inputs(), output_final_state=True)


def test_gated_delta_rule_gradients():
    inputs = {name: x.requires_grad_() for name, x in make_inputs().items()}
    upstream = torch.randn(SHAPE, device="cuda")
    gradients, references = (
        torch.autograd.grad((op(**inputs)[0] * upstream).sum(), list(inputs.values()))
        for op in (chunk_gated_delta_rule, naive_recurrent_gated_delta_rule)
    )
    for gradient, expected in zip(gradients, references, strict=True):
        assert (gradient - expected).float().norm() / expected.float().norm() < 0.02
