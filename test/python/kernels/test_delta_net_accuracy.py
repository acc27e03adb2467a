"""The chunked delta-net ops where rounding is hardest on them, and at every strength of decay."""

import functools

import numpy as np
import pytest
import truchet as tr
from delta_net_reference import BF16, assert_close, draw, normalize, recur
from truchet import kernels

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
DIMS = (128, 64)


@pytest.fixture(
    params=[
        ("sm_90a", "kda", False),
        slow(("sm_100a", "gdn2", True)),
        slow(("sm_90a", "kda", True)),
    ],
    ids=str,
)
def by_channel(request):
    return request.param


def run(arch, fused, inputs):
    """The results with the norms in the kernel, and those of the recurrence."""
    q, k, v, state = (inputs[name] for name in ("q", "k", "v", "initial_state"))
    gates = inputs["g"], inputs.get("b", inputs.get("beta")), inputs.get("w")
    o, final = np.empty_like(v), np.empty_like(state)
    with tr.emulate(arch, strict=True):
        scale = q.shape[3] ** -0.5
        kernels.delta_net(q, k, v, o, scale, *gates, state, final, normalize=True, fused=fused)
    return (o, final), recur(**inputs, use_qk_l2norm_in_kernel=True)


def repeat_keys(model, tokens, keys, beta):
    """So many keys take turns. The values have a period too, so that like errors add up."""
    inputs = draw(model, tokens, heads=(1, 1), dims=DIMS)
    inputs["q"] = inputs["k"] = 3 * inputs["k"][:, np.arange(tokens) % keys]
    inputs["v"] = inputs["v"][:, np.arange(tokens) % 16]
    inputs["b" if model == "gdn2" else "beta"][:] = beta
    inputs["initial_state"][:] = 0
    return inputs


@pytest.mark.parametrize("keys", [1, 4])
def test_repeated_keys_write_nothing_beside_themselves(by_channel, keys):
    """No later token would erase it. With keys of one term, 0.01 of the state lies there."""
    arch, model, fused = by_channel
    inputs = repeat_keys(model, 512, keys, beta=1)
    inputs["g"][:] = -np.geomspace(1e-5, 1e-3, DIMS[0])
    results, references = run(arch, fused, inputs)
    assert_close(results, references, 0.04)
    error = (results[1] - references[1])[0, 0]
    basis, _ = np.linalg.qr(inputs["k"][0, :keys, 0].astype(float).T)
    beside = error - basis @ (basis.T @ error)
    assert np.linalg.norm(beside) < 0.002 * np.linalg.norm(references[1])


def check_reflections(arch, model, fused):
    """With beta near 2, an inverse of one term lets the state grow without bound."""
    inputs = repeat_keys(model, 512, keys=1, beta=1.99)
    inputs["v"] = draw(model, 512, heads=(1, 1), dims=DIMS)["v"]
    inputs["g"][:] = -1e-4
    assert_close(*run(arch, fused, inputs), 0.1)


def test_reflections_with_a_decay_by_channel(by_channel):
    check_reflections(*by_channel)


@pytest.mark.parametrize("fused", [False, slow(True)])
def test_reflections_with_a_scalar_decay(fused):
    check_reflections("sm_90a", "gated_delta_rule", fused)


def test_nearly_parallel_keys(by_channel):
    """Their cosine is about 0.99."""
    arch, model, fused = by_channel
    inputs = draw(model, 128, heads=(1, 1), dims=DIMS)
    k = inputs["k"].astype(float)
    inputs["q"] = inputs["k"] = normalize(k[:, :1] + k / 10).astype(BF16)
    inputs["b" if model == "gdn2" else "beta"][:] = 0.95
    inputs["g"] /= 100
    assert_close(*run(arch, fused, inputs), 0.02)


@pytest.mark.parametrize(
    "strengths",
    [(5.19, 5.19), (5.19, 0), (0, 5.19), (5.21, 0), (11, 5.21), (np.inf, 0), (-0.1, -0.1)],
    ids=str,
)
@pytest.mark.parametrize("is_steep", [False, True])
def test_any_decay_in_any_block(by_channel, strengths, is_steep):
    """Blocks of 16 tokens take turns at two strengths. Above 5.2 a chunk is steep."""
    arch, model, fused = by_channel
    inputs = draw(model, 128, heads=(1, 1), dims=DIMS)
    inputs["g"][0, :, 0, ::2] = -np.resize(np.repeat(strengths, 16), 128)[:, None]
    if is_steep:
        inputs["g"][0, 70, 0, 1] = inputs["g"][0, 75, 0, 1] = -np.inf
    assert_close(*run(arch, fused, inputs))
