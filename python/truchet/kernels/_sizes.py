"""Arithmetic on the sizes that are known at compile time, for the kernels and for the ops."""

import truchet as tr


def round_up(size: tr.Int, step: int) -> int:
    """To a multiple of `step`. The size may be an extent that the kernel lists as static."""
    return -(-int(size) // step) * step


def ceil_power_of_two(size: int) -> int:
    """The least power of two that is at least a positive `size`."""
    return 1 << (size - 1).bit_length()


def floor_power_of_two(size: int) -> int:
    """The greatest power of two that is at most a positive `size`."""
    return 1 << (size.bit_length() - 1)


def count_bytes(dtype: tr.DType, elements: int = 1) -> int:
    return elements * dtype.bits // 8
