"""The indexer under PyTorch's autograd, which also vouches for the reference."""

import runpy

import indexer_reference as reference
import numpy as np
import pytest
import torch
import truchet.torch
from indexer_reference import relative_rms
from truchet import ops


def make_leaves(dtype, keys=40):
    q, k, w = map(torch.from_numpy, reference.widen(*reference.make_operands(2, 5, keys, 32)))
    w = w if dtype == torch.float64 else w.float()
    return [x.requires_grad_() for x in (q.to(dtype), k.to(dtype), w)]


def to_numpy(*tensors):
    return [x.detach().double().numpy() for x in tensors]


def test_the_reference_agrees_with_autograd():
    q, k, w = leaves = make_leaves(torch.float64, keys=9)
    generator = np.random.default_rng(0)
    indices, target = generator.integers(-2, 11, (2, 5, 7)), generator.random((2, 5, 7))
    indices[0, 0], target[1, :, 0] = -1, 0
    dense = 0.7 * (torch.einsum("bthd,bsd->bths", q, k).relu() * w[..., None]).sum(2)
    losses = torch.zeros(2, 5, dtype=torch.float64)
    for row in np.ndindex(2, 5):
        filled = (indices[row] >= 0) & (indices[row] < 9)
        a = torch.from_numpy(target[row][filled] / target[row][filled].sum())
        log_p = dense[row][indices[row][filled]].log_softmax(0)
        losses[row] = torch.nn.functional.kl_div(log_p, a, reduction="sum")
    expected = to_numpy(losses, *torch.autograd.grad(losses.sum(), leaves))

    operands = to_numpy(*leaves)
    ours, grad = reference.kl_loss(reference.selected_scores(*operands, indices, scale=0.7), target)
    actual = ours, *reference.gradients(*operands, indices, grad, scale=0.7)
    assert all(relative_rms(x, y) < 1e-12 for x, y in zip(actual, expected, strict=True))
    is_seen = torch.arange(9) < (torch.arange(5)[:, None] + 4) // 2
    np.testing.assert_allclose(
        reference.scores(*operands, scale=0.7, ratio=2, offset=3),
        dense.detach().masked_fill(~is_seen, -torch.inf),
    )


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_gradients_reach_the_operands(compiled):
    leaves, module = make_leaves(torch.bfloat16), truchet.torch if compiled else ops
    target, weights = torch.rand(2, 5, 8), torch.rand(2, 5)
    ends = torch.tensor([[0, 3, 8, 21, 40]] * 2, dtype=torch.int32)

    def run(q, k, w):
        indices, scores = module.indexer_topk(q, k, w, 8, scale=0.7, ends=ends)
        return indices, module.indexer_kl_loss(scores, target, reduction="none")[0]

    run = torch.compile(run, fullgraph=True, backend="aot_eager") if compiled else run
    indices, losses = run(*leaves)
    actual = to_numpy(losses, *torch.autograd.grad(losses, leaves, weights))

    operands, indices = to_numpy(*leaves), indices.numpy()
    losses, grad = reference.kl_loss(
        reference.selected_scores(*operands, indices, scale=0.7), target
    )
    grad *= weights.numpy()[..., None]
    expected = losses, *reference.gradients(*operands, indices, grad, scale=0.7)
    assert all(relative_rms(x, y) < 0.01 for x, y in zip(actual, expected, strict=True))


@pytest.mark.slow
def test_dense_scores_have_gradients():
    leaves = make_leaves(torch.bfloat16)
    scores = ops.indexer_scores(*leaves, offset=20, scale=0.5)
    loss, grad = ops.indexer_kl_loss(scores, torch.rand(scores.shape))
    loss.backward()
    keys = np.where(scores.isfinite(), np.arange(scores.shape[2]), -1)
    expected = reference.gradients(*to_numpy(*leaves), keys, grad.numpy(), scale=0.5)
    for leaf, gradient in zip(leaves, expected, strict=True):
        assert reference.relative_rms(leaf.grad.float(), gradient) < 0.01


def test_the_target_is_a_constant():
    scores, target = (torch.rand(1, 3, 8, requires_grad=True) for _ in range(2))
    loss, grad = ops.indexer_kl_loss(scores, target)
    (2 * loss).backward()
    assert torch.equal(scores.grad, 2 * grad) and target.grad is None and not grad.requires_grad


@pytest.mark.slow
def test_what_has_no_gradient_says_so():
    q, k, w = make_leaves(torch.bfloat16)
    with pytest.raises(NotImplementedError, match="no gradient with 'block_table'"):
        ops.indexer_scores(q.to("meta"), k, w, block_table=torch.zeros(2, 1, dtype=torch.int32))
    with pytest.raises(NotImplementedError, match="no gradient in e4m3 or with scales"):
        ops.indexer_topk(q, k, w, 8, k_scale=torch.ones(2, 40))
    with pytest.raises(TypeError, match=r"'k' is a ndarray, but must be a torch\.Tensor"):
        ops.indexer_topk(q, np.zeros(3), w, 8)
    with pytest.raises(TypeError, match=r"'ratio' is 0\.5, but must be an integer"):
        ops.indexer_topk(q, k, w, 8, ratio=0.5)


@pytest.mark.slow
def test_the_example_learns(root):
    losses = list(runpy.run_path(str(root / "examples/train_indexer.py"))["train"](4))
    assert losses[-1] < losses[0] / 2
