"""Attention's backward pass at any head dim, and with sinks and lengths."""

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_within, attend, random
from truchet import ops
from truchet.kernels import attention_backward
from truchet.library import Softcap, Window
from truchet.testing import assert_clean

HOPPER, BLACKWELL = "sm_90a", "sm_100a"
CAUSAL = {"causal": True}
LOCAL = {"window_size": (150, 20)}
SINKS = np.float32([1.5, -np.inf, 100, -2])
"""The exponential of one overflows, and one is no sink."""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


class Rows:
    """Where sequences lie in a tensor. With `spare` rows after each, it needs their lengths."""

    def __init__(self, lengths, *, is_packed, spare):
        self.lengths = np.int32(lengths) if spare else None
        starts = np.cumsum([0] + [n + spare for n in lengths], dtype=np.int32)
        self.offsets = starts if is_packed else None
        self.shape = (starts[-1],) if is_packed else (len(lengths), max(lengths) + spare)
        self.places = [
            np.s_[starts[b] : starts[b] + n] if is_packed else np.s_[b, :n]
            for b, n in enumerate(lengths)
        ]

    def join(self, parts, dtype, unused=np.nan):
        whole = np.full((*self.shape, *parts[0].shape[1:]), unused, dtype)
        for place, part in zip(self.places, parts, strict=True):
            whole[place] = part
        return whole

    def join_lse(self, parts):
        return np.ascontiguousarray(self.join([x.T for x in parts], np.float32).swapaxes(-1, -2))


def check(arch, dims, queries, keys, *, is_packed=False, spare=0, sinks=None, **options):
    """From the reference's forward pass, and with a gradient of the LSE."""
    (d, value_d), dtype = dims, options.pop("dtype", BF16)
    sequences = [
        {
            "q": random(lq, 4, d, dtype=dtype, seed=b),
            "k": random(lk, 2, d, dtype=dtype, seed=b + 10),
            "v": random(lk, 2, value_d, dtype=dtype, seed=b + 20),
            "dout": random(lq, 4, value_d, dtype=dtype, seed=b + 30),
            "dlse": random(4, lq, dtype=np.float32, seed=b),
        }
        for b, (lq, lk) in enumerate(zip(queries, keys, strict=True))
    ]
    described = options if sinks is None else options | {"sinks": sinks}
    exact = [attend(**x, **described) for x in sequences]
    plain = [attend(**x, **described, rounding=dtype) for x in sequences]

    of_q, of_k = (Rows(x, is_packed=is_packed, spare=spare) for x in (queries, keys))
    rows = {"q": of_q, "k": of_k, "v": of_k, "dout": of_q}
    tensors = {name: rows[name].join([x[name] for x in sequences], dtype) for name in rows}
    with tr.emulate(arch, check=True, strict=True, sms=2):
        results = ops.flash_attn_backward(
            **tensors,
            out=of_q.join([x["out"] for x in exact], dtype),
            lse=of_q.join_lse([x["lse"] for x in exact]),
            dlse=of_q.join_lse([x["dlse"] for x in sequences]),
            cu_seqlens_q=of_q.offsets,
            cu_seqlens_k=of_k.offsets,
            seqused_q=of_q.lengths,
            seqused_k=of_k.lengths,
            learnable_sink=sinks,
            **options,
        )

    for name, result in zip("qkv", results, strict=False):
        wanted, rounded = (
            rows[name].join([x[f"d{name}"] for x in parts], np.float64, 0)
            for parts in (exact, plain)
        )
        error = np.abs(rounded - wanted.astype(dtype)).max(initial=0)
        assert_within(f"d{name}", result, wanted, error, "softcap" in options)
        is_unused = np.isnan(tensors[name].astype(np.float32))
        assert not result[is_unused].any()
    if sinks is not None:
        wanted = sum(map(find_dsinks, sequences, exact, [sinks] * len(exact)))
        np.testing.assert_allclose(results[3], wanted, rtol=1e-4, atol=1e-4)


def find_dsinks(inputs, exact, sinks):
    """From the rounded output, which is all that the kernel has."""
    dout = inputs["dout"]
    delta = (exact["out"].astype(dout.dtype).astype(np.float64) * dout).sum(-1).T
    lse = np.where(exact["lse"] == -np.inf, np.inf, exact["lse"])
    return (np.exp(sinks[:, None] - lse) * (inputs["dlse"] - delta)).sum(1)


@pytest.mark.slow
@pytest.mark.parametrize("arch", [HOPPER, BLACKWELL])
@pytest.mark.parametrize(
    ("dims", "options"),
    [
        ((192, 128), CAUSAL | {"is_packed": True, "spare": 3, "sinks": SINKS}),
        ((256, 256), LOCAL | {"spare": 140}),
        ((72, 72), CAUSAL | {"spare": 5, "sinks": SINKS, "deterministic": True}),
        ((8, 104), {"is_packed": True, "dtype": np.float16}),
        ((64, 256), LOCAL | {"is_packed": True, "softcap": 2.0, "sinks": SINKS}),
    ],
)
def test_gradients(arch, dims, options):
    """Some queries see no key, some keys are seen by no query, and some sequences are empty."""
    check(arch, dims, (130, 0, 200, 9, 1), (70, 7, 260, 0, 300), **options)


@pytest.mark.parametrize("arch", [HOPPER, BLACKWELL])
def test_lengths_are_clamped(arch):
    q, k, v = random(3, 40, 4, 256), random(3, 50, 2, 256), random(3, 50, 2, 256, seed=1)
    lse = np.full((3, 4, 40), 5, np.float32)

    def differentiate(used_q, used_k):
        used = {"seqused_q": np.int32(used_q), "seqused_k": np.int32(used_k)}
        with tr.emulate(arch, sms=2):
            return ops.flash_attn_backward(q, q, k, v, q, lse, dlse=lse, **used, **LOCAL)

    wild = differentiate([2**31 - 1, -(2**31), 41], [51, 9, -1])
    for result, wanted in zip(wild, differentiate([40, 0, 40], [50, 9, 0]), strict=True):
        assert result[0].any()
        np.testing.assert_array_equal(result.view("u2"), wanted.view("u2"))


def size(lq, lk, dims, *, is_packed=False, **others):
    def describe(length, heads, d):
        return f"bf16[{'' if is_packed else '1,'}{length},{heads},{d}]"

    d, value_d = dims
    case = dict.fromkeys(("q", "dq"), describe(lq, 2, d))
    case |= dict.fromkeys(("k", "dk"), describe(lk, 1, d))
    case |= dict.fromkeys(("v", "dv"), describe(lk, 1, value_d))
    case |= dict.fromkeys(("out", "dout"), describe(lq, 2, value_d))
    if is_packed:
        case |= {"cu_q": np.int32([0, lq]), "cu_k": np.int32([0, lk])}
    return case | {"lse": np.full((2, lq) if is_packed else (1, 2, lq), 9, np.float32)} | others


@pytest.mark.parametrize(
    ("arch", "dims", "options"),
    [
        slow(HOPPER, (128, 128), {"is_packed": True, "deterministic": True, "score": Softcap(5)}),
        slow(HOPPER, (192, 128), {"is_packed": True}),
        slow(HOPPER, (256, 256), {}),
        slow(BLACKWELL, (192, 128), {}),
        slow(BLACKWELL, (256, 256), {}),
    ],
)
def test_is_clean(arch, dims, options):
    options = options | {"mask": Window(150, 20)}
    assert_clean(
        attention_backward,
        [size(1, 600, dims, **options), size(450, 130, dims, **options)],
        full_tiles=size(128, 128, dims, **options),
        instructions=["wgmma" if arch == HOPPER else "tcgen05.mma"],
        targets=[arch],
        seeds=(0,),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sinks": "f32[2]"}, "needs both sinks and dsinks"),
        ({"sinks": "f32[2]", "dsinks": "bf16[2]"}, "dsinks must be f32"),
        ({"lengths": "i64[1]"}, "lengths and query_lengths must be i32"),
        (size(8, 8, (64, 264)), "the head dim of v is 264"),
        (size(8, 8, (256, 256), bm=128), "bm is 128, but must be 64"),
    ],
)
def test_errors(change, message):
    with pytest.raises(tr.CompileError, match=message):
        attention_backward.compile(**change)
