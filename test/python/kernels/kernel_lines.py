"""Prints the manual's table of the shipped kernels' lines of code."""

import importlib
from pathlib import Path
from typing import NamedTuple

from reading import count_lines
from truchet import kernels


class Sources(NamedTuple):
    """A kernel's modules, with spaces between them.

    Those of `hopper` and `blackwell` serve that generation alone. There, `module:name` stands for
    one definition in a common module. Those in `shared` lie beside the packages, and like any
    other module each is counted for one kernel.
    """

    package: str
    common: str
    hopper: str = ""
    blackwell: str = ""
    library: str = ""
    shared: str = ""


SOURCES = {
    "gemm": Sources(
        "_matmul",
        "gemm product sources schedules epilogue",
        hopper="schedules:in_registers",
        blackwell="schedules:in_tensor_memory",
    ),
    "split_k": Sources("_matmul", "split_k", library="_reductions _stream_k"),
    "scaled_gemm": Sources(
        "_matmul",
        "scaled formats block_scaled promoted weights dequantize",
        blackwell="promoted:from_tensor_memory",
        library="_blocked_scales",
    ),
    "grouped_gemm": Sources("_matmul", "grouped offsets ragged_rows ragged_depth gathered gated"),
    "attention": Sources(
        "_attention",
        "forward alibi aux_tensors batch cache cache_reader config descales dropout gqa_packing "
        "jobs key_blocks scoring sequences softmax sparsity widening",
        hopper="hopper hopper_config hopper_operands",
        blackwell="blackwell blackwell_config blackwell_operands exp2",
        library="_masks _tensor_masks",
        shared="_floats _hardware _layouts _sizes",
    ),
    "attention_decode": Sources(
        "_attention",
        "decode decode_config decode_job decode_load decode_math decode_merge decode_operands "
        "mailbox shares",
    ),
    "attention_backward": Sources(
        "_attention",
        "backward backward_jobs backward_pass backward_rows backward_split backward_sweeps "
        "backward_workspace",
        hopper="backward_hopper backward_split_hopper",
        blackwell="backward_blackwell backward_halves backward_split_blackwell",
    ),
    "delta_net": Sources(
        "_delta_net",
        "prefill problem batch gates states prepared prepare chunk scan step storage terms "
        "prepare_by_channel by_channel channel_chunk channel_inverse channel_scores halving "
        "fused fused_by_channel fused_by_token blocked_inverse jobs "
        "split segments maps summarize chain whole_maps",
        hopper="storage:InRegisters",
        blackwell="storage:InTensorMemory storage:InFragments",
        library="_packing _inverse",
    ),
    "delta_net_backward": Sources(
        "_delta_net",
        "backward backward_by_channel backward_by_token backward_decays backward_ending "
        "backward_values backward_problem backward_scans backward_support",
    ),
    "delta_net_decode": Sources("_delta_net", "decode staged_tokens pool"),
    "delta_net_scales": Sources("_delta_net", "scales"),
    "indexer": Sources(
        "_indexer",
        "scores scores_parts keys ranges sizes",
        hopper="scores_hopper",
        blackwell="scores_blackwell",
    ),
    "indexer_topk": Sources("_indexer", "topk topk_floor topk_select"),
    "indexer_kl_loss": Sources("_indexer", "loss"),
    "indexer_backward": Sources(
        "_indexer",
        "backward backward_parts backward_slots backward_sums",
        hopper="backward_hopper",
        blackwell="backward_blackwell",
        shared="_key_sums",
    ),
    "indexer_target": Sources("_latent", "target slots recompute"),
    "latent_attention": Sources(
        "_latent",
        "forward problem jobs load scores results",
        hopper="hopper",
        blackwell="blackwell pair pair_load",
        shared="_selection",
    ),
    "latent_attention_backward": Sources(
        "_latent",
        "backward backward_weights backward_products backward_sums",
        hopper="backward_products:differentiate_in_registers",
        blackwell="backward_products:differentiate_in_tensor_memory",
    ),
    "append_to_cache": Sources("_attention", "append rotary"),
    "quantize": Sources("_quantize", "quantize formats"),
    "repack": Sources("_matmul", "repack"),
}
LEFT_OUT = {"_matmul.activations", "kernels._targets"}


def list_modules(package, names):
    return [f"{package}.{name}" for name in names.split() if ":" not in name]


def count(sources, own, other):
    """The lines of one generation, given what it alone uses and what the other alone does."""
    paths = list_modules(f"truchet.kernels.{sources.package}", f"{sources.common} {own}")
    paths += list_modules("truchet.library", sources.library)
    paths += list_modules("truchet.kernels", sources.shared)
    without = [name.partition(":")[2] for name in other.split() if ":" in name]
    return count_lines(*map(importlib.import_module, paths), without=without)


def find_uncounted():
    folder = Path(kernels.__file__).parent
    files = *folder.glob("*/[a-z]*.py"), *folder.glob("_[a-z]*.py")
    modules = {f"{file.parent.name}.{file.stem}" for file in files}
    for x in SOURCES.values():
        modules -= {*list_modules(x.package, f"{x.common} {x.hopper} {x.blackwell}")}
        modules -= {*list_modules("kernels", x.shared)}
    return sorted(modules - LEFT_OUT)


if __name__ == "__main__":
    assert not find_uncounted(), f"no kernel counts {find_uncounted()}"
    for kernel, sources in SOURCES.items():
        on_hopper = count(sources, own=sources.hopper, other=sources.blackwell)
        on_blackwell = count(sources, own=sources.blackwell, other=sources.hopper)
        print(f"| `{kernel}` | {on_hopper} | {on_blackwell} |")
