"""Compiles each Triton kernel that fla-core's `chunk_gdn2` launches, at one configuration.

The op runs on CPU tensors, with a stand-in for an H100's driver, and each launch only compiles.
"""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner, JITFunction


def pretend_hopper() -> None:
    properties = {"max_shared_mem": 232448, "multiprocessor_count": 132}
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    triton.runtime.driver.set_active(driver)
    torch.cuda.get_device_name = lambda device=0: "NVIDIA H100"
    torch.cuda.get_device_capability = lambda device=0: (9, 0)
    torch.cuda.device_count = lambda: 1
    torch.cuda.device = lambda device: contextlib.nullcontext()


def compile_instead_of_launching() -> None:
    launch, construct = JITFunction.run, Autotuner.__init__

    def compile_only(self, *arguments, warmup, **keywords):
        kernel = launch(self, *arguments, warmup=True, **keywords)
        Path(f"{kernel.name}.cubin").write_bytes(kernel.asm["cubin"])

    def keep_one(self, *arguments, **keywords):
        construct(self, *arguments, **keywords)
        # Fewer warps would each have more code, which takes longer to compile.
        self.configs = [max(self.configs, key=lambda config: config.num_warps)]

    JITFunction.run, Autotuner.__init__ = compile_only, keep_one


def main() -> None:
    pretend_hopper()
    compile_instead_of_launching()
    from fla.ops.gdn2 import chunk_gdn2

    q, k, v, b, w = torch.zeros(5, 1, 128, 16, 128, dtype=torch.bfloat16)
    chunk_gdn2(q, k, v, q.float(), b, w, output_final_state=True)


if __name__ == "__main__":
    main()
