"""The delta-net ops' gradients, against autograd through the recurrence in float64.

Each combination of types and options is a compilation, so tests share them.
"""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
import truchet as tr
import truchet.torch
from delta_net_gradients import BOUNDS, assert_gradients_close, to_torch
from delta_net_reference import BF16, BY_TOKEN, draw
from truchet import _arrays, kernels, ops
from truchet.testing import assert_clean

GOLDEN = Path(__file__).parents[4] / "shared/golden/kernels/gdn2_grad.npz"
GDN = "gated_delta_rule"
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def emulator(request):
    with tr.emulate(getattr(request, "param", "sm_90a"), strict=True, sms=2):
        yield


def draw_plain(lengths):
    return draw(GDN, lengths, heads=(1, 2), dims=(64, 64)) | {"output_final_state": True}


def draw_raw(model, lengths, **sizes):
    """With every activation in the kernel, and the states V-first."""
    inputs, random = draw(model, lengths, **sizes), np.random.default_rng(1)
    shape = inputs["g"].shape
    for name in "qk":
        norms = np.exp(random.normal(1, 1, (*inputs[name].shape[:3], 1)))
        inputs[name] = (inputs[name] * norms).astype(inputs[name].dtype)
    if "beta" in inputs:
        inputs["beta"] = random.normal(size=inputs["beta"].shape).astype(inputs["beta"].dtype)
        inputs |= {"use_beta_sigmoid_in_kernel": True, "allow_neg_eigval": True}
    return inputs | {
        "g": random.normal(-3, 1, shape).astype("f4"),
        "A_log": random.normal(0, 0.5, shape[2]).astype("f4"),
        "dt_bias": random.normal(size=shape[2:]).astype("f4").ravel(),
        "initial_state": inputs["initial_state"].swapaxes(2, 3).copy(),
        **dict.fromkeys(("use_gate_in_kernel", "use_qk_l2norm_in_kernel"), True),
        **dict.fromkeys(("output_final_state", "state_v_first"), True),
    }


def differentiate(inputs, op=ops.chunk_gated_delta_rule):
    """The gradients of the sum of both results, by name. They arrive with strides of zero."""
    given = to_torch(inputs)
    names = [name for name in given if name in BOUNDS]
    o, final = op(**given)
    found = torch.autograd.grad(o.sum() + final.sum(), [given[name] for name in names])
    return dict(zip(names, found, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lowest", "highest"), [(-0.05, 0), (-5, 0), (-25, -15), (0, 0), (0, 0.05)], ids=str
)
def test_any_decay(lowest, highest):
    inputs = draw_plain([150, 0, 64, 1, 30, 7])
    inputs["g"] = np.random.default_rng(1).uniform(lowest, highest, inputs["g"].shape).astype("f4")
    assert_gradients_close(ops.chunk_gated_delta_rule, inputs)


def test_gates_that_are_shut():
    inputs = draw_plain([150, 20])
    inputs["g"][:, ::17] = -np.inf
    inputs["beta"][:, ::3] = 0
    assert_gradients_close(ops.chunk_gated_delta_rule, inputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("emulator", "model", "sizes", "options"),
    [
        ("sm_100a", GDN, {"heads": (2, 4), "dims": (64, 64)}, {}),
        ("sm_90a", GDN, {"heads": (2, 4), "dims": (96, 192), "dtype": np.float16}, {}),
        ("sm_90a", "kda", {"heads": (2, 4), "dims": (64, 64)}, {"lower_bound": -5.0}),
    ],
    indirect=["emulator"],
    ids=str,
)
def test_through_the_activations(model, sizes, options):
    inputs = draw_raw(model, [70, 0, 1, 64], **sizes) | options
    assert_gradients_close(getattr(ops, f"chunk_{model}"), inputs)


@pytest.mark.slow
def test_the_parameters_sum_over_many_chunks():
    inputs = draw_raw(GDN, [2] * 140, heads=(1, 1), dims=(64, 64))
    with tr.emulate("sm_90a", sms=2):
        assert_gradients_close(ops.chunk_gated_delta_rule, inputs)


@pytest.mark.slow
def test_without_decay_or_states():
    inputs = draw("delta_rule", 100, batch=2, dims=(64, 64))
    del inputs["initial_state"]
    assert_gradients_close(ops.chunk_delta_rule, inputs)


@pytest.mark.slow
def test_golden():
    if not GOLDEN.exists():
        pytest.skip("the golden data in ../shared is absent")
    data = np.load(GOLDEN, allow_pickle=False)
    arrays = {name: data[name].astype(BF16) for name in "qkvbw"}
    given = to_torch(arrays | {name: data[name] for name in ("g", "initial_state")})
    results = ops.chunk_gdn2(**given, output_final_state=True)
    weights = torch.tensor(data["do"]).bfloat16(), torch.tensor(data["dfinal_state"])
    torch.autograd.backward(results, weights)
    for name, x in given.items():
        expected = torch.tensor(data[f"d{name}"])
        assert (x.grad - expected).norm() / expected.norm() < BOUNDS[name], name


@pytest.mark.slow
def test_rows_in_no_sequence_get_zeros_and_leak_nothing():
    inputs = draw_plain([70, 90, 140]) | {"cu_seqlens": np.int32([70, 100, 100, 170])}
    clean = differentiate(inputs)
    assert (clean["initial_state"][1] == 1).all()
    outside = np.r_[:70, 170:300]
    for name in inputs.keys() & BY_TOKEN:
        inputs[name][:, outside] = np.nan
    with tr.emulate("sm_90a", sms=3, seed=5, order="reverse"):
        poisoned = differentiate(inputs)
    torch.testing.assert_close(poisoned, clean, rtol=0, atol=0)
    assert all((clean[name][:, outside] == 0).all() for name in clean.keys() & BY_TOKEN)


@pytest.mark.parametrize("offsets", [[-5, 40, 10**9], [90, 20, 60], [200, 300, 400]], ids=str)
def test_no_offset_leads_outside_the_tensors(offsets):
    """Sequences that overlap may race, but the emulator refuses any access out of bounds."""
    inputs = draw_plain([50, 50]) | {"cu_seqlens": np.int32(offsets)}
    with tr.emulate("sm_90a", sms=2, check=False):
        assert differentiate(inputs)["q"].shape == inputs["q"].shape


def test_without_tokens_the_states_gradient_passes_through():
    assert (differentiate(draw_plain([0, 0]))["initial_state"] == 1).all()


def test_only_the_arguments_are_saved():
    given, saved = to_torch(draw_plain([70, 5])), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ops.chunk_gated_delta_rule(**given)
    tensors = [x for x in given.values() if isinstance(x, torch.Tensor)]
    assert {x.data_ptr() for x in saved} == {x.data_ptr() for x in tensors}


def count_peer_bytes(model, dk, dv):
    """For a token and a value head, what fla-core 0.6.2 holds at once beside inputs and results.

    That is the inverse, the summed decays, w and u, a state and its gradient for each chunk, the
    updates and their gradient. KDA adds the scores and their gradient, decayed q and k, and dq and
    dk in f32.
    """
    shared = 2 * 64 + 2 * (dk + dv) + 2 * 2 * dk * dv // 64 + 2 * 2 * dv
    return shared + (4 if model == GDN else 4 * dk + (2 + 4) * 64 + 2 * 2 * dk + 2 * 4 * dk)


@pytest.mark.parametrize("model", [GDN, slow("kda")])
def test_scratch_memory_is_no_more_than_the_peers(model):
    tokens, heads, width = 700, 2, 64
    inputs = draw(model, [tokens], heads=(1, heads), dims=(width, width))
    given = to_torch(inputs)
    o, final = getattr(ops, f"chunk_{model}")(**given, output_final_state=True)
    loss, room = o.sum() + final.sum(), tokens * heads * count_peer_bytes(model, width, width)
    with tr.emulate("sm_90a", sms=2), _arrays.use_workspace(np.empty(room, np.int8)):
        loss.backward(retain_graph=True)
    scarce = _arrays.use_workspace(np.empty(room // 4, np.int8))
    with scarce, pytest.raises(ValueError, match="workspace"):
        loss.backward()


@pytest.mark.slow
def test_training_compiles_whole():
    inputs = draw_plain([70, 5])
    compiled = torch.compile(
        truchet.torch.chunk_gated_delta_rule, fullgraph=True, backend="aot_eager"
    )
    expected = differentiate(inputs)
    torch.testing.assert_close(differentiate(inputs, compiled), expected, rtol=0, atol=0)


def describe(tokens, heads=(1, 2), sequences=1):
    key, value = (f"bf16[1,{tokens},{count},128]" for count in heads)
    gate, state = f"f32[1,{tokens},{heads[1]}]", f"f32[{sequences},{heads[1]},128,128]"
    tensors = dict.fromkeys(("q", "dq", "dk"), key) | dict.fromkeys(("v", "do", "dv"), value)
    tensors |= dict.fromkeys(("initial", "dinitial", "dfinal"), state)
    return tensors | {
        "k": f"{key}=0.08",
        "g": f"{gate}=-0.1",
        "b": f"{gate}=0.5",
        "dg": gate,
        "db": gate,
    }


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_is_clean(arch):
    options = {"normalize": True}
    packed = describe(200, sequences=3) | {"cu": np.array([0, 1, 1, 200])} | options
    assert_clean(
        kernels.delta_net_backward,
        [packed],
        full_tiles=describe(64, heads=(1, 1)) | options,
        targets=[arch],
        seeds=[1],
    )
