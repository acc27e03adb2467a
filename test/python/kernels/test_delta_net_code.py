"""What delta-net's prefill is made of: its lines, its instructions, its range and its traffic."""

import numpy as np
import pytest
import truchet as tr
from delta_net_reference import assert_close, draw, recur
from truchet import kernels, ops
from truchet.testing import assert_clean


def case(model, tokens, heads=1, d=128, dv=128, sequences=1):
    token, key = f"1,{tokens},{heads}", f"1,{tokens},{heads},{d}"
    value, state = f"bf16[{token},{dv}]", f"f32[{sequences},{heads},{d},{dv}]"
    tensors = {"q": f"bf16[{key}]", "k": f"bf16[{key}]=0.08", "v": value, "o": value}
    tensors["g"] = {"delta": None, "gdn": f"f32[{token}]=-0.1"}.get(model, f"f32[{key}]=-0.1")
    tensors["b"] = f"bf16[{key if model == 'gdn2' else token}]=0.5"
    return tensors | {"w": value if model == "gdn2" else None, "initial": state, "final": state}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(
    ("model", "sizes", "options"),
    [
        ("gdn2", {}, {}),
        ("gdn", {}, {"normalize": True}),
        ("kda", {"d": 64}, {"normalize": True, "activate": True, "columns": 64}),
        ("delta", {"d": 64, "dv": 64}, {}),
    ],
    ids=str,
)
def test_is_clean(arch, model, sizes, options):
    packed = case(model, 400, sequences=3, **sizes) | {"cu": np.array([0, 1, 1, 400])}
    full = case(model, 128, **sizes) | options
    assert_clean(kernels.delta_net, [packed | options], full_tiles=full, targets=[arch], seeds=[1])


@pytest.mark.parametrize(
    ("arch", "model"),
    [("sm_90a", "gated_delta_rule"), slow("sm_90a", "gdn2"), slow("sm_100a", "delta_rule")],
)
def test_keys_of_any_length_are_normalized_in_f16(arch, model):
    """Neither a long key times its gate nor a value over a short key's norm fits in f16."""
    inputs = draw(model, [70, 5], heads=(1, 2), dtype=np.float16)
    inputs["use_qk_l2norm_in_kernel"] = True
    k, gate = inputs["k"], "b" if model == "gdn2" else "beta"
    k[:, 0::4], k[:, 1::4], k[:, 2::4] = 0, k[:, 1::4] / 1000, np.sign(k[:, 2::4]) * 60000
    inputs["v"] *= 100
    inputs[gate] *= 2
    with tr.emulate(arch, strict=True):
        results = getattr(ops, f"chunk_{model}")(**inputs, output_final_state=True)
    assert_close(results, recur(**inputs), 0.001)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"columns": 32}, "columns must be 64 or 128"),
        ({"lower_bound": -5.0}, "need activate"),
        ({"activate": True, "a_log": np.zeros(1, "f4")}, "'a_log' has the wrong extent"),
        ({"activate": True, "dt_bias": np.zeros(2, "f4")}, "'dt_bias' has the wrong extent"),
        ({"cu": np.int32([0, 2, 5])}, "must have B = 1"),
    ],
    ids=["columns", "lower_bound", "a_log", "dt_bias", "cu"],
)
def test_the_kernels_ignore_no_argument(changes, message):
    """Decoding shares all but the first check, and compiles sooner."""
    x = draw("kda", 5, batch=2, dims=(64, 64))
    kernel = kernels.delta_net if "columns" in changes else kernels.delta_net_decode
    with tr.emulate("sm_90a"), pytest.raises((tr.CompileError, ValueError), match=message):
        kernel(x["q"], x["k"], x["v"], np.empty_like(x["v"]), 1.0, x["g"], x["beta"], **changes)


@pytest.mark.parametrize(("model", "floor"), [("gdn2", 2048), slow("gdn", 1030)])
def test_the_manual_has_the_traffic(root, model, floor):
    def count(tokens, fused):
        launches = kernels.delta_net.report(**case(model, tokens), fused=fused)["launches"]
        return np.array([sum(x["global_bytes"] for x in launch["lines"]) for launch in launches])

    with tr.emulate("sm_90a"):
        (one,), (first, second) = ((count(128, x) - count(64, x)) // 64 for x in (True, False))
    assert floor <= one <= 1.2 * floor
    two = f"{first:,} + {second:,} | {(first + second) / floor:.2f}"
    row = f"| {floor:,} | {one:,} | {one / floor:.2f} | {two} |"
    assert row in (root / "docs/delta-net-schedules.md").read_text()
