"""The layout algebra against pycute, the Python model of CuTe that comes with CUTLASS.

pycute checks few preconditions, and so gives an answer even where no layout keeps the law. Each
test therefore draws operands for which one does, or checks the law before it believes pycute.
"""

import math
import random

import pycute
import pytest
from truchet import layout

TRIALS = 300
EXTENTS = (2, 2, 2, 3, 4, 4, 5, 8, 11)
"""With 5 and 11 come the factors of tiles that are 80 and 176 wide."""


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


def ours(a):
    return tuple(map(ours, a)) if isinstance(a, tuple) else layout.Layout(a.shape, a.stride)


def assert_spelt_alike(result, expected, *operands):
    assert (result.shape, result.stride) == (expected.shape, expected.stride), operands


def nest(rng, leaves):
    """A layout of these (extent, stride) pairs, in order, grouped at random."""
    if len(leaves) == 1:
        return pycute.Layout(*leaves[0])
    cut = rng.randrange(1, len(leaves))
    return pycute.make_layout(nest(rng, leaves[:cut]), nest(rng, leaves[cut:]))


def draw_any(rng, most_leaves=3):
    count = rng.randint(1, most_leaves)
    return nest(rng, [(rng.choice((1, *EXTENTS)), rng.randrange(13)) for _ in range(count)])


def draw_injective(rng, largest_gap=3):
    """Each leaf strides over whole copies of those with smaller strides."""
    leaves, span = [], 1
    for _ in range(rng.randint(1, 3)):
        leaves.append((rng.choice(EXTENTS), span * rng.randint(1, largest_gap)))
        span = math.prod(leaves[-1])
    rng.shuffle(leaves)
    return nest(rng, leaves)


def draw_tile(rng, a):
    """A tile that divides `a` evenly: from each leaf, a factor of its extent."""
    leaves, period = [], 1
    for extent in pycute.flatten(a.shape):
        factor = rng.choice([n for n in range(2, extent + 1) if extent % n == 0])
        leaves.append((factor, period * rng.choice((1, extent // factor))))
        period *= extent
    rng.shuffle(leaves)
    return nest(rng, leaves)


def test_evaluation_and_coalescing(rng):
    for _ in range(TRIALS):
        a = draw_any(rng, most_leaves=4)
        index = rng.randrange(a.size())
        assert ours(a)(index) == a(index), a
        assert (layout.size(ours(a)), layout.cosize(ours(a))) == (a.size(), a.cosize()), a
        assert_spelt_alike(layout.coalesce(ours(a)), pycute.coalesce(a), a)


def test_composition_succeeds_wherever_pycute_is_right(rng):
    compared = 0
    for _ in range(3 * TRIALS):
        a, b = draw_injective(rng), draw_any(rng, most_leaves=2)
        try:
            expected = pycute.composition(a, b)
        except AssertionError:
            continue
        table = [a(b(i)) for i in range(b.size())]
        if [expected(i) for i in range(expected.size())] == table:
            result = layout.composition(ours(a), ours(b))
            assert [result(i) for i in range(layout.size(result))] == table, (a, b)
            compared += 1
    assert compared > TRIALS // 2


@pytest.mark.parametrize("name", ["composition", "logical_divide", "zipped_divide"])
def test_even_tiles(rng, name):
    for _ in range(TRIALS):
        a = pycute.make_layout(draw_injective(rng), draw_injective(rng))
        for tiler in draw_tile(rng, a), (draw_tile(rng, a[0]), draw_tile(rng, a[1])):
            result = getattr(layout, name)(ours(a), ours(tiler))
            assert_spelt_alike(result, getattr(pycute, name)(a, tiler), a, tiler)


def test_complement(rng):
    for _ in range(TRIALS):
        a, bound = draw_injective(rng), rng.randint(1, 2000)
        assert_spelt_alike(layout.complement(ours(a), bound), pycute.complement(a, bound), a, bound)


def test_product(rng):
    for _ in range(TRIALS):
        a, b = draw_injective(rng, largest_gap=1), draw_injective(rng)
        result = layout.logical_product(ours(a), ours(b))
        assert_spelt_alike(result, pycute.logical_product(a, b), a, b)


def test_inverses(rng):
    for _ in range(TRIALS):
        a = draw_injective(rng, largest_gap=rng.randint(1, 2))
        assert_spelt_alike(layout.right_inverse(ours(a)), pycute.right_inverse(a), a)
        # A left inverse may give anything for the offsets that `a` misses.
        result, expected = layout.left_inverse(ours(a)), pycute.left_inverse(a)
        offset = a(rng.randrange(a.size()))
        assert result(offset) == expected(offset), a


def test_swizzles(rng):
    for _ in range(TRIALS):
        bits, base = rng.randrange(4), rng.randrange(5)
        shift = rng.choice((1, -1)) * rng.randint(max(bits, 1), 5)  # pycute cannot shift by 0.
        offset = rng.randrange(1 << 14)
        expected = pycute.Swizzle(bits, base, shift)(offset)
        assert layout.Swizzle(bits, base, shift)(offset) == expected, (bits, base, shift, offset)
