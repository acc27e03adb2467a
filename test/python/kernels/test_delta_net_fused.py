"""Prefill in one launch, and the ops' choice of it. test_delta_net.py runs it on one SM."""

import numpy as np
import pytest
import truchet as tr
from delta_net_reference import assert_close, draw, recur
from test_delta_net_code import case, slow
from truchet import kernels, ops
from truchet.kernels._delta_net.jobs import find_by_length
from truchet.testing import assert_clean


@pytest.mark.parametrize(
    ("arch", "model", "sizes", "options"),
    [
        slow("sm_90a", "gdn", {}, {"normalize": True}),
        slow("sm_100a", "gdn", {}, {"normalize": True, "activate": True, "beta_range": 2}),
    ],
    ids=str,
)
def test_is_clean(arch, model, sizes, options):
    options = options | {"fused": True}
    packed = case(model, 270, sequences=3, **sizes) | {"cu": np.array([0, 1, 1, 270])}
    full = case(model, 128, **sizes) | options
    cases = [packed | options]
    assert_clean(kernels.delta_net, cases, full_tiles=full, targets=[arch], sms=1, seeds=[1])


@pytest.mark.slow
def test_a_padded_batch_with_a_decay_by_channel_is_clean_on_hopper():
    options = {"fused": True, "normalize": True}
    cases = [case("gdn2", 270) | options]
    full = case("gdn2", 128) | options
    assert_clean(kernels.delta_net, cases, full_tiles=full, targets=["sm_90a"], sms=1, seeds=[1])


@pytest.mark.parametrize(
    ("arch", "dims", "sms"), [("sm_100a", (128, 128), 3), slow("sm_90a", (64, 128), 24)]
)
def test_keys_of_any_length_are_normalized_in_f16(arch, dims, sms):
    """The batch is uneven and its heads are grouped. With 24 SMs, a CTA has half a state."""
    inputs = draw("gated_delta_rule", [5, 0, 200, 70], heads=(1, 2), dims=dims, dtype=np.float16)
    inputs["use_qk_l2norm_in_kernel"] = True
    k = inputs["k"]
    k[:, 0::4], k[:, 1::4], k[:, 2::4] = 0, k[:, 1::4] / 1000, np.sign(k[:, 2::4]) * 60000
    inputs["v"] *= 100
    inputs["beta"] *= 2
    with tr.emulate(arch, strict=True, sms=sms):
        results = ops.chunk_gated_delta_rule(**inputs, output_final_state=True)
    assert_close(results, recur(**inputs), 0.001)


def test_long_sequences_start_first():
    @tr.kernel
    def list_order(offsets, order):
        place = tr.grid(order.shape[0])
        with tr.role("all", warps=1):
            order[place] = find_by_length(offsets, place)

    # Some offsets go backwards, which makes those sequences empty.
    lengths = np.random.default_rng(0).integers(-2, 6, 45)
    order = np.empty(len(lengths), np.int32)
    with tr.emulate("sm_90a"):
        list_order(np.cumsum([100, *lengths]), order)
    ranks = -np.maximum(lengths, 0)
    first, second = (np.argsort(part, kind="stable") for part in (ranks[:32], ranks[32:]))
    assert order.tolist() == [*first, *(32 + second)]


@pytest.mark.parametrize(
    ("model", "tokens", "sizes", "expected"),
    [
        ("gated_delta_rule", 64, {"batch": 4, "heads": (16, 32)}, (True, 128, False)),
        ("gated_delta_rule", 64, {"heads": (16, 64)}, (True, 64, False)),
        ("gated_delta_rule", 64, {"heads": (16, 32)}, (False, 64, False)),
        ("gated_delta_rule", 8192, {"heads": (1, 1)}, (False, 64, True)),
        ("gated_delta_rule", 1, {"heads": (2, 128), "dims": (256, 128)}, (False, 128, False)),
        ("gdn2", [1] * 4, {"heads": (32, 32)}, (True, 128, False)),
        ("gdn2", [1] * 4, {"heads": (4, 32), "gate_heads": 4}, (False, 128, False)),
    ],
)
def test_the_shape_chooses_the_schedule(monkeypatch, model, tokens, sizes, expected):
    plans = []

    def record(*_, fused, columns, segment_chunks, **others):
        plans.append((fused, columns, segment_chunks is not None))

    monkeypatch.setattr(kernels, "delta_net", record)
    with tr.emulate("sm_90a", sms=132):
        getattr(ops, f"chunk_{model}")(**draw(model, tokens, **sizes))
    assert plans == [expected]


def test_wide_keys_are_refused():
    with tr.emulate("sm_90a"), pytest.raises(tr.CompileError, match="at most 128"):
        kernels.delta_net.compile(**case("gdn", 64, d=256), fused=True)
