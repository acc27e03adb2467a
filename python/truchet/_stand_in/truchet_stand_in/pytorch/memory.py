"""Views a CUDA tensor's bytes, and their tags, as CPU tensors."""

import torch
from torch import Tensor

from .. import driver

CPU = torch.device("cpu")


def _make_empty(address: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor without elements, over storage that it does not own."""
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, (0,), (1,))


def view_at(address: int, device: torch.device, tensor: Tensor) -> Tensor:
    """A tensor like this one, whose storage starts at the address."""
    view = _make_empty(address, tensor.untyped_storage().nbytes(), tensor.dtype, device)
    view = view.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    view = view.conj() if tensor.is_conj() else view
    return view._neg_view() if tensor.is_neg() else view


def _get_host_view(tensor: Tensor) -> driver.HostView:
    storage = tensor.untyped_storage()
    return driver.get_host_view(storage.data_ptr(), storage.nbytes())


def view_values(tensor: Tensor) -> Tensor:
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
    return view_at(_get_host_view(tensor).data, CPU, tensor)


def view_tags(tensor: Tensor) -> Tensor | None:
    """Has one more dimension, for the bytes of an element. None if all count as defined."""
    address = _get_host_view(tensor).tags if tensor.is_cuda and tensor.numel() else None
    if address is None:
        return None
    tags = _make_empty(address, tensor.untyped_storage().nbytes(), torch.uint8, CPU)
    size = tensor.element_size()
    strides = [stride * size for stride in tensor.stride()]
    return tags.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size)
