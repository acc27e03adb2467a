"""What is particular to attention's forward pass on Blackwell."""

import itertools
import linecache
import re

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, assert_lse, attend_batch, random
from reading import find_loop
from truchet import ops
from truchet.kernels import attention
from truchet.kernels._attention import blackwell, exp2
from truchet.library import Softcap, Window
from truchet.testing import assert_clean

HEAD_DIMS = [64, 128, 256]
E4M3 = ml_dtypes.float8_e4m3fn
slow = pytest.mark.slow
CAUSAL = {"mask": Window(right=0)}


def padded(queries, keys, d, heads=1, *, dv=None, types=("bf16", "bf16")):
    q, k, dv = f"[1,{queries},{heads},", f"{types[1]}[1,{keys},1,", dv or d
    tensors = {"q": f"{types[0]}{q}{d}]", "k": f"{k}{d}]", "v": f"{k}{dv}]", "o": f"bf16{q}{dv}]"}
    return tensors | {"lse": f"f32[1,{heads},{queries}]"}


def offsets(*lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def packed(queries, keys, d):
    q, k = f"bf16[{sum(queries)},1,{d}]", f"bf16[{sum(keys)},1,{d}]"
    tensors = {"q": q, "k": k, "v": k, "o": q, "lse": f"f32[1,{sum(queries)}]"}
    return tensors | {"cu_q": offsets(*queries), "cu_k": offsets(*keys)}


def compile_for(arch, d=128, **options):
    with tr.emulate(arch):
        return attention.compile(**padded(256, 256, d), **options)


def attend(q, k, v, *cu, arch="sm_100a", **options):
    op = ops.flash_attn_varlen_func if cu else ops.flash_attn_func
    with tr.emulate(arch, strict=True, sms=1, seed=1):
        out, lse = op(q, k, v, *cu, return_lse=True, **options)
    return {"out": out, "lse": lse}


def launch(q, k, v, *cu, sms=2, **options):
    """The kernel itself, whatever the op would choose for so few queries."""
    *batch, length, heads, d = q.shape
    out = np.zeros((*q.shape[:-1], v.shape[-1]), BF16 if q.dtype == E4M3 else q.dtype)
    lse = np.zeros((*batch, heads, length), np.float32)
    with tr.emulate("sm_100a", strict=True, sms=sms, seed=1):
        attention(q, k, v, out, lse, d**-0.5, *cu, **options)
    return {"out": out, "lse": lse}


@pytest.mark.slow
@pytest.mark.parametrize("d", HEAD_DIMS)
def test_it_is_clean(d):
    cases = [
        padded(100, 100, d, heads=2),
        padded(100, 300, d),
        packed((260, 0, 30, 70), (300, 10, 0, 200), d) | CAUSAL,
    ]
    full_tiles = padded(256, 256, d)
    assert_clean(attention, cases, full_tiles=full_tiles, sms=1, seeds=(1,), targets=["sm_100a"])


@pytest.mark.slow
@pytest.mark.parametrize(("d", "arch"), [*((d, "sm_100a") for d in HEAD_DIMS), (128, "sm_103a")])
def test_it_is_clean_with_every_option(d, arch):
    options = {"mask": Window(300, 20), "score": Softcap(20.0)}
    cases = [packed((300, 0, 30, 70), (600, 10, 0, 200), d) | options]
    full_tiles = padded(256, 512, d) | CAUSAL
    assert_clean(attention, cases, full_tiles=full_tiles, sms=1, seeds=(2,), targets=[arch])


@slow
@pytest.mark.parametrize(
    ("d", "dv", "types"),
    [
        (192, 128, ("bf16", "bf16")),
        (96, 96, ("e4m3", "e4m3")),
        (128, 128, ("bf16", "e4m3")),
    ],
)
def test_other_widths_and_types_are_clean(d, dv, types):
    sizes = (100, 100, d, 2), (520, 300, d, 1), (512, 256, d, 1)
    *cases, full_tiles = (padded(*x, dv=dv, types=types) | CAUSAL for x in sizes)
    assert_clean(attention, cases, full_tiles=full_tiles, sms=2, seeds=(1,), targets=["sm_100a"])


@pytest.mark.parametrize(
    ("d", "dv", "knobs"),
    [
        (192, 128, {}),
        (72, 88, {"stages": 2}),
        pytest.param(64, 256, {}, marks=slow),
        pytest.param(136, 200, {"ctas": 1}, marks=slow),
        pytest.param(8, 24, {"ctas": 2, "bm": 128}, marks=slow),
    ],
)
def test_any_widths_keep_to_their_own_columns(d, dv, knobs):
    """Jobs of one, two and more blocks follow one another, and each head has NaN beside it."""
    cu = offsets(530, 0, 30, 70, 9), offsets(600, 10, 0, 200, 100)
    q, k, v = random(639, 1, d + 8), random(910, 1, d + 8), random(910, 1, dv + 8, seed=1)
    q[..., d:] = k[..., d:] = v[..., dv:] = np.nan
    tensors = q[..., :d], k[..., :d], v[..., :dv], *cu
    assert_attends(launch(*tensors, **CAUSAL, **knobs), *tensors, causal=True)


def quantize(x):
    """With a descale for each sequence and head. Also gives what the two stand for."""
    descale = np.abs(x).max((1, 3)).astype(np.float32) / 448
    narrow = (x / descale[:, None, :, None]).astype(E4M3)
    return narrow, descale, narrow.astype(np.float64) * descale[:, None, :, None]


@pytest.mark.parametrize(
    ("d", "dv", "is_q_narrow"),
    [(128, 128, True), (80, 96, False), pytest.param(208, 256, True, marks=slow)],
)
def test_e4m3_with_descales(d, dv, is_q_narrow):
    sizes = np.array([[1, 2], [0.5, 1.5]])[:, None, :, None]
    shapes = (2, 150, 2, d), (2, 300, 2, d), (2, 300, 2, dv)
    wide = [random(*x, dtype=np.float64, seed=n) * sizes for n, x in enumerate(shapes)]
    (q, q_descale, exact_q), (k, k_descale, exact_k), (v, v_descale, exact_v) = map(quantize, wide)
    if not is_q_narrow:
        q = exact_q = wide[0].astype(BF16)
        q_descale = None
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    results = launch(q, k, v, **descales, **CAUSAL)

    exact = attend_batch(exact_q, exact_k, exact_v, causal=True)
    assert_lse(results["lse"], exact["lse"])
    # Rounding P is off by at most half of its last place, and so is rounding the result.
    bound = attend_batch(exact_q, exact_k, np.abs(exact_v), causal=True)["out"]
    error = np.abs(results["out"].astype(np.float64) - exact["out"])
    assert (error <= bound * (2**-8 + (2**-4 if is_q_narrow else 2**-11))).all()


@pytest.mark.slow
def test_small_weights_in_e4m3_are_not_lost():
    """One key has a weight of 1 and the others 2 ** -12, which e4m3 would round to zero."""
    q, k = np.zeros((1, 1, 1, 128), E4M3), np.zeros((1, 1024, 1, 128), E4M3)
    v = np.ones_like(k)
    q[..., 0], k[:, -1, :, 0], v[:, -1] = 1, 12, 0
    descales = [np.full((1, 1), x, np.float32) for x in (np.log(2) * 128**0.5, 1, 1)]
    options = dict(zip(("q_descale", "k_descale", "v_descale"), descales, strict=True))
    out = launch(q, k, v, **options, **CAUSAL)["out"]
    np.testing.assert_allclose(out.astype(np.float64), 1023 / (1023 + 2**12), rtol=2**-7)


@pytest.mark.parametrize(
    ("d", "dtype", "knobs"), [(128, BF16, {}), pytest.param(128, E4M3, {"ctas": 2}, marks=slow)]
)
def test_a_row_s_bits_do_not_depend_on_the_other_rows(d, dtype, knobs):
    """Every fifth query makes its warp rescale O in each block, which the others would put off."""
    q, k, v = (random(n, 1, d, dtype=np.float32, seed=n) for n in (300, 600, 601))
    q[:, 0, 0], k[:, 0, 0] = np.where(np.arange(300) % 5, 0.5, 60), (600 - np.arange(600)) / 50
    q, k, v = (x.astype(dtype) for x in (q, k, v[:600]))
    together = launch(q, k, v, offsets(300), offsets(600), **CAUSAL, **knobs)

    # Some queries become sequences of their own, each with just the keys that it saw.
    rows = np.array([1, 83, 84, 85, 256, 299])
    lengths = rows + 301
    own_k, own_v = (np.concatenate([x[:n] for n in lengths]) for x in (k, v))
    cu = offsets(*np.ones_like(rows)), offsets(*lengths)
    apart = launch(q[rows], own_k, own_v, *cu, sms=4, **CAUSAL, **knobs)
    assert apart["out"].tobytes() == together["out"][rows].tobytes()
    assert apart["lse"].tobytes() == together["lse"][:, rows].tobytes()


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"ctas": 3}, "ctas is 3"),
        ({"bm": 256}, "no room for bm=256"),
        ({"stages": 1}, "at least 2"),
    ],
)
def test_a_bad_knob_is_named(knobs, message):
    with pytest.raises(tr.CompileError, match=message):
        compile_for("sm_100a", 256, **knobs)


@pytest.mark.slow
def test_a_pair_s_tickets_leave_fences_of_the_gpu_out_of_the_softmax():
    kernel = compile_for("sm_100a", 256, **CAUSAL)
    assert "tcgen05.mma.cta_group::2" in kernel.ptx
    assert not [x for x in find_loop(kernel, "MUFU.EX2") if "MEMBAR" in x and ".CTA" not in x]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_100f", "sm_103a", "sm_107"])
def test_the_family_is_right(arch):
    q, k, v = random(1, 200, 1, 64), random(1, 300, 1, 64), random(1, 300, 1, 64, seed=1)
    assert_attends(attend(q, k, v, arch=arch), q, k, v)


@pytest.mark.slow
@pytest.mark.parametrize(("d", "dtype"), [(64, np.float16), (128, BF16), (256, BF16)])
def test_a_maximum_may_jump_by_more_or_less_than_the_slack(d, dtype):
    """Each query has its own jump from block to block, so warps rescale all, some or no rows."""
    jumps = np.concatenate(
        [np.full(32, 1.5), np.full(32, 7.9), np.full(32, 8.1), np.linspace(-20, 140, 160)]
    )
    q, k = np.zeros((1, 256, 1, d), dtype), np.zeros((1, 640, 1, d), dtype)
    q[0, :, 0, 0], q[0, :, 0, 1] = jumps, 1
    k[0, :, 0, 0], k[0, :, 0, 1] = np.repeat([4, 3, 2, 1, 0], 128), random(640) / 50
    v, scale = random(1, 640, 1, d, dtype=dtype), np.log(2)
    results = attend(q, k, v, softmax_scale=scale)
    assert_attends(results, q, k, v, softmax_scale=scale)

    # Plain 16-bit attention is poor on such scores, which makes the usual rule lax.
    s = q[0, :, 0].astype(np.float64) @ k[0, :, 0].astype(np.float64).T
    weights = np.exp2(s - s.max(1, keepdims=True))
    exact = weights @ v[0, :, 0].astype(np.float64) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(results["out"][0, :, 0].astype(np.float64), exact, atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("d", HEAD_DIMS)
def test_blind_rows_give_zeros_and_other_sequences_stay_out(d):
    cu_q, cu_k = offsets(300, 20, 40, 10), offsets(150, 30, 0, 50)
    q, k, v = random(370, 1, d), random(230, 1, d), random(230, 1, d, seed=1)
    clean = attend(q, k, v, cu_q, cu_k, causal=True)
    assert_attends(clean, q, k, v, cu_q, cu_k, causal=True)
    blind = np.r_[:150, 320:360]
    assert not clean["out"][blind].any()
    assert np.isneginf(clean["lse"][0, blind]).all()

    q[300:320] = k[150:] = v[150:] = np.nan
    spoilt, others = attend(q, k, v, cu_q, cu_k, causal=True), np.r_[:300, 320:360]
    np.testing.assert_array_equal(spoilt["out"][others], clean["out"][others])
    np.testing.assert_array_equal(spoilt["lse"][0, others], clean["lse"][0, others])


@pytest.mark.parametrize("block", [0, 1])
def test_the_polynomial_hides_no_nan(block):
    q, k, v = random(1, 200, 1, 64), random(1, 256, 1, 64), random(1, 256, 1, 64, seed=1)
    k[0, 128 * block + exp2.POLYNOMIAL_GROUPS[0]] = np.nan
    assert all(np.isnan(x.astype(np.float32)).all() for x in attend(q, k, v).values())


@pytest.mark.slow
@pytest.mark.parametrize("d", HEAD_DIMS)
def test_the_mma_warp_waits_only_for_other_roles(d):
    ptx, waits, line = compile_for("sm_100a", d).ptx, set(), None
    own = re.search(r'\.file\s+(\d+) ".*blackwell\.py"', ptx)[1]
    for file, number in re.findall(r"\.loc\s+(\d+) (\d+)|mbarrier\.try_wait", ptx):
        if file:
            line = int(number) if file == own else None
        elif line:
            waits.add(linecache.getline(blackwell.__file__, line))
    # A wait for an MMA would be at an MMA, a release or the production of scores. Those at a ring's
    # declaration end the kernel.
    allowed = r"\.(consume|send|receive)\(|(?<!scores\[t\])\.produce\(\)|tr\.ring\("
    assert any("accumulators[t].produce" in x for x in waits)
    assert [x for x in waits if not re.search(allowed, x)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "options", "exponentials", "most"),
    [("sm_100a", {}, 112, 4), ("sm_100a", CAUSAL, 112, 4), ("sm_103a", {}, 128, 3.5)],
)
def test_the_softmax_loop_is_lean(arch, options, exponentials, most):
    loop = find_loop(compile_for(arch, **options), "MUFU.EX2")
    assert sum("MUFU" in x for x in loop) == exponentials + 1
    assert len(loop) / 128 <= most
    assert not [x for x in loop if re.search(r"\b(BAR|SHFL|MEMBAR|PRMT)\b", x)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, CAUSAL])
def test_the_correction_does_not_wait_for_the_exponentials(options):
    """A step's first arrival hands over the rows' scales."""
    loop = find_loop(compile_for("sm_100a", **options), "MUFU.EX2")
    before = itertools.takewhile(lambda x: "SYNCS.ARRIVE" not in x, loop)
    assert sum("MUFU" in x for x in before) < 32


@pytest.mark.slow
def test_nothing_spills_without_the_lse():
    with tr.emulate("sm_100a"):
        kernel = attention.compile(**padded(256, 256, 128) | {"lse": None})
    assert not re.search(r"\b(STL|LDL)\b", kernel.sass)
