"""Attention on several GPUs, in two ways. Run it with `torchrun --nproc-per-node 2`.

Heads are independent, so with sharded heads no rank needs another's data. With sharded keys, each
rank attends to its own, and the results are merged by their log-sum-exps (LSEs).

Without GPUs, each rank runs its kernels on the emulator.
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from truchet import ops

LENGTH_MODE = 1
HEAD_MODE = 2


def attend_by_heads(q: Tensor, k: Tensor, v: Tensor, mesh: DeviceMesh) -> DTensor:
    shards = [distribute_tensor(x, mesh, [Shard(HEAD_MODE)]) for x in (q, k, v)]
    out: DTensor = ops.flash_attn_func(*shards)
    return out


def attend_by_keys(q: Tensor, own_k: Tensor, own_v: Tensor) -> Tensor:
    """Every rank has all the queries, and gets the whole result."""
    out, lse = ops.flash_attn_func(q, own_k, own_v, return_lse=True)
    highest = lse.clone()
    dist.all_reduce(highest, dist.ReduceOp.MAX)
    # A rank whose keys a query does not see has an LSE of -inf, and so no weight.
    weight = (lse - highest).exp().nan_to_num().mT[..., None]
    sums = torch.cat([out * weight, weight], -1)
    dist.all_reduce(sums)
    return (sums[..., :-1] / sums[..., -1:]).nan_to_num().to(q.dtype)


def measure_error(out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> float:
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    exact = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
    return float((out.transpose(1, 2) - exact).norm() / exact.norm())


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ranks = int(os.environ["WORLD_SIZE"])
    mesh = init_device_mesh(device, (ranks,))
    torch.manual_seed(0)
    q = torch.randn(1, 40, 2 * ranks, 64, device=device).bfloat16()
    k, v = torch.randn(2, 1, 100 * ranks, ranks, 64, device=device).bfloat16()

    by_heads = attend_by_heads(q, k, v, mesh)
    own_k, own_v = (x.chunk(ranks, LENGTH_MODE)[dist.get_rank()] for x in (k, v))
    results = {"heads": by_heads.full_tensor(), "keys": attend_by_keys(q, own_k, own_v)}
    if dist.get_rank() == 0:
        for sharded, out in results.items():
            print(f"sharded {sharded}: relative error {measure_error(out, q, k, v):.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
