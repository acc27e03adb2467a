"""Appending to a cache: in any layout, rotated and quantized, and nowhere else."""

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, random
from serving_reference import (
    E4M3,
    WILD,
    Slots,
    find_offsets,
    i32,
    make_rotary_tables,
    quantize,
    rotate,
)
from truchet import kernels, ops
from truchet.testing import assert_clean

HELD, NEW = [14, 0, 37, 5], [3, 9, 0, 1]
GROWN = [held + new for held, new in zip(HELD, NEW, strict=True)]
ROOM = 48


def draw(lengths, *shape, seed=0, dtype=BF16):
    return [random(n, *shape, seed=10 * seed + b, dtype=dtype) for b, n in enumerate(lengths)]


def assert_rounded(got, exact):
    """The kernel rounds in f32 first, so a number may land on either neighbour."""
    step = {1: 2.0**-3, 2: 2.0**-7}[got.dtype.itemsize]
    np.testing.assert_allclose(got.astype(np.float64), exact, rtol=step / 2 + 1e-5, atol=2.0**-10)


def test_packed_keys_go_to_pages_of_an_e4m3_cache_and_saturate():
    slots = Slots(GROWN, ROOM, page=3, shuffles_rows=True)
    new = [draw(NEW, 9, d, seed=d) for d in (48, 80)]
    new[0][1][0, 0, :2] = 1e6, -1e6
    descales = np.random.default_rng(0).uniform(0.004, 0.1, (2, 4, 9)).astype(np.float32)
    wanted = [
        slots.fill([quantize(x, scale) for x, scale in zip(xs, scales, strict=True)], HELD)
        for xs, scales in zip(new, descales, strict=True)
    ]
    caches, lengths = [np.full_like(x, np.nan) for x in wanted], i32([-1] * 4)
    place = i32(HELD), 0, slots.table, slots.rows, find_offsets(NEW), lengths
    with tr.emulate(strict=True):
        kernels.append_to_cache(*map(np.concatenate, new), *caches, *place, *descales)
    assert [x.tobytes() for x in caches] == [x.tobytes() for x in wanted]
    assert list(lengths) == GROWN


def test_a_latent_cache_is_written_through_two_views():
    new, slots = random(4, 2, 1, 576), Slots([held + 2 for held in HELD], ROOM, page=1)
    wanted = slots.fill(list(new), HELD)
    cache = np.full_like(wanted, np.nan)
    views = [x[..., part] for x in (new, cache) for part in (slice(512, None), slice(512))]
    with tr.emulate(strict=True):
        kernels.append_to_cache(*views, i32(HELD), 0, slots.table)
    assert cache.tobytes() == wanted.tobytes()


ROTATIONS = {
    "neighbours": (32, BF16, {"causal": True}),
    "part in halves": (12, np.float32, {"rotary_interleaved": False}),
    "own positions": (8, BF16, {"window_size": (9, 2), "rotary_seqlens": i32([7, 30, 2, 0])}),
}


@pytest.mark.parametrize(
    ("case", "is_packed"),
    [
        ("neighbours", True),
        ("part in halves", False),
        pytest.param("own positions", False, marks=pytest.mark.slow),
    ],
)
def test_rotary_embedding(case, is_packed):
    pairs, dtype, options = ROTATIONS[case]
    counts, query_counts = (NEW, [3, 4, 2, 0]) if is_packed else ([2] * 4, [3] * 4)
    grown = [held + new for held, new in zip(HELD, counts, strict=True)]
    slots, pads = Slots(grown, ROOM), [3, 0, 20, 5]
    cos, sin = make_rotary_tables(ROOM, pairs, dtype)
    q, k, v = draw(query_counts, 10, 64), draw(counts, 2, 64, seed=1), draw(counts, 2, 64, seed=2)
    old = [
        [x[pad:] for x, pad in zip(draw(HELD, 2, 64, seed=s), pads, strict=True)] for s in (3, 4)
    ]
    caches = [slots.fill(x, pads) for x in old]
    given = [(np.concatenate if is_packed else np.stack)(x) for x in (q, k, v)]
    packing = {"cu_seqlens_q": find_offsets(query_counts), "cu_seqlens_k_new": find_offsets(counts)}
    with tr.emulate(strict=True):
        out = ops.flash_attn_with_kvcache(
            given[0],
            *caches,
            *given[1:],
            cache_seqlens=i32(HELD),
            cache_leftpad=i32(pads),
            rotary_cos=cos,
            rotary_sin=sin,
            **options | (packing if is_packed else {}),
        )
    assert given[0].tobytes() == np.concatenate(q).tobytes()

    def turn(x, b, advances=True):
        positions = options.get("rotary_seqlens", HELD)[b] + np.arange(len(x)) * advances
        return rotate(x, cos, sin, positions, options.get("rotary_interleaved", True))

    for b, held in enumerate(HELD):
        assert_rounded(caches[0][b, held : grown[b]], turn(k[b], b))
        assert (caches[1][b, held : grown[b]] == v[b]).all()
    advances = "causal" in options or "window_size" in options
    turned = np.concatenate([turn(x, b, advances) for b, x in enumerate(q)]).astype(BF16)
    live = [np.concatenate([x[b, pads[b] : n] for b, n in enumerate(grown)]) for x in caches]
    offsets = find_offsets(query_counts), find_offsets(np.subtract(grown, pads))
    assert_attends({"out": out.reshape(turned.shape)}, turned, *live, *offsets, **options)


def test_wild_offsets_lengths_pages_and_positions_stay_within_the_tensors():
    new, q, cache = random(7, 2, 64), random(5, 4, 64), np.zeros((3, 4, 2, 64), BF16)
    cos, sin = make_rotary_tables(8, 16)
    wild, lengths = i32(WILD), i32([-1] * 6)
    with tr.emulate(strict=True):
        kernels.append_to_cache(
            *(new, new, cache, cache.copy(), wild, 0, i32([[*WILD[:4]]] * 6), wild),
            **{"cu_new": i32([-5, 2, 3, 4, 5, 2**31 - 1, 6]), "new_lengths": lengths},
            **{"cos": cos, "sin": sin, "positions": wild},
            **{"q": q, "rotated_q": q.copy(), "cu_q": i32([*WILD, 3])},
        )
    assert not cache.any() and list(lengths) == [2, 1, 16, 16, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("interleaved", [False, True])
def test_is_clean(interleaved):
    shapes = dict.fromkeys(("new_k", "new_v"), "bf16[2,3,8,128]")
    shapes |= dict.fromkeys("kv", "e4m3[2,9,8,128]" if interleaved else "bf16[2,9,8,128]")
    shapes |= dict.fromkeys(("q", "rotated_q"), "bf16[2,3,16,128]")
    shapes |= dict.fromkeys(("cos", "sin"), "f32[9,32]") | {"interleaved": interleaved}
    assert_clean(kernels.append_to_cache, [shapes], full_tiles=shapes, targets=["sm_90a"])


Q, K, CACHE = random(2, 1, 2, 64), random(2, 1, 1, 64), random(2, 16, 1, 64)
COS = np.ones((16, 8), np.float32)
ROTARY = {"rotary_cos": COS, "rotary_sin": COS}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rotary_cos": COS}, ValueError, "'rotary_sin' must be given together"),
        (ROTARY | {"rotary_seqlens": i32([0])}, ValueError, "'rotary_seqlens' has shape"),
        (ROTARY | {"rotary_sin": COS[:4]}, ValueError, "'rotary_sin' has shape"),
        (dict.fromkeys(ROTARY, np.ones((9, 33), BF16)), ValueError, "turns 66 channels"),
        (ROTARY | {"k": None, "v": None}, ValueError, "'rotary_cos' needs the new keys"),
        ({"cu_seqlens_k_new": i32([0, 1, 2])}, ValueError, "'k' has shape"),
        ({"k": K[0], "v": K[0], "cu_seqlens_k_new": i32([0, 1])}, ValueError, r"must be \[3\]"),
        ({"k": K.astype(E4M3)}, TypeError, "'k' is e4m3, but 'k_cache' is bf16"),
        ({"v": K[..., :32]}, ValueError, "one head dim"),
        ({"v": CACHE}, ValueError, "'v' has shape"),
    ],
)
def test_errors_leave_the_cache_alone(changes, error, message):
    caches = {name: CACHE.copy() for name in ("k_cache", "v_cache")}
    with pytest.raises(error, match=message):
        ops.flash_attn_with_kvcache(
            **{"q": Q, "k": K, "v": K, "cache_seqlens": 3} | caches | changes
        )
    assert all((x == CACHE).all() for x in caches.values())


def test_positions_mean_nothing_without_a_rotation():
    """FlashAttention-3's own tests always pass them."""
    out = ops.flash_attn_with_kvcache(Q[:0], CACHE[:0], CACHE[:0], rotary_seqlens=i32([]))
    assert out.shape == Q[:0].shape
