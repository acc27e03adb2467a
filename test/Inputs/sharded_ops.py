"""Under torchrun with two ranks: ops on DTensors give what they give on whole tensors."""

import pytest
import torch
import torch.distributed as dist
import truchet
from context_parallel import check_delta_net
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from truchet import ops

WHOLE = Replicate()


def draw(*shape):
    return torch.randn(shape).bfloat16()


def check(op, tensors, options, expected, *, trains=False, is_local=True):
    """`tensors` has each one with its placement. `expected` is that of the first result."""
    whole = {name: x.clone() for name, (x, _) in tensors.items()}
    parts = {name: distribute_tensor(x.clone(), MESH, [at]) for name, (x, at) in tensors.items()}
    if trains:
        for x in *whole.values(), *parts.values():
            x.requires_grad_(x.is_floating_point())

    def run(arguments):
        """The result, the gradients, and the arguments, which an op may have written."""
        result = op(**arguments, **options)
        result = result[0] if isinstance(result, tuple) else result
        leaves = [x for x in arguments.values() if x.requires_grad]
        gradients = torch.autograd.grad(result, leaves, result.detach()) if trains else ()
        return result, *gradients, *arguments.values()

    with CommDebugMode() as communication:
        results = run(parts)
    assert results[0].placements == (expected,), (op, results[0].placements)
    assert (communication.get_total_counts() == 0) == is_local, op
    for part, x in zip(results, run(whole), strict=True):
        found, wanted = (y.nan_to_num(neginf=0) for y in (part.double().full_tensor(), x.double()))
        assert (found - wanted).norm() <= 0.01 * wanted.norm(), op


def check_attention():
    q, k, v, sinks = draw(2, 40, 4, 64), draw(2, 40, 2, 64), draw(2, 40, 2, 64), torch.randn(4)
    causal = {"causal": True}
    for mode, of_sinks in (Shard(0), WHOLE), (Shard(2), Shard(0)):
        tensors = {"q": (q, mode), "k": (k, mode), "v": (v, mode)}
        tensors["learnable_sink"] = sinks, of_sinks
        check(ops.flash_attn_func, tensors, causal, mode, trains=True)
    one_head = {"q": (q, Shard(2)), "k": (k[:, :, :1], WHOLE), "v": (v[:, :, :1], WHOLE)}
    one_head["learnable_sink"] = sinks, Shard(0)
    check(ops.flash_attn_func, one_head, causal, Shard(2), trains=True)

    # Three heads of keys would be shared out as 2 and 1, but their queries' as 3 and 3.
    uneven = {"q": draw(1, 40, 6, 64), "k": draw(1, 40, 3, 64), "v": draw(1, 40, 3, 64)}
    uneven = {name: (x, Shard(2)) for name, x in uneven.items()}
    check(ops.flash_attn_func, uneven, causal, WHOLE, is_local=False)


def check_cache():
    tensors = {"q": draw(2, 1, 4, 64), "k": draw(2, 1, 2, 64), "v": draw(2, 1, 2, 64)}
    tensors |= {"k_cache": draw(4, 16, 2, 64), "v_cache": draw(4, 16, 2, 64)}
    placed = {name: (x, Shard(2)) for name, x in tensors.items()}
    placed["page_table"] = torch.tensor([[3, 1], [0, 2]], dtype=torch.int32), WHOLE
    check(ops.flash_attn_with_kvcache, placed, {"cache_seqlens": 20}, Shard(2))
    placed |= {name: (tensors[name], Shard(0)) for name in ("k_cache", "v_cache")}
    with pytest.raises(RuntimeError, match="in place, and cannot run with their placements"):
        check(ops.flash_attn_with_kvcache, placed, {"cache_seqlens": 20}, Shard(2))


def check_products():
    a, b, bias = draw(32, 64), draw(64, 32), draw(32)
    columns = {"a": (a, WHOLE), "b": (b, Shard(1)), "bias": (bias, Shard(0))}
    check(ops.matmul, columns, {"activation": "relu"}, Shard(1))
    check(ops.matmul, {"a": (a, Shard(1)), "b": (b, Shard(0))}, {}, Partial())
    check(ops.matmul, {"a": (a, Shard(0)), "b": (b, WHOLE)}, {}, Shard(0), trains=True)
    ends = torch.tensor([10, 32], dtype=torch.int32)
    experts = {"a": (a, WHOLE), "b": (draw(2, 64, 32), Shard(2)), "offs": (ends, WHOLE)}
    check(ops.grouped_mm, experts, {}, Shard(1))
    check(ops.quantize, {"x": (a, Shard(0))}, {"format": "fp8_row"}, Shard(0))


def check_others():
    indexer = {"q": draw(2, 4, 32, 128), "k": draw(2, 8, 128), "w": draw(2, 4, 32)}
    indexer = {name: (x, Shard(0)) for name, x in indexer.items()}
    check(ops.indexer_scores, indexer, {"offset": 3}, Shard(0))
    tensors = {name: draw(1, 2, 2, 64) / 8 for name in "qkv"} | {"beta": draw(1, 2, 2).sigmoid()}
    tensors = {name: (x, Shard(2)) for name, x in tensors.items()}
    check(ops.fused_recurrent_delta_rule, tensors, {}, Shard(2))
    tensors["initial_state"] = draw(3, 2, 64, 64), Shard(1)
    tensors["ssm_state_indices"] = torch.tensor([2]), WHOLE
    check(ops.fused_recurrent_delta_rule, tensors, {"inplace_final_state": True}, Shard(2))


if __name__ == "__main__":
    MESH = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    with truchet.emulate(sms=2):
        check_products()
        check_others()
        check_cache()
        check_attention()
    # With more SMs than heads, a rank's map is made of several segments'.
    with truchet.emulate(sms=8):
        check_delta_net()
    dist.destroy_process_group()
