"""The delta-net ops on PyTorch's tensors."""

import pytest
import torch
import truchet.torch
from delta_net_reference import BF16, assert_close, draw, recur


def convert(inputs):
    return {
        name: torch.tensor(x.astype("f4")).bfloat16() if x.dtype == BF16 else torch.tensor(x)
        for name, x in inputs.items()
    }


def test_a_step_compiles_whole():
    arrays = draw("kda", [1, 2], dims=(64, 128))
    arrays["initial_state"] = arrays["initial_state"].swapaxes(2, 3).copy()
    options = {"scale": 0.5, "output_final_state": True, "state_v_first": True}

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(q, k, v, **others):
        o, state = truchet.torch.fused_recurrent_kda(q, k, v, **others, **options)
        return o.float(), state + 0

    inputs = convert(arrays)
    assert_close([x.numpy() for x in step(**inputs)], recur(**arrays, **options))
    op = torch.ops.truchet.fused_recurrent_kda
    torch.library.opcheck(op, (), inputs | options, test_utils="test_faketensor")
    with pytest.raises(TypeError, match="fused_recurrent_kda has no argument 'head_first'"):
        truchet.torch.fused_recurrent_kda(**inputs, head_first=True)
