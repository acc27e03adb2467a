"""The host time of a warm call, as a ratio to Triton's, on a driver that does nothing.

Both sides launch on PyTorch's tensors, through the same stand-in libcuda. The peers of the GEMM
and of attention are bare launches of Triton kernels that take the same tensors by TMA, and check
nothing. Those of the delta nets are fla-core's ops, at one configuration. The tensors are on the
CPU, so neither side asks PyTorch for a stream.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from _peers import get_environment

ROOT = Path(__file__).resolve().parent.parent
SIZE, BM, BN, BK = 1024, 128, 256, 64
TOKENS, HEADS, DIM = 256, 4, 128
ROUNDS, CALLS = 31, 100


class Contest(NamedTuple):
    ours: Callable[[], object]
    peer: str


def run_on_null_driver():
    """Starts again with the stand-in first on the loader's path."""
    import triton

    include = Path(triton.__file__).parent / "backends/nvidia/include"
    with tempfile.TemporaryDirectory() as folder:
        build = ["cc", "-O2", "-shared", "-fPIC", f"-I{include}"]
        driver, allocator = f"{folder}/libcuda.so.1", f"{folder}/gpu-alignment.so"
        source = ROOT / "test/Inputs/null-libcuda.c"
        subprocess.run([*build, "-Wl,-soname,libcuda.so.1", source, "-o", driver], check=True)
        subprocess.run([*build, ROOT / "bench/gpu-alignment.c", "-o", allocator], check=True)
        paths = {"LD_LIBRARY_PATH": folder, "TRITON_LIBCUDA_PATH": folder, "LD_PRELOAD": allocator}
        command = [sys.executable, __file__, "--measure"]
        return subprocess.run(command, env=get_environment(folder) | paths).returncode


def pretend_hopper():
    import torch
    import triton
    from triton.backends.nvidia.driver import CudaDriver

    driver = CudaDriver()
    driver.get_current_device = int
    driver.get_current_stream = int
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    torch.cuda.get_device_name = lambda device=0: "NVIDIA H100"
    torch.cuda.get_device_capability = lambda device=0: (9, 0)
    torch.cuda.device_count = lambda: 1
    torch.cuda.device = lambda device: contextlib.nullcontext()

    construct = triton.runtime.Autotuner.__init__

    def keep_one(self, *arguments, **keywords):
        construct(self, *arguments, **keywords)
        self.configs = [max(self.configs, key=lambda config: config.num_warps)]

    triton.runtime.Autotuner.__init__ = keep_one


def make_gemm_calls():
    import torch
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor
    from truchet import kernels, ops

    @triton.jit
    def by_tma(a, b, c, depth, bm: tl.constexpr, bn: tl.constexpr, bk: tl.constexpr):
        m, n = tl.program_id(0) * bm, tl.program_id(1) * bn
        acc = tl.zeros((bm, bn), tl.float32)
        for k in range(0, depth, bk):
            acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
        c.store([m, n], acc.to(tl.bfloat16))

    @triton.jit
    def by_pointer(a, b, c):
        tl.store(c, tl.load(a) * tl.load(b))

    a, b, c = (torch.empty(SIZE, SIZE, dtype=torch.bfloat16) for _ in range(3))
    describe, grid = TensorDescriptor.from_tensor, (SIZE // BM, SIZE // BN)

    def launch_by_tma():
        maps = describe(a, [BM, BK]), describe(b, [BN, BK]), describe(c, [BM, BN])
        by_tma[grid](*maps, SIZE, BM, BN, BK, num_warps=8)

    gemm, peer = kernels.gemm, "Triton, a TMA GEMM"
    peers = {peer: launch_by_tma, "Triton, three pointers": lambda: by_pointer[grid](a, b, c)}
    return peers, {
        "gemm": Contest(lambda: gemm(a, b, c), peer),
        "gemm with constants": Contest(lambda: gemm(a, b, c, bn=BN, stages=4), peer),
        "ops.matmul": Contest(lambda: ops.matmul(a, b), peer),
    }


def make_heads(tokens):
    import torch

    return torch.empty(1, tokens, HEADS, DIM, dtype=torch.bfloat16)


def make_attention_calls():
    import torch
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor
    from truchet import ops

    @triton.jit
    def attend(q, k, v, o, lengths, scale, keys):
        """Only its parameters bear on the host's time."""
        at = [0, tl.program_id(0), tl.program_id(1), 0]
        if lengths is not None:
            keys = tl.load(lengths)
        o.store(at, (q.load(at) * k.load(at) * v.load(at) * scale * keys).to(tl.bfloat16))

    def launch(q, k, v, lengths):
        o = torch.empty_like(q)
        maps = [TensorDescriptor.from_tensor(x, [1, 64, 1, DIM]) for x in (q, k, v, o)]
        attend[triton.cdiv(q.shape[1], 64), HEADS](*maps, lengths, DIM**-0.5, k.shape[1])
        return o

    q, k, v, last = *(make_heads(TOKENS) for _ in range(3)), make_heads(1)
    lengths = torch.zeros(1, dtype=torch.int32)
    # An op replays a call like an earlier one. Another scale each time keeps it from that.
    scales = map(float, itertools.count(1))
    prefill, decode = "Triton, TMA attention", "Triton, TMA attention with lengths"
    peers = {prefill: lambda: launch(q, k, v, None), decode: lambda: launch(last, k, v, lengths)}
    return peers, {
        "ops.flash_attn_func": Contest(lambda: ops.flash_attn_func(q, k, v, causal=True), prefill),
        "the same, unlike any earlier call": Contest(
            lambda: ops.flash_attn_func(q, k, v, causal=True, softmax_scale=next(scales)), prefill
        ),
        "ops.flash_attn_with_kvcache": Contest(
            lambda: ops.flash_attn_with_kvcache(last, k, v, cache_seqlens=lengths), decode
        ),
    }


def make_delta_net_calls():
    import torch
    from fla.ops import gated_delta_rule as fla
    from truchet import ops

    def make_call(op, tokens, **options):
        q, k, v = (make_heads(tokens) for _ in range(3))
        g, beta = torch.empty(1, tokens, HEADS), q.new_empty(1, tokens, HEADS)
        return lambda: op(q, k, v, g=g, beta=beta, output_final_state=True, **options)

    state = {"initial_state": torch.empty(1, HEADS, DIM, DIM)}
    peers, contests = {}, {}
    for name, tokens in ("chunk_gated_delta_rule", TOKENS), ("fused_recurrent_gated_delta_rule", 1):
        peers[f"fla, {name}"] = make_call(getattr(fla, name), tokens, **state)
        ours = make_call(getattr(ops, name), tokens, **state)
        contests[f"ops.{name}"] = Contest(ours, f"fla, {name}")
    return peers, contests


def time_calls(calls):
    """The median microseconds of each."""
    for call in calls.values():
        call()
    samples = {name: [] for name in calls}
    # Rounds alternate, so that a change in the machine's load reaches every side.
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.thread_time()
            for _ in range(CALLS):
                call()
            samples[name].append((time.thread_time() - start) * 1e6 / CALLS)
    return {name: statistics.median(times) for name, times in samples.items()}


def measure():
    import torch
    from truchet import _devices

    # fla clears a tensor, which on the CPU would start threads and wait for them.
    torch.set_num_threads(1)
    pretend_hopper()
    print(f"{'':40}{'us a call':>10}{'/ peer':>8}")
    for make_calls in make_gemm_calls, make_attention_calls, make_delta_net_calls:
        peers, contests = make_calls()
        with _devices.use(_devices.get_device(0)):
            times = time_calls(peers | {name: it.ours for name, it in contests.items()})
        for name in peers:
            print(f"{name:40}{times[name]:10.1f}")
        for name, contest in contests.items():
            print(f"{name:40}{times[name]:10.1f}{times[name] / times[contest.peer]:8.2f}")


if __name__ == "__main__":
    sys.exit(measure() if "--measure" in sys.argv else run_on_null_driver())
