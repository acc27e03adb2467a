"""Finds a sequence's states in a server's pool."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import Tokens

NOWHERE = -1
"""The slot beyond the pool's edge, where loads give zeros and stores are dropped."""


@dataclass(frozen=True)
class Pool:
    """Which slots of `initial` the sequences own. By default, sequence n owns slot n."""

    indices: tr.Tensor | None = None
    """[N], or [N, drafts] with a slot for the state after each token."""
    accepted: tr.Tensor | None = None
    """[N]: how many of the last step's drafts were kept, which says where this step starts."""
    inplace: bool = False
    """Whether the new states go back into `initial`."""

    @property
    def has_drafts(self) -> bool:
        return self.indices is not None and len(self.indices.shape) == 2

    def check(self, sequences: tr.Int, initial: tr.Tensor | None, final: tr.Tensor | None) -> None:
        assert initial is not None or self.indices is None, "indices need the pool, initial"
        assert initial is not None or not self.inplace, "inplace needs initial"
        assert final is None or not self.inplace, "inplace takes the place of final"
        assert self.has_drafts or self.accepted is None, "accepted needs indices of [N, drafts]"
        tr.require_shape(self.indices, (sequences, None) if self.has_drafts else (sequences,))
        tr.require_shape(self.accepted, (sequences,))

    def find_start(self, states: tr.Tensor | None, sequence: Tokens) -> tr.Int:
        """The slot that a sequence starts from. If that is NOWHERE, the sequence is padding."""
        if self.indices is None or states is None:
            return sequence.number
        draft: tr.Int = 0
        if self.accepted is not None:
            count = tr.load(self.accepted[sequence.number]).item()
            draft = _keep_within(count - 1, self.indices.shape[1])
        slot = self.find_slot(states, sequence.number, draft)
        # A sequence without tokens may name a slot that another is writing.
        return tr.where(sequence.length > 0, slot, NOWHERE) if self.inplace else slot

    def find_end(self, start: tr.Int, sequence: Tokens) -> tr.Int:
        """The slot of a sequence's final state."""
        return start if self.inplace else sequence.number

    def find_slot(self, states: tr.Tensor, sequence: tr.Int, draft: tr.Int) -> tr.Int:
        """The slot of one of a sequence's drafts, or its only one."""
        assert self.indices is not None
        if not self.has_drafts:
            return _keep_within(tr.load(self.indices[sequence]).item(), states.shape[0])
        slot = _keep_within(tr.load(self.indices[sequence, draft]).item(), states.shape[0])
        # Beyond its edge the table reads as 0, which is another sequence's slot.
        return tr.where((draft >= 0) & (draft < self.indices.shape[1]), slot, NOWHERE)


def _keep_within(index: tr.Scalar, extent: tr.Int) -> tr.Int:
    """As an i32, or NOWHERE if it lies outside the extent."""
    is_inside = (index >= 0) & (index < index.dtype(extent))
    return tr.where(is_inside, index.to(tr.i32), NOWHERE)
