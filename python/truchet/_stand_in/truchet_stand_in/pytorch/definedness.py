"""Keeps track of uninitialized elements across PyTorch's ops.

What an op computes is defined. An op that only moves elements, or writes only some, passes their
state on: it runs a second time, on masks of the undefined elements.
"""

import torch
from torch import Tensor

from .. import driver
from .memory import CPU, view_tags
from .operators import Arguments, Operator, list_tensors, map_tensors

_MOVED = {
    "_index_put_impl": ("self", "values"),
    "cat": ("tensors",),
    "copy": ("src",),
    "flip": ("self",),
    "gather": ("self",),
    "index": ("self",),
    "index_copy": ("self", "source"),
    "index_fill": ("self", "value"),
    "index_select": ("self",),
    "masked_fill": ("self", "value"),
    "masked_scatter": ("self", "source"),
    "masked_select": ("self",),
    "put": ("self", "source"),
    "roll": ("self",),
    "scatter": ("self", "src", "value"),
    "take": ("self",),
    "tril": ("self",),
    "triu": ("self",),
    "where": ("self", "other"),
}
"""For each family of ops that move elements, the arguments that the elements come from."""


def _has_undefined(tensor: Tensor) -> bool:
    tags = view_tags(tensor)
    return tags is not None and bool(tags.count_nonzero())


def _make_clear_mask(tensor: Tensor) -> Tensor:
    return torch.zeros(tensor.shape, dtype=torch.uint8, device=CPU)


def _make_mask(tensor: Tensor) -> Tensor:
    """An element with any defined byte counts as defined, so that no finding is made up."""
    tags = view_tags(tensor)
    return _make_clear_mask(tensor) if tags is None else tags.all(-1)


def find_undefined(operator: Operator, on_device: Arguments, on_host: Arguments) -> Tensor | None:
    """A mask of the undefined elements of the op's one result, or None if there are none."""
    sources = {x: on_device[x] for x in _MOVED.get(operator.family, ()) if x in on_device}
    if not any(map(_has_undefined, list_tensors(sources))):
        return None
    masks = {name: map_tensors(_make_clear_mask, on_host[name]) for name in operator.written}
    for name, source in sources.items():
        is_number = isinstance(source, int | float | complex)
        masks[name] = 0 if is_number else map_tensors(_make_mask, source)
    mask: Tensor = operator.op(**on_host | masks)
    return mask


def mark_written(tensor: Tensor, undefined: Tensor | None) -> None:
    tags = view_tags(tensor)
    if tags is not None:
        tags.fill_(driver.DEFINED)
        if undefined is not None:
            tags.masked_fill_(undefined.bool().unsqueeze(-1), driver.UNWRITTEN)
