"""Runs PyTorch's own CUDA kernels on the CPU, over the emulated device's bytes.

PyTorch ships cubins and calls cuBLAS, and the emulator runs neither. Tensors stay truly CUDA, so
that every other kernel gets the addresses, bounds and uninitialized bytes that it would on a GPU.
"""

import os
import warnings
from types import ModuleType

import torch
from torch._C._dynamo import eval_frame

from .. import caches
from .kernel import CpuKernel

_NATIVE = {
    # Allocation.
    "_efficientzerotensor",
    "empty",
    "empty_strided",
    "record_stream",
    "resize_",
    "set_",
    # Views.
    "_nested_view_from_buffer",
    "_reshape_alias",
    "as_strided",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
    # Questions.
    "_fused_sdp_choice",
    "_use_cudnn_ctc_loss",
    "_use_miopen_ctc_loss",
    "is_set_to",
}
"""The ops whose CUDA implementations launch nothing."""

_SHARED = ["aten::convolution", "aten::copy_"]
"""The ops that have one implementation for all devices, which picks a kernel by itself."""

_library = torch.library.Library("aten", "IMPL", "CUDA")


def adapt(_: ModuleType) -> None:
    # In a cached block, an overrun lands in a neighbour and a new tensor holds an old one's values.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    # These would choose another allocator, or ask a real GPU's driver.
    for name in "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NVML_BASED_CUDA_CHECK":
        os.environ.pop(name, None)
    torch.cuda._device_count_nvml = lambda: -1
    torch.cuda._sleep = lambda cycles: None
    torch.backends.cudnn.enabled = False
    _choose_plain_attention()
    _register_kernels()


def adapt_extensions(_: ModuleType) -> None:
    """An extension is built for the emulated GPU, so it must not replace the user's own build."""
    folder = caches.get_folder("torch-extensions") / os.environ["TRUCHET_STAND_IN_ARCH"]
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)


def _choose_plain_attention() -> None:
    """The fused implementations have no CPU kernels, so a program that asks for one is ignored."""
    for backend in "cudnn", "flash", "mem_efficient", "math":
        setter = f"_set_sdp_use_{backend}"
        getattr(torch._C, setter)(backend == "math")
        setattr(torch._C, setter, lambda enabled: None)


def _register_kernels() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns when a kernel is overridden.
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA") + _SHARED:
            namespace, _, overload = name.partition("::")
            if namespace == "aten" and overload.partition(".")[0] not in _NATIVE:
                _library.impl(overload, CpuKernel(overload))
    # Dynamo must not take a kernel for part of the program that it compiles.
    skip = eval_frame._FrameAction.SKIP
    strategy = eval_frame._FrameExecStrategy(skip, skip)
    eval_frame.set_code_exec_strategy(CpuKernel.__call__.__code__, strategy)
