"""A delta-net scan that is split into segments gives what the recurrence gives."""

from types import SimpleNamespace

import numpy as np
import pytest
import truchet as tr
from delta_net_reference import BF16, assert_close, draw, recur
from truchet import kernels, ops
from truchet.kernels._delta_net.whole_maps import delta_net_maps
from truchet.ops import _delta_net_backward
from truchet.ops._delta_net_split import Cut, choose_cut
from truchet.testing import assert_clean

MODEL = "gated_delta_rule"
SMALL = {"heads": (1, 2), "dims": (64, 64)}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def weaken(inputs):
    """Then the initial state and every segment still count at a sequence's end."""
    for name in inputs.keys() & {"g", "beta", "b"}:
        inputs[name] *= inputs[name].dtype.type(1 / 256 if name == "g" else 1 / 8)
    return inputs


def run(x, segment_chunks, arch="sm_90a", seed=0, **options):
    o, final = np.zeros_like(x["v"]), np.zeros_like(x["initial_state"])
    gates = x.get("g"), x.get("b", x.get("beta")), x.get("w")
    options = {"initial": x["initial_state"], "final": final, "cu": x.get("cu_seqlens")} | options
    with tr.emulate(arch, strict=True, seed=seed):
        kernels.delta_net(
            *(x[name] for name in "qkv"),
            o,
            x["q"].shape[3] ** -0.5,
            *gates,
            segment_chunks=segment_chunks,
            **options,
        )
    return o, final


@pytest.mark.slow
@pytest.mark.parametrize("segment_chunks", [1, 3, 2**31 - 1])
def test_uneven_sequences_remember_across_segments(segment_chunks):
    inputs = weaken(draw(MODEL, [65, 0, 1, 450, 192], **SMALL))
    results = run(inputs, segment_chunks)
    assert_close(results, recur(**inputs))
    for again, result in zip(run(inputs, segment_chunks, seed=1), results, strict=True):
        assert again.tobytes() == result.tobytes()


def test_recurring_keys_add_no_error():
    """With one term of the transition, the final state is 0.01 off."""
    inputs = draw(MODEL, [2048], **SMALL)
    inputs["g"][:] = 0
    inputs["k"] = inputs["k"].take(np.random.default_rng(0).integers(0, 10, 2048), axis=1)
    assert_close(run(inputs, 16), recur(**inputs), 0.006)


def test_one_head_forgets_while_the_other_remembers():
    inputs = weaken(draw(MODEL, [1700], **SMALL))
    inputs["g"][:, :, 0] = -1
    # The walk must not end before it has passed the chunks that do remember.
    inputs["g"][:, 500:1000, 0] = 0
    assert_close(run(inputs, 14), recur(**inputs))


def test_the_walk_ends_once_the_transition_is_zero():
    """NaN in the first segment shows which of its chunks reach the second."""
    inputs = draw(MODEL, [2048], **SMALL)
    inputs["g"][:] = -2, 0
    inputs["v"][:, 0] = np.nan
    _, final = run(inputs, 16)
    assert np.isfinite(final[0, 0]).all()
    assert np.isnan(final[0, 1]).all()


def test_rows_in_no_sequence_do_not_leak():
    inputs = weaken(draw(MODEL, [200, 300, 70], **SMALL))
    inputs |= {"cu_seqlens": np.int32([200, 500]), "initial_state": inputs["initial_state"][:1]}
    for name in "q", "k", "v", "g", "beta":
        inputs[name][:, :200] = inputs[name][:, 500:] = np.nan
    assert_close(run(inputs, 2), recur(**inputs))


@pytest.mark.parametrize("offsets", [[-70, 90, 9999], [2**31 - 1, 0, 300], [300, 100, -(2**31)]])
def test_no_offset_reaches_outside_the_tensors(offsets):
    """The emulator reports any such access."""
    inputs = weaken(draw(MODEL, [100, 200], **SMALL)) | {"cu_seqlens": np.int32(offsets)}
    assert np.isfinite(run(inputs, 1)[0].astype(float)).all()


def test_segments_must_have_chunks():
    with pytest.raises(ValueError, match="segment_chunks must be positive"):
        run(draw(MODEL, [100], **SMALL), 0)


@pytest.mark.parametrize(
    ("arch", "model", "shape"),
    [
        ("sm_100a", "gdn2", {"dims": (64, 64)}),
        slow("sm_90a", "kda", {"dims": (96, 192), "dtype": np.float16}),
        slow("sm_100a", "delta_rule", {"dims": (256, 64)}),
    ],
    ids=str,
)
def test_other_models_in_a_batch_that_is_not_packed(arch, model, shape):
    inputs = weaken(draw(model, 300, batch=2, heads=(1, 1), **shape))
    results = run(inputs, 2, arch, normalize=True)
    assert_close(results, recur(**inputs, use_qk_l2norm_in_kernel=True))


@pytest.mark.slow
def test_a_pool_is_updated_in_place_and_each_chunk_keeps_its_state():
    inputs = weaken(draw(MODEL, [300, 130, 200], **SMALL))
    pool, states = inputs["initial_state"].copy(), np.zeros((1, 12, 2, 64, 64), BF16)
    serving = {"indices": np.int32([2, -1, 0]), "inplace": True, "chunk_states": states}
    o, _ = run(inputs, 2, initial=pool, final=None, **serving)
    assert (pool[1] == inputs["initial_state"][1]).all()

    inputs["initial_state"] = inputs["initial_state"][::-1]
    expected, final = recur(**inputs)
    expected[:, 300:430] = 0
    assert_close((o, pool[[2, 0]]), (expected, final[[0, 2]]))
    # The last sequence's chunks follow 5 and 3 others, and its fourth is in its second segment.
    _, before = recur(**inputs | {"cu_seqlens": np.int32([0, 0, 430, 622])})
    assert_close((o, states[0, 11]), (expected, before[2]))


@pytest.mark.parametrize(("arch", "model"), [slow("sm_90a", MODEL), slow("sm_100a", "gdn2")])
def test_gradients(monkeypatch, arch, model):
    from delta_net_gradients import assert_gradients_close

    monkeypatch.setattr(_delta_net_backward, "choose_cut", lambda infos, scans: Cut(2, 3))
    inputs = weaken(draw(model, [330, 0, 70], heads=(1, 1), dims=(64, 64)))
    with tr.emulate(arch, strict=True):
        assert_gradients_close(
            getattr(ops, f"chunk_{model}"), inputs | {"output_final_state": True}
        )


@pytest.mark.parametrize(
    ("arch", "of_gradient"), [slow("sm_90a", False), slow("sm_90a", True), slow("sm_100a", False)]
)
def test_finding_the_maps_is_clean(arch, of_gradient):
    def case(tokens):
        key, state = f"bf16[1,{tokens},1,128]", "f32[1,1,128,128]"
        gates = {"g": f"f32[1,{tokens},1]=-2", "b": f"f32[1,{tokens},1]=0.5"}
        tensors = {"q": key, "k": f"{key}=0.08", "v": key, "transitions": state, "sums": state}
        return tensors | gates | {"segment_chunks": 8, "of_gradient": of_gradient}

    assert_clean(delta_net_maps, [case(900)], full_tiles=case(1024), targets=[arch], seeds=[1])


@pytest.mark.parametrize(
    ("batch", "tokens", "heads", "sequences", "scans", "expected"),
    [
        (1, 32768, 8, None, 1, Cut(32, 16)),
        (1, 32768, 32, None, 1, Cut(128, 4)),
        (1, 32768, 32, None, 2, Cut(None, 1)),
        (1, 32768, 1, None, 1, Cut(15, 35)),
        (1, 32768, 8, 4, 1, Cut(40, 4)),
        (8, 32768, 8, None, 1, Cut(None, 1)),
        (1, 1024, 8, None, 1, Cut(None, 1)),
    ],
)
def test_only_long_sequences_of_few_heads_are_cut(batch, tokens, heads, sequences, scans, expected):
    q = SimpleNamespace(shape=(batch, tokens, heads, 128), device=SimpleNamespace(sm_count=132))
    infos = {"q": q, "v": q}
    if sequences:
        infos["cu_seqlens"] = SimpleNamespace(shape=(sequences + 1,))
    assert choose_cut(infos, scans=scans) == expected
