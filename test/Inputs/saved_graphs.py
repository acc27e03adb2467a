"""Calls of every op. As a program, it loads their graphs after using other options."""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import truchet.torch
from truchet import ops
from truchet.library import Mask


@dataclass(frozen=True)
class Every(Mask):
    step: int

    def keep(self, sequence, i, j):
        return (i + j) % self.step == 0


def make_scaling(factor):
    return lambda s, *place: s * factor


def draw(*shape, dtype=torch.bfloat16):
    return (torch.rand(shape) / 8).to(dtype)


def list_calls():
    """For each case an op's name, its tensors and its options."""
    torch.manual_seed(0)
    q, k, v, dout = (torch.randn(1, 8, 1, 64).bfloat16() for _ in range(4))
    qkv, cache = {"q": q, "k": k, "v": v}, {"q": q, "k_cache": k.clone(), "v_cache": v.clone()}
    new = {"k": draw(1, 1, 1, 64), "v": draw(1, 1, 1, 64)}
    latent = cache | {"qv": draw(1, 8, 1, 128), "v_descale": torch.rand(1, 8, 1, 1)}
    latent |= {"k_cache": k.clone(), "v_cache": draw(1, 8, 1, 128, dtype=torch.float8_e4m3fn)}
    latent |= {"k": new["k"], "v": draw(1, 1, 1, 128)}
    results = {"dout": dout, "out": draw(1, 8, 1, 64), "lse": torch.full((1, 1, 8), 2.0)}
    offsets = {f"cu_seqlens_{x}": torch.tensor([0, 3, 8], dtype=torch.int32) for x in "qk"}
    packed = {name: x[0] for name, x in qkv.items()} | offsets
    product = {"a": draw(8, 16), "b": draw(16, 8), "bias": draw(8)}
    grouped = {"a": draw(8, 16), "b": draw(2, 16, 16), "offs": torch.tensor([3, 7])}
    scaled = {f"mat_{x}": draw(16, 16, dtype=torch.float8_e4m3fn) for x in "ab"}
    scaled |= {f"scale_{x}": torch.rand(()) for x in "ab"}
    indexer = {"q": draw(1, 4, 32, 128), "k": draw(1, 8, 128), "w": draw(1, 4, 32)}
    slots = {"indices": torch.randint(8, (1, 4, 2)), "grad_scores": draw(1, 4, 2)}
    loss = {"scores": torch.rand(1, 4, 2), "target": torch.rand(1, 4, 2)}
    calls = {
        "window": ("flash_attn_func", qkv, {"window_size": (2, 0), "softcap": 2.0}),
        "own mask": ("flash_attn_func", qkv, {"mask": Every(2), "score": make_scaling(2.0)}),
        "packed": ("flash_attn_varlen_func", packed, {"causal": True}),
        "backward": ("flash_attn_backward", qkv | results, {"causal": True}),
        "cache": ("flash_attn_with_kvcache", cache, {"causal": True, "cache_seqlens": 5}),
        "append": ("flash_attn_with_kvcache", cache | new, {"causal": True, "cache_seqlens": 5}),
        "latent": ("flash_attn_with_kvcache", latent, {"causal": True, "cache_seqlens": 5}),
        "product": ("matmul", product, {"activation": "gelu", "out_dtype": "f32"}),
        "own activation": ("matmul", product, {"activation": make_scaling(2.0)}),
        "grouped": ("grouped_mm", grouped, {"activation": "silu", "gate": "halves"}),
        "scaled": ("scaled_mm", scaled, {f"scale_recipe_{x}": "TensorWise" for x in "ab"}),
        "quantized": ("quantize", {"x": draw(8, 16)}, {"format": "fp8_row"}),
        "scores": ("indexer_scores", indexer, {"scale": 0.5, "offset": 3}),
        "selection": ("indexer_topk", indexer, {"top_k": 2, "offset": 3}),
        "selection backward": ("indexer_backward", indexer | slots, {"deterministic": True}),
        "target": ("indexer_target", qkv | {"lse": results["lse"]}, {"causal": True}),
        "loss": ("indexer_kl_loss", loss, {"reduction": "sum"}),
    }
    beta, wide = draw(1, 8, 1), draw(1, 8, 1, 64)
    for model, gates in {
        "delta_rule": {"beta": beta},
        "gated_delta_rule": {"g": -beta, "beta": beta},
        "kda": {"g": -wide, "beta": beta},
        "gdn2": {"g": -wide, "b": wide, "w": wide.clone()},
    }.items():
        options = {"scale": 0.5, "output_final_state": True, "transpose_state_layout": True}
        for op in f"chunk_{model}", f"fused_recurrent_{model}":
            calls[op] = op, qkv | gates, options
    pool = {"initial_state": draw(3, 1, 64, 64), "ssm_state_indices": torch.tensor([2])}
    step = qkv | {"g": -wide, "beta": beta} | pool
    calls["pool"] = "fused_recurrent_kda", step, {"inplace_final_state": True}
    return calls


class Layer(torch.nn.Module):
    def __init__(self, op, options):
        super().__init__()
        self.op, self.options = op, options

    def forward(self, tensors):
        return getattr(ops, self.op)(**tensors, **self.options)


def load_all(folder):
    calls = list_calls()
    truchet.torch.flash_attn_func(**calls["window"][1], mask=Every(3), score=make_scaling(3.0))
    truchet.torch.matmul(**calls["product"][1], activation=make_scaling(3.0))

    def run(case):
        return torch.export.load(folder / f"{case}.pt2").module()(calls[case][1])

    for case in "own mask", "own activation":
        try:
            run(case)
        except LookupError as error:
            assert "truchet.torch.declare" in str(error)
        else:
            raise AssertionError(f"'{case}' ran with an object that it does not know")
    truchet.torch.declare(Every(2), make_scaling(2.0))
    torch.save({case: run(case) for case in calls}, folder / "results.pt")


if __name__ == "__main__":
    with truchet.emulate(sms=2):
        load_all(Path(sys.argv[1]))
