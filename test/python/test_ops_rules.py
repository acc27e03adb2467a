"""What the custom ops tell autocast and the FLOP counter."""

import runpy
from pathlib import Path

import pytest
import torch
import truchet.torch
from torch.utils.flop_counter import FlopCounterMode, flop_registry
from truchet import ops

list_calls = runpy.run_path(str(Path(__file__).parents[1] / "Inputs/saved_graphs.py"))["list_calls"]
NARROWED = {"a", "b", "q", "k", "v", "qv"}
REFUSED_IN_GRAPHS = {"flash_attn", "flash_attn_backward"}


@pytest.fixture(autouse=True)
def _small_gpu():
    with truchet.emulate(sms=2):
        yield


def count_flops(function, *arguments, **options):
    with FlopCounterMode(display=False) as counter:
        result = function(*arguments, **options)
        if isinstance(result, torch.Tensor) and result.requires_grad:
            result.backward(torch.ones_like(result))
    return counter.get_total_flops()


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, device="meta", dtype=dtype)


def test_every_op_has_every_rule():
    from torch.distributed.tensor import DTensor

    for name in set(torch.ops.truchet) - REFUSED_IN_GRAPHS:
        op = getattr(torch.ops.truchet, name)
        assert op in flop_registry, name
        assert op.default in DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs, name
        for key in "AutocastCPU", "AutocastCUDA":
            assert torch._C._dispatch_has_kernel_for_dispatch_key(f"truchet::{name}", key), name


@pytest.mark.parametrize("case", ["window", "append", "product", "grouped", "scores"])
def test_autocast_narrows_f32_operands(case):
    op, tensors, options = list_calls()[case]
    expected = getattr(ops, op)(**tensors, **options)
    _, tensors, _ = list_calls()[case]
    wide = {name: x.float() if name in NARROWED else x for name, x in tensors.items()}
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(getattr(ops, op)(**wide, **options), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_autocast_follows_its_own_type_or_a_caches():
    q = torch.zeros(1, 8, 1, 64)
    weight = torch.ones(64, 8, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        product = ops.matmul(q[0, :, 0] + 1, weight)
        assert ops.flash_attn_func(q.bfloat16(), q.bfloat16(), q.bfloat16()).dtype == torch.bfloat16
        assert ops.flash_attn_with_kvcache(q, q.bfloat16(), q.bfloat16()).dtype == torch.bfloat16
    assert product.dtype == torch.float16
    product.sum().backward()
    assert weight.grad.dtype == torch.float32 and (weight.grad == 8).all()


def test_products_count_as_pytorchs_do():
    a, b = meta(3, 16, 32).requires_grad_(), meta(32, 8).requires_grad_()
    assert count_flops(ops.matmul, a, b) == count_flops(torch.matmul, a, b) == 3 * 24576
    ends = meta(2, dtype=torch.int32)
    assert count_flops(ops.grouped_mm, meta(48, 32), meta(2, 32, 8), offs=ends) == 24576


def test_attention_counts_as_pytorchs_does():
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    q, k, v = meta(2, 30, 4, 192), meta(2, 50, 4, 192), meta(2, 50, 4, 128)
    shapes = [x.transpose(1, 2).shape for x in (q, k, v)]
    forward = sdpa_flop_count(*shapes)
    assert count_flops(ops.flash_attn_func, q, k, v, causal=True) == forward
    assert count_flops(ops.flash_attn_with_kvcache, q, k, v, cache_seqlens=25) == forward // 2
    backward = sdpa_backward_flop_count((2, 4, 30, 128), *shapes)
    assert count_flops(ops.flash_attn_func, q.requires_grad_(), k, v) == forward + backward


def test_a_packed_batch_counts_each_sequences_own_scores():
    _, tensors, options = list_calls()["packed"]
    flops = count_flops(ops.flash_attn_varlen_func, **tensors, **options)
    assert flops == 2 * (3 * 3 + 5 * 5) * (64 + 64)


def test_counting_leaves_a_traced_batch_dynamic():
    from torch.fx.experimental.proxy_tensor import make_fx

    def attend(q):
        count_flops(ops.flash_attn_func, q, q, q)
        return q + 1

    graph = make_fx(attend, tracing_mode="symbolic")(meta(3, 9, 2, 64)).graph
    assert not next(iter(graph.nodes)).meta["val"].shape[0].node.expr.is_number


@pytest.mark.slow
def test_one_graph_with_dropout_serves_every_shape():
    graphs = []

    @torch.compile(fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g)
    def attend(q, probability):
        return ops.flash_attn_func(q, q, q, causal=True, dropout_p=probability)

    for shape in (3, 9, 2, 64), (5, 17, 2, 64):
        assert attend(meta(*shape), 0.1).shape == shape
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("length", "dtype", "error"), [(2, torch.bfloat16, ValueError), (1, torch.float16, TypeError)]
)
def test_a_wrong_out_leaves_the_cache_alone(length, dtype, error):
    new = torch.ones(1, 1, 1, 64, dtype=torch.bfloat16)
    caches = torch.zeros(2, 1, 16, 1, 64, dtype=torch.bfloat16)
    out = torch.empty(1, length, 1, 64, dtype=dtype)
    with pytest.raises(error, match="argument 'out'"):
        truchet.torch.flash_attn_with_kvcache(new, *caches, new, new, cache_seqlens=3, out=out)
    assert not caches.any()


def test_rows_in_no_sequence_become_zero_in_out():
    q, out = torch.ones(2, 5, 1, 64, dtype=torch.bfloat16)
    offsets = torch.zeros(1, dtype=torch.int32)
    truchet.torch.flash_attn_varlen_func(q, q, q, offsets, offsets, out=out)
    assert not out.any()
