"""Attention under PyTorch's autograd and `torch.compile`."""

from dataclasses import dataclass

import pytest
import torch
import truchet.torch
from attention_reference import assert_attends
from truchet import ops
from truchet.library import Mask, Softcap


@dataclass(frozen=True)
class Every(Mask):
    step: int

    def keep(self, sequence, i, j):
        return (i + j) % self.step == 0


def draw(*batch, length=70, d=64):
    torch.manual_seed(0)
    shapes = [(*batch, length, heads, d) for heads in (2, 1, 1)]
    return [torch.randn(shape, dtype=torch.float16, requires_grad=True) for shape in shapes]


def check(function, operands, *offsets, **reference):
    out = function(*operands, *offsets)
    dout = torch.randn_like(out)
    results = out, *torch.autograd.grad(out, operands, dout)
    names, arrays = ("out", "dq", "dk", "dv"), (x.detach().numpy() for x in results)
    inputs = (x.detach().numpy() for x in (*operands, *offsets))
    assert_attends(dict(zip(names, arrays, strict=True)), *inputs, dout=dout.numpy(), **reference)


@pytest.mark.slow
@pytest.mark.parametrize("module", [ops, truchet.torch])
def test_gradients(module):
    check(lambda *x: module.flash_attn_func(*x, causal=True), draw(2), causal=True)
    cu = torch.tensor([0, 9, 70], dtype=torch.int32)
    check(lambda *x: module.flash_attn_varlen_func(*x, causal=True), draw(), cu, cu, causal=True)


@pytest.mark.slow
def test_the_lse_has_a_gradient():
    q, k, v = draw(1)
    out, lse = ops.flash_attn_func(q, k, v, causal=True, return_lse=True)
    ours = torch.autograd.grad(lse.sum(), (q, k))
    s = torch.einsum("bihd,bjd->bhij", q.double(), k.double()[:, :, 0]) / 8
    exact = s.masked_fill(torch.ones(70, 70).triu(1) > 0, -torch.inf).logsumexp(-1)
    torch.testing.assert_close(ours, torch.autograd.grad(exact.sum(), (q, k)), atol=1e-3, rtol=2e-3)
    assert out.requires_grad


@pytest.mark.slow
@pytest.mark.parametrize("module", [ops, truchet.torch])
def test_compiles_for_any_length(module):
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def attend(q, k, v):
        return module.flash_attn_func(q, k, v, causal=True, softmax_scale=0.1)

    check(attend, draw(3), causal=True, softmax_scale=0.1)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(attend, draw(4, length=133), causal=True, softmax_scale=0.1)


@pytest.mark.slow
def test_compiled_code_follows_a_users_mask():
    attend = torch.compile(truchet.torch.flash_attn_func, fullgraph=True, backend="aot_eager")
    for step in 2, 3:
        options = {"mask": Every(step), "score": Softcap(2.0)}
        reference = {"keep": lambda i, j, step=step: (i + j) % step == 0, "softcap": 2.0}
        check(lambda *x, options=options: attend(*x, **options), draw(1), **reference)


@pytest.mark.slow
def test_compiled_code_follows_its_options():
    attend = torch.compile(truchet.torch.flash_attn_func, fullgraph=True, backend="aot_eager")
    for left, cap in (5, 2.0), (9, 3.0):
        options = {"window_size": (left, 0), "softcap": cap, "softmax_scale": cap / 16}
        check(lambda *x, options=options: attend(*x, **options), draw(1), **options)


@pytest.mark.slow
def test_a_mask_may_be_made_in_compiled_code():
    @torch.compile(backend="aot_eager")
    def attend(q, k, v):
        return truchet.torch.flash_attn_func(q, k, v, mask=Every(2), score=Softcap(2.0))

    check(attend, draw(1), keep=lambda i, j: (i + j) % 2 == 0, softcap=2.0)


def test_what_has_no_gradient_is_refused_at_once():
    with pytest.raises(ValueError, match="the head dim is 640, but gradients need"):
        ops.flash_attn_func(*draw(1, d=640))
    with pytest.raises(TypeError, match="need it to have a 'slope'"):
        ops.flash_attn_func(*draw(1), score=lambda s, *place: s)
    with torch.no_grad():
        assert not ops.flash_attn_func(*draw(1), score=lambda s, *place: s).requires_grad


def test_matmul_is_differentiable_too():
    a = torch.ones(16, 32, dtype=torch.bfloat16, requires_grad=True)
    ops.matmul(a, torch.ones(32, 24, dtype=torch.bfloat16), out_dtype="f32").sum().backward()
    assert (a.grad == 24).all()
