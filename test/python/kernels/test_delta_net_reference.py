"""The recurrence that judges the delta-net kernels, against flash-linear-attention's own."""

import ast
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from delta_net_reference import BY_TOKEN, MODELS, assert_close, draw, get_log_decay, recur

FLA = Path(sys.prefix, "references/fla/ops")
F32_TOLERANCE = 1e-6
"""flash-linear-attention computes in f32, and `recur` in f64."""


def load(file, name):
    """One function by itself. Importing `fla.ops` would define hundreds of Triton kernels."""
    path = FLA / file
    assert path.exists(), "`make test` installs requirements-references.txt"
    (function,) = (x for x in ast.parse(path.read_text()).body if getattr(x, "name", "") == name)
    namespace = {"torch": torch, "F": torch.nn.functional}
    exec(compile(ast.Module([function], []), path, "exec"), namespace)
    return namespace[name]


def to_torch(x):
    return torch.tensor(x.astype(np.float32))


def run_naive(model, inputs, **options):
    """For a batch that is not packed."""
    tensors = {name: to_torch(x) for name, x in inputs.items()}
    if model == "delta_rule":
        # This one takes heads before tokens.
        tensors |= {name: x.transpose(1, 2) for name, x in tensors.items() if name in BY_TOKEN}
        o, state = load("delta_rule/naive.py", "delta_rule_recurrence")(**tensors, **options)
        return o.transpose(1, 2).numpy(), state.numpy()
    naive = load(f"{model}/naive.py", f"naive_recurrent_{model}")
    o, state = naive(**tensors, **options, output_final_state=True)
    return o.numpy(), state.numpy()


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_batch(model, has_state):
    inputs = draw(model, 70, batch=2, dims=(64, 128))
    if not has_state:
        del inputs["initial_state"]
    assert_close(recur(**inputs), run_naive(model, inputs), F32_TOLERANCE)


@pytest.mark.parametrize("model", MODELS)
def test_a_packed_batch_is_its_sequences_one_by_one(model):
    inputs = draw(model, [20, 1, 9], dims=(64, 64))
    outputs, states = [], []
    for n, (start, end) in enumerate(itertools.pairwise(inputs["cu_seqlens"])):
        sequence = {name: inputs[name][:, start:end] for name in BY_TOKEN if name in inputs}
        o, state = run_naive(model, sequence | {"initial_state": inputs["initial_state"][[n]]})
        outputs.append(o)
        states.append(state)
    expected = np.concatenate(outputs, 1), np.concatenate(states)
    assert_close(recur(**inputs), expected, F32_TOLERANCE)


def test_grouped_heads_and_a_scale():
    """Of the naive functions, only KDA's takes fewer heads of keys than of values."""
    inputs = draw("kda", 30, heads=(2, 6), dims=(64, 64))
    assert_close(recur(**inputs, scale=0.3), run_naive("kda", inputs, scale=0.3), F32_TOLERANCE)


@pytest.mark.parametrize(
    ("file", "name", "channels", "options"),
    [
        ("gated_delta_rule/gate.py", "naive_gdn_gate", (), {}),
        ("kda/gate.py", "naive_kda_gate", (16,), {}),
        ("kda/gate.py", "naive_kda_lowerbound_gate", (16,), {"lower_bound": -3.0}),
    ],
)
def test_the_decay_s_activations(file, name, channels, options):
    random, heads = np.random.default_rng(0), 3
    g = random.normal(0, 3, (1, 20, heads, *channels))
    parts = {"A_log": random.uniform(-1, 1, heads), "dt_bias": random.normal(size=g[0, 0].size)}
    expected = load(file, name)(to_torch(g), *map(to_torch, parts.values()), **options)
    # `recur` gives a scalar decay one channel.
    raw = g.reshape(1, 20, heads, -1)
    decay = get_log_decay(raw, parts | options | {"use_gate_in_kernel": True})
    np.testing.assert_allclose(decay.reshape(g.shape), expected.numpy(), rtol=1e-5)
