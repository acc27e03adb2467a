"""Run by torchrun: the ranks compile one kernel at once, into one cache."""

import torch
import torch.distributed as dist
from axpy import axpy

dist.init_process_group("gloo")
x, y = torch.arange(300.0), torch.zeros(300)
dist.barrier()
axpy(x, y, dist.get_rank() + 1.0)
dist.all_reduce(y)
assert torch.equal(y, 3 * x)
dist.destroy_process_group()
