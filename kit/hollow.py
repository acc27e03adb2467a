"""Lets a case of any size be set up on the CPU in no time, to see what it would launch."""

from collections.abc import Mapping, Sequence

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

LARGEST_FILLED = 2**16
"""In elements. Lengths, offsets and page tables are smaller."""


def _to_meta(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _is_large(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > LARGEST_FILLED


def _allocate(like: torch.Tensor) -> torch.Tensor:
    """The system gives no memory to pages that are never touched."""
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)


class HollowTensors(TorchDispatchMode):
    """In this mode, an operation that would fill a large tensor only allocates it."""

    def __torch_dispatch__(
        self,
        operation: torch._ops.OpOverload,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        # Truchet's ops only allocate and launch, and their launches are what is being watched.
        if operation.namespace == "truchet":
            return operation(*args, **kwargs)
        if operation._schema.is_mutable:
            return args[0] if _is_large(args[0]) else operation(*args, **kwargs)
        depends_on_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_gather = operation is torch.ops.aten.index.Tensor
        if operation.is_view or (depends_on_values & set(operation.tags) and not is_gather):
            return operation(*args, **kwargs)
        meta_args, meta_kwargs = _pytree.tree_map(_to_meta, (args, kwargs))
        shapes = operation(*meta_args, **meta_kwargs)
        if _pytree.tree_any(_is_large, shapes):
            return _pytree.tree_map_only(torch.Tensor, _allocate, shapes)
        return operation(*args, **kwargs)
