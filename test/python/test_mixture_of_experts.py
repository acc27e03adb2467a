"""The example of a mixture-of-experts layer, against dense products in float64."""

import runpy

import numpy as np
import pytest
import torch
import truchet as tr
from torch.nn import functional

ROUNDINGS = 4 * 2**-9
"""A gradient has been rounded to bf16 up to four times."""


@pytest.fixture(scope="module")
def example(root):
    return runpy.run_path(str(root / "examples/mixture_of_experts.py"))


@pytest.mark.parametrize(("tokens", "experts", "k"), [(70, 16, 2), (33, 60, 6)])
def test_routing_sorts_every_choice_by_its_expert(example, tokens, experts, k):
    logits = np.random.default_rng(0).standard_normal((tokens, experts), np.float32)
    choices, places = np.empty((2, tokens, k), np.int32)
    index, offs = np.empty(tokens * k, np.int32), np.empty(experts, np.int32)
    with tr.emulate(strict=True):
        example["route"](logits, choices, places, index, offs, experts=experts, k=k)
    assert (choices == np.argsort(-logits)[:, :k]).all()
    assert (offs == np.bincount(choices.ravel(), minlength=experts).cumsum()).all()
    assert (np.sort(places.ravel()) == np.arange(tokens * k)).all()
    assert (np.searchsorted(offs, places, side="right") == choices).all()
    assert (index[places] == np.arange(tokens)[:, None]).all()


def step_densely(layer, x, dy):
    """Every expert takes every token, and those that were not chosen have no weight."""
    inputs = [t.detach().cpu().double().requires_grad_() for t in (x, *layer.parameters())]
    x, router, gate_up, down = inputs
    logits = x @ router.T
    is_chosen = logits >= logits.topk(layer.k).values[:, -1:]
    weights = logits.masked_fill(~is_chosen, -torch.inf).softmax(1)
    gate, up = (x @ gate_up.mT).chunk(2, -1)
    y = ((functional.silu(gate) * up) @ down.mT * weights.T[..., None]).sum(0)
    return y, *torch.autograd.grad(y, inputs, dy.cpu().double())


@pytest.mark.gpu
def test_one_graph_serves_any_routing(example):
    torch.manual_seed(0)
    layer = example["MixtureOfExperts"](64, 32, experts=4, k=2).to("cuda", torch.bfloat16)
    x, dy = torch.randn(2, 12, 64, device="cuda").bfloat16()
    x = x.clone().requires_grad_()
    graph, results = example["capture"](layer, x, dy)
    x.detach().normal_()
    graph.replay()
    for actual, exact in zip(results, step_densely(layer, x, dy), strict=True):
        assert (actual.cpu().double() - exact).norm() < ROUNDINGS * exact.norm()
