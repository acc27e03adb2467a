"""A user's mask gets the same code as the built-in one, if it makes the same promises."""

import re
from dataclasses import dataclass

import pytest
import truchet as tr
from attention_reference import assert_attends, random
from truchet import kernels, ops
from truchet.library import Mask, Window


@dataclass(frozen=True)
class Band(Mask):
    before: int
    after: int
    has_exact_spans = True
    is_same_for_all_heads = True

    @property
    def lookback_bound(self):
        return self.before

    def keep(self, sequence, i, j):
        own = i + (sequence.keys - sequence.queries)
        return (j <= own + self.after) & (j >= own - self.before)

    def keys(self, sequence, first, last):
        lead = sequence.keys - sequence.queries
        return reach(first + lead, last + lead, self.before, self.after)

    def queries(self, sequence, first, last):
        lead = sequence.keys - sequence.queries
        return reach(first - lead, last - lead, self.after, self.before)


def reach(first, last, before, after):
    return (first - before, last + 1 + after), (last - before, first + 1 + after)


class Everything(Mask):
    has_exact_spans = True
    is_same_for_all_heads = True


BANDS = Band(150, 20), Window(150, 20)
UNMASKED = Everything(), Window()


@pytest.mark.parametrize(
    ("kernel", "arch", "masks"),
    [
        ("attention", "sm_90a", UNMASKED),
        pytest.param("attention", "sm_100a", UNMASKED, marks=pytest.mark.slow),
        pytest.param("attention", "sm_100a", BANDS, marks=pytest.mark.slow),
        pytest.param("attention_backward", "sm_90a", UNMASKED, marks=pytest.mark.slow),
        ("attention_backward", "sm_90a", BANDS),
        ("attention_decode", "sm_90a", BANDS),
    ],
)
def test_a_mask_that_says_what_a_window_says_gets_its_ptx(kernel, arch, masks):
    def compile_without_lines(mask):
        with tr.emulate(arch):
            ptx = getattr(kernels, kernel).compile(mask=mask).ptx
        lines = (line.strip() for line in ptx.splitlines())
        return [x for x in lines if x and not re.match(r"\.loc\b|\.file|\.b8|//|\$L__tmp", x)]

    users, built_in = map(compile_without_lines, masks)
    assert users == built_in


@dataclass(frozen=True)
class ExactChunks(Mask):
    size: int
    has_exact_spans = True

    def keep(self, sequence, i, j):
        return i // self.size == j // self.size

    def keys(self, sequence, first, last):
        low, high = first // self.size * self.size, last // self.size * self.size
        return (low, high + self.size), (high, low + self.size)


@pytest.mark.slow
def test_exact_spans_need_not_be_a_window_s():
    q, k, v = (random(1, 230, 1, 64, seed=seed) for seed in range(3))
    with tr.emulate("sm_100a"):
        out = ops.flash_attn_func(q, k, v, mask=ExactChunks(100))
    assert_attends({"out": out}, q, k, v, keep=lambda i, j: i // 100 == j // 100)


def get_promises(mask):
    return mask.hides_nothing, mask.has_exact_spans, mask.is_same_for_all_heads, mask.lookback_bound


@pytest.mark.parametrize("method", ["keep", "keys", "queries"])
def test_another_method_inherits_no_promises(method):
    members = {method: lambda self, *arguments: getattr(Window, method)(self, *arguments)}
    mixin = type("Mixin", (), members)
    for kind in type("Direct", (Window,), members), type("Mixed", (mixin, Window), {}):
        assert get_promises(kind()) == get_promises(kind(left=5)) == (False, False, False, None)


def test_the_same_methods_inherit_their_promises():
    class Renamed(Window):
        pass

    class Promising(Window):
        is_same_for_all_heads = True

        def keep(self, sequence, i, j):
            return j % 2 == 0

    assert get_promises(Renamed(left=5)) == (False, True, True, 5)
    assert get_promises(Promising(left=5)) == (False, False, True, None)
