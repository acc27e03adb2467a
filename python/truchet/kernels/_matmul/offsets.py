"""Turns the groups' ends into tables that a GEMM can trust, in a launch before the GEMM's own.

Each end is clamped between the one before it and the size of the mode that the groups divide.
"""

from collections.abc import Callable

import truchet as tr

CHUNK = 256
"""The groups that are read at a time."""
ZERO_TILE = 16, 256
MOST_ZEROING_CTAS = 128

Visit = Callable[[tr.Tile, tr.Tile, tr.Tile, tr.Int], tr.Int]
"""Takes a chunk's groups, starts and ends, and a count, to which it adds the chunk's own."""


def _scan_groups(offs: tr.Tensor, total: tr.Int, visit: Visit) -> tuple[tr.Int, tr.Int]:
    """Returns the end of the last group, and the last count."""

    def load_ends(first: tr.Int) -> tr.Tile:
        ends = tr.load(offs[first : first + CHUNK])
        return tr.clamp(ends, 0, offs.dtype(total)).to(tr.i32)

    end: tr.Int = 0
    count: tr.Int = 0
    for first in tr.range(0, offs.shape[0], CHUNK):
        # What lies beyond either edge reads as zero, so the groups after the last are empty.
        starts = tr.max(tr.scan(tr.max, load_ends(first - 1), 0), end)
        ends = tr.max(load_ends(first), starts)
        count = visit(first + tr.arange(CHUNK), starts, ends, count)
        end = ends.max().item()
    return end, count


class Bounds:
    """Group g is from `offsets[g]` to `offsets[g + 1]`, as `library.read_span` takes them."""

    def __init__(self, offs: tr.Tensor, total: tr.Int) -> None:
        self._offs, self._total = offs, total
        self.offsets = tr.workspace(tr.i32, offs.shape[0] + 1)

    def fill(self) -> None:
        def visit(groups: tr.Tile, starts: tr.Tile, ends: tr.Tile, count: tr.Int) -> tr.Int:
            self.offsets[groups + 1] = ends
            return count

        with tr.role("bounds", warps=4):
            tr.launch_dependents()
            self.offsets[0] = 0
            _scan_groups(self._offs, self._total, visit)


class Slabs:
    """Cuts each group's rows into slabs of at most `height`, and lists those that are not empty."""

    def __init__(self, offs: tr.Tensor, c: tr.Tensor, height: int) -> None:
        self._offs, self._c, self._height = offs, c, height
        rows = c.shape[0]
        self.most = tr.min(rows // height + offs.shape[0], rows)
        """However the rows fall, only a group's last slab is short."""
        self._table = tr.workspace(tr.i32, self.most, 4)
        """A slab's group, its first row and the group's end, padded to one store of 16 bytes."""
        self._count = tr.workspace(tr.i32, 1)

    def count(self) -> tr.Scalar:
        return tr.load(self._count[0]).item()

    def read(self, slab: tr.Int) -> tuple[tr.Scalar, slice]:
        """Its group, and that one's rows from the slab's first on."""
        group, start, end = (tr.load(self._table[slab, field]).item() for field in range(3))
        return group, slice(start, end)

    def fill(self) -> None:
        """One CTA writes the table. All of them clear the rows of c that no group has."""
        c, height = self._c, self._height
        ctas = tr.min(tr.cdiv(c.shape[0], ZERO_TILE[0]), MOST_ZEROING_CTAS)
        cta = tr.grid(ctas)

        def visit(groups: tr.Tile, starts: tr.Tile, ends: tr.Tile, count: tr.Int) -> tr.Int:
            if cta == 0:
                slabs = tr.cdiv(ends - starts, height)
                firsts = count + slabs.cumsum(0) - slabs
                for i in range(slabs.max().item()):
                    fields = groups, starts + i * height, ends, ends
                    entries = tr.concat([field[:, None] for field in fields], axis=1)
                    self._table[tr.where(i < slabs, firsts + i, -1)] = entries
                count += slabs.sum().item()
            return count

        with tr.role("slabs", warps=4):
            tr.launch_dependents()
            end, count = _scan_groups(self._offs, c.shape[0], visit)
            if cta == 0:
                self._count[0] = count
            rest = c[end:].tiled(*ZERO_TILE)
            for i in range(cta, rest.grid[0], ctas):
                for j in range(rest.grid[1]):
                    rest[i, j] = 0
