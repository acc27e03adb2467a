"""The sums of dK, to which every query adds.

They are f32, or for a result that does not depend on the order, 64-bit fixed point. Each key then
has a unit of its own, a power of two that a first launch derives from the largest term it can get.
"""

from typing import Any

import truchet as tr
from truchet.kernels._indexer.scores import HEAD_DIM

D = HEAD_DIM
BLOCK = 128
"""The slots of a step."""
_EXPONENT = 0x7F800000
_LIKE_A_PRODUCT = "((4,8,4),(2,2,16)):((128,1,16),(64,8,512))"


def load_rows(indices: tr.Tensor, n: Any, keys: tr.Tensor) -> Any:
    """The keys of block `n` of a query's slots, with -1 for an empty slot."""
    rows = tr.load(indices.tiled(BLOCK)[n])
    is_valid = (rows >= 0) & (rows < rows.dtype(keys.shape[1]))
    is_slot = tr.arange(BLOCK) < indices.shape[0] - n * BLOCK
    return tr.where(is_valid & is_slot, rows.to(tr.i32), -1)


def _invert(x: Any) -> Any:
    """1 / the greatest power of two that is at most `x`, which is a normal number below 2^127."""
    return (_EXPONENT - (1 << 23) - (x.bits() & _EXPONENT)).bits(tr.f32)


class Sums:
    """The four lanes that share a row of a product add to neighbouring places, 16 bytes each or one
    integer. So the columns are in an order of their own, which `convert` undoes.
    """

    def __init__(self, k: tr.Tensor, indices: tr.Tensor, is_fixed: bool) -> None:
        self.indices, self.is_fixed = indices, is_fixed
        self.values = tr.workspace(tr.i64 if is_fixed else tr.f32, *k.shape, zeroed=True)
        if is_fixed:
            self.bounds = tr.workspace(tr.i32, *k.shape[:2], zeroed=True)

    def find_bounds(self, q: tr.Tensor, w: tr.Tensor, grad: tr.Tensor) -> None:
        """The bits of magnitudes are ordered as integers are, with NaN above infinity."""
        work, heads = tr.persistent((q.shape[1], q.shape[0])), q.shape[2]
        with tr.role("bound", warps=1):
            for t, b in work:
                top = tr.abs(tr.load(q[b, t]).to(tr.f32)).max()
                size = top * tr.abs(tr.load(w[b, t, :heads]).to(tr.f32)).sum()
                for n in range(tr.cdiv(grad.shape[2], BLOCK)):
                    rows = load_rows(self.indices[b, t], n, self.values)
                    bound = tr.load(grad[b, t].tiled(BLOCK)[n]).to(tr.f32) * size
                    tr.atomic("max", self.bounds[b, rows], bound.bits() & 0x7FFFFFFF)

    def get_factor(self, bound: Any) -> Any:
        """Makes a key's terms less than 2, but for rounding."""
        return _invert(tr.clamp(bound, 1 << 23, 253 << 23).bits(tr.f32))

    def get_room(self) -> Any:
        """Keeps their sum below 2^63, even if every slot of every query names that key."""
        queries, slots = (tr.f32(tr.max(x, 1)) for x in self.indices.shape[1:])
        return 2.0**59 * _invert(queries * slots)

    def add(self, b: Any, slot: Any, half: Any, x: Any) -> None:
        """Adds the product for half of the slots in a stage."""
        rows = tr.load(slot.rows.tiled(64)[half])
        if self.is_fixed:
            x = x * tr.load(slot.factors.tiled(64)[half])[:, None] * self.get_room()
            x = x.to(tr.i64).reshape(64, -1, 4, 2).permute(0, 1, 3, 2)
        else:
            x = x.reshape(64, -1, 2, 4, 2).permute(0, 1, 3, 2, 4)
        tr.atomic("add", self.values[b, rows], x.reshape(64, D))

    def convert(self, dk: tr.Tensor, scale: Any) -> None:
        n, b = tr.grid(tr.cdiv(dk.shape[1], 64), dk.shape[0])
        buffer = tr.shared(tr.tile(dk.dtype, 64, D))
        with tr.role("convert", warps=4):
            x = tr.load(self.values[b].tiled(64, D)[n, 0]).to(tr.f32)
            if self.is_fixed:
                x = x.reshape(64, -1, 2, 4).permute(0, 1, 3, 2).reshape(64, D)
                bound = tr.load(self.bounds[b].tiled(64)[n])
                unit = tr.where(bound < _EXPONENT, _invert(self.get_factor(bound)), float("nan"))
                x = x * _invert(self.get_room()) * unit[:, None]
            else:
                x = x.reshape(64, -1, 4, 2, 2).permute(0, 1, 3, 2, 4).reshape(64, D)
            tr.copy((x.with_layout(_LIKE_A_PRODUCT) * scale).to(dk.dtype), buffer)
            tr.copy(buffer, dk[b].tiled(64, D)[n, 0])
