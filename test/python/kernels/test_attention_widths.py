"""The forward pass at any head dim and in e4m3, on the targets that keep O in registers."""

import ml_dtypes
import numpy as np
import pytest
import torch
import truchet as tr
from attention_oracle import Case, check_case
from attention_reference import BF16, assert_attends, random
from truchet import kernels

E4M3 = ml_dtypes.float8_e4m3fn
ALL_E4M3 = {"fp8_q", "fp8_kv"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("arch", "form", "dims", "features", "options"),
    [
        ("sm_90a", "padded", (184, 120), set(), {}),
        slow("sm_90a", "packed", (72, 72), set(), {"causal": False}),
        ("sm_90a", "packed", (80, 208), {*ALL_E4M3, "sinks"}, {}),
        ("sm_90a", "cache", (96, 224), {"fp8_kv", "packed_q"}, {"softcap": 15.0}),
        ("sm_120a", "packed", (64, 256), {"sinks"}, {"window_size": (150, 0)}),
        slow("sm_90a", "cache", (256, 256), {*ALL_E4M3, "left_pads", "used_q"}, {"softcap": 15.0}),
        slow("sm_120a", "padded", (256, 256), ALL_E4M3, {}),
        slow("sm_120a", "cache", (128, 128), {"fp8_kv", "packed_q"}, {}),
        slow("sm_120a", "padded", (40, 40), {"dropout", "key_padding"}, {}),
    ],
    ids=lambda x: "-".join(sorted(map(str, x))) if isinstance(x, set | dict | tuple) else x,
)
def test_matches_float64(arch, form, dims, features, options):
    case = Case(
        form=form,
        dtype=torch.bfloat16,
        heads=(2, 2),
        dims=dims,
        queries=[200, 200 if form == "padded" else 3],
        keys=[420, 420 if form == "padded" else 70],
        features=features,
        options={"causal": True, "num_splits": 1} | options,
        page=16 if form == "cache" else 0,
    )
    with tr.emulate(arch, strict=True, sms=2):
        check_case(case)


def attend_in_e4m3(q, k, v, *, scale, k_descale):
    o = np.empty((*q.shape[:-1], v.shape[-1]), BF16)
    operands = (x.astype(E4M3) for x in (q, k, v))
    with tr.emulate("sm_90a", strict=True):
        kernels.attention(*operands, o, None, scale, k_descale=np.float32([[k_descale]]))
    return o.astype(np.float64)


def test_small_weights_survive_e4m3():
    """Beside a weight of 1, 256 of 2**-12 carry all of the result. e4m3 ends at 2**-9."""
    q, k, v = np.ones((1, 64, 1, 32)), np.zeros((1, 257, 1, 32)), np.ones((1, 257, 1, 32))
    k[0, -1, 0, 0], v[0, -1] = 12, 0
    o = attend_in_e4m3(q, k, v, scale=np.log(2), k_descale=1)
    np.testing.assert_allclose(o, 1 / 17, rtol=2**-7)


def test_a_descale_of_zero_weighs_keys_equally():
    q, k, v = random(1, 64, 1, 32), random(1, 257, 1, 32), random(1, 257, 1, 32, dtype=E4M3)
    o = attend_in_e4m3(q, k, v, scale=1.0, k_descale=0)
    np.testing.assert_allclose(o[0, 0], v[0].astype(np.float64).mean(0), atol=1e-3)


@pytest.mark.parametrize(("arch", "d"), [("sm_90a", 64), slow("sm_100a", 128)])
def test_values_and_the_result_have_types_of_their_own(arch, d):
    q, k, v = (random(1, 140, 1, d, seed=seed) for seed in range(3))
    o = np.empty(q.shape, np.float32)
    with tr.emulate(arch, strict=True):
        kernels.attention(q, k, v.astype(np.float16), o, None, d**-0.5)
    assert_attends({"out": o.astype(BF16)}, q, k, v)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict.fromkeys("qk", "bf16[1,300,2,100]"), "head dim of q is 100, not a multiple of 8"),
        (dict.fromkeys("vo", "bf16[1,300,2,264]"), "head dim of v is 264, not .* up to 256"),
        (
            dict.fromkeys("qo", "bf16[1,300,2,72]") | dict.fromkeys("kv", "e4m3[1,300,2,72]"),
            "head dim of k is 72, not a multiple of 16",
        ),
        ({"q": "e4m3[1,300,2,128]"}, "k is bf16, but must be e4m3 or of q's type"),
        ({"k": "e4m3[1,300,2,128]"}, "v is bf16, but k is e4m3"),
        ({"v_descale": "bf16[1,2]"}, "v_descale is bf16, not f32"),
        ({"bn": 40}, "bn is 40, but must be a multiple of 16"),
    ],
)
def test_refuses(changes, message):
    with tr.emulate("sm_90a"), pytest.raises(tr.CompileError, match=message):
        kernels.attention.compile(**changes)
