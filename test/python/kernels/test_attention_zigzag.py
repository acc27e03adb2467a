"""The order of the backward pass's jobs for long causal sequences, and when the op takes it."""

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, attend_batch, random
from truchet import kernels, ops
from truchet.kernels import attention_backward
from truchet.library import Window

ARCHES = ["sm_90a", "sm_100a"]


def list_arguments(batch, length, heads, d, **options):
    """With gradients that show what is not written."""
    q, dout = (random(batch, length, heads[0], d, seed=seed) for seed in (0, 1))
    k, v = (random(batch, length, heads[1], d, seed=seed) for seed in (2, 3))
    forward = attend_batch(q, k, v, None, None, **options)
    out, lse = forward["out"].astype(BF16), forward["lse"].astype(np.float32)
    gradients = [np.full_like(x, np.nan) for x in (q, k, v)]
    return q, k, v, out, lse, dout, None, *gradients, d**-0.5


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(
    ("d", "causal"),
    [
        (128, True),
        pytest.param(64, False, marks=pytest.mark.slow),
        pytest.param(256, True, marks=pytest.mark.slow),
    ],
)
def test_gradients(arch, d, causal):
    """Five tiles leave the middle one alone, and 4 SMs leave the last wave of pairs unfilled."""
    mask = Window(right=0) if causal else Window()
    for batch, length, heads in (1, 600, (4, 2)), (3, 200, (2, 2)), (1, 5, (2, 2)):
        arguments = list_arguments(batch, length, heads, d, causal=causal)
        q, k, v, _, _, dout, _, dq, dk, dv, _ = arguments
        with tr.emulate(arch=arch, sms=4, strict=True):
            attention_backward(*arguments, mask=mask, zigzag=True)
        assert_attends({"dq": dq, "dk": dk, "dv": dv}, q, k, v, dout=dout, causal=causal)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deterministic": True}, "zigzag cannot be deterministic"),
        ({"lengths": np.ones(1, np.int32)}, "zigzag needs sequences of one length"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(tr.CompileError, match=message), tr.emulate():
        attention_backward(*list_arguments(1, 5, (1, 1), 64), zigzag=True, **options)


@pytest.mark.parametrize(
    ("length", "heads", "options", "expected"),
    [
        (16384, (16, 2), {"causal": True}, True),
        (16384, (16, 2), {"causal": True, "deterministic": True}, False),
        (16384, (16, 2), {"causal": True, "softcap": 30.0}, False),
        (16384, (16, 2), {}, False),
        (16384, (2, 2), {"causal": True}, False),  # L2 holds a head's queries.
        (16384, (8, 1), {"causal": True}, False),  # Its 64 pairs would leave half the SMs idle.
    ],
)
def test_the_op_chooses_it_where_it_gains(monkeypatch, length, heads, options, expected):
    launches = []
    monkeypatch.setattr(kernels, "attention_backward", lambda *_, **named: launches.append(named))
    q, k = (np.empty((1, length, count, 128), BF16) for count in heads)
    with tr.emulate(sms=132):
        ops.flash_attn_backward(q, q, k, k, q, np.empty((1, heads[0], length), "f4"), **options)
    assert [named.get("zigzag", False) for named in launches] == [expected]
