"""Reads a `cp_context`, and passes states between the ranks that share a sequence.

The tokens of a packed batch are cut into runs of equal length, which the ranks share out. Only a
run's first sequence can come from an earlier run, and only its last can go on into a later one.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from truchet.ops._arguments import get_index
from truchet.ops._delta_net_arguments import refuse

_LAYOUTS = "contiguous", "zigzag"


class Run(NamedTuple):
    """One of this rank's."""

    place: int
    """Among the runs of all ranks, in the order of the tokens."""
    first: int
    """The number of its first sequence among this rank's."""
    last: int
    before: int
    """How many earlier runs its first sequence passes through."""
    after: int
    """How many later runs its last sequence passes through."""

    def reverse(self, places: int) -> "Run":
        """As the gradients see it."""
        return Run(places - 1 - self.place, self.last, self.first, self.after, self.before)


class Ranks:
    """From an object with the attributes of flash-linear-attention's `FLACPContext`."""

    def __init__(self, context: object) -> None:
        self._context = context
        group, offsets = self._get("group"), self._get("cu_seqlens")
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"'cp_context.group' is a {type(group).__name__}, but must be a ProcessGroup"
            )
        if not isinstance(offsets, Tensor) or offsets.ndim != 1 or len(offsets) < 2:
            raise TypeError("'cp_context.cu_seqlens' must be a tensor of at least two offsets")
        for name in "pre_num_ranks_dev", "post_num_ranks_dev":
            refuse(**{f"cp_context.{name}": getattr(context, name, None)})
        layout = getattr(context, "layout", _LAYOUTS[0])
        if layout not in _LAYOUTS:
            raise ValueError(f"'cp_context.layout' is {layout!r}, but must be one of {_LAYOUTS}")

        self.group, self.offsets = group, offsets
        self.runs = self._list_zigzag_runs() if layout == "zigzag" else [self._read_run()]
        self.places = group.size() * len(self.runs)
        for run in self.runs:
            if not (0 <= run.before <= run.place and 0 <= run.after < self.places - run.place):
                raise ValueError(
                    f"'cp_context' has {run.before} runs of tokens before number {run.place} and "
                    f"{run.after} after it, but there are {self.places} in all"
                )

    def relay(
        self, find_map: Callable[[int], Tensor], states: Tensor, *, is_reverse: bool
    ) -> Tensor:
        """Writes to `states`, of [N, HV, K, V], what flows into this rank's sequences from others.

        `find_map` gives the map of one of those, as [HV, K, K + V]: its transition, then its sum.
        """
        _, heads, d, width = states.shape
        runs = [run.reverse(self.places) if is_reverse else run for run in self.runs]
        own = states.new_zeros(len(runs), heads, d, d + width)
        for part, run in enumerate(runs):
            if run.after:
                own[part] = find_map(run.last)
        gathered = [torch.empty_like(own) for _ in range(self.group.size())]
        dist.all_gather(gathered, own, self.group)
        # A second run of each rank comes back in the opposite order.
        maps = [x[0] for x in gathered] + [x[1] for x in reversed(gathered) if len(x) > 1]
        if is_reverse:
            maps.reverse()
        for run in runs:
            if run.before:
                states[run.first] = _follow(maps[run.place - run.before : run.place])
        return states

    def _get(self, name: str) -> object:
        if not hasattr(self._context, name):
            raise TypeError(f"argument 'cp_context' has no attribute '{name}'")
        return getattr(self._context, name)

    def _get_count(self, name: str) -> int:
        return get_index(self._get(name), f"cp_context.{name}")

    def _read_run(self) -> Run:
        counts = self._get_count("pre_num_ranks"), self._get_count("post_num_ranks")
        return Run(self.group.rank(), 0, len(self.offsets) - 2, *counts)

    def _list_zigzag_runs(self) -> list[Run]:
        def get_pair(name: str) -> list[int]:
            pair = self._get(name)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"'cp_context.{name}' is {pair!r}, but must be two counts")
            return [get_index(count, f"cp_context.{name}") for count in pair]

        in_front, sequences = self._get_count("front_num_seqs"), len(self.offsets) - 1
        if not 0 < in_front < sequences:
            raise ValueError(
                f"'cp_context.front_num_seqs' is {in_front}, but must leave each run one of the "
                f"{sequences} sequences"
            )
        before, after = get_pair("pre_num_ranks_by_part"), get_pair("post_num_ranks_by_part")
        rank = self.group.rank()
        return [
            Run(rank, 0, in_front - 1, before[0], after[0]),
            Run(2 * self.group.size() - 1 - rank, in_front, sequences - 1, before[1], after[1]),
        ]


def _follow(maps: list[Tensor]) -> Tensor:
    """What they make of zeros. In f64, neither autocast nor TF32 rounds these few products."""
    d = maps[0].shape[1]
    state = maps[0][..., d:].double()
    for later in maps[1:]:
        state = torch.baddbmm(later[..., d:].double(), later[..., :d].double(), state)
    return state
