"""The sums of back-to-back MMAs, in registers under wgmma and in tensor memory under tcgen05."""

import truchet as tr

COLUMNS = 256
"""With so many, an MMA is bound by arithmetic and not by shared memory."""
INSTRUCTION_DEPTH = 16
STORED_COLUMNS = 32

Sums = tr.Tensor | tr.Accumulator


def restart(a: tr.Tensor | tr.Tile, b: tr.Tensor, sums: Sums) -> None:
    """Starts sums = a @ b.T."""
    if isinstance(sums, tr.Accumulator):
        sums[:] = 0
        tr.mma(a, b.T, sums)
    else:
        tr.mma(a, b.T, sums, accumulate=False)


def store(sums: Sums, out: tr.Tensor) -> None:
    """In parts, since a thread cannot hold a whole row of tensor memory."""
    rows = sums.shape[0]
    for start in range(0, COLUMNS, STORED_COLUMNS):
        columns = slice(start, start + STORED_COLUMNS)
        out[:rows, columns] = tr.load(sums[:, columns])
