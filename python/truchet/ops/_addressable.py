"""Copies the tensors that TMA could not read."""

from truchet import _arrays, kernels
from truchet._arrays import ArrayT, TensorInfo


def make_addressable(tensor: ArrayT, info: TensorInfo) -> ArrayT:
    """`tensor`, or a dense copy unless its last mode is contiguous and TMA can address it.

    That mode must be a multiple of 16 bytes long.
    """
    if info.suits_tma and info.unit_stride == len(info.shape) - 1:
        return tensor
    return make_dense_copy(tensor, info)


def make_dense_copy(tensor: ArrayT, info: TensorInfo) -> ArrayT:
    copy: ArrayT = _arrays.empty(info.shape, info.dtype, like=tensor)
    if 0 not in info.shape:
        kernels.repack(tensor, copy)
    return copy


def has_gaps(pool: TensorInfo) -> bool:
    """Whether a page of a paged cache does not start where the one before it ends."""
    (pages, page, *_), (page_stride, slot_stride, *_) = pool.shape, pool.strides
    return pages > 1 and page > 1 and page_stride != page * slot_stride
