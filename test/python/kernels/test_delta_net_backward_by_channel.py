"""The gradients of KDA and GDN2, against autograd through the recurrence in float64.

Each combination of types and options is a compilation, so tests share them.
"""

import numpy as np
import pytest
import torch
import truchet as tr
from delta_net_gradients import BOUNDS, assert_gradients_close, to_torch
from delta_net_reference import BY_TOKEN, draw
from truchet import kernels, ops
from truchet.testing import assert_clean


@pytest.fixture(autouse=True)
def emulator():
    with tr.emulate("sm_100a", strict=True, sms=2):
        yield


def draw_packed(lengths, heads=(1, 1), gate_heads=None):
    return draw("gdn2", lengths, heads=heads, gate_heads=gate_heads) | {"output_final_state": True}


def mix_decays(g):
    """Channels that forget at once lie beside some that never do, and some gates are shut."""
    random = np.random.default_rng(1)
    g[..., ::3] = random.uniform(-30, 0, g[..., ::3].shape)
    g[..., 1::6] = 0
    g[random.random(g.shape) < 0.02] = -100
    g[:, 37::40] = -np.inf


@pytest.mark.slow
@pytest.mark.parametrize(
    "steady",
    # From -1.2 on, each needs the chunk halved once more.
    [0.04, -1.2, -2.5, -5.0, -10.0, -20.0, -30.0],
)
def test_any_steady_decay(steady):
    inputs = draw_packed([100, 0, 1])
    spread = np.random.default_rng(1).uniform(0.9, 1, inputs["g"].shape)
    inputs["g"] = (steady * spread).astype("f4")
    assert_gradients_close(ops.chunk_gdn2, inputs)


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "gate_heads"), [((1, 3), 3), ((1, 2), 1)], ids=str)
def test_mixed_decays_in_groups_of_heads(heads, gate_heads):
    inputs = draw_packed([70, 9], heads, gate_heads)
    mix_decays(inputs["g"])
    assert_gradients_close(ops.chunk_gdn2, inputs)


def test_nothing_depends_on_the_order_of_ctas_or_on_rows_in_no_sequence():
    def differentiate():
        given = to_torch(inputs)
        o, final = ops.chunk_gdn2(**given)
        leaves = [x for name, x in given.items() if name in BOUNDS]
        return torch.autograd.grad((o, final), leaves, (torch.ones_like(o), torch.ones_like(final)))

    inputs = draw_packed([60, 60]) | {"cu_seqlens": np.int32([5, 75, 100])}
    mix_decays(inputs["g"])
    clean = differentiate()
    for name in inputs.keys() & BY_TOKEN:
        inputs[name][:, np.r_[:5, 100:120]] = np.nan
    with tr.emulate("sm_100a", sms=3, seed=5, order="reverse"):
        torch.testing.assert_close(differentiate(), clean, rtol=0, atol=0)


@pytest.mark.slow
def test_wide_heads_in_f16_through_a_strong_activation():
    inputs = draw("kda", [70, 3], heads=(2, 4), dims=(160, 72), dtype=np.float16)
    random = np.random.default_rng(1)
    inputs |= {
        "g": random.normal(size=inputs["g"].shape).astype("f4"),
        "A_log": np.log([1, 2, 8, 16], dtype="f4"),
        "dt_bias": random.normal(size=4 * 160).astype("f4"),
        **dict.fromkeys(("use_gate_in_kernel", "use_qk_l2norm_in_kernel"), True),
    }
    with tr.emulate("sm_90a", strict=True, sms=2):
        assert_gradients_close(ops.chunk_kda, inputs)


def describe(tokens, decay):
    rows, gate = f"bf16[1,{tokens},1,128]", f"f32[1,{tokens},1,128]"
    tensors = dict.fromkeys(("q", "dq", "dk", "v", "do", "dv", "db", "dw"), rows)
    tensors |= {"k": f"{rows}=0.08", "b": f"{rows}=0.5", "w": f"{rows}=0.5"}
    return tensors | {"g": f"{gate}={decay}", "dg": gate, "normalize": True}


@pytest.mark.slow
def test_is_clean_on_blackwell():
    """On Hopper ptxas spills a few addresses and counters."""
    assert_clean(
        kernels.delta_net_backward,
        [describe(330, -0.1), describe(70, -30)],
        full_tiles=describe(128, -4),
        targets=["sm_100a"],
        seeds=[1],
    )
