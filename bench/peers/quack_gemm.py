"""Compiles quack-kernels' persistent bf16 GEMM: a 128x256 tile, in clusters of two."""

import os


def main() -> None:
    os.environ.update(
        CUTE_DSL_ARCH="sm_90a", CUTE_DSL_KEEP="cubin", QUACK_ARCH="90", QUACK_CACHE_ENABLED="0"
    )
    import importlib

    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode

    quack = importlib.import_module("quack.gemm")
    # These two would need a driver.
    quack.get_max_active_clusters = lambda *arguments, **keywords: 66
    quack.launch_gemm = lambda *arguments: None
    with FakeTensorMode():
        a, b, d = (torch.empty(4096, 4096, dtype=torch.bfloat16, device="cuda") for _ in "abd")
        quack.gemm(a, b, d, None, None, tile_M=128, tile_N=256, cluster_M=2, cluster_N=1)


if __name__ == "__main__":
    main()
