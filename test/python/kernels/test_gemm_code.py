"""What the shipped GEMM and the attention example are made of: their lines, PTX and SASS."""

import re
import runpy

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from reading import find_loop
from truchet import kernels
from truchet.testing import assert_clean


def size(m, n, k):
    return {"a": f"bf16[{m},{k}]", "b": f"bf16[{n},{k}]", "c": f"bf16[{m},{n}]"}


@pytest.mark.slow
@pytest.mark.parametrize("arch", kernels.gemm.targets)
def test_gemm_is_clean(arch):
    # No trip round the ring, one, and an odd number more than it has stages, for several tiles.
    cases = [size(100, 72, 0), size(256, 256, 32), size(700, 776, 416) | {"bias": "f32[776]"}]
    assert_clean(kernels.gemm, cases, full_tiles=size(256, 512, 128), targets=[arch])


@pytest.mark.slow
def test_hopper_stores_f32_without_bank_conflicts():
    full_tiles = size(256, 256, 64) | {"c": "f32[256,256]"}
    assert_clean(kernels.gemm, [], full_tiles=full_tiles, seeds=[0], targets=["sm_90a"])


def fp8_blocks(m, n, k):
    steps = -(-k // 128)
    scales = {"scale_a": f"f32[{m},{steps}]", "scale_b": f"f32[{-(-n // 128)},{steps}]"}
    return {"a": f"e4m3[{m},{k}]", "b": f"e4m3[{n},{k}]", "c": f"bf16[{m},{n}]"} | scales


@pytest.mark.parametrize(
    "arch",
    [
        pytest.param(arch, marks=[pytest.mark.slow] * (arch not in ("sm_90a", "sm_100a")))
        for arch in kernels.scaled_gemm.targets
    ],
)
def test_fp8_blocks_are_clean(arch):
    # No step, one, and three trips round the ring of scales, for several tiles.
    cases = [fp8_blocks(100, 72, 0), fp8_blocks(256, 256, 32), fp8_blocks(300, 520, 2160)]
    assert_clean(kernels.scaled_gemm, cases, full_tiles=fp8_blocks(256, 256, 1024), targets=[arch])


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_fp8_with_other_scales_and_few_rows_is_clean(arch):
    strips = fp8_blocks(256, 256, 1024) | {"scale_b": "f32[256,8]", "block_b": (1, 128)}
    rows = {"scale_a": None, "scale_b": None, "row_factor": "f32[130]", "column_factor": "f32[264]"}
    swapped = {"swap": True, "bn": 16, "reduction": "cluster", "splits": 2}
    cases = [fp8_blocks(130, 264, 400) | rows, fp8_blocks(13, 648, 1168) | swapped]
    assert_clean(kernels.scaled_gemm, cases, full_tiles=strips, targets=[arch])


@pytest.mark.slow
def test_repack_is_clean():
    def matrices(m, n):
        return {"source": f"bf16[{m},{n}]", "target": f"bf16[{m},{n}]"}

    assert_clean(kernels.repack, [matrices(1, 1), matrices(900, 777)], full_tiles=matrices(128, 64))


@pytest.mark.slow
def test_hopper_loop_is_as_short_as_cutlass():
    loop = find_loop(kernels.gemm.compile(), "HGMMA")
    assert sum("HGMMA.64x256x16" in text for text in loop) == 4
    assert len(loop) <= 48
    assert not any("MEMBAR" in text for text in loop)
    assert [text.split(",")[-1].strip() for text in loop if "DEPBAR" in text] == ["0x1"]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_no_tile_waits_for_a_store_or_fences_the_gpu(arch):
    with tr.emulate(arch):
        gemm = kernels.gemm.compile()
    assert not re.search(r"bulk\.wait_group\s", gemm.ptx)
    tile = find_loop(gemm, "UTMASTG")
    assert not any("MEMBAR.ALL.GPU" in text for text in tile)
    # What remains are the divisions that find the tile, and the number of a stolen one.
    assert sum("R2UR" in text for text in tile) <= 6
    assert not any("S2UR" in text for text in find_loop(gemm, "UTMALDG"))


@pytest.mark.slow
def test_stream_k_awaits_its_stores_once_a_tile():
    ptx = kernels.split_k.compile(reduction="stream", bn=256).ptx
    # Before a whole tile, and before a part's release.
    assert len(re.findall(r"bulk\.wait_group\s", ptx)) == 2


@pytest.fixture(scope="module")
def attention(root):
    return runpy.run_path(str(root / "examples/attention.py"))["attention"]


@pytest.mark.slow
def test_attention_computes_its_exponentials_under_an_mma(attention):
    loop = find_loop(attention.compile(), "HGMMA")
    scores, values = (i for i, text in enumerate(loop) if "WARPGROUP.DEPBAR" in text)
    assert not any("HGMMA" in text for text in loop[scores:])
    assert sum("MUFU.EX2" in text for text in loop[scores:values]) >= 64
    assert any("BAR.ARV" in text for text in loop[:scores]), "the turn is passed before the softmax"


@pytest.mark.parametrize(("queries", "keys"), [(128, 1), (100, 256), (700, 421)])
def test_attention_is_right(attention, queries, keys):
    random = np.random.default_rng(keys)
    q, k, v = (
        random.standard_normal((rows, 128)).astype(ml_dtypes.bfloat16)
        for rows in (queries, keys, keys)
    )
    o = np.empty_like(q)
    with tr.emulate(strict=True, sms=2):
        attention(q, k, v, o)
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T / np.sqrt(128))
    exact = weights / weights.sum(1, keepdims=True) @ v.astype(np.float64)
    # The weights and the result are each rounded to bf16 once.
    assert np.linalg.norm(o.astype(np.float64) - exact) <= 2**-8 * np.linalg.norm(exact)
