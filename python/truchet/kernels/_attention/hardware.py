"""The numbers in these kernels that the hardware fixes."""

WARP_LANES = 32
WARPGROUP_WARPS = 4

# The result of wgmma and mma.sync, as the PTX ISA draws it under "Register Fragments". It is made
# of blocks of 8 x 8. In each, four lanes share a row, and hold two adjacent columns each.
WARP_ROWS = 16
WARPGROUP_ROWS = WARPGROUP_WARPS * WARP_ROWS
BLOCK_SIDE = 8
LANES_PER_ROW = 4
COLUMNS_PER_LANE = 2

TMEM_ROWS = 128
"""The lanes of tensor memory. A warpgroup that reads them has one whole row in each thread."""

OPERAND_BYTES = 2
"""Of f16 and bf16."""
F32_BYTES = 4
VECTOR_BYTES = 16
"""The most that a thread loads or stores at once."""
SWIZZLE_BYTES = 128
"""A row of the widest swizzle, which spans all the banks of shared memory."""
SWIZZLE_COLUMNS = SWIZZLE_BYTES // OPERAND_BYTES
SWIZZLE_ROWS = 8
"""A swizzle repeats after so many rows, so a TMA transfer into a tile starts at a multiple."""
TMA_BOX_SIDE = 256
"""The most elements that one TMA transfer has along a mode."""
