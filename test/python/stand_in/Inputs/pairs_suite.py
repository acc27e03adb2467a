"""Programs with one fault each, which `faulty=False` mends. A comment marks the line to blame."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

pytestmark = pytest.mark.parametrize("faulty", [True, False], ids=["faulty", "mended"])


@triton.jit
def double(source, doubled, limit, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + at, at < 100)
    tl.store(doubled + at, values * 2, at < limit)  # overrun, repeated


def test_overrun(faulty):
    x = torch.ones(100, device="cuda")
    double[(1,)](x, torch.empty_like(x), 101 if faulty else 100, 128)


def test_repeated(faulty):
    test_overrun(faulty)


@triton.jit
def accumulate(values, totals):
    at = tl.arange(0, 128)
    tl.store(totals + at, tl.load(totals + at) + tl.load(values + at))  # uninitialized


def test_uninitialized(faulty):
    x = torch.ones(128, device="cuda")
    accumulate[(1,)](x, torch.empty_like(x) if faulty else torch.zeros_like(x))


@triton.jit
def count_programs(counter, ATOMIC: tl.constexpr):
    if ATOMIC:
        tl.atomic_add(counter, 1)
    else:
        tl.store(counter, tl.load(counter) + 1)  # race


def test_race(faulty):
    count_programs[(4,)](counter := torch.zeros(1, device="cuda"), not faulty)
    assert faulty or counter.item() == 4


@gluon.jit
def store_ones(tiles, FENCE: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    buffer = gl.allocate_shared_memory(gl.float32, [32, 32], tiles.layout)
    buffer.store(gl.full([32, 32], 1, gl.float32, layout))
    if FENCE:
        hopper.fence_async_shared()
    hopper.tma.async_copy_shared_to_global(tiles, [0, 0], buffer)  # gluon
    hopper.tma.store_wait(0)


def test_gluon(faulty):
    out = torch.empty(32, 32, device="cuda")
    layout = gl.NVMMASharedLayout.get_default_for([32, 32], gl.float32)
    store_ones[(1,)](TensorDescriptor.from_tensor(out, [32, 32], layout), not faulty)
    assert faulty or out.eq(1).all()


@triton.jit
def shift(unshifted, out, limit):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.load(unshifted + at + 1, at + 1 < limit, 0.0))  # compiled


def test_compiled(faulty):
    def function(x):
        shift[(1,)](x.sin(), out := torch.empty_like(x), 65 if faulty else 64)
        return out.softmax(0)

    x = torch.randn(64, device="cuda")
    result = torch.compile(function, fullgraph=True, dynamic=False)(x)
    if not faulty:
        assert_close(result, torch.cat([x[1:].sin(), x.new_zeros(1)]).softmax(0))


@triton.jit
def produce(handed):
    gdc_launch_dependents()
    tl.store(handed + tl.arange(0, 128), 1.0)


@triton.jit
def consume(handed, out, WAIT: tl.constexpr):
    if WAIT:
        gdc_wait()
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(handed + at))  # dependent


def test_dependent(faulty):
    handed, out = torch.empty(2, 128, device="cuda")
    produce[(1,)](handed)
    consume[(1,)](handed, out, not faulty, launch_pdl=True)
    assert faulty or out.eq(1).all()


def test_unsupported(faulty):
    x = torch.ones(2, 3, device="cuda")
    torch.batch_norm_stats(x, 0.0) if faulty else torch.var_mean(x, 0)  # unsupported
