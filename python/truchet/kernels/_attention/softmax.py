"""The online softmax, in base 2."""

import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.library import Mask, Sequence

LOG2E = math.log2(math.e)


@dataclass
class Scoring:
    """How the products of queries and keys become exponents."""

    scale: Any
    mask: Mask
    score: Any

    @property
    def factor(self) -> Any:
        """From what `adjust` gives to an exponent of 2. It must be positive."""
        return LOG2E * (self.scale if self.score is None else 1)

    def adjust(self, s: Any, sequence: Sequence, row: Any, column: Any, masked: bool) -> Any:
        """Changes and masks the products of the queries from `row` and the keys from `column`."""
        i, j = row + tr.coords(s)[0], column + tr.coords(s)[1]
        s = s[:] if self.score is None else self.score(s * self.scale, sequence, i, j)
        assert getattr(s, "dtype", None) == tr.f32 and s.shape, "'score' must return an f32 tile"
        if not masked:
            return s
        return tr.where((j < sequence.keys) & self.mask.keep(sequence, i, j), s, -math.inf)


@dataclass
class Softmax:
    """Each row's highest exponent so far, and its sum in one part for each lane that shares it."""

    factor: Any
    top: Any
    parts: Any

    @staticmethod
    def start(factor: Any, rows: int, lanes: int) -> "Softmax":
        # A finite start keeps a row that has seen nothing from taking infinity from infinity.
        return Softmax(factor, tr.full((rows,), -3e38), tr.zeros((rows, lanes)))

    def grow(self, s: Any, slack: float = 0) -> tuple["Softmax", Any]:
        """Also returns what earlier sums must be scaled by. Growth up to `slack` is put off."""
        top = tr.max(self.top, s.max(1) * self.factor)
        if slack:
            top = tr.where(top - self.top <= slack, self.top, top)
        rescale = tr.exp2(self.top - top)
        return Softmax(self.factor, top, self.parts * rescale[:, None]), rescale

    def get_exponents(self, s: Any) -> Any:
        return s * self.factor - self.top[:, None]

    def add(self, p: Any) -> "Softmax":
        rows, lanes = self.parts.shape
        sums = p.sum(1)[:, None] if lanes == 1 else p.reshape(rows, -1, lanes, 2).sum((1, 3))
        return Softmax(self.factor, self.top, self.parts + sums)

    def finish(self) -> tuple[Any, Any]:
        """Each row's inverse sum and natural LSE: 0 and -inf if it has seen nothing."""
        total = self.parts.sum(1)
        lse = (self.top + tr.log2(total)) * math.log(2)
        return tr.where(total == 0, 0, tr.rcp(total)), lse
