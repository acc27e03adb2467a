"""The delta rule as its recurrence in float64, and inputs for its four models."""

import itertools

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
MODELS = ("delta_rule", "gated_delta_rule", "kda", "gdn2")
BY_TOKEN = ("q", "k", "v", "g", "gk", "beta", "b", "w")


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def normalize(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def draw(model, tokens, *, batch=1, heads=(2, 2), dims=(128, 128), dtype=BF16, gate_heads=None):
    """A list of lengths gives a packed batch. Some decays are slow, so that old states matter."""
    random, inputs = np.random.default_rng(0), {}
    count, (d, width) = batch, dims
    if isinstance(tokens, list):
        inputs["cu_seqlens"] = np.cumsum([0, *tokens], dtype=np.int32)
        count, tokens = len(tokens), sum(tokens)
    gates, values = (batch, tokens, gate_heads or heads[1]), (batch, tokens, heads[1], width)
    for name in "qk":
        inputs[name] = normalize(random.normal(size=(batch, tokens, heads[0], d))).astype(dtype)
    inputs["v"] = random.normal(size=values).astype(dtype)
    if model != "delta_rule":
        shape = gates if model == "gated_delta_rule" else (*gates, d)
        rates = np.geomspace(0.01, 0.5, np.prod(shape[2:])).reshape(shape[2:])
        inputs["g"] = (-rates * random.random(shape)).astype(np.float32)
    shapes = {"b": (*gates, d), "w": values} if model == "gdn2" else {"beta": gates}
    inputs |= {name: random.random(shape).astype(dtype) for name, shape in shapes.items()}
    state = random.normal(size=(count, heads[1], d, width)) / 4
    return inputs | {"initial_state": state.astype(np.float32)}


def get_log_decay(g, options):
    if not options.get("use_gate_in_kernel"):
        return g
    g = g + np.asarray(options.get("dt_bias", np.zeros(g.shape[2:])), float).reshape(g.shape[2:])
    rate = np.exp(np.asarray(options.get("A_log", 0), float)).reshape(-1, 1)
    if "lower_bound" in options:
        return options["lower_bound"] * sigmoid(rate * g)
    return -rate * np.logaddexp(0, g)


def recur(**options):
    """Takes an op's keywords, and returns its output and its final state."""
    x = {name: options[name].astype(float) for name in BY_TOKEN if name in options}
    x = {name: one if one.ndim == 4 else one[..., None] for name, one in x.items()}
    (batch, tokens, heads, width), d = x["v"].shape, x["q"].shape[3]
    ones = np.ones((batch, tokens, 1, 1))
    q, k = (normalize(x[n]) if options.get("use_qk_l2norm_in_kernel") else x[n] for n in "qk")
    beta = x.get("beta", ones)
    if options.get("use_beta_sigmoid_in_kernel"):
        beta = sigmoid(beta) * (2 if options.get("allow_neg_eigval") else 1)
    decay = np.exp(get_log_decay(x.get("g", x.get("gk", 0 * ones)), options))
    q, k, decay, b, w = (
        one.repeat(heads // one.shape[2], 2)
        for one in (q * options.get("scale", d**-0.5), k, decay, x.get("b", beta), x.get("w", beta))
    )
    spans = [(n, 0, tokens) for n in range(batch)]
    if "cu_seqlens" in options:
        spans = [(0, *span) for span in itertools.pairwise(options["cu_seqlens"])]
    order = (0, 1, 3, 2) if options.get("state_v_first") else (0, 1, 2, 3)
    o, states = np.zeros_like(x["v"]), np.zeros((len(spans), heads, d, width))
    if "initial_state" in options:
        states += options["initial_state"].transpose(order)
    for state, (n, start, end) in zip(states, spans, strict=True):
        for t in range(start, end):
            state *= decay[n, t, :, :, None]
            erased = (b[n, t] * k[n, t])[:, None] @ state
            state += k[n, t, :, :, None] * ((w[n, t] * x["v"][n, t])[:, None] - erased)
            o[n, t] = (q[n, t, :, None] @ state)[:, 0]
    return o, states.transpose(order)


def assert_close(results, references, tolerance=0.005):
    """In the root mean square, relative to that of the reference."""
    for name, result, reference in zip(("o", "final_state"), results, references, strict=True):
        assert result.shape == reference.shape, name
        reference = reference.astype(float)
        error = np.linalg.norm(result.astype(float) - reference) / np.linalg.norm(reference)
        assert error < tolerance, f"{name} is off by {error:.4f}"
