"""Kernels and ops as PyTorch custom ops."""

import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import truchet.torch

# Inductor builds C++ for the operations round ours, which is slow and not under test.
compile_whole = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(scope="module")
def axpy(root):
    return runpy.run_path(str(root / "test/Inputs/axpy.py"))["axpy"]


@pytest.fixture(scope="module")
def scaled(axpy):
    """alpha * x, with a gradient."""
    outputs = {"y": lambda x, alpha, z: torch.empty_like(x)}
    op = truchet.torch.register(axpy, "test::scaled", outputs=outputs, constants={"block": 256})

    def save(ctx, inputs, output):
        ctx.alpha = inputs[1]

    op.register_autograd(lambda ctx, grad: (op(grad, ctx.alpha), None, None), setup_context=save)
    return op


def make_operands(dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    shapes = (24, 40), (40, 16), (16,)
    return [(torch.randn(s, generator=generator) / 2).to(dtype).requires_grad_() for s in shapes]


def test_an_op_that_returns_its_output(scaled):
    x = torch.randn(300, requires_grad=True)
    torch.library.opcheck(scaled, (x, 3.0))
    y = compile_whole(lambda x: scaled(x + 1) + scaled(x, 0.5))(x)
    torch.testing.assert_close(y, 2.5 * x + 2)
    y.backward(torch.ones(300))
    assert (x.grad == 2.5).all()


def test_an_op_that_mutates(axpy):
    op = truchet.torch.register(axpy, "test::in_place", mutates=["y"])
    x, y = torch.randn(300), torch.zeros(300)
    torch.library.opcheck(op, (x, y, 3.0, x))
    compile_whole(lambda x, y: op(x, y, z=x))(x, y)
    torch.testing.assert_close(y, 3 * x)


def test_a_registered_kernel_drops_no_derivative(axpy, scaled):
    x = torch.ones(300)
    with pytest.raises(NotImplementedError, match="'x' has a tangent"):
        torch.func.jvp(scaled, (x,), (x,))
    op = truchet.torch.register(axpy, "test::written", mutates=["y"])
    with pytest.raises(NotImplementedError, match="'x' requires a gradient"):
        op(x.requires_grad_(), torch.zeros(300))


def test_a_write_must_be_declared(axpy):
    op = truchet.torch.register(axpy, "test::undeclared")
    with pytest.raises(ValueError, match="writes to 'y'; name it in outputs= or mutates="):
        op(torch.zeros(4), torch.zeros(4))


@pytest.mark.slow
def test_matmul_passes_opcheck():
    torch.library.opcheck(torch.ops.truchet.matmul, make_operands(), {"activation": "relu"})


@pytest.mark.parametrize(
    ("activation", "reference"),
    [
        (None, lambda x: x),
        ("relu", F.relu),
        ("silu", F.silu),
        ("gelu", F.gelu),
        ("gelu_tanh", functools.partial(F.gelu, approximate="tanh")),
    ],
)
def test_matmul_has_pytorchs_gradients(activation, reference):
    a, b, bias = operands = make_operands()
    wide = [operand.detach().double().requires_grad_() for operand in operands]
    result = truchet.torch.matmul(a, b, bias=bias, activation=activation)
    expected = reference(wide[0] @ wide[1] + wide[2])
    grad = torch.linspace(-1, 1, result.numel()).view_as(result).bfloat16()
    actuals = result, *torch.autograd.grad(result, operands, grad)
    exacts = expected, *torch.autograd.grad(expected, wide, grad.double())
    for actual, exact in zip(actuals, exacts, strict=True):
        # Two roundings to bf16's 8 bits: of the gradient, and of the result.
        assert (actual - exact).norm() <= 2**-7 * exact.norm()


def test_matmul_takes_a_reduction():
    a, b, _ = (operand.detach() for operand in make_operands())
    options = {"split_k": 2, "reduction": "serial"}
    assert torch.equal(truchet.torch.matmul(a, b, **options), truchet.ops.matmul(a, b, **options))
    with pytest.raises(ValueError, match="the most CTAs in a cluster"):
        truchet.torch.matmul(a, b, split_k=9, reduction="cluster")


@pytest.mark.slow
def test_matmul_compiles_through_inductor_for_any_size():
    a, b, _ = (operand.detach() for operand in make_operands())
    compiled = torch.compile(truchet.torch.matmul, fullgraph=True, dynamic=True)
    assert torch.equal(compiled(a, b), truchet.ops.matmul(a, b))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(a[:9].clone(), b), truchet.ops.matmul(a[:9], b))


@pytest.mark.slow
def test_two_ranks_share_one_cache(root, tmp_path):
    paths = {"TRUCHET_CACHE_DIR": tmp_path, "PYTHONPATH": Path(truchet.__file__).parent.parent}
    torchrun = [sys.executable, "-B", "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, *loopback, root / "test/Inputs/two_ranks.py"],
        env=os.environ | paths | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
    )
    assert len(list(tmp_path.glob("llvmcache-*"))) == 1
