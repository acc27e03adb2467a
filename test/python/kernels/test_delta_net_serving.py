"""Delta-net in a server: pools of states, draft tokens and intermediate states."""

import itertools

import numpy as np
import pytest
import torch
import truchet as tr
from delta_net_reference import BF16, BY_TOKEN, assert_close, draw, recur
from truchet import kernels, ops
from truchet.testing import assert_clean

SLOTS = 12
NORMALIZE = {"use_qk_l2norm_in_kernel": True}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def _small_gpu():
    with tr.emulate("sm_90a", sms=2):
        yield


def make_pool(states, slots, dtype=np.float32, v_first=False):
    """NaN but for these slots, with a gap after each slot. Returns the pool and its storage."""
    states = states.swapaxes(2, 3) if v_first else states
    storage = np.full((SLOTS, 2, *states.shape[1:]), np.nan, dtype)
    for state, slot in zip(states, slots, strict=True):
        if 0 <= slot < SLOTS:
            storage[slot, 0] = state
    return storage[:, 0], storage


def list_spans(inputs):
    if "cu_seqlens" in inputs:
        return [(0, *span) for span in itertools.pairwise(inputs["cu_seqlens"])]
    return [(n, 0, inputs["q"].shape[1]) for n in range(len(inputs["q"]))]


def recur_span(inputs, row, start, end, state, **options):
    tokens = {name: inputs[name][row, None, start:end] for name in BY_TOKEN if name in inputs}
    return recur(**tokens, initial_state=state[None].astype(float), **options)


def poison(inputs, row, start, end):
    for name in set(BY_TOKEN) & set(inputs):
        inputs[name][row, start:end] = np.nan


def assert_only_written(storage, before, slots):
    before[list(slots), 0] = storage[list(slots), 0]
    assert storage.tobytes() == before.tobytes()


@pytest.mark.parametrize(
    ("arch", "op", "dtype", "v_first", "dims"),
    [
        ("sm_90a", "fused_recurrent_gdn2", BF16, True, (128, 64)),
        ("sm_90a", "chunk_gated_delta_rule", BF16, True, (64, 64)),
        ("sm_90a", "chunk_delta_rule", np.float32, False, (20, 36)),
        slow("sm_100a", "chunk_kda", np.float32, False, (128, 128)),
        slow("sm_100a", "fused_recurrent_kda", np.float16, False, (96, 72)),
    ],
)
def test_a_pool_is_updated_in_place(arch, op, dtype, v_first, dims):
    """The empty sequence shares a slot with another, as a server's padding may."""
    form, model = op.split("_", 1) if op.startswith("chunk") else ("step", op.split("_", 2)[2])
    lengths = [70 if form == "chunk" else 6, 2, 0, 1, 3, 1]
    slots = np.int64([7, -1, 0, 0, SLOTS, 2**32 + 1])
    inputs = draw(model, lengths, heads=(1, 2), dims=dims)
    pool, storage = make_pool(inputs.pop("initial_state"), slots, dtype, v_first)
    before, spans = storage.copy(), list_spans(inputs)
    for n in 1, 4, 5:
        poison(inputs, *spans[n])
    options = NORMALIZE | {"state_v_first": v_first}
    with tr.emulate(arch, sms=2):
        o, final = getattr(ops, op)(
            **inputs,
            **options,
            initial_state=pool,
            ssm_state_indices=slots,
            inplace_final_state=True,
        )
    assert final is pool
    for slot, (row, start, end) in zip(slots, spans, strict=True):
        if not 0 <= slot < SLOTS:
            assert not o[row, start:end].any()
        elif end > start:
            expected = recur_span(inputs, row, start, end, before[slot, 0], **options)
            assert_close((o[:, start:end], pool[slot, None]), expected, 0.006)
    assert_only_written(storage, before, [0, 7])


@pytest.mark.parametrize("lengths", [3, slow([3, 5, 2, 1, 1])], ids=["batch", "packed"])
def test_each_draft_gets_a_state_and_the_accepted_one_goes_on(lengths):
    """A count of accepted tokens outside the table makes padding. Tokens past it are not kept."""
    inputs = draw("gated_delta_rule", lengths, batch=5 if lengths == 3 else 1, dims=(64, 64))
    slots = np.int32([[4, 2, 9], [1, -1, 5], [3, -1, 6], [7, 8, 10], [7, 8, 10]])
    accepted = np.int32([2, 3, 2, 0, 4])
    pool, storage = make_pool(inputs.pop("initial_state"), [2, 5, -1, 7, 10])
    before, out = storage.copy(), np.full_like(inputs["v"], np.nan)
    o, _ = ops.fused_recurrent_gated_delta_rule(
        **inputs,
        initial_state=pool,
        ssm_state_indices=slots,
        num_accepted_tokens=accepted,
        inplace_final_state=True,
        out=out,
    )
    assert o is out
    spans = list_spans(inputs)
    for (row, start, _), own, first in zip(spans, slots, (2, 5), strict=False):
        for t, slot in enumerate(own):
            if slot >= 0:
                expected = recur_span(inputs, row, start, start + t + 1, before[first, 0])
                assert_close((o[row, None, start : start + t + 1], pool[slot, None]), expected)
    assert not any(o[row, start:end].any() for row, start, end in spans[2:])
    assert_only_written(storage, before, [4, 2, 9, 1, 5])


@pytest.mark.parametrize("op", ["fused_recurrent_delta_rule", slow("chunk_delta_rule")])
def test_a_pool_can_be_only_read(op):
    """Decoding then returns the state after each token, and prefill that after each sequence."""
    inputs, slots = draw("delta_rule", 2, batch=2, dims=(64, 64)), np.int32([-1, 3])
    pool, storage = make_pool(inputs.pop("initial_state"), slots)
    before = storage.copy()
    o, final = getattr(ops, op)(
        **inputs, initial_state=pool, ssm_state_indices=slots, output_final_state=True
    )
    ends = [2] if op.startswith("chunk") else [1, 2]
    padding, kept = final.reshape(2, len(ends), *pool.shape[1:])
    assert not padding.any()
    assert not o[0].any()
    for end, state in zip(ends, kept, strict=True):
        assert_close((o[1:, :end], state[None]), recur_span(inputs, 1, 0, end, pool[3]))
    assert_only_written(storage, before, [])


def test_states_are_updated_in_place_without_indices():
    inputs = draw("kda", 2, batch=2, dims=(64, 64))
    expected = recur(**inputs)
    o, _ = ops.fused_recurrent_kda(**inputs, inplace_final_state=True)
    assert_close((o, inputs["initial_state"]), expected)


@pytest.mark.parametrize(
    ("arch", "model", "lengths", "v_first", "dtype"),
    [
        ("sm_90a", "gated_delta_rule", [65, 0, 3, 128], False, BF16),
        slow("sm_100a", "gdn2", 130, True, BF16),
        slow("sm_90a", "delta_rule", [0] * 129 + [1, 65], False, np.float32),
    ],
)
def test_intermediate_states_are_those_before_each_chunk(arch, model, lengths, v_first, dtype):
    batch = 1 if isinstance(lengths, list) else 2
    inputs = draw(model, lengths, batch=batch, heads=(1, 1), dims=(64, 40), dtype=dtype)
    if v_first:
        inputs["initial_state"] = inputs["initial_state"].swapaxes(2, 3).copy()
    with tr.emulate(arch, sms=2):
        o, final, h = getattr(ops, f"chunk_{model}")(
            **inputs, state_v_first=v_first, return_intermediate_states=True
        )
    expected = [[] for _ in range(batch)]
    for (row, start, end), state in zip(list_spans(inputs), inputs["initial_state"], strict=True):
        for first in range(start, end, 64):
            _, entry = recur_span(inputs, row, start, first, state, state_v_first=v_first)
            expected[row].append(entry[0])
    used = len(expected[0])
    assert final is None
    assert h.dtype == dtype
    assert h.shape[1] == (used if batch > 1 else -(-sum(lengths) // 64) + len(lengths) - 1)
    assert not h[:, used:].any()
    assert_close((o, h[:, :used]), (recur(**inputs, state_v_first=v_first)[0], np.array(expected)))


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [{"fused": True}, {"segment_chunks": 1}], ids=str)
def test_every_schedule_of_prefill_serves(schedule):
    x = draw("gated_delta_rule", [130, 0, 70], heads=(1, 1), dims=(64, 64))
    slots, spans = np.int32([3, 3, -1]), list_spans(x)
    pool, storage = make_pool(x.pop("initial_state"), slots, BF16)
    before, o = storage.copy(), np.full_like(x["v"], np.nan)
    h = np.full((1, 5, 1, 64, 64), np.nan, BF16)
    poison(x, *spans[2])
    kernels.delta_net(
        *(x["q"], x["k"], x["v"], o, 64**-0.5, x["g"], x["beta"]),
        initial=pool,
        cu=x["cu_seqlens"],
        indices=slots,
        chunk_states=h,
        inplace=True,
        **schedule,
    )
    for end, state in (64, h[0, 1]), (128, h[0, 2]), (130, pool[3]):
        assert_close((o[:, :end], state[None]), recur_span(x, 0, 0, end, before[3, 0]), 0.006)
    assert not o[:, 130:].any()
    assert not h[:, 3:].any()
    assert_only_written(storage, before, [3])


INDICES, DRAFTS = np.int32([0, 1]), np.int32([[0, 1, 2], [3, 4, 5]])
INPLACE = {"inplace_final_state": True}


@pytest.mark.parametrize(
    ("form", "changes", "message"),
    [
        ("chunk", {"initial_state": None, **INPLACE}, "'inplace_final_state' needs 'initial_st"),
        ("chunk", {"initial_state": None, "ssm_state_indices": INDICES}, "needs 'initial_state'"),
        ("chunk", {"ssm_state_indices": DRAFTS}, r"shape \(2, 3\), but must be \[2\]"),
        ("chunk", {"ssm_state_indices": np.float32([0, 1])}, "is f32, but must be i32 or i64"),
        ("chunk", {"return_intermediate_states": True, "chunk_size": 32}, "needs chunk_size=64"),
        (
            "chunk",
            {"initial_state": np.zeros((5, 1, 64, 64), "f4"), "ssm_state_indices": INDICES},
            r"must be \[slots, HV, K, V\], here \(5, 2, 64, 64\)",
        ),
        (
            "chunk",
            {"v": np.zeros((2, 3, 2, 64), "f4"), "return_intermediate_states": True, **INPLACE},
            "needs inputs of one 16-bit type",
        ),
        ("fused_recurrent", {"num_accepted_tokens": INDICES}, r"of \[N, drafts\]"),
        ("fused_recurrent", {"ssm_state_indices": DRAFTS[:, :2], **INPLACE}, "each of its 3 tok"),
        (
            "fused_recurrent",
            {"ssm_state_indices": DRAFTS, "num_accepted_tokens": INDICES[:1]},
            r"'num_accepted_tokens' has shape \(1,\)",
        ),
        ("fused_recurrent", {"out": np.zeros((2, 3, 2, 64), "f4")}, "'out' is f32, but must be bf"),
    ],
)
def test_misuse_is_named(form, changes, message):
    inputs = draw("kda", 3, batch=2, dims=(64, 64)) | changes
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(ops, f"{form}_kda")(**inputs)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_decoding_drafts_is_clean(arch):
    def describe(tokens):
        rows = f"bf16[2,{tokens},1,128]"
        case = dict.fromkeys(("q", "v", "o", "w"), rows) | dict.fromkeys("kb", f"{rows}=0.08")
        case |= {"g": f"f32[2,{tokens},1,128]=-0.1", "initial": "bf16[12,1,128,128]", "final": None}
        case |= {"indices": np.arange(12, dtype="i4").reshape(2, 6), "accepted": "i32[2]=1,3"}
        return case | {"inplace": True, "every_token": True, "normalize": True, "order": "kv"}

    padded = describe(6) | {"accepted": "i32[2]=0,3"}
    assert_clean(kernels.delta_net_decode, [padded], full_tiles=describe(4), targets=[arch])


def convert(inputs):
    return {
        name: torch.tensor(x.astype("f4")).bfloat16() if x.dtype == BF16 else torch.tensor(x)
        for name, x in inputs.items()
    }


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("fused_recurrent_kda", {}),
        slow("chunk_kda", {"return_intermediate_states": True}),
    ],
)
def test_a_compiled_step_writes_the_pool(op, options):
    inputs = convert(draw("kda", 2, batch=2, dims=(64, 64)))
    del inputs["initial_state"]
    inputs["ssm_state_indices"] = torch.tensor([3, -1])

    def step(storage):
        o, _, *h = getattr(ops, op)(**inputs, initial_state=storage[:, 1], **INPLACE, **options)
        return o, *h

    before = torch.randn(4, 2, 2, 64, 64)
    eager, compiled = before.clone(), before.clone()
    expected = step(eager)
    results = torch.compile(step, fullgraph=True, backend="aot_eager")(compiled)
    torch.testing.assert_close((results, compiled), (expected, eager), rtol=0, atol=0)
    assert not torch.equal(eager, before)


@pytest.mark.parametrize(
    "option",
    [{"ssm_state_indices": torch.tensor([0])}, INPLACE, {"return_intermediate_states": True}],
    ids=lambda option: next(iter(option)),
)
def test_serving_has_no_gradient(option):
    inputs = convert(draw("kda", 2, dims=(64, 64)))
    inputs["v"].requires_grad_()
    with pytest.raises(NotImplementedError, match=f"chunk_kda with '{next(iter(option))}' has no"):
        ops.chunk_kda(**inputs, **option)


def test_an_update_spoils_a_gradient_that_needs_the_old_pool():
    inputs = convert(draw("kda", 2, batch=2, dims=(64, 64)))
    loss = (inputs["initial_state"] * torch.ones(1, requires_grad=True)).sum()
    ops.fused_recurrent_kda(**inputs, **INPLACE)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
