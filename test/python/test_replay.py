"""From its third call on like tensors, an op replays its launches and checks nothing."""

import weakref
from unittest import mock

import pytest
import torch
import truchet as tr
from truchet import _arrays, ops
from truchet._native import runtime
from truchet.ops._replay import Replays

ROUNDS = 4


@tr.kernel
def add(x, y, out, number: float):
    with tr.role("all"):
        out[:4, :4] = tr.load(x[:4, :4]) + tr.load(y[:4, :4]) + number


class Op:
    """Counts how often its function really runs."""

    def __init__(self, function):
        self.function = mock.Mock(side_effect=function)
        self._replays = Replays(self.function)

    def __call__(self, *arguments, **keywords):
        return self._replays.call(arguments, keywords)


def add_up(x, y, number=0.0, out=None):
    _arrays.mark_written(out)
    out = _arrays.empty((4, 4), "f32", like=x) if out is None else out
    add(x, y, out, number)
    return out


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape or (4, 4)).to(dtype)


def test_a_replay_works_on_its_own_tensors():
    def add_transposed(x, y):
        first = add_up(x, runtime.Transposed(y))
        return None, first, add_up(first, runtime.Strided(y, (4, 4), (1, 4)), 1.0)

    op, pairs = Op(add_transposed), [(draw(), draw()) for _ in range(ROUNDS)]
    results = [op(x, y=y) for x, y in pairs]
    assert op.function.call_count == 2
    for (x, y), (nothing, first, second) in zip(pairs, results, strict=True):
        assert nothing is None and first.equal(x + y.T) and second.equal(x + y.T + y.T + 1)


def test_a_replay_marks_what_it_writes():
    op, out = Op(add_up), draw()
    for version in range(1, ROUNDS + 1):
        assert op(draw(), draw(), out=out) is out and out._version == version
    assert op.function.call_count == 2


def test_whatever_an_op_can_see_tells_calls_apart():
    x, y, storage = draw(), draw(), draw(32)
    calls = [
        *(((x, other), {}) for other in (y, x, x[:], y.T, draw(5, 4), y.int(), draw(4, 4, 1))),
        *(((x, storage[start : start + 16].view(4, 4)), {}) for start in (1, 4)),
        *(((x, y, it), {}) for it in (None, 0, False, 0.0, -0.0, "0", (0,), (0, 0), ())),
        ((x, y, "a", 0), {}),
        ((x, y), {"a": 0}),
        ((x, y), {"b": 0}),
    ]
    fingerprints = [runtime.take_fingerprint(*call, torch.Tensor) for call in calls]
    assert all(fingerprints) and len(set(fingerprints)) == len(calls)
    assert fingerprints[0] == runtime.take_fingerprint((draw(), draw()), {}, torch.Tensor)
    for unknown in [y], (y,), 2**64, tr.f32, y.numpy(), y.to(torch.complex64), y.to_sparse():
        assert runtime.take_fingerprint((x, unknown), {}, torch.Tensor) is None


def test_another_emulator_gets_its_own_choices():
    op = Op(lambda x: add_up(x, x, float(_arrays.describe(x).device.sm_count)))
    for sms in 2, 3:
        with tr.emulate(sms=sms):
            assert all((op(torch.zeros(4, 4)) == sms).all() for _ in range(ROUNDS))


def use_a_workspace(x, y):
    with _arrays.use_workspace(_arrays.empty((256,), "u8", like=x)):
        return add_up(x, y)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: add_up(x, y).zero_(),
        lambda x, y: add_up(x.clone(), y),
        lambda x, y: add_up(x, y, float(y[0, 0])),
        lambda x, y: [add_up(x, y)],
        lambda x, y: add_up(x, ELSEWHERE),
        lambda x, y: _arrays.empty((4, 4), "f32", like=x),
        use_a_workspace,
    ],
)
def test_a_call_that_does_more_is_never_replayed(function):
    op = Op(function)
    for _ in range(ROUNDS):
        op(draw(), draw())
    assert op.function.call_count == ROUNDS


ELSEWHERE = draw()


@pytest.mark.parametrize(
    "use",
    [
        lambda x, scratch: None,
        lambda x, scratch: add_up(x, x, out=scratch),
        lambda x, scratch: add_up(x, x, out=scratch[:]),
    ],
    ids=["as a workspace", "as an argument", "as a view"],
)
def test_a_recording_keeps_no_tensor_alive(use):
    def add_in_slabs(x):
        for _ in range(3):
            scratch = _arrays.empty((4, 4), "f32", like=x)
            use(x, scratch)
            watched = weakref.ref(scratch)
            del scratch
            assert watched() is None
        return add_up(x, x)

    op = Op(add_in_slabs)
    for x in (draw() for _ in range(ROUNDS)):
        assert op(x).equal(x + x)


def test_a_tool_s_changes_are_not_recorded():
    op, call, x = Op(add_up), tr.Kernel.__call__, torch.zeros(4, 4)

    def add_one(kernel, *arguments):
        call(kernel, *arguments[:-1], 1.0)

    with mock.patch.object(tr.Kernel, "__call__", add_one):
        assert all((op(x, x) == 1).all() for _ in range(ROUNDS))
    assert (op(x, x) == 0).all()


def test_a_mistake_is_found_after_replays():
    with tr.emulate(sms=2):
        for _ in range(ROUNDS):
            a, b, out = (draw(64, 64, dtype=torch.bfloat16) for _ in range(3))
            torch.testing.assert_close(ops.matmul(a, b, out=out), a @ b)
        with pytest.raises(ValueError, match="'out' shares its memory with 'a'"):
            ops.matmul(a, b, out=a[:])


def attend(q, k, v):
    return ops.flash_attn_func(q, k, v, causal=True, return_lse=True)


def decode(q, k, v):
    lengths = torch.tensor([q.shape[1] - 1], dtype=torch.int32)
    new = k[:, :1], v[:, :1]
    k, v = k.clone(), v.clone()
    return ops.flash_attn_with_kvcache(q[:, :1], k, v, *new, cache_seqlens=lengths), k, v


def recur(q, k, v, op=ops.fused_recurrent_gated_delta_rule):
    g, beta = -q[..., 0].float().abs(), k[..., 0].sigmoid()
    return op(q, k / 8, v, g=g, beta=beta, output_final_state=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call", [attend, decode, recur, lambda *qkv: recur(*qkv, ops.chunk_gated_delta_rule)]
)
def test_the_ops_replays_give_the_same_bits(call):
    first, second = ([draw(1, 80, 1, 64, dtype=torch.bfloat16) for _ in range(3)] for _ in range(2))
    with tr.emulate(sms=3):
        expected = call(*first)
        call(*second)
        with mock.patch.object(_arrays, "describe", side_effect=AssertionError("it was checked")):
            torch.testing.assert_close(call(*first), expected, rtol=0, atol=0)
