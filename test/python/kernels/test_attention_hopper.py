"""What attention's Hopper schedule is made of, also on sm_120a: its PTX and SASS."""

import numpy as np
import pytest
from reading import find_loop
from truchet import kernels
from truchet.library import Window
from truchet.testing import assert_clean

CAUSAL = Window(right=0)


def padded(lq, lk, d, batch=1, *, dv=None, q="bf16", kv="bf16"):
    return {
        "q": f"{q}[{batch},{lq},2,{d}]",
        "k": f"{kv}[{batch},{lk},1,{d}]",
        "v": f"{kv}[{batch},{lk},1,{dv or d}]",
        "o": f"bf16[{batch},{lq},2,{dv or d}]",
        "lse": f"f32[{batch},2,{lq}]",
    }


def packed(d):
    x, cu = f"bf16[400,1,{d}]", np.array([0, 3, 3, 400], np.int32)
    return dict.fromkeys("qkvo", x) | {"lse": "f32[1,400]", "cu_q": cu, "cu_k": cu}


@pytest.mark.parametrize(
    "d", [pytest.param(64, marks=pytest.mark.slow), 128, pytest.param(256, marks=pytest.mark.slow)]
)
def test_is_clean(d):
    cases = [
        padded(70, 0, d),
        padded(70, 9, d, batch=3),
        padded(400, 380, d) | {"mask": CAUSAL},
        packed(d) | {"mask": Window(150, 0)},
    ]
    assert_clean(
        kernels.attention,
        cases,
        full_tiles=padded(384, 640, d),
        targets=["sm_90a"],
        sms=2,
        seeds=[1],
    )


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


E4M3 = {"q": "e4m3", "kv": "e4m3"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "d", "options", "instructions"),
    [
        ("sm_90a", 128, E4M3, [r"n192k32\.f32\.e4m3", r"n128k32\.f32\.e4m3", r"ldmatrix\S*trans"]),
        ("sm_90a", 80, {}, [r"m64n80k16"]),
        ("sm_90a", 256, {"kv": "e4m3"}, [r"k16\.f32\.bf16", r"k16\.f32\.f16"]),
        ("sm_120a", 128, {}, [r"mma\.sync\.aligned\.m16n8k16"]),
    ],
    ids=["e4m3", "80", "widened", "sm_120a"],
)
def test_other_widths_types_and_targets_are_clean(arch, d, options, instructions):
    sizes = [(70, 0), (260, 390), (192, 384)]
    *cases, whole = (padded(*size, d, **options) | {"mask": CAUSAL} for size in sizes)
    assert_clean(
        kernels.attention,
        cases,
        full_tiles=whole,
        instructions=instructions,
        targets=[arch],
        sms=2,
        seeds=[1],
    )


@pytest.mark.slow
def test_e4m3_weights_stay_in_their_threads_and_words():
    loop = find_loop(kernels.attention.compile(**padded(1, 1, 128, **E4M3), mask=CAUSAL), "QGMMA")
    assert sum("SHFL" in text for text in loop) == 4, "two for each row's maximum"
    assert sum("PRMT" in text or "LOP3" in text for text in loop) < 32


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "mask", "scores"),
    [(64, CAUSAL, 64), (128, Window(), 64), (128, CAUSAL, 64), (256, CAUSAL, 40)],
)
def test_the_exponentials_run_under_an_mma(d, mask, scores):
    loop = find_loop(kernels.attention.compile(**padded(1, 1, d), mask=mask), "HGMMA")
    first, second = (i for i, text in enumerate(loop) if "WARPGROUP.DEPBAR" in text)
    assert loop[first].strip().endswith("0x1"), "the first wait leaves the second product in flight"
    assert not any("HGMMA" in text for text in loop[first:])
    assert sum("MUFU.EX2" in text for text in loop[first:second]) >= scores
    assert any("BAR.ARV" in text for text in loop[:first]) == (d <= 128), "the turn passes first"
    assert not any("R2UR" in text for text in loop), "descriptors stay in uniform registers"
    assert sum("FSEL" in text for text in loop) == 0, "the steady loop does not mask"
