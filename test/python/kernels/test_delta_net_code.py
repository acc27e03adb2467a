"""What delta-net's prefill is made of: its lines, its instructions and its traffic."""

import numpy as np
import pytest
import truchet as tr
from reading import count_lines, list_definitions
from truchet import kernels
from truchet.kernels import _packing
from truchet.kernels._delta_net import chunks, gates, prefill, prepare, scan
from truchet.library import _inverse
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


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize(
    ("model", "sizes", "options"),
    [
        ("gdn2", {}, {}),
        slow("gdn", {}, {"normalize": True}),
        slow("kda", {"d": 64}, {"normalize": True, "activate": True, "columns": 64}),
        slow("delta", {"d": 64, "dv": 64}, {}),
    ],
    ids=str,
)
def test_is_clean(arch, model, sizes, options):
    packed = case(model, 400, sequences=3, **sizes) | {"cu": np.array([0, 1, 1, 400])}
    full = case(model, 128, **sizes) | options
    assert_clean(kernels.delta_net, [packed | options], full_tiles=full, targets=[arch], seeds=[1])


def test_is_short():
    """Both targets' ways of holding the state are counted."""
    modules = chunks, gates, prefill, prepare, scan, _inverse, _packing
    assert 250 < count_lines(*list_definitions(*modules)) <= 450


@pytest.mark.parametrize(("model", "floor"), [("gdn2", 2048), slow("gdn", 1030)])
def test_the_manual_has_the_traffic(root, model, floor):
    def count(tokens):
        launches = kernels.delta_net.report(**case(model, tokens))["launches"]
        return np.array([sum(x["global_bytes"] for x in launch["lines"]) for launch in launches])

    with tr.emulate("sm_90a"):
        first, second = (count(128) - count(64)) // 64
    row = f"| {floor:,} | {first:,} | {second:,} | {(first + second) / floor:.2f} |"
    assert row in (root / "docs/delta-net.md").read_text()
