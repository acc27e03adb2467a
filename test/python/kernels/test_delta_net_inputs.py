"""The head dims, types and shapes that the delta-net ops take, forward and backward."""

import numpy as np
import pytest
import torch
import truchet as tr
from delta_net_gradients import measure_errors
from delta_net_reference import BF16, BY_TOKEN, assert_close, draw, recur
from truchet import kernels, ops
from truchet.testing import assert_clean

F32_BOUND = 0.001
"""What the manual promises of the chunked ops in f32. In bf16 they would miss it threefold."""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def activate(inputs):
    """Raw gates, with parameters in the shapes that models keep them in."""
    random, shape = np.random.default_rng(1), inputs["g"].shape
    return inputs | {
        "g": random.normal(-3, 1, shape).astype("f4"),
        "A_log": random.normal(size=(1, 1, shape[2], 1)).astype("f4"),
        "dt_bias": random.normal(size=shape[2:]).astype("f4"),
        "use_gate_in_kernel": True,
        "use_qk_l2norm_in_kernel": True,
    }


def scale_gradient(x, factor):
    """`x`, but its gradient is multiplied on the way back."""
    copy = x.clone()
    copy.register_hook(lambda gradient: gradient * factor)
    return copy


def run(op, inputs, arch="sm_90a"):
    with tr.emulate(arch, strict=True, sms=1):
        return getattr(ops, op)(**inputs, output_final_state=True)


@pytest.mark.parametrize(
    ("arch", "form", "model", "dims"),
    [
        ("sm_90a", "chunk", "gated_delta_rule", (256, 136)),
        ("sm_100a", "chunk", "kda", (96, 192)),
        ("sm_90a", "fused_recurrent", "kda", (100, 7)),
        slow("sm_100a", "chunk", "gdn2", (256, 512)),
        slow("sm_90a", "chunk", "kda", (160, 32)),
        slow("sm_100a", "chunk", "gated_delta_rule", (136, 8)),
        slow("sm_100a", "fused_recurrent", "gdn2", (256, 512)),
    ],
    ids=str,
)
def test_head_dims(arch, form, model, dims):
    """NaN follows each row, which a tile that is too wide would reach."""
    inputs = activate(draw(model, [70, 0, 3], heads=(1, 2), dims=dims))
    references = recur(**inputs)
    for name, x in inputs.items():
        if name in BY_TOKEN and x.ndim == 4:
            among_nan = np.stack([x, np.full_like(x, np.nan)], 3)
            inputs[name] = among_nan[:, :, :, 0]
    assert_close(run(f"{form}_{model}", inputs, arch), references)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1.0, 1e-12, 1e12])
def test_f32_values_of_any_size(size):
    """The rows in no sequence must not count in the scale."""
    inputs = activate(draw("kda", 80, heads=(1, 2), dims=(60, 36), dtype=np.float32))
    inputs["cu_seqlens"] = np.int32([2, 77])
    inputs["v"] *= size
    inputs["initial_state"] *= size
    o, final = recur(**inputs)
    inputs["v"][:, :2], inputs["v"][:, 77:] = 1e38, np.nan
    results = run("chunk_kda", inputs)
    assert [x.dtype for x in results] == [np.float32] * 2
    assert_close((results[0][:, 2:77], results[1]), (o[:, 2:77], final), F32_BOUND)


def test_the_recurrence_keeps_f32():
    inputs = draw("gdn2", [9, 2], dims=(60, 60), dtype=np.float32)
    assert_close(run("fused_recurrent_gdn2", inputs), recur(**inputs), 1e-6)


@pytest.mark.parametrize("form", ["fused_recurrent", slow("chunk")])
def test_each_tensor_may_have_a_type_of_its_own(form):
    inputs = draw("gdn2", [70, 5], dims=(64, 64), dtype=np.float32)
    dtypes = {"k": np.float16, "v": BF16, "w": BF16, "g": np.float64, "initial_state": np.float16}
    inputs |= {name: inputs[name].astype(dtype) for name, dtype in dtypes.items()}
    o, final = run(f"{form}_gdn2", inputs)
    assert (o.dtype, final.dtype) == (BF16, np.float32)
    assert_close((o, final), recur(**inputs), 0.003)


BF16_OPERAND_BOUND = 0.004
MISSES_F32_BOUND = pytest.mark.xfail(
    reason="with a decay by channel, some operands of the gradients are bf16 whatever the inputs",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "model", "dims", "dtype", "bound"),
    [
        ("sm_90a", "gated_delta_rule", (60, 20), np.float32, F32_BOUND),
        pytest.param(
            *("sm_100a", "gdn2", (36, 100), np.float32, F32_BOUND),
            marks=MISSES_F32_BOUND,
        ),
        ("sm_100a", "gdn2", (36, 100), np.float32, BF16_OPERAND_BOUND),
        ("sm_90a", "kda", (96, 192), BF16, 0.008),
        ("sm_100a", "gated_delta_rule", (256, 72), BF16, 0.008),
    ],
    ids=str,
)
def test_gradients(arch, model, dims, dtype, bound):
    """The values, and the gradients that come in, are far too small for f16."""
    inputs = activate(draw(model, [70, 0, 9], heads=(1, 2), dims=dims, dtype=dtype))
    inputs["v"] = (inputs["v"] * 1e-9).astype(dtype)
    inputs["initial_state"] = (inputs["initial_state"] * 1e-9).astype(dtype).swapaxes(2, 3)
    inputs["A_log"] = inputs["A_log"].ravel()
    shrink = 2.0**-40

    def op(**arguments):
        for name, x in arguments.items():
            if getattr(x, "requires_grad", False):
                arguments[name] = scale_gradient(x, 1 / shrink)
        arguments["A_log"] = arguments["A_log"].view(1, 1, -1, 1)
        return [scale_gradient(x, shrink) for x in getattr(ops, f"chunk_{model}")(**arguments)]

    with tr.emulate(arch, strict=True, sms=2):
        errors = measure_errors(op, inputs | {"output_final_state": True, "state_v_first": True})
    assert max(errors.values()) < bound, errors


def test_gradients_without_tokens():
    q = torch.zeros(1, 0, 1, 60, requires_grad=True)
    state = torch.randn(1, 1, 60, 60).half().requires_grad_()
    with tr.emulate("sm_90a", strict=True):
        o, final = ops.chunk_delta_rule(q, q, q, q[..., 0], None, state, True)
        (o.sum() + 3 * final.sum()).backward()
    assert torch.equal(final, state.float())
    assert q.grad.shape == q.shape and (state.grad == 3).all()


@pytest.mark.slow
def test_the_recurrence_has_gradients_without_beta():
    inputs = draw("kda", 9, heads=(1, 1), dims=(32, 32))
    inputs["beta"][:] = 1

    def op(g, beta, **others):
        o, _ = ops.fused_recurrent_gated_delta_rule(gk=g, **others)
        # The reference needs a beta, and so its gradient must exist.
        return [o + 0 * beta[..., None]]

    with tr.emulate("sm_90a", strict=True):
        errors = measure_errors(op, inputs)
    del errors["beta"]
    assert max(errors.values()) < 0.008, errors


@pytest.mark.slow
def test_the_scales_are_clean():
    scales = dict.fromkeys(("gradient_scale", "joint_scale"), "f32[1]")
    packed = {"cu": np.int32([3, 3, 90]), "do": "f32[1,100,2,128]=0.001", **scales}
    assert_clean(kernels.delta_net_scales, [packed], full_tiles={}, targets=["sm_90a"], seeds=[1])


@pytest.mark.parametrize("arch", [slow("sm_90a"), slow("sm_100a")])
def test_the_widest_keys_are_clean(arch):
    """On Hopper their state leaves so few registers that the order of a chunk's steps matters."""
    case = dict.fromkeys(("v", "o"), "bf16[1,128,1,128]") | {"w": None}
    case |= dict.fromkeys(("q", "k"), "bf16[1,128,1,256]=0.05") | {"final": "f32[1,1,256,128]"}
    case |= {"g": "f32[1,128,1]=-0.1", "b": "bf16[1,128,1]=0.5", "normalize": True}
    assert_clean(kernels.delta_net, [case], full_tiles=case, targets=[arch], seeds=[1])
