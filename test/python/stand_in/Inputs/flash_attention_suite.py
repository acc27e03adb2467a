"""flash-attn-4, against attention in plain PyTorch."""

import pytest
import torch
from flash_attn.cute import flash_attn_func

SHAPE = 1, 300, 1, 128  # More than two tiles of keys, the last of them partial.


def attend(q, k, v):
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)


def assert_near(result, expected):
    """Rounding to bf16 alone moves an element by up to 0.4%."""
    assert (result.cpu().float() - expected).norm() / expected.norm() < 0.005


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    values = torch.randn(3, *SHAPE).bfloat16()
    return [x.cuda().requires_grad_() for x in values], [x.float().requires_grad_() for x in values]


def test_forward(inputs):
    on_device, on_host = inputs
    assert_near(flash_attn_func(*on_device)[0], attend(*on_host))


def test_backward(inputs):
    on_device, on_host = inputs
    gradient = torch.randn(SHAPE).bfloat16()
    results = torch.autograd.grad(flash_attn_func(*on_device)[0], on_device, gradient.cuda())
    references = torch.autograd.grad(attend(*on_host), on_host, gradient.float())
    for result, expected in zip(results, references, strict=True):
        assert_near(result, expected)
