"""The numbers in the shipped kernels that the hardware fixes."""

WARP_LANES = 32
WARPGROUP_WARPS = 4
THREAD_REGISTERS = 512
"""An SM has 65,536 registers, so one thread of each of its warpgroups can have so many together."""

# The result of wgmma and mma.sync, as the PTX ISA draws it under "Register Fragments". It is made
# of blocks of 8 x 8. In each, four lanes share a row, and hold two adjacent columns each.
WARP_ROWS = 16
WARPGROUP_ROWS = WARPGROUP_WARPS * WARP_ROWS
BLOCK_SIDE = 8
LANES_PER_ROW = 4
COLUMNS_PER_LANE = 2

TMEM_ROWS = 128
"""The lanes of tensor memory. A warpgroup that reads them has one whole row in each thread."""
TMEM_COLUMNS = 512
"""Of 32 bits each."""

OPERAND_BYTES = 2
"""Of f16 and bf16."""
F32_BYTES = 4
VECTOR_BYTES = 16
"""The most that a thread loads or stores at once."""
VECTOR_OF_16_BITS = VECTOR_BYTES // OPERAND_BYTES
VECTOR_OF_32_BITS = VECTOR_BYTES // F32_BYTES
"""The elements of those widths in such a load."""

SWIZZLE_BYTES = 128
"""A row of the widest swizzle, which spans all the banks of shared memory."""
SWIZZLE_COLUMNS = SWIZZLE_BYTES // OPERAND_BYTES
SWIZZLE_ROWS = 8
"""A swizzle repeats after so many rows, so a TMA transfer into a tile starts at a multiple."""
TMA_BOX_SIDE = 256
"""The most elements that one TMA transfer has along a mode."""


SCALE_ROWS = 128
SCALE_COLUMNS = 4
"""The tensor cores read block scales in tiles of this shape."""
