"""The delta rule beside flash-linear-attention. It is bound by bandwidth at best."""

import importlib
import itertools
import sys
from functools import partial
from pathlib import Path

import torch
from cases import Case, Problem
from torch.nn.functional import normalize
from truchet import ops

KERNELS = ("delta_net", "delta_net_decode")
PACKED = [63, 129, 257, 31, 512, 65, 128, 17, 333, 91, 211, 7, 401, 255, 144, 73, 289, 377, 19, 694]
TUNING_SECONDS = 240


def recur(q, k, v, *, g, beta=None, b=None, w=None, initial_state=None, cu_seqlens=None):
    """In float64, a token at a time, for all heads at once."""
    if cu_seqlens is not None:
        spans = itertools.pairwise(cu_seqlens.tolist())
        tensors = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "b": b, "w": w}
        results = [
            recur(
                **{name: x[:, start:end] for name, x in tensors.items() if x is not None},
                initial_state=None if initial_state is None else initial_state[n : n + 1],
            )
            for n, (start, end) in enumerate(spans)
        ]
        outputs, states = zip(*results, strict=True)
        return torch.cat(outputs, 1), torch.cat(states)

    def widen(x):
        x = x.double().view(*x.shape[:3], 1, -1)
        return x.repeat_interleave(v.shape[2] // x.shape[2], 2)

    b, w = (b, w) if beta is None else (beta, beta)
    q, k, decay, target = (
        widen(q) * q.shape[3] ** -0.5,
        widen(k),
        widen(g).exp(),
        widen(v) * widen(w),
    )
    erase, out = k * widen(b), torch.empty_like(target)
    state = k.new_zeros(v.shape[0], v.shape[2], k.shape[-1], v.shape[3])
    if initial_state is not None:
        state += initial_state
    for t in range(v.shape[1]):
        state *= decay[:, t].mT
        state += k[:, t].mT * (target[:, t] - erase[:, t] @ state)
        out[:, t] = q[:, t] @ state
    return out.squeeze(3), state


def load_peer(form, model):
    """It comes with the kit, and in a checkout with `make bench`."""
    sys.path.append(str(Path(sys.prefix, "peers")))
    function = getattr(importlib.import_module(f"fla.ops.{model}"), f"{form}_{model}")

    def call(**inputs):
        # Its GDN2 has no grouped heads, so its own layer repeats them.
        if model == "gdn2" and (group := inputs["v"].shape[2] // inputs["q"].shape[2]) > 1:
            inputs |= {name: inputs[name].repeat_interleave(group, 2) for name in "qkgb"}
        return function(**inputs)

    return call


def make(device, *, model, lengths, heads, form="chunk", d=128, states="", group=""):
    """`states` has "i" for an initial one and "o" for a final one."""
    is_packed, inputs = len(set(lengths)) > 1, {}
    tokens = (1, sum(lengths)) if is_packed else (len(lengths), lengths[0])
    keys, values = (*tokens, heads[0], d), (*tokens, heads[1], d)
    normal, uniform = partial(torch.randn, device=device), partial(torch.rand, device=device)
    inputs |= {name: normalize(normal(keys), dim=-1) for name in "qk"} | {"v": normal(values)}
    gates = {"b": keys, "w": values} if model == "gdn2" else {"beta": values[:3]}
    inputs |= {name: uniform(shape) for name, shape in gates.items()}
    inputs = {name: x.bfloat16() for name, x in inputs.items()}
    # From slow decay, which makes the state matter, to fast.
    decays = {"gdn2": keys, "kda": values, "gated_delta_rule": values[:3]}[model]
    inputs["g"] = -uniform(decays) * torch.logspace(-2, 0.5, decays[-1], device=device)
    state = len(lengths), heads[1], d, d
    floor = sum(x.nbytes for x in inputs.values()) + inputs["v"].nbytes
    floor += 4 * torch.Size(state).numel() * len(states)
    if "i" in states:
        inputs["initial_state"] = normal(state) / 4
    if is_packed:
        inputs["cu_seqlens"] = torch.tensor([0, *lengths], device=device).cumsum(0)
    count = 1 + ("o" in states)

    def bind(function):
        return lambda: function(**inputs, output_final_state="o" in states)[:count]

    return Problem(
        ours=bind(getattr(ops, f"{form}_{model}")),
        reference=lambda: recur(**inputs)[:count],
        tolerance=2**-5,
        peer=bind(load_peer(form, model)) if device == "cuda" else None,
        peer_name="FLA",
        floor_bytes=floor,
        group=group,
    )


def get_cases(small):
    def case(model, lengths, heads, **options):
        step = " decode" * ("form" in options)
        size = (
            f"{len(lengths)}x{lengths[0]}" if len(set(lengths)) == 1 else f"{len(lengths)} packed"
        )
        problem = partial(make, model=model, lengths=lengths, heads=heads, **options)
        name = f"{model}{step} {size}, {heads[0]}/{heads[1]} heads"
        return Case(name, problem, tuning_seconds=0 if small else TUNING_SECONDS)

    decode = partial(case, form="fused_recurrent", states="io")
    if small:
        yield case("gdn2", [70, 5], (1, 2), d=64, states="io")
        yield decode("gated_delta_rule", [1] * 2, (1, 2), d=64)
        return
    gdn2 = partial(case, "gdn2", group="GDN2 prefill")
    yield gdn2([64], (16, 16))
    yield gdn2([1024], (16, 16), states="io")
    yield gdn2(PACKED, (16, 16), states="o")
    yield gdn2([1024], (16, 64), states="io")
    yield gdn2([1024], (16, 32), states="o")
    for heads in 16, 64, 96:
        yield gdn2([8192], (heads, heads), states="o")
    for model in "kda", "gated_delta_rule":
        for lengths in [8192], [1024] * 8:
            yield case(model, lengths, (64, 64), states="o")
    for batch in 1, 256:
        yield decode("gdn2", [1] * batch, (16, 16))
    yield decode("kda", [1] * 64, (32, 32))
    yield decode("gated_delta_rule", [4] * 64, (16, 32))
