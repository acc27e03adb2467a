"""The kit's cases for GEMM, delta-net and the indexer: their references, limits and lists."""

import itertools
from dataclasses import replace

import pytest
import torch
import truchet
from cases import load_family
from errors import derive_limit, get_error
from families import indexer_backward, indexer_topk, latent_training
from families._delta_layer import Layer
from families._delta_rule import run_chunks
from families._products import E4M3, F32, Product
from families._published import read_published
from families._rounding import bound_summing_error
from families._scoring import Scoring, sample
from families.delta_net import MODELS
from families.grouped_gemm import Experts
from families.indexer import make_loss, make_scores
from families.scaled_gemm import ScaledProduct
from truchet import ops

FAMILIES = (
    "gemm",
    "split_k",
    "scaled_gemm",
    "weights",
    "quantize",
    "grouped_gemm",
    "delta_net",
    "indexer",
    "indexer_topk",
    "indexer_backward",
    "latent_training",
)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def passes(problem, results):
    reference = problem.reference()
    return get_error(problem.select(results), reference) <= derive_limit(problem, reference)


def recur(tokens, state):
    outputs = []
    for t in range(tokens.key.shape[2]):
        query, key, erase, target, log_decay = tokens.cut(t, t + 1)
        state = state * log_decay.exp().mT
        state = state + key.mT * (target - erase @ state)
        outputs.append(query @ state)
    return torch.cat(outputs, 2), state


@pytest.mark.parametrize("model", MODELS)
def test_the_chunked_reference_is_the_recurrence(model):
    layer = Layer(model, [150] * 2, 1, 2, d=16, has_initial=True)
    inputs = layer.draw("cpu")
    tokens, state = layer.widen(inputs), inputs["initial_state"].double()
    assert get_error(run_chunks(tokens, state), recur(tokens, state)) < 1e-12


def test_few_heads_of_a_long_layer_are_those_of_the_whole(monkeypatch):
    layer = Layer("kda", [5, 9], 4, 8, d=16, has_initial=True, is_raw=True)
    inputs = layer.draw("cpu")
    whole = layer.compute(inputs, torch.float64, torch.float64)
    monkeypatch.setattr("families._delta_layer.MOST_COMPARED", 0)
    layer = replace(layer)
    few = layer.compute(inputs, torch.float64, torch.float64)
    assert few[1].shape[1] == 3
    assert get_error(layer.select(whole), few) < 1e-12


def test_the_backward_reference_is_the_gradient():
    x = indexer_backward.draw(200, 70, 2, "cpu")
    assert all(len(row[row >= 0].unique()) == min(t + 1, 70) for t, row in enumerate(x.indices[0]))
    q, k, w = (part.double().requires_grad_() for part in x[:3])
    scores = w[:, :, None] @ (q @ k[0, x.indices].mT).relu()
    scores[:, :, 0].backward(x.grad.double() * (x.indices >= 0))
    expected = tuple(sample(part.grad) for part in (q, k, w))
    assert get_error(indexer_backward.differentiate(x, torch.float64), expected) < 1e-12


def sum_truncating(a, b, step, bits):
    """As tensor cores do: each step cuts its terms and the sum to `bits` below the largest."""
    total = a.new_zeros(len(a), len(b))
    for x, y in zip(a.split(step, 1), b.split(step, 1), strict=True):
        terms = torch.cat([x[:, None] * y, total[..., None]], 2)
        unit = 2.0 ** (terms.abs().amax(2, keepdim=True).frexp().exponent - 1 - bits)
        total = ((terms / unit).trunc() * unit).sum(2)
        unit = 2.0 ** (total.frexp().exponent - 1 - min(bits, 23))
        total = (total / unit).trunc() * unit
    return total


@pytest.mark.parametrize("terms", [128, 8192])
@pytest.mark.parametrize(("dtype", "step", "bits"), [(torch.bfloat16, 16, 25), (E4M3, 32, 13)])
def test_truncating_sums_are_within_their_bound(dtype, step, bits, terms):
    a, b = torch.randn(2, 48, terms).to(dtype).double()
    error = get_error(sum_truncating(a, b, step, bits), a @ b.T)
    assert 1 / 20 < error / bound_summing_error(dtype, terms) < 1


def spoil(monkeypatch, op, fault):
    """Has `fault` change copies of the op's arguments, which it gets in order or by name."""
    real = getattr(ops, op)

    def copy(x):
        return x.clone() if isinstance(x, torch.Tensor) else x

    def spoiled(*arguments, **keywords):
        arguments, keywords = list(map(copy, arguments)), {n: copy(x) for n, x in keywords.items()}
        fault(dict(enumerate(arguments)) | keywords)
        return real(*arguments, **keywords)

    monkeypatch.setattr(ops, op, spoiled)


GDN2 = Layer("gdn2", [70, 5], 1, 2, d=64, has_initial=True)
DECODE = Layer("gated_delta_rule", [1] * 2, 1, 2, d=64, decodes=True, has_initial=True)
FUSED = Product((136, 72, 80), out_dtype=F32, activation="gelu", split_k=1)
FAULTS = {
    "one term of 1024 lost": (
        Product((16, 128, 1024)).make,
        "matmul",
        lambda x: x[0][:, 7].zero_(),
    ),
    "one fp8 term lost": (Product((128,) * 3, E4M3).make, "matmul", lambda x: x[0][:, 7].zero_()),
    "a block's scale 5% too large": (
        ScaledProduct((16, 128, 256)).make,
        "matmul",
        lambda x: x["scale_b"][1].mul_(1.05),
    ),
    "one row given to the next expert": (
        Experts(2, 32, 128, 64).make,
        "grouped_mm",
        lambda x: x["offs"][0].sub_(1),
    ),
    "a bias in bf16": (FUSED.make, "matmul", lambda x: x["bias"].copy_(x["bias"].bfloat16())),
    "decay a tenth too strong": (GDN2.make, "chunk_gdn2", lambda x: x["g"].mul_(1.1)),
    "one token erases nothing": (GDN2.make, "chunk_gdn2", lambda x: x["b"][:, 64].zero_()),
    "a state 2% too large": (
        DECODE.make,
        "fused_recurrent_gated_delta_rule",
        lambda x: x["initial_state"].mul_(1.02),
    ),
    "weights in bf16": (
        lambda device: make_scores(Scoring(9, 32, earlier=100), device),
        "indexer_scores",
        lambda x: x[2].copy_(x[2].bfloat16()),
    ),
    "a key's scale 2% too large": (
        lambda device: make_scores(Scoring(9, 32, E4M3, earlier=100), device),
        "indexer_scores",
        lambda x: x["k_scale"][:, 3].mul_(1.02),
    ),
    "a target in bf16": (
        lambda device: make_loss(9, 16, device),
        "indexer_kl_loss",
        lambda x: x[1].copy_(x[1].bfloat16()),
    ),
    "a selected key lost": (
        latent_training.backward_case(latent_training.TINY).make,
        "flash_attn_backward",
        lambda x: x["gather_kv_indices"][0, 2, 4].fill_(-1),
    ),
    "one slot lost": (
        indexer_backward.case(9, 5, 64).make,
        "indexer_backward",
        lambda x: x[3][0, 8, 4].fill_(-1),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(name, monkeypatch):
    make, op, fault = FAULTS[name]
    with truchet.emulate("sm_90a", check=False, sms=4):
        problem = make("cpu")
        assert passes(problem, problem.ours())
        spoil(monkeypatch, op, fault)
        problem = make("cpu")
        assert not passes(problem, problem.ours())


def test_right_scores_with_a_wrong_index_fail():
    problem = indexer_topk.selection_case(2, 500, top_k=100).make("cpu")
    indices, scores = problem.peers["torch.topk"]()
    assert passes(problem, (indices, scores))
    indices[0, 0, 0] = indices[0, 0, 1]
    assert not passes(problem, (indices, scores))


@pytest.mark.parametrize(("family", "small"), itertools.product(FAMILIES, (False, True)))
def test_names_are_distinct(family, small):
    module = load_family(family)
    variants = [
        (x.case.name, y.name) for x in module.get_sweeps(small, "sm_90a") for y in x.variants
    ]
    smoke, timed = ([x.name for x in f(small)] for f in (module.get_smoke_cases, module.get_cases))
    for names in variants, smoke, timed:
        assert 0 < len(names) == len(set(names))


def test_every_published_time_has_a_case():
    cases = [case for family in FAMILIES for case in load_family(family).get_cases(False)]
    operations = "gemm", "gemm_fp8_block", "indexer", *MODELS
    shapes = [times for op in operations for times in read_published(op).values()]
    assert shapes
    assert sorted(map(id, shapes)) == sorted(id(x.published) for x in cases if x.published)
    for times in shapes:
        assert len({time.gpu for time in times}) == len(times)
