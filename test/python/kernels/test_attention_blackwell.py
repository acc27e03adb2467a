"""What is particular to attention's forward pass on Blackwell."""

import itertools
import linecache
import re

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, random
from reading import find_loop
from truchet import ops
from truchet.kernels import attention
from truchet.kernels._attention import blackwell, exp2
from truchet.library import Softcap, Window
from truchet.testing import assert_clean

HEAD_DIMS = [64, 128, 256]
CAUSAL = {"mask": Window(right=0)}


def padded(queries, keys, d, heads=1):
    q, k = f"bf16[1,{queries},{heads},{d}]", f"bf16[1,{keys},1,{d}]"
    return {"q": q, "k": k, "v": k, "o": q, "lse": f"f32[1,{heads},{queries}]"}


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


@pytest.mark.parametrize("arch", ["sm_100f", "sm_103a", "sm_107"])
def test_the_family_is_right(arch):
    q, k, v = random(1, 200, 1, 64), random(1, 300, 1, 64), random(1, 300, 1, 64, seed=1)
    assert_attends(attend(q, k, v, arch=arch), q, k, v)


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


@pytest.mark.parametrize(
    ("arch", "options", "exponentials", "most"),
    [("sm_100a", {}, 112, 4), ("sm_100a", CAUSAL, 112, 4), ("sm_103a", {}, 128, 3.5)],
)
def test_the_softmax_loop_is_lean(arch, options, exponentials, most):
    loop = find_loop(compile_for(arch, **options), "MUFU.EX2")
    assert sum("MUFU" in x for x in loop) == exponentials + 1
    assert len(loop) / 128 <= most
    assert not [x for x in loop if re.search(r"\b(BAR|SHFL|MEMBAR|PRMT)\b", x)]


@pytest.mark.parametrize("options", [{}, CAUSAL])
def test_the_correction_does_not_wait_for_the_exponentials(options):
    """A step's first arrival hands over the rows' scales."""
    loop = find_loop(compile_for("sm_100a", **options), "MUFU.EX2")
    before = itertools.takewhile(lambda x: "SYNCS.ARRIVE" not in x, loop)
    assert sum("MUFU" in x for x in before) < 32


def test_nothing_spills_without_the_lse():
    with tr.emulate("sm_100a"):
        kernel = attention.compile(**padded(256, 256, 128) | {"lse": None})
    assert not re.search(r"\b(STL|LDL)\b", kernel.sass)
