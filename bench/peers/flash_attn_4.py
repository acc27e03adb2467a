"""Compiles flash-attn-4's forward kernel: ARCH HEAD_DIM CAUSAL."""

import os
import sys
from types import SimpleNamespace


def main(arch: str, head_dim: str, causal: str) -> None:
    os.environ.update(
        CUTE_DSL_ARCH=arch,
        CUTE_DSL_KEEP="ptx,cubin",
        FLASH_ATTENTION_ARCH=arch.removesuffix("a"),
        FLASH_ATTENTION_NUM_SMS="132",
    )
    import cutlass.utils
    import torch
    from flash_attn.cute.interface import flash_attn_func
    from torch._subclasses.fake_tensor import FakeTensorMode

    # Its persistent grid asks the driver for the number of SMs, and for nothing else.
    gpu = SimpleNamespace(get_device_multiprocessor_count=lambda: 148)
    cutlass.utils.HardwareInfo = lambda: gpu
    with FakeTensorMode():
        shape = 2, 8192, 16, int(head_dim)
        q, k, v = (torch.empty(shape, dtype=torch.bfloat16, device="cuda") for _ in "qkv")
        flash_attn_func(q, k, v, causal=causal == "True", return_lse=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
