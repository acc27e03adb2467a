"""Prints the manual's table of the shipped kernels' lines of code."""

import importlib

from reading import count_lines

# Each kernel's modules under truchet.kernels, then those that only Hopper or Blackwell uses.
SOURCES = {
    "gemm": (
        "_matmul.gemm _matmul.epilogue",
        "_matmul.gemm:in_registers",
        "_matmul.gemm:in_tensor_memory",
    ),
    "split_k": ("_matmul.split_k .library._reductions", "", ""),
    "attention": (
        "_attention.forward _attention.checks _attention.config _attention.hardware _attention.jobs"
        " _attention.key_blocks _attention.scoring _attention.softmax .library._masks",
        "_attention.hopper",
        "_attention.blackwell _attention.exp2",
    ),
    "attention_decode": (
        "_attention.decode _attention.decode_job _attention.decode_load _attention.decode_merge"
        " _attention.mailbox _attention.shares",
        "",
        "",
    ),
    "attention_backward": (
        "_attention.backward _attention.backward_jobs _attention.backward_pass"
        " _attention.backward_workspace",
        "_attention.backward_hopper",
        "_attention.backward_blackwell",
    ),
    "delta_net": (
        "_delta_net.prefill _delta_net.chunks _delta_net.gates _delta_net.prepare _delta_net.scan"
        " .library._packing .library._inverse",
        "",
        "",
    ),
    "delta_net_decode": ("_delta_net.decode", "", ""),
    "indexer": (
        "_indexer.scores _indexer.ranges",
        "_indexer.scores:score_on_hopper",
        "_indexer.scores:score_on_blackwell",
    ),
    "indexer_topk": ("_indexer.topk", "", ""),
    "indexer_kl_loss": ("_indexer.loss", "", ""),
    "indexer_backward": (
        "_indexer.backward _indexer.backward_parts _indexer.backward_sums",
        "_indexer.backward_hopper",
        "_indexer.backward_blackwell",
    ),
    "append_to_cache": ("_attention.cache", "", ""),
    "repack": ("_matmul.repack", "", ""),
}


def count(common, own, other):
    """`other` may name a function of a common module, which is then left out."""
    paths = [path for path in (*common.split(), *own.split()) if path and ":" not in path]
    modules = [importlib.import_module("." + path, "truchet.kernels") for path in paths]
    return count_lines(*modules, without=other.split(":")[1:])


def count_kernel(kernel):
    """Its lines on Hopper and on Blackwell."""
    common, hopper, blackwell = SOURCES[kernel]
    return count(common, hopper, blackwell), count(common, blackwell, hopper)


if __name__ == "__main__":
    for kernel in SOURCES:
        print("| `{}` | {} | {} |".format(kernel, *count_kernel(kernel)))
