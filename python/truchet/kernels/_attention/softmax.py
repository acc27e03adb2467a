"""The online softmax, in base 2."""

import math
from dataclasses import dataclass, replace

import truchet as tr
from truchet.kernels._hardware import COLUMNS_PER_LANE

LOWEST_MAX = -3e38
"""It is finite, so that a row that has seen nothing does not take infinity from infinity."""
RESCALE_THRESHOLD = 8
"""A row may keep its old maximum while no element of P passes 2 to this power."""
E4M3_BOOST = 8
"""P in e4m3 reaches 2 to this power rather than 1, so that fewer small weights round to zero."""
E4M3_RESCALE_THRESHOLD = 2
"""e4m3 has less range, so this comes out of the boost."""


def find_boost(dtype: tr.DType) -> int:
    """The `boost` of `Softmax.update_max`, for a P of this type."""
    return E4M3_BOOST if dtype == tr.e4m3 else 0


def find_threshold_and_boost(dtype: tr.DType) -> tuple[int, int]:
    """The same with a `threshold`, for a schedule that puts off the rescaling of O."""
    if dtype == tr.e4m3:
        return E4M3_RESCALE_THRESHOLD, E4M3_BOOST - E4M3_RESCALE_THRESHOLD
    return RESCALE_THRESHOLD, 0


def add_sink(lse: tr.Tile, sink: tr.Tile | tr.Scalar) -> tuple[tr.Tile, tr.Tile]:
    """Lets one more logit join finished rows. Returns what O is multiplied by, and the new LSE."""
    logit = sink.to(tr.f32)
    # Equal infinities have no difference.
    lesser = tr.exp(-tr.where(lse == logit, 0, tr.abs(lse - logit)))
    weight = tr.where(lse >= logit, 1, lesser) * tr.rcp(1 + lesser)
    return weight, tr.max(lse, logit) + tr.log(1 + lesser)


@dataclass(kw_only=True)
class Softmax:
    """What is known of each row after some blocks of its scores."""

    scale_log2: tr.Float
    """From a score to an exponent."""
    row_max: tr.Tile
    """The highest exponent, [rows]."""
    row_sum: tr.Tile
    """The sum of P, [rows, lanes]. Each lane of a row keeps its own, so no step shuffles them."""

    @staticmethod
    def start(scale_log2: tr.Float, *, rows: int, lanes_per_row: int) -> "Softmax":
        row_max = tr.full((rows,), LOWEST_MAX)
        row_sum = tr.zeros((rows, lanes_per_row))
        return Softmax(scale_log2=scale_log2, row_max=row_max, row_sum=row_sum)

    def update_max(
        self, s: tr.Tile, *, threshold: float = 0, boost: float = 0
    ) -> tuple["Softmax", tr.Tile]:
        """Also returns what O must be rescaled by. Growth up to `threshold` is put off.

        The maximum is kept `boost` too low. P and its sum grow alike, so the results are the same.
        """
        highest = s.max(1) * self.scale_log2
        row_max = tr.max(self.row_max, highest - boost if boost else highest)
        if threshold:
            row_max = tr.where(row_max - self.row_max <= threshold, self.row_max, row_max)
        rescale = tr.exp2(self.row_max - row_max)
        return replace(self, row_max=row_max, row_sum=self.row_sum * rescale[:, None]), rescale

    def subtract_max(self, s: tr.Tile) -> tr.Tile:
        """The exponents of P."""
        return s * self.scale_log2 - self.row_max[:, None]

    def update_sum(self, p: tr.Tile) -> "Softmax":
        rows, lanes = self.row_sum.shape
        if lanes == 1:
            lane_sums = p.sum(1)[:, None]
        else:
            # The lanes take the columns of an MMA's result in turn, so each adds up its own.
            lane_sums = p.reshape(rows, -1, lanes, COLUMNS_PER_LANE).sum((1, 3))
        return replace(self, row_sum=self.row_sum + lane_sums)

    def step(
        self, s: tr.Tile, *, threshold: float = 0, boost: float = 0
    ) -> tuple["Softmax", tr.Tile, tr.Tile]:
        """Takes in a block of scores. Also returns its P, and what O must be rescaled by."""
        softmax, rescale = self.update_max(s, threshold=threshold, boost=boost)
        p = tr.exp2(softmax.subtract_max(s))
        return softmax.update_sum(p), p, rescale

    def finish(self) -> tuple[tr.Tile, tr.Tile]:
        """Each row's inverse sum and natural LSE: 0 and -inf if it has seen nothing."""
        row_sum = self.row_sum.sum(1)
        lse = (self.row_max + tr.log2(row_sum)) * math.log(2)
        return tr.where(row_sum == 0, 0, tr.rcp(row_sum)), lse
