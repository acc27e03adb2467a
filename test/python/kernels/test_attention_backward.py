"""Attention's backward pass: values, determinism, cleanliness and errors."""

import itertools
import mmap
import re
from dataclasses import dataclass

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, assert_within, attend_batch, random
from reading import find_loop
from truchet import ops
from truchet.kernels import attention_backward
from truchet.library import Mask, Softcap, Window
from truchet.testing import assert_clean

ARCHES = ["sm_90a", "sm_100a"]
NAMES = "dq", "dk", "dv"
both = pytest.mark.parametrize("arch", ARCHES)


def draw(queries, keys, d, dtype=BF16):
    """dout, q, k and v. `queries` and `keys` are shapes without the head dim."""
    shapes = queries, queries, keys, keys
    return [random(*shape, d, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def differentiate(dout, q, k, v, cu_q=None, cu_k=None, *, reference=None, **options):
    """From the reference's forward pass, so that only the backward pass is on trial."""
    forward = attend_batch(q, k, v, cu_q, cu_k, **(options if reference is None else reference))
    out, lse = forward["out"].astype(q.dtype), forward["lse"].astype(np.float32)
    options |= {"cu_seqlens_q": cu_q, "cu_seqlens_k": cu_k}
    return dict(
        zip(NAMES, ops.flash_attn_backward(dout, q, k, v, out, lse, **options), strict=True)
    )


def check(arch, dout, *operands, reference=None, **options):
    with tr.emulate(arch=arch, sms=2):
        results = differentiate(dout, *operands, reference=reference, **options)
    assert_attends(results, *operands, dout=dout, **(options if reference is None else reference))
    return results


def add_up(*lengths):
    return np.array([0, *itertools.accumulate(lengths)], np.int32)


@pytest.mark.slow
@both
@pytest.mark.parametrize("name", ["attn_grad_d64", "attn_grad_d128"])
def test_golden(root, arch, name):
    path = root.parent / "shared/golden/kernels" / f"{name}.npz"
    if not path.exists():
        pytest.skip(f"the golden file {path.name} is not part of the repository")
    data = np.load(path)
    dout, q, k, v = (data[x].astype(BF16) for x in ("do", "q", "k", "v"))
    options = {"softmax_scale": float(data["scale"]), "causal": bool(data["causal"])}
    with tr.emulate(arch=arch, check=True, strict=True, sms=2):
        out, lse = ops.flash_attn_func(q, k, v, return_lse=True, **options)
        results = ops.flash_attn_backward(dout, q, k, v, out, lse, **options)
    for name, result in zip(NAMES, results, strict=True):
        assert_within(name, result, data[name], float(data[f"bf16_err_{name}"]))


@both
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 8))]
)
def test_random_shapes(arch, seed):
    rng = np.random.default_rng(seed)
    options = [
        {"causal": True},
        {"window_size": (150, 20), "deterministic": True},
        {"softcap": 2.0, "causal": True},
        {"softmax_scale": -0.1},
    ][seed % 4]
    d, dtype = (64, 128)[(seed + seed // 4) % 2], (BF16, np.float16)[seed // 2 % 2]
    batch, key_heads, group = rng.integers(1, (3, 3, 4))
    lq, lk = rng.integers(1, 420, 2)
    operands = draw((batch, lq, key_heads * group), (batch, lk, key_heads), d, dtype)
    check(arch, *operands, **options)


@pytest.mark.slow
@both
def test_unseen_rows_and_keys_get_zeros(arch):
    options = {"window_size": (150, 20), "deterministic": True}
    results = check(arch, *draw((1, 40, 2), (1, 500, 1), 128), **options)
    assert not results["dk"][0, :310].any()
    assert not results["dv"][0, :310].any()
    results = check(arch, *draw((1, 300, 2), (1, 30, 1), 128), **options)
    assert not results["dq"][0, :250].any()


@both
@pytest.mark.parametrize(("lq", "lk"), [(0, 5), (5, 0)])
def test_empty_sequences(arch, lq, lk):
    results = check(arch, *draw((1, lq, 1), (1, lk, 1), 64), causal=True)
    assert not any(x.any() for x in results.values())


@pytest.mark.slow
@both
def test_keys_past_the_end_do_not_overflow(arch):
    """They read as zeros, and a score of 0 is far above this LSE."""
    dout, q, k, v = draw((1, 256, 1), (1, 70, 1), 64)
    q[..., 0], k[..., 0] = 32, -32
    check(arch, dout, q, k, v, deterministic=True)


PACKED = {"causal": True, "deterministic": True}
CU_Q, CU_K = add_up(130, 0, 1, 70, 200, 9), add_up(150, 7, 300, 70, 131, 0)


@pytest.mark.slow
@both
def test_a_packed_and_fused_batch_keeps_nan_in_its_sequence(arch):
    dout, q, k, v = draw((CU_Q[-1], 2), (CU_K[-1], 1), 64)
    k, v = np.split(np.concatenate([k, v], 1), 2, 1)
    clean = check(arch, dout, q, k, v, CU_Q, CU_K, **PACKED)
    for x, cu in (dout, CU_Q), (q, CU_Q), (k, CU_K), (v, CU_K):
        x[cu[3] : cu[4]] = np.nan
    with tr.emulate(arch=arch, sms=2):
        results = differentiate(dout, q, k, v, CU_Q, CU_K, **PACKED)
    for name, cu in zip(NAMES, (CU_Q, CU_K, CU_K), strict=True):
        others = np.r_[: cu[3], cu[4] : cu[-1]]
        np.testing.assert_array_equal(
            results[name][others].view("u2"), clean[name][others].view("u2")
        )


def run_packed(cu_q, cu_k):
    dout, q, k, v = draw((400, 2), (700, 1), 64)
    offsets = {"cu_seqlens_q": np.int32(cu_q), "cu_seqlens_k": np.int32(cu_k)}
    lse = np.full((2, 400), 5, np.float32)
    return ops.flash_attn_backward(dout, q, k, v, q, lse, **offsets, **PACKED)


@pytest.mark.slow
@both
def test_rows_in_no_sequence_get_zeros(arch):
    with tr.emulate(arch=arch, sms=2):
        dq, dk, dv = run_packed([3, 50, 90], [300, 310, 390])
    for x, start, end in (dq, 3, 90), (dk, 300, 390), (dv, 300, 390):
        assert x[start:end].any()
        assert not x[:start].any()
        assert not x[end:].any()


@pytest.mark.slow
@both
def test_bad_offsets_neither_stray_nor_hang(arch):
    """The emulator raises on either. Sequences that overlap do race, so that is not checked."""
    rng = np.random.default_rng(0)
    cases = [([0, 2**31 - 1, -(2**31)],) * 2, ([0, 9, 0, 400], [0, 600, 0, 700])]
    for cu_q, cu_k in [*cases, *rng.integers(-200, 900, (8, 2, 5))]:
        with tr.emulate(arch=arch, check=False, sms=2, resident=1, order="reverse"):
            assert run_packed(cu_q, cu_k)[0].shape == (400, 2, 64)


@pytest.mark.slow
@both
@pytest.mark.parametrize("packed", [False, True])
def test_offsets_past_2_to_the_31(arch, packed):
    """The second sequence starts 2^32 elements in. Pages that are never touched take no memory."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, 2**34, flags)
    # Rows of 2^25 elements, which hold the eight tensors side by side.
    whole = np.ndarray((8, 2, 128, 1, 64), BF16, memory, strides=(128, 2**33, 2**26, 128, 2))
    whole[:4] = draw((2, 128, 1), (2, 128, 1), 64)
    cu = (add_up(150, 106),) * 2 if packed else ()
    dout, q, k, v, out, *gradients = whole.reshape(8, 256, 1, 64) if packed else whole
    forward = attend_batch(q, k, v, *cu, causal=True)
    out[:], lse = forward["out"], forward["lse"].astype(np.float32)
    with tr.emulate(arch, check=False):
        tensors = q, k, v, out, lse, dout, None, *gradients
        attention_backward(*tensors, 64**-0.5, *cu, mask=Window(right=0))
    results = dict(zip(NAMES, gradients, strict=True))
    assert_attends(results, q, k, v, *cu, dout=dout, causal=True)


@dataclass(frozen=True)
class Stripes(Mask):
    """Odd tiles of keys are seen by the first queries alone, and by more of them in later heads."""

    def keep(self, sequence, i, j):
        return (j // 128 % 2 == 0) | (i < 40 + 100 * sequence.head)

    def queries(self, sequence, first, last):
        end = tr.where(first // 128 % 2 == 0, sequence.queries, 40 + 100 * sequence.head)
        return (None, end), (None, end)


@dataclass(frozen=True)
class Slant:
    def __call__(self, s, sequence, i, j):
        return s - tr.abs(i - j).to(tr.f32) * 0.01 * (sequence.head + 1).to(tr.f32)

    def slope(self, s, sequence, i, j):
        return 1


@pytest.mark.slow
@both
def test_a_users_mask_and_score(arch):
    reference = {
        "keep": lambda i, j: (j // 128 % 2 == 0) | (i < 40 + 100 * np.arange(2)[:, None, None]),
        "change": lambda s, head, i, j: s - abs(i - j) * 0.01 * (head + 1),
    }
    options = {"mask": Stripes(), "score": Slant(), "deterministic": True}
    check(arch, *draw((1, 390, 2), (1, 520, 1), 64), reference=reference, **options)


@pytest.mark.slow
@both
def test_deterministic_sums_are_the_same_in_any_order(arch):
    """In f32, since rounding to 16 bits would hide most differences."""
    dout, q, k, v = draw((1, 200, 1), (1, 768, 1), 64)
    lse = np.full((1, 1, 200), 2, np.float32)
    runs = [
        {"seed": 1},
        {"seed": 2, "sms": 3},
        {"order": "reverse"},
        {"resident": 1, "order": "reverse"},
    ]

    def add(deterministic, run):
        gradients = np.empty(q.shape, np.float32), np.empty_like(k), np.empty_like(v)
        with tr.emulate(arch=arch, **run):
            operands = q, k, v, q, lse, dout, None
            attention_backward(*operands, *gradients, 0.125, deterministic=deterministic)
        return gradients[0].tobytes()

    assert len({add(True, run) for run in runs}) == 1
    assert len({add(False, run) for run in runs}) > 1


def size(lq, lk, d, heads=2, **others):
    case = dict.fromkeys(("q", "out", "dout", "dq"), f"bf16[1,{lq},{heads},{d}]")
    case |= dict.fromkeys(("k", "v", "dk", "dv"), f"bf16[1,{lk},1,{d}]")
    return case | {"lse": np.full((1, heads, lq), 9, np.float32)} | others


@pytest.mark.slow
@both
@pytest.mark.parametrize("d", [64, 128])
def test_is_clean(arch, d):
    window = {"mask": Window(150, 20), "deterministic": True}
    assert_clean(
        attention_backward,
        [size(1, 600, d, 1, **window), size(300, 130, d, 1, **window)],
        full_tiles=size(128, 128, d),
        instructions=[r"cp\.reduce\.async\.bulk", "wgmma" if arch == "sm_90a" else "tcgen05.mma"],
        targets=[arch],
        seeds=(0,),
    )


@pytest.mark.slow
@both
def test_is_clean_in_zigzag(arch):
    """At the head dim for which the op chooses it."""
    zigzag = {"mask": Window(right=0), "zigzag": True}
    assert_clean(
        attention_backward,
        [size(300, 300, 128, **zigzag)],
        full_tiles=size(256, 256, 128, **zigzag),
        targets=[arch],
        seeds=(0,),
    )


@both
@pytest.mark.parametrize("d", [64, 128])
@pytest.mark.slow
def test_is_clean_with_a_softcap(arch, d):
    case = size(200, 300, d, mask=Window(right=0), score=Softcap(30))
    assert_clean(
        attention_backward,
        [case],
        full_tiles=case | size(128, 128, d),
        instructions=["tanh"],
        targets=[arch],
    )


@pytest.mark.slow
@pytest.mark.parametrize(("d", "order"), [(64, "MM1e+0MMM0s+10"), (128, "MM1e+0MM1M1s+0")])
def test_hoppers_products_run_under_other_work(d, order):
    """dP runs under the exponentials. At 128 dK runs under the store of dQ; at 64 dQ comes late."""
    with tr.emulate(arch="sm_90a"):
        loop = find_loop(attention_backward.compile(**size(128, 128, d)), "MUFU.EX2")
    marks = {"HGMMA.*gsb0": "M", "DEPBAR.LE gsb0, 0x(.)": r"\1", "MUFU.EX2": "e", r"STS\.128": "s"}
    found = (m.expand(mark) for x in loop for p, mark in marks.items() if (m := re.search(p, x)))
    assert re.fullmatch(order, "".join(found))
    assert sum("MUFU" in x for x in loop) == 4096 // d


@pytest.mark.slow
def test_blackwells_descriptors_stay_in_uniform_registers():
    with tr.emulate("sm_100a"):
        loop = find_loop(attention_backward.compile(**size(128, 128, 128)), "UTCHMMA")
    assert not any("R2UR" in text or "BRA.DIV" in text for text in loop)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"d": 640}, ValueError, "the head dim is 640, but gradients need it to be at most 576"),
        ({"score": lambda s, *place: s}, TypeError, "need it to have a 'slope'"),
        ({"dropout_p": 0.1}, ValueError, "'dropout_p' needs 'dropout_seed'"),
        ({"casual": True}, TypeError, "has no argument 'casual'"),
        ({"cu_seqlens_q": add_up(8)}, ValueError, "needs both 'cu_seqlens_q' and 'cu_seqlens_k'"),
        ({"dout": random(1, 9, 2, 64)}, ValueError, r"'dout' has shape \(1, 9, 2, 64\)"),
        ({"out": random(1, 8, 2, 64, dtype=np.float16)}, TypeError, "'out' is f16"),
        ({"lse": np.zeros((1, 8, 2), np.float32)}, ValueError, r"must be \[1, 2, 8\]"),
        ({"dlse": np.zeros((1, 2, 8))}, TypeError, "'dlse' is f64, but must be f32"),
    ],
)
def test_errors(change, error, message):
    change = dict(change)
    x = random(1, 8, 2, change.pop("d", 64))
    arguments = dict.fromkeys(("dout", "q", "k", "v", "out"), x)
    with pytest.raises(error, match=message):
        ops.flash_attn_backward(**arguments | {"lse": np.zeros((1, 2, 8), np.float32)} | change)


@pytest.mark.parametrize("name", ["dout", "dk", "dv"])
def test_the_kernel_refuses_a_gradient_of_another_type(name):
    with pytest.raises(tr.CompileError, match="dout, dk and dv need the type of q"):
        attention_backward.compile(**{name: "f32[1,300,2,128]"})
