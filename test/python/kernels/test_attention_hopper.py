"""What attention's Hopper schedule is made of: its lines, PTX and SASS."""

import numpy as np
import pytest
from reading import find_loop
from truchet import kernels
from truchet.library import Window
from truchet.testing import assert_clean

CAUSAL = Window(right=0)


def padded(lq, lk, d, batch=1):
    q, k = f"bf16[{batch},{lq},2,{d}]", f"bf16[{batch},{lk},1,{d}]"
    return {"q": q, "k": k, "v": k, "o": q, "lse": f"f32[{batch},2,{lq}]"}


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
