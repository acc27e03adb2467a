"""Philox, and the example that drops elements by it."""

import runpy

import numpy as np
import pytest
import truchet as tr
from elementwise import assert_computes
from ml_dtypes import bfloat16
from truchet.library import philox, uniform
from truchet.testing import assert_clean

# The counter, the key and the result, from the known answers of the authors' Random123.
KNOWN = [
    ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        0x299F31D0_A4093822,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def model(seed, counter):
    """NumPy's four words for each row of four."""
    a, b, c, d = np.asarray(counter, np.uint64).T
    low = 2**32 - 1
    for step in range(10):
        key = (seed + step * 0x9E3779B9) & low, ((seed >> 32) + step * 0xBB67AE85) & low
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ key[0], q & low, p >> 32 ^ d ^ key[1], p & low
    return np.stack([a, b, c, d], -1)


def model_uniform(seed, count, stream=0):
    words = model(seed, [(i, stream, 0, 0) for i in range(count)])
    return (words.ravel() >> 8).astype(np.float32) / 2**24


def test_known_answers():
    @tr.kernel
    def generate(counter, out, seed: tr.u64):
        with tr.role("main", warps=1):
            low, high = (tr.load(counter[i]) for i in range(2))
            for i, word in enumerate(philox(seed, low, high.to(tr.i32), (high >> 32).to(tr.u32))):
                out[i] = word

    for counter, seed, expected in KNOWN:
        out = np.zeros(4, np.uint32)
        generate(np.array(counter, np.uint32).view(np.uint64), out, seed)
        assert out.tolist() == model(seed, [counter])[0].tolist() == list(expected)


def test_uniform_uses_every_word():
    def function(streams):
        return [uniform(2**63 + 5, tr.arange(16), streams[:, None]), uniform(9, 0)]

    rows = [model_uniform(2**63 + 5, 16, stream) for stream in range(8)]
    assert_computes(function, [np.arange(8, dtype=np.int32)], [rows, model_uniform(9, 1)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (1.5, 0), "the seed of Philox must be an integer, not 1.5"),
        (lambda: (1, tr.i64(0), tr.i64(0), 0), "Philox's counter has 4 words, not 5"),
    ],
)
def test_misuse(arguments, message):
    @tr.kernel
    def misuse():
        with tr.role("main"):
            philox(*arguments())

    with pytest.raises(tr.CompileError, match=message):
        misuse()


@pytest.fixture(scope="module")
def dropout(root):
    return runpy.run_path(str(root / "examples" / "dropout.py"))["dropout"]


def test_dropout(dropout):
    x = np.random.default_rng(0).standard_normal(5003).astype(bfloat16)
    y = np.zeros_like(x)
    dropout(x, y, 0.75, 2**40 + 1)
    is_kept = model_uniform(2**40 + 1, 1251)[:5003] >= 0.75
    np.testing.assert_array_equal(y, np.where(is_kept, x * 4, 0))
    assert abs(is_kept.mean() - 0.25) < 0.02


@pytest.mark.slow
def test_dropout_is_clean(dropout):
    full = dict.fromkeys(("x", "y"), "bf16[4096]")
    assert_clean(dropout, [{}], full_tiles=full, targets=["sm_90a", "sm_100a"])
