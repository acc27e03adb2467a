"""Correct Triton programs, of the usual kinds. Every test must pass under `truchet check --`."""

import runpy

import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton._C.libtriton import nvidia
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    start = tl.program_id(0) * width
    row = tl.load(x + start + columns, columns < width, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + start + columns, weights / tl.sum(weights), columns < width)


def test_softmax_in_a_graph_and_a_benchmark():
    x = torch.randn(5, 200, device="cuda")
    out = torch.empty_like(x)
    assert triton.testing.do_bench(lambda: softmax[(5,)](x, out, 200, 256)) > 0
    assert_close(out, x.softmax(1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        softmax[(5,)](x * 2, out, 200, 256)
    x.normal_()
    graph.replay()
    assert_close(out, (x * 2).softmax(1))


@triton.jit
def scale_columns(x, weight, out, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + columns
    tl.store(out + at, tl.load(x + at) * tl.load(weight + columns))


def test_a_small_tile_is_updated_in_place():
    """Eight threads load each element, and only one of them stores it."""
    x, weight = torch.randn(2, 16, device="cuda")
    expected = x * weight
    scale_columns[(1,)](x, weight, x, 16)
    assert_close(x, expected)


@triton.jit
def add_up_rows(x, upstream, total, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + columns
    tl.atomic_add(total + columns, tl.load(x + at) * tl.load(upstream + at))


class ScaleColumns(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        scale_columns[(len(x),)](x, weight, out := torch.empty_like(x), len(weight))
        return out

    @staticmethod
    def backward(context, upstream):
        x, weight = context.saved_tensors
        upstream = upstream.contiguous()
        add_up_rows[(len(x),)](x, upstream, total := torch.zeros_like(weight), len(weight))
        return ScaleColumns.apply(upstream, weight), total


def test_autograd_launches_from_its_own_thread():
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in [(6, 64), 64]]
    result, expected = (f(*inputs).sin().sum() for f in (ScaleColumns.apply, torch.mul))
    assert_close(torch.autograd.grad(result, inputs), torch.autograd.grad(expected, inputs))


@triton.jit
def matmul(a, b, c, size_k):
    """`a` has a tensor map from the host, and `b` one made here."""
    b = tl.make_tensor_descriptor(b, [64, size_k], [size_k, 1], [64, 64])
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, size_k, 64):
        total = tl.dot(a.load([tl.program_id(0) * 64, k]), b.load([0, k]).T, total)
    c.store([tl.program_id(0) * 64, 0], total.to(c.dtype))


def test_matmul_with_tensor_maps():
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b = (torch.randn(rows, 200, device="cuda", dtype=torch.float16) for rows in (100, 64))
    c = torch.empty(100, 64, device="cuda", dtype=torch.float16)
    a_map, c_map = (TensorDescriptor.from_tensor(x, [64, 64]) for x in (a, c))
    matmul[(2,)](a_map, b, c_map, 200)
    assert_close(c, a @ b.T, rtol=1e-3, atol=1e-4)
    nvidia.cublas.CublasLt(a.new_empty(16)).matmul(a, b, by_cublas := torch.empty_like(c))
    assert_close(c, by_cublas, rtol=1e-3, atol=1e-4)


@triton.jit
def record_block(out, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 1)
    tl.store(out + BLOCK, 1)


def test_an_autotuner_runs_the_first_configuration_that_compiles():
    tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (1, 2, 3)], [])(record_block)
    tuned[(1,)](out := torch.zeros(4, device="cuda"))
    assert out.tolist() == [0, 0, 1, 0]


def test_a_kernel_that_moves_is_compiled_with_its_new_place(tmp_path):
    source = "import triton\n@triton.jit\ndef clear(x):\n    triton.language.store(x, 0)\n"
    for path in tmp_path / "old.py", tmp_path / "new.py":
        path.write_text(source)
        compiled = runpy.run_path(str(path))["clear"][(1,)](torch.empty(1, device="cuda"))
        assert str(path) in compiled.asm["ptx"]
