"""CuTe DSL programs with one fault each. A comment marks the line to blame."""

import cutlass
import pytest
import torch
from cutlass import cute
from cutlass._mlir.dialects import llvm
from cutlass.cute.runtime import from_dlpack

pytestmark = pytest.mark.parametrize("faulty", [True, False], ids=["faulty", "mended"])

THREADS = 64


@cute.kernel
def reverse_kernel(source: cute.Tensor, result: cute.Tensor, faulty: cutlass.Constexpr):
    thread, _, _ = cute.arch.thread_idx()
    staged = cutlass.utils.SmemAllocator().allocate_tensor(cutlass.Float32, THREADS)
    staged[thread] = source[thread]  # race
    if cutlass.const_expr(not faulty):
        cute.arch.sync_threads()
    result[thread] = staged[THREADS - 1 - thread]  # race


@cute.jit
def reverse(source: cute.Tensor, result: cute.Tensor, faulty: cutlass.Constexpr):
    reverse_kernel(source, result, faulty).launch(grid=[1, 1, 1], block=[THREADS, 1, 1])


def test_race(faulty):
    x = torch.randn(THREADS, device="cuda")
    result = torch.empty_like(x)
    reverse(from_dlpack(x), from_dlpack(result), faulty)
    assert faulty or torch.equal(result, x.flip(0))


@cute.kernel
def clear_kernel(word: cute.Tensor, offset: cutlass.Int64):
    address = (word.iterator.toint() + offset).ir_value()
    llvm.inline_asm(None, [address], "st.global.u32 [$0], 0;", "l", has_side_effects=True)  # asm


@cute.jit
def clear(word: cute.Tensor, offset: cutlass.Int64):
    clear_kernel(word, offset).launch(grid=[1, 1, 1], block=[1, 1, 1])


def test_asm(faulty):
    word = torch.ones(1, device="cuda")
    clear(from_dlpack(word), 4 if faulty else 0)
    assert faulty or word.item() == 0


# The static layout takes no parameter in the PTX, and the pair takes two.
@cute.kernel
def scale_kernel(threads: cute.Layout, source: cute.Tensor, line: tuple, scaled: cute.Tensor):
    index = threads(cute.arch.thread_idx()[0])
    factor, limit = line
    if index < limit:
        scaled[index] = source[0] * factor  # overrun, ffi, exported


@cute.jit
def scale(source: cute.Tensor, scaled: cute.Tensor, factor: cutlass.Float32, limit: cutlass.Int32):
    launcher = scale_kernel(cute.make_layout(THREADS), source, (factor, limit), scaled)
    launcher.launch(grid=[1, 1, 1], block=[THREADS, 1, 1])


def run_scale(faulty, call):
    x, scaled = torch.ones(1, device="cuda"), torch.empty(50, device="cuda")
    call(x, scaled, 3.0, len(scaled) + faulty)
    assert faulty or scaled.tolist() == [3.0] * 50


@pytest.fixture(scope="module")
def compiled():
    vector = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
    other = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
    return cute.compile(scale, vector, other, 0.0, 0, options="--enable-tvm-ffi")


def test_overrun(faulty):
    run_scale(faulty, lambda x, y, *scalars: scale(from_dlpack(x), from_dlpack(y), *scalars))


def test_ffi(faulty, compiled):
    run_scale(faulty, compiled)


def test_exported(faulty, compiled, tmp_path):
    """As quack and FlashAttention cache their kernels."""
    compiled.export_to_c(str(tmp_path / "scale.o"), function_name="scale")
    module = cute.runtime.load_module(str(tmp_path / "scale.o"), enable_tvm_ffi=True)
    run_scale(faulty, module["scale"])
