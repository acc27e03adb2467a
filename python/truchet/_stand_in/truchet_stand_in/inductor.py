"""Adapts `torch.compile`. Each function is the hook of one of Inductor's modules."""

import os
from collections.abc import Callable
from types import ModuleType

from . import caches

_SETTINGS = {
    # A worker process would import PyTorch again, and would not know the user's lines.
    "compile_threads": 1,
    # Triton's launcher names the arguments.
    "use_static_cuda_launcher": False,
    # A warm run must try the same configurations as a cold one.
    "autotune_local_cache": False,
    # Nothing made here may reach a cache that a GPU's programs read.
    "autotune_remote_cache": False,
    "bundle_triton_into_fx_graph_cache": False,
    "bundled_autotune_remote_cache": False,
    "fx_graph_remote_cache": False,
}


def adapt_config(config: ModuleType) -> None:
    for name, value in _SETTINGS.items():
        setattr(config, name, value)


def adapt_cache(folders: ModuleType) -> None:
    def get_cache_folder() -> str:
        # Inductor's own function sets the variable too, and its callers rely on that.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder = str(caches.get_folder("inductor"))
        return folder

    vars(folders).update(
        cache_dir=get_cache_folder,
        default_cache_dir=get_cache_folder,
        triton_cache_dir=lambda device: str(caches.get_folder("triton")),
    )


def adapt_benchmarks(benchmarking: ModuleType) -> None:
    from .triton.autotuning import MILLISECONDS

    def run_once(
        _: object, function: Callable[[], object], *args: object, **kwargs: object
    ) -> float:
        function()
        return MILLISECONDS

    benchmarking.TritonBenchmarker.benchmark_gpu = run_once
    benchmarking.InductorBenchmarker.benchmark_gpu = run_once


def adapt_graphs(compile_fx: ModuleType) -> None:
    """The graphs of "reduce-overhead" need the caching allocator, so the kernels run bare."""
    vars(compile_fx).update(cudagraphify=lambda model, *args, **kwargs: model)
