"""ops.grouped_mm under autograd and torch.compile, against a loop of products in float64."""

import itertools

import pytest
import torch
from torch.nn import functional
from truchet import ops

ENDS = 3, 3, 4, 21
OFFS = torch.tensor(ENDS, dtype=torch.int32)
SPANS = [slice(*span) for span in itertools.pairwise((0, *ENDS))]
ROUNDINGS = 2 * 2**-9
"""A gradient is rounded to bf16 once as an operand, and once as a result."""


def draw(*shape):
    return torch.randn(shape).bfloat16().requires_grad_()


def multiply(a, b, bias):
    """What the groups leave of the 24 rows or columns is zero."""
    bias = bias + bias.new_zeros(len(ENDS), 1, 1)
    if a.ndim == b.ndim == 3:
        return a @ b + bias
    if a.ndim == b.ndim:
        return torch.stack([a[:, own] @ b[own] for own in SPANS]) + bias
    if a.ndim == 3:
        return multiply(b.T, a.mT, bias.mT).T
    parts = [a[own] @ b[g] + bias[g] for g, own in enumerate(SPANS)]
    return functional.pad(torch.cat(parts), (0, 0, 0, len(a) - ENDS[-1]))


def assert_differentiates(ours, reference, inputs):
    exact_inputs = [x.detach().double().requires_grad_() for x in inputs]
    c, exact = ours(*inputs), reference(*exact_inputs)
    dc = torch.randn(c.shape).bfloat16()
    gradients = torch.autograd.grad(c, inputs, dc)
    wanted = torch.autograd.grad(exact, exact_inputs, dc.double())
    for actual, expected in zip((c, *gradients), (exact, *wanted), strict=True):
        assert (actual.double() - expected).norm() < ROUNDINGS * expected.norm()
    return gradients


FORMS = {
    "rows": lambda: (draw(24, 16), draw(4, 8, 16).mT, draw(4, 1, 8)),
    "rows, weights along N": lambda: (draw(24, 16), draw(4, 16, 8), draw(8)),
    "columns": lambda: (draw(4, 8, 16), draw(24, 16).T, draw(4, 8, 1)),
    "depth": lambda: (draw(24, 16).T, draw(24, 8), draw(8)),
    "batch": lambda: (draw(4, 24, 16), draw(4, 8, 16).mT, draw(4, 1, 8)),
}


@pytest.mark.parametrize(
    "form", [x if x == "rows" else pytest.param(x, marks=pytest.mark.slow) for x in FORMS]
)
def test_gradients_have_their_operands_strides(form):
    torch.manual_seed(0)
    a, b, bias = FORMS[form]()
    offs = None if form == "batch" else OFFS
    da, db, _ = assert_differentiates(
        lambda a, b, bias: ops.grouped_mm(a, b, offs=offs, bias=bias), multiply, (a, b, bias)
    )
    assert (da.stride(), db.stride()) == (a.stride(), b.stride())


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["halves", "interleaved", None])
def test_gathered_rows_and_an_epilogue_under_compile(gate):
    torch.manual_seed(0)
    index = torch.randint(-1, 11, (24,))

    def ours(a, b, bias):
        return ops.grouped_mm(a, b, offs=OFFS, bias=bias, index=index, activation="silu", gate=gate)

    def reference(a, b, bias):
        x = multiply(a[index % 10] * (index == index % 10)[:, None], b, bias)
        if gate is None:
            return functional.silu(x)
        gates, up = x.chunk(2, -1) if gate == "halves" else (x[:, ::2], x[:, 1::2])
        return functional.silu(gates) * up

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_differentiates(compiled, reference, (draw(10, 16), draw(4, 16, 16).mT, draw(4, 1, 16)))


@pytest.mark.slow
def test_scales_and_out_under_compile():
    a, b = (torch.randint(-2, 3, shape).to(torch.float8_e4m3fn) for shape in ((24, 16), (4, 8, 16)))
    scale_b, out = 2.0 ** torch.randint(-2, 3, (4, 1, 8)), torch.empty(24, 8)

    def ours(a, b, out):
        return ops.grouped_mm(a, b.mT, offs=OFFS, scale_a=0.5, scale_b=scale_b, out=out)

    torch.compile(ours, fullgraph=True, backend="aot_eager")(a, b, out)
    assert torch.equal(out, multiply(a.float() / 2, b.float().mT * scale_b, torch.zeros(8)))


def test_nan_beyond_the_groups_stays_out_of_the_gradients():
    a, b, bias = FORMS["rows"]()
    dc = torch.ones(24, 8).bfloat16()
    a.detach()[ENDS[-1] :] = dc[ENDS[-1] :] = torch.nan
    c = ops.grouped_mm(a, b, offs=OFFS, bias=bias)
    assert all(x.isfinite().all() for x in (c, *torch.autograd.grad(c, (a, b, bias), dc)))
