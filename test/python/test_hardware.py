"""What only a GPU can show: streams, graphs, and the driver's own compiler."""

import os
import subprocess
import sys

import pytest
import torch
from truchet import kernels, ops

pytestmark = pytest.mark.gpu

DELAY_CYCLES = 10**9
"""About half a second, during which the host must not have waited."""

IS_REHEARSAL = "TRUCHET_STAND_IN" in os.environ
"""Under `truchet check --`, sizes must be small, and work is done when its call returns."""
M, N, K = (136, 72, 128) if IS_REHEARSAL else (600, 520, 320)
SPLIT_M, SPLIT_N, SPLIT_K = (72, 128, 768) if IS_REHEARSAL else (200, 2048, 8192)
OVERLAPPING_CALLS = 4 if IS_REHEARSAL else 40
OVERLAPPING_SPLITS = 2 if IS_REHEARSAL else 16


def draw(*shape):
    """Small integers, whose products and sums are exact."""
    return torch.randint(-3, 4, shape, device="cuda").to(torch.bfloat16)


def multiply(a, b):
    return ops.matmul(a, b, out_dtype=torch.float32)


def is_product(c, a, b):
    return torch.equal(c.double(), a.double() @ b.double())


# With an odd K, the call also allocates and fills copies that TMA can address.
@pytest.fixture(params=[K, 77], ids=["aligned", "repacked"])
def operands(request):
    a, b = draw(M, request.param), draw(N, request.param).T
    assert is_product(multiply(a, b), a, b)
    return a, b


def test_a_call_queues_on_the_current_stream_and_does_not_wait(operands):
    (a, b), stream = operands, torch.cuda.Stream()
    late = torch.zeros_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # The allocator's first blocks for a stream may wait for the device.
        multiply(late, b)
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(a)
        c = multiply(late, b)
        assert IS_REHEARSAL or not stream.query()
    stream.synchronize()
    assert is_product(c, a, b)


def test_one_stream_does_not_hold_up_another(operands):
    (a, b), slow, fast = operands, torch.cuda.Stream(), torch.cuda.Stream()
    other = draw(*a.shape)
    torch.cuda.synchronize()
    for stream in slow, fast:
        with torch.cuda.stream(stream):
            multiply(a, b)
    with torch.cuda.stream(slow):
        torch.cuda._sleep(DELAY_CYCLES)
        first = multiply(a, b)
    with torch.cuda.stream(fast):
        second = multiply(other, b)
    fast.synchronize()
    assert IS_REHEARSAL or not slow.query()
    slow.synchronize()
    assert is_product(first, a, b)
    assert is_product(second, other, b)


def test_launches_that_overlap_on_two_streams_keep_their_own_arguments(operands):
    (a, b), streams = operands, [torch.cuda.Stream(), torch.cuda.Stream()]
    inputs, results = [draw(*a.shape) for _ in range(OVERLAPPING_CALLS)], []
    torch.cuda.synchronize()
    for index, x in enumerate(inputs):
        with torch.cuda.stream(streams[index % 2]):
            results.append(multiply(x, b))
    torch.cuda.synchronize()
    assert all(is_product(c, x, b) for c, x in zip(results, inputs, strict=True))


def test_a_graph_replays_on_new_values(operands):
    (a, b), graph = operands, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = multiply(a, b)
    for _ in range(3):
        a.copy_(draw(*a.shape))
        c.fill_(torch.nan)
        # This must not disturb the tensor maps that were captured.
        multiply(draw(*a.shape), b)
        graph.replay()
        assert is_product(c, a, b)


@pytest.mark.parametrize("options", ["", "split_k=4, reduction='serial'"])
def test_the_first_call_of_a_process_can_be_captured(options):
    script = f"""if True:
        import torch, truchet.ops
        a, graph = torch.zeros(512, 512, device="cuda").half(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            c = truchet.ops.matmul(a, a, out_dtype=torch.float32, {options})
        for _ in range(2):
            a.random_(-3, 4)
            graph.replay()
            assert torch.equal(c.double(), a.double() @ a.double())
    """
    subprocess.run([sys.executable, "-c", script], check=True)


class Hidden:
    """A tensor of a library that, like JAX, works on a non-blocking stream of its own."""

    def __init__(self, tensor, stream):
        self.tensor, self.stream = tensor, stream
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, **options):
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(**options)


@pytest.mark.parametrize("late", ["caller", "library"])
def test_a_launch_is_ordered_with_a_library_that_hides_its_stream(late):
    streams = {"caller": torch.cuda.Stream(), "library": torch.cuda.Stream()}
    a, values = draw(256, 64), draw(256, 64)
    b, c = torch.zeros_like(values), torch.zeros(256, 256, device="cuda")
    kernels.gemm(a, b, c)
    torch.cuda.synchronize()
    with torch.cuda.stream(streams[late]):
        torch.cuda._sleep(DELAY_CYCLES)
    with torch.cuda.stream(streams["library"]):
        b.copy_(values)
    with torch.cuda.stream(streams["caller"]):
        kernels.gemm(a, Hidden(b, streams["library"]), Hidden(c, streams["library"]))
    with torch.cuda.stream(streams["library"]):
        b.zero_()
        assert is_product(c, a, values.T)


def test_without_ptxas_the_driver_compiles_the_ptx(tmp_path):
    script = """if True:
        import pytest, torch, truchet.kernels, truchet.ops
        with pytest.raises(truchet.CompileError, match="ptxas"):
            truchet.kernels.gemm.compile().cubin
        a = torch.randint(-3, 4, (512, 512), device="cuda").half()
        c = truchet.ops.matmul(a, a, out_dtype=torch.float32)
        assert torch.equal(c.double(), a.double() @ a.double())
    """
    environment = os.environ | {"TRUCHET_PTXAS": "", "TRUCHET_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_the_command_runs_on_the_gpu(command):
    assert f"ran on {torch.cuda.get_device_name(0)}" in command("run", "gemm").stdout


def test_the_c_example_runs_on_the_gpu(command, root, tmp_path):
    prefix = command("--prefix").stdout.strip()
    command("compile", "gemm", "--emit", "bundle", "-o", "gemm.bundle")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    (tmp_path / "no-emulator.c").write_text("int truchetOpenEmulator() { __builtin_trap(); }")
    sources = root / "examples/c/gemm.c", "no-emulator.c"
    subprocess.run(["cc", *sources, *flags, "-ltruchet-runtime"], cwd=tmp_path, check=True)
    output = subprocess.check_output(["./a.out", "gemm.bundle"], cwd=tmp_path, text=True)
    assert output.startswith("0 of ")


def split(a, b, reduction):
    return ops.matmul(a, b, out_dtype=torch.float32, split_k=6, reduction=reduction)


@pytest.mark.parametrize("reduction", ["serial", "unswizzled", "stream", "cluster"])
def test_split_products_overlap_on_two_streams(reduction):
    b, streams = draw(SPLIT_N, SPLIT_K).T, [torch.cuda.Stream(), torch.cuda.Stream()]
    operands, results = [draw(SPLIT_M, SPLIT_K) for _ in range(OVERLAPPING_SPLITS)], []
    split(operands[0], b, reduction)
    torch.cuda.synchronize()
    for index, a in enumerate(operands):
        with torch.cuda.stream(streams[index % 2]):
            results.append(split(a, b, reduction))
    torch.cuda.synchronize()
    assert all(is_product(c, a, b) for c, a in zip(results, operands, strict=True))


@pytest.mark.parametrize("reduction", ["serial", "unswizzled", "stream", "cluster"])
def test_a_graph_replays_a_split_product_with_no_reset(reduction):
    a, b, graph = draw(SPLIT_M, SPLIT_K), draw(SPLIT_N, SPLIT_K).T, torch.cuda.CUDAGraph()
    split(a, b, reduction)
    with torch.cuda.graph(graph):
        c = split(a, b, reduction)
    for _ in range(3):
        a.copy_(draw(*a.shape))
        graph.replay()
        assert is_product(c, a, b)
