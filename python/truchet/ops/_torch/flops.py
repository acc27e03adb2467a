"""Tells `torch.utils.flop_counter` of the custom ops."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef
from torch._subclasses.fake_tensor import is_fake
from torch.utils import flop_counter
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

FLOPS_PER_MULTIPLY_ADD = 2


def read_integers(tensor: Tensor | None) -> list[int] | None:
    """None if there are no values to read, as while tracing."""
    if tensor is None or tensor.is_meta or is_fake(tensor):
        return None
    with torch._C._DisableTorchDispatch():
        return tensor.tolist()


def register_flops(op: CustomOpDef, count_multiply_adds: Callable[..., object]) -> None:
    def count(*values: object, out_val: object, **options: object) -> object:
        return FLOPS_PER_MULTIPLY_ADD * count_multiply_adds(*values, **options)  # type: ignore[operator]

    packet = op._opoverload.overloadpacket
    flop_counter.register_flop_formula(packet, get_raw=True)(count)
    # A counter copies the formulas when it is made, which may be before the first call of an op.
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(mode, flop_counter._FlopCounterMode):
            mode.counter.flop_registry.setdefault(packet, count)
