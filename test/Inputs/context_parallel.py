"""For sharded_ops.py: delta-net with its tokens on two ranks gives what the recurrence gives."""

import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from truchet import ops

sys.path.append(str(Path(__file__).parent.parent / "python/kernels"))
from delta_net_gradients import BOUNDS, recur, to_torch
from delta_net_reference import BF16, BY_TOKEN, draw


def describe_run(offsets, place, size):
    """Its own offsets, and the runs before and after it that share a sequence with it."""
    start, end = place * size, (place + 1) * size
    spans = [(a, b) for a, b in itertools.pairwise(offsets) if a < end and b > start]
    own = [0, *(min(b, end) - start for _, b in spans)]
    return own, place - spans[0][0] // size, (spans[-1][1] - 1) // size - place


def share_out(offsets, layout):
    """This rank's context, and the tokens that it has."""
    rank = dist.get_rank()
    places = (rank, 3 - rank) if layout == "zigzag" else (rank,)
    size = offsets[-1] // (2 * len(places))
    own, before, after = zip(*(describe_run(offsets, at, size) for at in places), strict=True)
    context = SimpleNamespace(group=dist.group.WORLD, layout=layout)
    if layout == "zigzag":
        context.cu_seqlens = torch.tensor(own[0] + [size + end for end in own[1][1:]])
        context.front_num_seqs = len(own[0]) - 1
        context.pre_num_ranks_by_part, context.post_num_ranks_by_part = before, after
    else:
        context.cu_seqlens = torch.tensor(own[0])
        (context.pre_num_ranks,), (context.post_num_ranks,) = before, after
    return context, torch.cat([at * size + torch.arange(size) for at in places])


def check_model(model, lengths, layout, dtype=BF16, dims=(64, 64), **options):
    """The decay and the writes are weak, so that what crosses between the ranks matters."""
    inputs = draw(model, lengths, heads=(1, 2), dims=dims, dtype=dtype)
    del inputs["initial_state"]
    for name in inputs.keys() & {"g", "beta", "b"}:
        inputs[name] = inputs[name] * inputs[name].dtype.type(1 / 64 if name == "g" else 1 / 4)
    whole = to_torch(inputs)
    context, tokens = share_out(whole["cu_seqlens"].tolist(), layout)
    names = [name for name in whole if name in BY_TOKEN]
    own = {name: whole[name].detach()[:, tokens].requires_grad_() for name in names}
    exact = {name: whole[name].detach().double().requires_grad_() for name in names}
    do = torch.randn(whole["v"].shape, generator=torch.Generator().manual_seed(0))

    o, final = getattr(ops, f"chunk_{model}")(**own, **options, cp_context=context)
    assert final is None
    o *= 1  # A layer may change the output in place.
    o.backward(do[:, tokens].to(o.dtype))
    expected, _ = recur(**whole | exact, **options)
    expected.backward(do.to(o.dtype).double())
    pairs = {"o": (o, expected)} | {name: (own[name].grad, exact[name].grad) for name in names}
    for name, (found, wanted) in pairs.items():
        error = (found - wanted[:, tokens]).norm() / wanted[:, tokens].norm()
        assert error < BOUNDS.get(name, 0.005), (model, name, error.item())


def check_refusals():
    inputs = {name: torch.zeros(1, 4, 1, 64).bfloat16() for name in "qkv"}
    inputs["beta"] = torch.zeros(1, 4, 1)
    context = vars(share_out([0, 8], "contiguous")[0])
    for changes, options, message in [
        ({}, {"output_final_state": True}, "'output_final_state' is not supported with"),
        ({}, {"beta": torch.zeros(1, 5, 1)}, "argument 'beta' has shape"),
        ({"pre_num_ranks": 2}, {}, "has 2 runs of tokens before number"),
        ({"layout": "ring"}, {}, "'cp_context.layout' is 'ring'"),
        ({"layout": "zigzag"}, {}, "has no attribute 'front_num_seqs'"),
        ({"group": None}, {}, "must be a ProcessGroup"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ops.chunk_delta_rule(
                **inputs | options, cp_context=SimpleNamespace(**context | changes)
            )


def check_delta_net():
    check_refusals()
    check_model("gated_delta_rule", [30, 330, 40], "contiguous")
    # The long sequence passes through all four runs, and so from each rank to the other and back.
    check_model("gated_delta_rule", [10, 290, 20], "zigzag")
