"""The delta rule's gradients, by autograd through its recurrence in float64."""

import itertools

import numpy as np
import torch
from delta_net_reference import BF16

BOUNDS = dict.fromkeys(("q", "k", "v", "initial_state"), 0.008)
BOUNDS |= dict.fromkeys(("g", "beta", "b", "w", "A_log", "dt_bias"), 0.02)
"""Those of flash-linear-attention, in the root mean square relative to the reference's."""


def to_torch(arguments):
    """An op's keywords, with each array as a tensor that needs a gradient if it can have one."""

    def convert(name, x):
        if not isinstance(x, np.ndarray):
            return x
        x = torch.tensor(x.astype("f4")).bfloat16() if x.dtype == BF16 else torch.tensor(x)
        return x.requires_grad_(name in BOUNDS)

    return {name: convert(name, x) for name, x in arguments.items()}


def get_log_decay(g, options):
    if not options.get("use_gate_in_kernel"):
        return g
    if "dt_bias" in options:
        g = g + options["dt_bias"].reshape(g.shape[2:])
    rate = options["A_log"].exp()[:, None] if "A_log" in options else 1
    if "lower_bound" in options:
        return options["lower_bound"] * torch.sigmoid(rate * g)
    return -rate * torch.nn.functional.softplus(g)


def recur(**options):
    """Takes an op's keywords, with tensors in float64, and returns its output and final state."""
    x = {name: options[name] for name in ("q", "k", "v", "g", "beta", "b", "w") if name in options}
    x = {name: one if one.ndim == 4 else one[..., None] for name, one in x.items()}
    (batch, tokens, heads, width), d = x["v"].shape, x["q"].shape[3]
    if options.get("use_qk_l2norm_in_kernel"):
        x |= {n: x[n] * (x[n].square().sum(-1, keepdim=True) + 1e-6).rsqrt() for n in "qk"}
    if options.get("use_beta_sigmoid_in_kernel"):
        x["beta"] = x["beta"].sigmoid() * (2 if options.get("allow_neg_eigval") else 1)
    x["g"] = get_log_decay(x["g"], options) if "g" in x else torch.zeros_like(x["beta"])
    x = {name: one.repeat_interleave(heads // one.shape[2], 2) for name, one in x.items()}
    b, w = (x["beta"], x["beta"]) if "beta" in x else (x["b"], x["w"])
    steps = x["q"] * options.get("scale", d**-0.5), x["k"], b * x["k"], w * x["v"], x["g"].exp()

    spans = [(n, 0, tokens) for n in range(batch)]
    if "cu_seqlens" in options:
        spans = [(0, *span) for span in itertools.pairwise(options["cu_seqlens"].tolist())]
    order = (0, 1, 3, 2) if options.get("state_v_first") else (0, 1, 2, 3)
    states = x["v"].new_zeros(len(spans), heads, d, width)
    if "initial_state" in options:
        states = options["initial_state"].permute(order)
    o, finals = torch.zeros_like(x["v"]), []
    for state, (n, start, end) in zip(states, spans, strict=True):
        rows = []
        for q, k, e, wv, decay in zip(*(one[n, start:end, :, None] for one in steps), strict=True):
            state = state * decay.mT
            state = torch.baddbmm(state, k.mT, wv - e @ state)
            rows.append(q @ state)
        if rows:
            o[n, start:end] = torch.stack(rows)[:, :, 0]
        finals.append(state)
    return o, torch.stack(finals).permute(order)


def measure_errors(op, arguments):
    """The relative error of each of `op`'s gradients, for random ones of its results.

    `arguments` are its keywords, as arrays. Rows in no sequence must get zeros.
    """
    given = to_torch(arguments)
    names = [name for name in given if name in BOUNDS]
    exact = given | {name: given[name].detach().double().requires_grad_() for name in names}
    results = [x for x in op(**given) if x is not None]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    found = torch.autograd.grad(results, [given[name] for name in names], weights)
    references = torch.autograd.grad(
        recur(**exact)[: len(results)],
        [exact[name] for name in names],
        [x.double() for x in weights],
    )
    return {
        name: ((x.double() - reference).norm() / reference.norm().clamp(min=1e-15)).item()
        for name, x, reference in zip(names, found, references, strict=True)
    }


def assert_gradients_close(op, arguments):
    errors = measure_errors(op, arguments)
    assert all(error < BOUNDS[name] for name, error in errors.items()), errors
