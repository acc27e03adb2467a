"""Sparse MLA's backward pass and the indexer's target: values, determinism, cleanliness, errors."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import truchet as tr
from latent_training_reference import OPERANDS, assert_accurate, draw, evaluate
from truchet import kernels, ops
from truchet.library import DenseMask
from truchet.ops import _latent_attention_backward
from truchet.testing import assert_clean

slow = pytest.mark.slow
both = pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
slow_on_hopper = pytest.mark.parametrize("arch", [pytest.param("sm_90a", marks=slow), "sm_100a"])
slow_on_blackwell = pytest.mark.parametrize("arch", ["sm_90a", pytest.param("sm_100a", marks=slow)])


def list_arguments(x):
    """Those of `flash_attn_backward`, with NaN wherever nothing may be read."""
    forward = evaluate(x)
    arguments = {name: copy.copy(getattr(x, name)) for name in OPERANDS}
    arguments |= {"out": forward["out"].astype(x.v.dtype), "dout": x.dout.copy()}
    arguments |= {"lse": forward["lse"].astype("f4"), "dlse": x.dlse.copy()}
    for b, (queries, keys) in enumerate(zip(x.query_lengths, x.lengths, strict=True)):
        for name, y in arguments.items():
            if name in ("lse", "dlse"):
                y[b, :, queries:] = np.nan
            elif y is not None:
                y[b, keys if name in ("k", "v") else queries :] = np.nan
    arguments |= {"gather_kv_indices": x.indices, "seqused_q": x.query_lengths}
    arguments |= {"seqused_k": x.lengths, "learnable_sink": x.sinks}
    return arguments | {"softmax_scale": x.scale, "causal": x.causal}


def differentiate(arch, arguments, **emulation):
    optional = {"dqv": arguments["qv"], "dsinks": arguments["learnable_sink"]}
    given = ["dq", "dk", "dv", *[name for name, y in optional.items() if y is not None]]
    with tr.emulate(arch, sms=2, **emulation):
        results = ops.flash_attn_backward(**arguments)
    return {name: y for name, y in zip(given, results, strict=True) if y.size}


def find_target(arch, arguments):
    names = "q", "k", "v", "lse", "gather_kv_indices"
    options = "qv", "softmax_scale", "causal", "seqused_k", "cu_seqlens_q", "cu_seqlens_k"
    with tr.emulate(arch, sms=2):
        return ops.indexer_target(
            *[arguments[name] for name in names], **{name: arguments.get(name) for name in options}
        )


def draw_ragged(**options):
    """A query has no key, or only its first block of slots, or only its last."""
    x = draw(keys=(150, 100, 0), causal=True, has_sinks=True, slots=300, **options)
    x.indices[0, 0, :4] = -1, 150, 2**31 - 1, -(2**31)
    x.indices[0, 1], x.indices[0, 2, 100:], x.indices[1, 0, :280] = -1, -1, -1
    return x


def pack(arguments, x, margin):
    """The same call for a packed batch, with so many rows of NaN before and after it."""
    packed = arguments | {"seqused_q": None, "seqused_k": None}
    for name in *OPERANDS, "out", "dout", "gather_kv_indices", "lse", "dlse":
        if (y := arguments[name]) is not None:
            is_stats = name.endswith("lse")
            y = y.transpose(0, 2, 1) if is_stats else y
            blank = np.full((margin, *y.shape[2:]), 0 if y.dtype == "i4" else np.nan, y.dtype)
            lengths = x.lengths if name in ("k", "v") else x.query_lengths
            y = np.concatenate([blank, *[z[:n] for z, n in zip(y, lengths, strict=True)], blank])
            packed[name] = y.T.copy() if is_stats else y
    for side, lengths in ("q", x.query_lengths), ("k", x.lengths):
        packed[f"cu_seqlens_{side}"] = np.cumsum([margin, *lengths], dtype="i4")
    return packed


def unpack(y, offsets):
    assert not y[: offsets[0]].any()
    assert not y[offsets[-1] :].any()
    padded = np.zeros((len(offsets) - 1, np.diff(offsets).max(), *y.shape[1:]), y.dtype)
    for b, part in enumerate(np.split(y, offsets)[1:-1]):
        padded[b, : len(part)] = part
    return padded


@pytest.mark.slow
@both
def test_gradients_at_deepseeks_shape(arch, monkeypatch):
    x = draw_ragged(queries=(3, 2, 1))
    # Slabs of four queries cut across the sequences.
    monkeypatch.setattr(_latent_attention_backward, "SCRATCH_BYTES", 4 * 384 * 128 * 4)
    assert_accurate(differentiate(arch, list_arguments(x)), x)


@slow
@pytest.mark.parametrize("empty", [{"queries": (0,)}, {"slots": 0}, {"keys": (0,)}])
def test_an_empty_mode(empty):
    x = draw(causal=True, has_sinks=True, **empty)
    assert_accurate(differentiate("sm_100a", list_arguments(x)), x)


@pytest.mark.slow
@both
def test_the_target_at_deepseeks_shape(arch):
    x = draw_ragged(queries=(3, 3, 3))
    target = find_target(arch, list_arguments(x))
    np.testing.assert_allclose(target, evaluate(x)["target"], rtol=1e-4)


@slow_on_blackwell
def test_a_packed_batch_gets_the_same_bits_in_any_order(arch, monkeypatch):
    monkeypatch.setattr(_latent_attention_backward, "SCRATCH_BYTES", 5 * 256 * 128 * 4)
    sizes = {"heads": 48, "key_heads": 2, "dims": (40, 184), "dtype": np.float16}
    x = draw(queries=(3, 0, 4), keys=(70, 5, 9), causal=True, has_sinks=True, **sizes)
    arguments = pack(list_arguments(x), x, margin=1) | {"deterministic": True}
    results = differentiate(arch, arguments)
    for name, y in differentiate(arch, arguments, order="reverse", seed=1).items():
        assert y.tobytes() == results[name].tobytes()
    for name in "dq", "dqv", "dk", "dv":
        results[name] = unpack(results[name], arguments[f"cu_seqlens_{name[1].replace('v', 'k')}"])
    assert_accurate(results, x)


@slow_on_hopper
def test_without_indices_or_a_rotary_part(arch):
    x = draw(queries=(2, 2), keys=(130, 1), heads=5, dims=(0, 128), slots=None, causal=True)
    arguments = list_arguments(x)
    assert_accurate(differentiate(arch, arguments), x)

    # In a packed batch, a slot is a row of all the keys.
    target, expected = find_target(arch, pack(arguments, x, margin=0)), evaluate(x)["target"]
    np.testing.assert_allclose(target[:2, :130], expected[0], rtol=1e-4)
    np.testing.assert_array_equal(target[:, 130], [0, 0, 0, 1])
    assert not target[2:, :130].any()


@slow
@both
def test_wide_heads_with_a_softcap_and_a_mask_for_each_head(arch):
    x = draw(keys=(70,), heads=4, key_heads=2, dims=(512, 512), slots=None, has_qv=False)
    x = replace(x, softcap=2.0, keep=np.random.default_rng(0).random((1, 4, 3, 70)) < 0.5)
    options = {"softcap": x.softcap, "mask": DenseMask(), "aux_tensors": [x.keep]}
    assert_accurate(differentiate(arch, list_arguments(x) | options), x)


def size(names, queries, keys, slots):
    indices = np.random.default_rng(0).integers(keys, size=(1, queries, slots), dtype="i4")
    shapes = {
        **dict.fromkeys(("q", "dq"), f"bf16[1,{queries},128,64]"),
        **dict.fromkeys(("qv", "dqv", "out", "dout"), f"bf16[1,{queries},128,512]"),
        **dict.fromkeys(("k", "dk"), f"bf16[1,{keys},1,64]"),
        **dict.fromkeys(("v", "dv"), f"bf16[1,{keys},1,512]"),
        "lse": f"f32[1,128,{queries}]=9",
        "sums": f"f32[1,{keys},1,576]",
        "target": f"f32[1,{queries},{slots}]",
    }
    return {name: shape for name, shape in shapes.items() if name in names} | {"indices": indices}


@slow
@pytest.mark.parametrize(
    ("name", "arch", "constants"),
    [
        ("latent_attention_backward", "sm_100a", {"deterministic": True}),
        ("latent_attention_backward", "sm_90a", {}),
        ("latent_attention_backward", "sm_100a", {}),
        ("indexer_target", "sm_90a", {}),
        ("indexer_target", "sm_100a", {}),
    ],
)
def test_is_clean(arch, name, constants):
    kernel = getattr(kernels, name)
    ragged = size(kernel.example, queries=3, keys=70, slots=260) | constants
    ragged["indices"][0, 1], ragged["indices"][0, 2, 100:] = -1, -1
    assert_clean(
        kernel,
        [ragged],
        full_tiles=size(kernel.example, queries=1, keys=64, slots=128) | constants,
        instructions=[r"cp\.async\.cg", "wgmma" if arch == "sm_90a" else r"tcgen05\.mma"],
        # A query's heads lie apart in the LSE, and the bounds are gathered.
        unjudged=["select_stats(", "self.bounds)[rows]"],
        targets=[arch],
        sms=1,
        seeds=(1,),
    )


@pytest.mark.parametrize(
    ("sizes", "change", "message"),
    [
        ({"heads": 129}, {}, "serves 129 heads of 'q', but gradients need at most 128"),
        (
            {"dims": (72, 512)},
            {},
            "are 72 and 512, but gradients need them to add up to at most 576",
        ),
        ({}, {"dropout_p": 0.1, "dropout_seed": np.zeros(2, "i8")}, "'dropout_p' is not supported"),
    ],
)
def test_gradients_that_are_refused(sizes, change, message):
    with pytest.raises(ValueError, match=message):
        ops.flash_attn_backward(**list_arguments(draw(queries=(1,), **sizes)) | change)


@pytest.mark.parametrize(
    ("sizes", "change", "message"),
    [
        ({"key_heads": 2}, {}, "'k' has 2 heads, but must have one"),
        ({"heads": 129}, {}, "'q' has 129 heads, but must have 1 to 128"),
        ({"dims": (72, 512)}, {}, "add up to 640, but the most is 576"),
        ({}, {"lse": np.zeros((1, 1, 128), "f4")}, r"'lse' has shape .* must be \[1, 128, 1\]"),
        ({}, {"gather_kv_indices": np.zeros((1, 2, 4), "i4")}, "'indices' has shape"),
    ],
)
def test_targets_that_are_refused(sizes, change, message):
    with pytest.raises(ValueError, match=message):
        find_target("sm_90a", list_arguments(draw(queries=(1,), **sizes)) | change)
