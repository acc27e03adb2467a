"""PyTorch's own ops on CUDA tensors. Every test must pass under `truchet check --`."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from truchet_stand_in.pytorch.memory import view_tags


def is_defined(tensor):
    return (view_tags(tensor) == 0).all(-1).tolist()


def add_into_out(x):
    return torch.add(x, x.T, out=torch.empty(0, device=x.device))


def write_through_views(x):
    x = x.clone()
    x[1::2, 2] += 1
    x[x > 1] = 0
    x.T[[0, 3]] = 7
    return x


OPS = {
    "arithmetic": lambda x: (2 - x) / 3 * x + 0.1,
    "numbers": lambda x: ((x * 9).int() % 3 & 1, x // 0.3, 2**x, x > 0.1, x.clamp(-1, 1)),
    "reductions": lambda x: (x.sum(), x.max(1).indices, x.var(0), x.cumsum(1), x.norm()),
    "products": lambda x: (x @ x.T, torch.einsum("ij,kj->ki", x, x), x @ x[0]),
    "shapes": lambda x: (torch.cat([x, x.T]), F.pad(x, (1, 2)), x.flip(0).tril(), x[:0] + 1),
    "sizes from data": lambda x: (x.nonzero(), x[x > 0], x.round().unique(), x.sort().values),
    "factories": lambda x: (
        torch.arange(5, device=x.device),
        torch.eye(3, device=x.device),
        torch.tril_indices(3, 3, device=x.device),
        x.new_full((2,), 3),
    ),
    "casts": lambda x: (x.half(), x.to(torch.float8_e4m3fn).float(), x.view(torch.int16) + 1),
    "complex": lambda x: torch.fft.fft(x).conj() @ torch.complex(x, x).mH,
    "solvers": lambda x: (torch.linalg.inv(x), torch.linalg.solve_triangular(x, x, upper=True)),
    "out": add_into_out,
    "views": write_through_views,
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_agrees_with_the_cpu(name):
    torch.manual_seed(0)
    x = torch.randn(8, 8)
    results = OPS[name](x.cuda())
    assert all(result.is_cuda for result in results)
    assert_close(results, OPS[name](x), check_device=False)


def test_values_reach_python():
    x = torch.tensor([1.5, 2.5], device="cuda")
    assert (x.sum().item(), x.tolist(), bool(x[0] < x[1])) == (4.0, [1.5, 2.5], True)
    assert str(x) == "tensor([1.5000, 2.5000], device='cuda:0')"


def test_integers_are_counted():
    assert torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 2).tolist() == [1, 0, 2]


def test_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") + torch.ones(2)
    with torch.device("cuda"):
        assert (torch.ones(2) + torch.tensor(1, device="cpu")).tolist() == [2, 2]


def test_only_what_is_written_is_defined():
    x = torch.empty(4, device="cuda")
    assert is_defined(x) == [False] * 4
    x[0] = 1
    x[torch.tensor([2])] = 1
    assert is_defined(x) == [True, False, True, False]
    assert is_defined(x.flip(0).half()) == [False, True, False, True]
    assert is_defined(torch.cat([x[:2], x.new_ones(1)])) == [True, False, True]
    assert is_defined(x.masked_fill(torch.arange(4).cuda() == 1, 5)) == [True, True, True, False]
    assert is_defined(x + 1) == [True] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_are_rounded_once(dtype):
    a, b = torch.randn(2, 64, 512).to(dtype)
    x, y, wide = a.cuda(), b.cuda(), a.float()
    pairs = [
        (x @ y.T, (wide @ b.float().T).to(dtype)),
        (torch.mm(x, y.T, out_dtype=torch.float32), wide @ b.float().T),
        (x.cumsum(1), wide.cumsum(1).to(dtype)),
        (x.softmax(1, dtype=torch.float32), wide.softmax(1)),
        (x.sum(1, dtype=torch.float32), wide.sum(1)),
        (F.layer_norm(x, (512,)), F.layer_norm(wide, (512,)).to(dtype)),
    ]
    for result, expected in pairs:
        assert_close(result.cpu(), expected, rtol=1e-6, atol=0)


def test_scaled_products():
    a, b = torch.randn(2, 16, 32).to(torch.float8_e4m3fn)
    rows, columns = torch.rand(16, 1), torch.rand(1, 16)
    operands = (x.cuda() for x in (a, b.T, rows, columns))
    result = torch._scaled_mm(*operands, out_dtype=torch.float32)
    assert_close(result.cpu(), a.float() @ b.float().T * rows * columns)


def test_random_numbers_follow_the_generator():
    def draw():
        return torch.cat([torch.randn(8, device="cuda"), F.dropout(torch.ones(64, device="cuda"))])

    torch.manual_seed(1)
    first, on_cpu, state = draw(), torch.get_rng_state(), torch.cuda.get_rng_state()
    second = draw()
    assert not first.equal(second) and set(first[8:].tolist()) == {0, 2}
    assert torch.get_rng_state().equal(on_cpu)
    torch.cuda.set_rng_state(state)
    assert draw().equal(second)
    torch.manual_seed(1)
    assert draw().equal(first)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(10, 16)
        self.mix = torch.nn.Conv1d(6, 6, 3, padding=1, groups=6)
        self.norms = torch.nn.Sequential(torch.nn.RMSNorm(16), torch.nn.LayerNorm(16))
        self.head = torch.nn.Linear(16, 10)

    def forward(self, tokens):
        x = self.norms(self.mix(self.embed(tokens)))[:, None]
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.cross_entropy(self.head(F.gelu(x)).flatten(0, 2), tokens.flatten())


def find_gradients(device, dtype=torch.float32):
    torch.manual_seed(0)
    model = Model().to(device, dtype)
    model(torch.randint(10, (2, 6)).to(device)).backward()
    return [parameter.grad.float().cpu() for parameter in model.parameters()]


def test_gradients():
    expected = find_gradients("cpu")
    assert_close(find_gradients("cuda"), expected)
    assert_close(find_gradients("cuda", torch.float16), expected, rtol=0.02, atol=0.003)
    with torch.autocast("cuda", torch.float16):
        assert_close(find_gradients("cuda"), expected, rtol=0.02, atol=0.003)


def test_streams_and_pinned_memory():
    source, result = torch.arange(4.0).pin_memory(), torch.empty(4, pin_memory=True)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        start.record()
        x = source.to("cuda", non_blocking=True)
        x.record_stream(stream)
        result.copy_(x * 2, non_blocking=True)
        end.record()
    stream.synchronize()
    assert source.is_pinned() and result.tolist() == [0, 2, 4, 6]
    assert start.elapsed_time(end) > 0


def test_a_graph_runs_only_at_its_replays():
    x, count = torch.zeros(2, 2, device="cuda"), torch.zeros((), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        count += 1
        y = (x @ x).sum(0) + count
        noise = torch.rand(4, device="cuda")
    assert count.item() == 0
    graph.replay()
    first_noise = noise.clone()
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [38, 38] and not noise.equal(first_noise)
