"""The example of DeepSeek's sparse attention, against an eager layer that expands its keys."""

import runpy
from types import SimpleNamespace

import pytest
import torch
import truchet

pytestmark = pytest.mark.slow


@pytest.fixture
def example(root):
    torch.manual_seed(0)
    return SimpleNamespace(**runpy.run_path(str(root / "examples/deepseek_attention.py")))


def run_eagerly(example, layer, x):
    positions = torch.arange(x.shape[1])[None]
    # With the same roundings, both layers select the same keys.
    index_q, index_k, index_w = (y.float() for y in layer.project(x, positions)[-3:])
    products = torch.einsum("blhd,bsd->blhs", index_q, index_k).relu()
    scores = torch.einsum("blh,blhs->bls", index_w, products) * example.INDEX_SCALE
    scores = scores.masked_fill(positions > positions.T, -torch.inf)
    is_seen = (scores >= scores.topk(example.TOP_K).values[..., -1:]) & scores.isfinite()

    latent = layer.kv_down(x)
    q = example.rotate(layer.q_up(layer.q_down(x)).unflatten(2, (example.HEADS, -1)), positions)
    k, v = (torch.einsum("bsc,hdc->bshd", latent, up) for up in (layer.k_up, layer.v_up))
    rotary = example.rotate(layer.k_rotary(x)[:, :, None], positions)
    k = torch.cat([rotary.expand(-1, -1, example.HEADS, -1), k], 3)
    logits = torch.einsum("blhd,bshd->bhls", q, k) * example.SCALE
    p = logits.masked_fill(~is_seen[:, None], -torch.inf).softmax(3)
    output = layer.out(torch.einsum("bhls,bshd->blhd", p, v).flatten(2))

    target = p.detach().mean(1)[is_seen]
    log_p = scores.masked_fill(~is_seen, -torch.inf).log_softmax(2)[is_seen]
    return output, (target * (target.log() - log_p)).sum() / x.shape[:2].numel()


def assert_near(result, expected):
    assert (result - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_the_layer_matches_eager_pytorch_in_training_and_decoding(example, arch):
    layer, x = example.Attention(), torch.randn(1, 12, example.WIDTH)
    weights = torch.randn_like(x)

    def differentiate(output, index_loss):
        loss = (output * weights).sum() + index_loss
        return output, index_loss, *torch.autograd.grad(loss, list(layer.parameters()))

    expected = differentiate(*run_eagerly(example, layer, x))
    with truchet.emulate(arch, check=False, sms=2):
        for result, reference in zip(differentiate(*layer(x)), expected, strict=True):
            assert_near(result, reference)
        cache = example.Cache(1, 12, x.device)
        for pool in cache.k, cache.v, cache.index_k:
            pool.fill_(torch.nan)
        decoded = [layer.decode(piece, cache) for piece in x.split([10, 1, 1], 1)]
    assert_near(torch.cat(decoded, 1), expected[0])


def test_both_losses_fall(example):
    with truchet.emulate("sm_90a", check=False, sms=2):
        assert example.main(steps=5) == 0
