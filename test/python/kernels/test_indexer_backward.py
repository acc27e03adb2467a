"""The indexer's backward pass: values, determinism, cleanliness and errors."""

import numpy as np
import pytest
import truchet as tr
from indexer_reference import BF16, find_valid, gradients, make_operands, relative_rms
from truchet import ops
from truchet.kernels import indexer_backward
from truchet.testing import assert_clean

both = pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
modes = pytest.mark.parametrize("deterministic", [False, True])
slow = pytest.mark.slow


def draw(batch=1, queries=5, keys=90, heads=64, slots=300, d=128):
    """Rows have duplicates, and a few indices on either side of the keys."""
    rng, shape = np.random.default_rng(slots), (batch, queries, slots)
    indices = rng.integers(-3, keys + 3, shape).astype(np.int32)
    return (
        *make_operands(batch, queries, keys, heads, d=d),
        indices,
        rng.standard_normal(shape, "f4"),
    )


def run(arch, *operands, **options):
    with tr.emulate(arch, sms=2):
        return ops.indexer_backward(*operands, **options)


def check(arch, *operands, scale=1.0, **options):
    results = run(arch, *operands, scale=scale, **options)
    expected = gradients(*operands, scale=scale)
    for result, reference, x in zip(results, expected, operands, strict=False):
        assert (result.shape, result.dtype) == (x.shape, x.dtype)
        assert relative_rms(result, reference) < 0.01
    return results


@pytest.mark.slow
@both
@modes
def test_empty_slots_add_nothing(arch, deterministic):
    q, k, w, indices, grad = draw(batch=2)
    indices[0, 0, :5] = -1, 90, 2**31 - 1, -(2**31), 10**6
    indices[0, 1], indices[0, 2, 100:], indices[0, 3, :299], indices[1, 0, 128:256] = -1, -1, -1, 90
    grad[indices < 0], grad[indices >= 90] = np.nan, np.inf
    options = {"scale": -0.3, "deterministic": deterministic}
    dq, dk, dw = check(arch, q, k, w, indices, grad, **options)
    assert not dq[0, 1].any()
    assert not dw[0, 1].any()

    q[0, 1] = w[0, 1] = np.nan
    for result, before in zip(
        run(arch, q, k, w, indices, grad, **options), (dq, dk, dw), strict=True
    ):
        assert relative_rms(result, before) < 1e-3


@both
@pytest.mark.parametrize("deterministic", [False, pytest.param(True, marks=slow)])
def test_32_heads_with_the_other_types_and_strides(arch, deterministic):
    q, k, w, indices, grad = draw(heads=32, slots=131)
    indices = indices.astype(np.int64)
    indices[0, :, :2] = 2**32 + 1, -(2**32)
    k, grad = np.asfortranarray(k), np.asfortranarray(grad.astype(BF16))
    check(arch, q, k, w.astype(BF16), indices, grad, deterministic=deterministic)


@both
@pytest.mark.parametrize(
    ("heads", "d", "deterministic"),
    [(16, 256, False), pytest.param(5, 48, True, marks=slow)],
)
def test_dense_scores_of_other_head_shapes(arch, heads, d, deterministic):
    q, k, w, _, grad = draw(batch=2, queries=3, keys=300, heads=heads, d=d)
    starts = np.array([[0, 130, 7], [299, 0, 400]], "i4")
    ends = np.array([[300, 290, 7], [500, 1, -1]], "i4")
    is_valid = find_valid(grad.shape, starts=starts, ends=ends)
    grad[~is_valid] = np.nan
    options = {"starts": starts, "ends": ends, "deterministic": deterministic}
    results = run(arch, q, k, w, None, grad, **options)
    expected = gradients(q, k, w, np.where(is_valid, np.arange(300), -1), grad)
    for result, reference in zip(results, expected, strict=True):
        assert relative_rms(result, reference) < 0.01


@pytest.mark.slow
@both
@modes
def test_every_slot_names_one_key(arch, deterministic):
    """All terms are equal and at their bound, which is the most that fixed point must hold."""
    q, k, w, indices, grad = draw(queries=7, slots=292)
    q[:], k[:], w[:], indices[:], grad[:] = 1, 1, 1, 7, 1.999
    _, dk, _ = check(arch, q, k, w, indices, grad, deterministic=deterministic)
    assert not np.delete(dk, 7, 1).any()


@both
@modes
@pytest.mark.parametrize(
    "sizes", [{"queries": 0}, {"queries": 1}, {"slots": 0}, {"keys": 0}, {"batch": 0}], ids=str
)
def test_small_extents(arch, deterministic, sizes):
    check(arch, *draw(**sizes), deterministic=deterministic)


@pytest.mark.slow
@both
def test_the_deterministic_mode_gives_the_same_bits_in_any_order(arch):
    """The first query's large terms cancel the last one's, so that rounding would show in bf16."""
    q, k, w, indices, grad = draw(keys=20, slots=132)
    grad[0, 0] *= 2**14
    q[0, -1], w[0, -1], indices[0, -1], grad[0, -1] = q[0, 0], w[0, 0], indices[0, 0], -grad[0, 0]
    devices = [
        {"sms": 1},
        {"sms": 2, "seed": 1},
        {"sms": 5, "seed": 2, "resident": 1, "order": "reverse"},
    ]

    def count_results(deterministic):
        found = set()
        for device in devices:
            with tr.emulate(arch, **device):
                results = ops.indexer_backward(q, k, w, indices, grad, deterministic=deterministic)
            found.add(b"".join(x.tobytes() for x in results))
        return len(found)

    assert count_results(True) == 1 < count_results(False)
    check(arch, q, k, w, indices, grad, deterministic=True)


@both
def test_each_key_has_its_own_fixed_point(arch):
    q, k, w, indices, grad = draw(keys=8, slots=64)
    grad *= np.float32(1e9) ** (indices.clip(0, 6) - 3).astype("f4")
    expected = gradients(q, k, w, indices, grad)[1]
    for wild in np.inf, np.nan:
        grad[indices == 7] = wild
        _, dk, _ = run(arch, q, k, w, indices, grad, deterministic=True)
        assert all(relative_rms(dk[0, key], expected[0, key]) < 0.01 for key in range(7))
        assert np.isnan(dk[0, 7].astype("f4")).all()


@slow
@both
def test_the_dense_gradient_of_wide_heads_is_clean(arch):
    def dense(queries, keys, offset):
        sizes = size(queries=queries, keys=keys, slots=keys, heads=16, d=256)
        return sizes | {"indices": None, "offset": offset}

    cases = [dense(3, 644, 640), dense(2, 4, -1)]
    assert_clean(indexer_backward, cases, full_tiles=dense(2, 128, 128), targets=[arch], sms=1)


def size(**sizes):
    q, k, w, indices, grad = draw(**sizes)
    outputs = {"dq": np.empty_like(q), "dk": np.empty_like(k), "dw": np.empty_like(w)}
    return {"q": q, "k": k, "w": w, "indices": indices, "grad": grad} | outputs


@slow
@both
@pytest.mark.parametrize(
    ("heads", "deterministic"),
    [(64, False), (64, True), (32, False), (32, True)],
)
def test_is_clean(arch, heads, deterministic):
    mode = {"deterministic": deterministic}
    ragged = size(queries=3, heads=heads, slots=644) | mode
    ragged["indices"][0, 1] = -1
    assert_clean(
        indexer_backward,
        [ragged],
        full_tiles=size(queries=2, keys=128, heads=heads, slots=128) | mode,
        instructions=[r"cp\.async\.cg", r"red\S*add\.u64" if deterministic else r"red\S*v4\.f32"],
        unjudged=["bounds[b, rows]"],
        targets=[arch],
        sms=1,
        seeds=(1,),
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"q": np.zeros((1, 5, 65, 128), BF16)},
            ValueError,
            "65 heads, but must have from 1 to 64",
        ),
        ({"offset": 3}, ValueError, "'indices' takes the place of the keys' ranges"),
        ({"k": np.zeros((1, 90, 128), "f2")}, TypeError, "'k' is f16, but must be bf16"),
        ({"indices": np.zeros((1, 5, 300), "f4")}, TypeError, "must be i32 or i64"),
        ({"indices": np.zeros((1, 4, 300), "i4")}, ValueError, r"must be \[1, 5, slots\]"),
        ({"grad_scores": np.zeros((1, 5, 9), "f4")}, ValueError, "'grad_scores' has shape"),
    ],
)
def test_bad_arguments(change, error, message):
    arguments = dict(zip(("q", "k", "w", "indices", "grad_scores"), draw(), strict=True))
    with pytest.raises(error, match=message):
        ops.indexer_backward(**arguments | change)


@pytest.mark.parametrize(("scale", "error"), [(None, TypeError), (np.nan, ValueError)])
def test_the_scale_must_be_a_finite_number(scale, error):
    with pytest.raises(error, match="argument 'scale' is"):
        ops.indexer_backward(*draw(), scale=scale)


def test_the_kernel_checks_its_own_arguments():
    with pytest.raises(tr.CompileError, match="indices must be i32 or i64"):
        indexer_backward(**size() | {"indices": size()["indices"].astype("f4")}, scale=1.0)
    with pytest.raises(tr.CompileError, match="96 heads, but there must be 1 to 64"):
        indexer_backward(**size(heads=96), scale=1.0)
    with pytest.raises(ValueError, match="'grad' has the wrong extent in mode 2"):
        indexer_backward(**size() | {"grad": np.zeros((1, 5, 4), "f4")}, scale=1.0)
