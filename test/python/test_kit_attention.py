"""The kit's attention families: their references, limits, peers, variants and published times."""

import dataclasses
import math
from functools import partial

import launches
import pytest
import torch
import truchet as tr
from errors import derive_limit, get_error
from families import attention, attention_backward, attention_decode
from families._attention_batch import LOCAL, Batch, Shape
from families._attention_reference import CAUSAL, Scores, attend, differentiate
from families._published import read_times
from truchet import ops

FAMILIES = attention, attention_backward, attention_decode
CHUNK = dataclasses.replace(attention_decode.CHUNK, heads=(1, 1), head_dim=64)
LONG = Shape((1024,), (1, 1), 64, CAUSAL)
BLOCK = 128


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads spin while they wait for each other, which is very slow on a busy host."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def find_visible(queries, keys, scores):
    distance = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    left, right = (math.inf if side is None else side for side in (scores.left, scores.right))
    return (distance >= -left) & (distance <= right)


def drop_a_block(visible):
    """Only for the last queries, which have the most keys."""
    visible[-BLOCK:, BLOCK : 2 * BLOCK] = False
    return visible


def move_the_edge(visible):
    """The last queries do not see their own keys."""
    visible.diagonal(visible.shape[1] - visible.shape[0])[-BLOCK:] = False
    return visible


def attend_online(q, k, v, fault):
    """One causal head as a kernel does it: in f32, by blocks from the last, with bf16 weights."""
    visible = fault(find_visible(len(q), len(k), CAUSAL))
    s = (q.float() @ k.float().T * q.shape[1] ** -0.5).masked_fill(~visible, -math.inf)
    top, total, sums = torch.full((len(q), 1), -1e30), torch.zeros(len(q), 1), torch.zeros(q.shape)
    for first in reversed(range(0, len(k), BLOCK)):
        keys = slice(first, first + BLOCK)
        last, top = top, torch.maximum(top, s[:, keys].amax(1, keepdim=True))
        weights, rescale = (s[:, keys] - top).exp(), (last - top).exp()
        total = total * rescale + weights.sum(1, keepdim=True)
        sums = sums * rescale + weights.bfloat16().float() @ v[keys].float()
    return (sums / total.clamp(min=1)).bfloat16(), top + total.log()


@pytest.fixture
def use_ideal_kernels(monkeypatch):
    """Puts bf16 arithmetic with a fault in the place of the ops, for one head."""

    def decode(fault, q, k, v, cache_seqlens, block_table, **options):
        def gather(x, b):
            return x[block_table[b]].flatten(0, 2)[: cache_seqlens[b]]

        sequences = [(q[b, :, 0], gather(k, b), gather(v, b)) for b in range(len(q))]
        faults = [fault] + [torch.clone] * (len(q) - 1)
        outputs = [attend_online(*x, own)[0] for x, own in zip(sequences, faults, strict=True)]
        return torch.stack(outputs)[:, :, None]

    def forward(fault, q, k, v, return_lse, **options):
        operands = q[0, :, 0], k[0, :, 0], v[0, :, 0]
        out, lse = attend_online(*operands, torch.clone if return_lse else fault)
        return (out[None, :, None], lse) if return_lse else out[None, :, None]

    def backward(fault, dout, q, k, v, out, lse, **options):
        dout, q, k, v, out = (x[0, :, 0].float() for x in (dout, q, k, v, out))
        scale = q.shape[1] ** -0.5
        p = (q @ k.T * scale - lse).exp() * fault(find_visible(len(q), len(k), CAUSAL))
        ds = (p * (dout @ v.T - (out * dout).sum(1, keepdim=True))).bfloat16().float()
        gradients = ds @ k * scale, ds.T @ q * scale, p.bfloat16().float().T @ dout
        return tuple(x.bfloat16()[None, :, None] for x in gradients)

    def use(fault):
        monkeypatch.setattr(ops, "flash_attn_with_kvcache", partial(decode, fault))
        monkeypatch.setattr(ops, "flash_attn_func", partial(forward, fault))
        monkeypatch.setattr(ops, "flash_attn_backward", partial(backward, fault))

    return use


def measure(problem, call):
    """The error, as a share of the limit."""
    reference = problem.reference()
    return get_error(problem.select(call()), reference) / derive_limit(problem, reference)


MAKERS = {
    "chunk of 300": partial(attention_decode.make, CHUNK, False),
    "forward": partial(attention.make, LONG, False),
    "backward": partial(attention_backward.make, LONG, False, False),
}


@pytest.mark.parametrize(
    "name", [x if "chunk" in x else pytest.param(x, marks=pytest.mark.slow) for x in MAKERS]
)
def test_ideal_arithmetic_in_another_order_passes(use_ideal_kernels, name):
    use_ideal_kernels(torch.clone)
    for seed in range(20):
        torch.manual_seed(seed)
        problem = MAKERS[name]("cpu")
        assert 0.1 < measure(problem, problem.ours) < 1, seed


@pytest.mark.slow
@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("fault", [drop_a_block, move_the_edge])
def test_a_fault_in_the_longest_rows_fails(use_ideal_kernels, name, fault):
    use_ideal_kernels(fault)
    torch.manual_seed(0)
    problem = MAKERS[name]("cpu")
    assert measure(problem, problem.ours) > 3


@pytest.mark.parametrize("scores", [Scores(), CAUSAL, Scores(3, 2, softcap=2)])
def test_the_references_agree_with_autograd(monkeypatch, scores):
    monkeypatch.setattr("families._attention_reference.MOST_SCORES", 100)
    torch.manual_seed(0)
    q, dout = torch.randn(2, 9, 4, 8, dtype=torch.float64)
    k, v = torch.randn(2, 13, 2, 8, dtype=torch.float64)
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    keys, values = (x.repeat_interleave(2, 1) for x in leaves[1:])
    s = torch.einsum("ihd,jhd->hij", leaves[0], keys) * 8**-0.5
    s = scores.softcap * torch.tanh(s / scores.softcap) if scores.softcap else s
    p = s.masked_fill(~find_visible(9, 13, scores), -math.inf).softmax(2)
    out = torch.einsum("hij,jhd->ihd", p, values)
    torch.testing.assert_close(attend(q, k, v, scores, rounded=False), out)
    gradients = differentiate(dout, q, k, v, scores, rounded=False)
    torch.testing.assert_close(gradients, torch.autograd.grad(out, leaves, dout))


@pytest.mark.parametrize(
    "make",
    [
        partial(attention.make, Shape((70,) * 3, (6, 3), 64, CAUSAL)),
        partial(attention_backward.make, Shape((70,) * 3, (6, 3), 64, CAUSAL), False),
        partial(attention_decode.make, attention_decode.Shape((70,) * 20, (6, 2), 64)),
        partial(attention_decode.make, attention_decode.Shape((70,) * 3, (6, 2), 64, page=16)),
    ],
)
def test_pytorch_computes_what_is_sampled(monkeypatch, make):
    monkeypatch.setattr(Batch, "attend", lambda *_, **__: (None, None))
    torch.manual_seed(0)
    problem = make(True, "cpu")
    (peer,) = problem.peers.values()
    for _ in range(2):
        assert measure(problem, peer) < 2


def test_every_published_time_has_its_case():
    cases = [case for family in FAMILIES for case in family.get_cases(small=False)]
    count = sum(map(len, read_times("attention").values()))
    assert sum(len(case.published) for case in cases) == count > 100
    for case in cases:
        assert len({entry.gpu for entry in case.published}) == len(case.published)


@pytest.mark.parametrize(
    ("arch", "constants", "message"),
    [
        ("sm_90a", {"bm": 100}, "bm is 100, but must be 64, 128 or 192"),
        ("sm_100a", {"bn": 64}, "bn is 64, but must be 128"),
        ("sm_100a", {"registers": (232, 40)}, r"registers is \(232, 40\), not 3 numbers"),
    ],
)
def test_a_variant_that_the_schedule_lacks_is_refused(arch, constants, message):
    batch = Batch(Shape((200,), (1, 1), 64, LOCAL), "cpu")
    with (
        tr.emulate(arch=arch),
        launches.vary({"attention": constants}),
        pytest.raises(Exception, match=message),
    ):
        batch.attend()


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_variant_is_other_code_and_right(family, arch):
    (sweep,) = family.get_sweeps(True, arch)
    torch.manual_seed(0)
    with tr.emulate(arch=arch, sms=4, strict=True):
        problem = sweep.case.make("cpu")
        with launches.watch(launch=False) as shipped:
            problem.ours()
        with launches.watch() as varied, launches.vary(sweep.variants[0].constants):
            assert measure(problem, problem.ours) < 1
    assert varied != shipped
