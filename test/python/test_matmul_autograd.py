"""ops.matmul's batches and scales, and ops.scaled_mm, under autograd and torch.compile."""

import inspect

import pytest
import torch
import torch.nn.functional as F
import truchet as tr
from truchet import ops

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def emulator():
    with tr.emulate(sms=4):
        yield


def integers(*shape, dtype=torch.float16):
    """Their products' sums are exact."""
    return torch.randint(-2, 3, shape, generator=torch.manual_seed(sum(shape))).to(dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 8, 16), (16, 24)),
        ((8, 16), (2, 16, 24)),
        ((2, 1, 8, 16), (3, 16, 24)),
        ((16,), (2, 16, 24)),
        ((2, 8, 16), (16,)),
        ((16,), (16,)),
    ],
)
def test_gradients_of_batches(left, right):
    columns = right[-1] if len(right) > 1 else 1
    inputs = [integers(*shape).requires_grad_() for shape in (left, right, (columns,))]
    a, b, bias = inputs
    result = ops.matmul(a, b, bias=bias, activation="relu")
    expected = (a.float() @ b.float() + bias.squeeze()).relu().half()
    assert torch.equal(result, expected)
    grad = integers(*expected.shape)
    ours, theirs = (torch.autograd.grad(x, inputs, grad) for x in (result, expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("weights", [(24, 16), (2, 24, 16)])
def test_a_weights_gradient_has_its_strides(weights):
    x, weight = integers(2, 8, 16), integers(*weights).requires_grad_()
    (grad,) = torch.autograd.grad(ops.matmul(x, weight.mT).sum(), weight)
    assert grad.stride() == weight.stride()
    assert torch.equal(grad, torch.autograd.grad((x @ weight.mT).sum(), weight)[0])


@pytest.mark.slow
def test_what_has_no_gradient_says_so():
    a = integers(8, 16).requires_grad_()
    with pytest.raises(NotImplementedError, match="with 'out' there is none"):
        ops.matmul(a, a.T, out=integers(8, 8))
    scale = torch.ones((), requires_grad=True)
    narrow = a.detach().to(FP8)
    for scales in scale, (torch.ones(8, 1), scale):
        result = ops.matmul(narrow, narrow.T, scale_a=scales)
        with pytest.raises(NotImplementedError, match="no backward pass"):
            result.sum().backward()


def test_scaled_mm_has_pytorchs_parameters():
    assert [*inspect.signature(ops.scaled_mm).parameters] == [
        *inspect.signature(F.scaled_mm).parameters
    ]


@pytest.mark.slow
def test_batches_scales_and_out_compile():
    rows, columns = torch.rand(8, 1), torch.rand(1, 24)

    def layers(x, w, out):
        ops.matmul(x, w.T, out=out)
        a, b = x[0].to(FP8), w.to(FP8).T
        recipe = F.ScalingType.RowWise
        return (
            ops.matmul(a, b, scale_a=rows, scale_b=0.5, activation="relu"),
            ops.scaled_mm(a, b, rows, recipe, columns, recipe, F.SwizzleType.NO_SWIZZLE),
        )

    x, w, out = integers(2, 8, 16), integers(24, 16), integers(2, 8, 24)
    results = torch.compile(layers, fullgraph=True, backend="aot_eager")(x, w, out)
    sums = x.float() @ w.float().T
    assert torch.equal(out, sums.half())
    expected = (sums[0] * rows / 2).relu(), sums[0] * (rows * columns)
    torch.testing.assert_close(results, [each.bfloat16() for each in expected], rtol=0, atol=0)
