"""The sums of dV and dK, side by side, to which every query adds.

They are kept as `_key_sums.py` describes. Fixed point serves one slab of queries at a time, whose
sums are then added to those in f32.
"""

import truchet as tr
from truchet.kernels._floats import MAGNITUDE, invert_power
from truchet.kernels._hardware import WARPGROUP_ROWS
from truchet.kernels._key_sums import (
    find_factors,
    find_units,
    from_float_order,
    from_integer_order,
    to_float_order,
    to_integer_order,
)
from truchet.kernels._latent.recompute import CHUNK, Result, read_columns
from truchet.kernels._latent.slots import Group, Slots, as_batch

ROWS = WARPGROUP_ROWS
"""The keys of one product."""
STRIP = 32
"""The columns that are added at once."""


class KeySums:
    """Scratch memory and workspaces, whose order of the columns `finish` undoes."""

    def __init__(self, sums: tr.Tensor, slots: Slots, *, is_fixed_point: bool) -> None:
        self.slots = slots
        self.is_fixed_point = is_fixed_point
        self.floats = as_batch(sums, is_packed=slots.is_packed)
        if is_fixed_point:
            self.integers = tr.workspace(tr.i64, *self.floats.shape, zeroed=True)
            batches, keys, heads, _ = self.floats.shape
            self.bounds = tr.workspace(tr.i32, batches, heads, keys, zeroed=True).permute(0, 2, 1)
            """The bits of a bound on the magnitude of each key's terms."""

    def _launch_tiles(self, is_needed: bool | tr.Scalar) -> tuple[tr.Int, tr.Int, tr.Int]:
        """Gives a CTA its batch, its head and its tile of the keys."""
        batches, keys, heads, _ = self.floats.shape
        tiles = tr.cdiv(keys, ROWS)
        row, tile = divmod(
            tr.grid(tr.where(is_needed, batches * heads * tiles, 0)), tr.max(tiles, 1)
        )
        return *divmod(row, heads), tile

    def clear(self) -> None:
        """A launch, which has work only before the first slab."""
        batch, head, tile = self._launch_tiles(self.slots.first == 0)
        tiles = self.floats[batch, :, head].tiled(ROWS, CHUNK)
        with tr.role("clear", warps=4):
            tr.launch_dependents()
            for n in tr.range(tiles.grid[1]):
                tr.copy(0, tiles[tile, n])

    def raise_bounds(self, group: Group, rows: tr.Tile, bounds: tr.Tile) -> None:
        tr.atomic("max", group.select_keys(self.bounds)[rows], bounds.bits() & MAGNITUDE)

    def _get_headroom(self) -> tr.Scalar:
        """A second factor, which keeps a key's sum below 2^63 even if every slot names that key.

        After the first factor a term is below 4, since each half of the heads has its own bound.
        """
        slots = tr.f32(tr.max(self.slots.queries, 1)) * tr.f32(tr.max(self.slots.count, 1))
        return 2.0**58 * invert_power(slots)

    def add(self, group: Group, rows: tr.Tile, column: tr.Int, product: Result) -> None:
        """Adds a product to the columns from `column` on."""
        sums = group.select_keys(self.integers if self.is_fixed_point else self.floats)
        if self.is_fixed_point:
            factors = find_factors(tr.load(group.select_keys(self.bounds)[rows]))[:, None]
        for first in range(0, product.shape[1], STRIP):
            terms = read_columns(product, first, STRIP)
            if self.is_fixed_point:
                terms = to_integer_order((terms * factors * self._get_headroom()).to(tr.i64))
            else:
                terms = to_float_order(terms)
            start = column + first
            tr.atomic("add", sums[rows, start : start + STRIP], terms)

    def finish(self, gradients: list[tr.Tensor]) -> None:
        """A launch that rounds the sums after the last slab, and folds in any slab's integers."""
        is_last = self.slots.is_last_slab
        batch, head, tile = self._launch_tiles(True if self.is_fixed_point else is_last)
        buffer = tr.shared(tr.tile(gradients[0].dtype, ROWS, CHUNK))

        def select(x: tr.Tensor, n: tr.Int) -> tr.Tensor:
            return x[batch, :, head].tiled(ROWS, CHUNK)[tile, n]

        def load_floats(n: tr.Int) -> tr.Tile:
            return from_float_order(tr.load(select(self.floats, n)))

        def fold_integers(n: tr.Int) -> tr.Tile:
            bounds = tr.convert(tr.load(self.bounds[batch, :, head].tiled(ROWS)[tile]))
            units = find_units(bounds)
            x = tr.load(select(self.integers, n)).to(tr.f32) * invert_power(self._get_headroom())
            x = tr.load(select(self.floats, n)) + x * units[:, None]
            tr.copy(x, select(self.floats, n))
            return tr.convert(from_integer_order(x))

        with tr.role("round", warps=4):
            tr.launch_dependents()
            first: tr.Int = 0
            for gradient in gradients:
                chunks = tr.cdiv(gradient.shape[-1], CHUNK)
                target = as_batch(gradient, is_packed=self.slots.is_packed)
                for n in tr.range(chunks):
                    x = fold_integers(first + n) if self.is_fixed_point else load_floats(first + n)
                    if is_last:
                        tr.copy(x.to(buffer.dtype), buffer)
                        tr.copy(buffer, select(target, n))
                first += chunks
