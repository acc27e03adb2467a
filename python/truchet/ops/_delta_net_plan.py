"""Chooses among prefill's schedules: one launch, two, or a split scan. Only shapes decide."""

from typing import NamedTuple

from truchet.ops._delta_net_arguments import Infos
from truchet.ops._delta_net_split import choose_columns, choose_cut

_MOST_FUSED_KEY_CHANNELS = 128
"""With more, shared memory cannot hold the chunks that are being prepared."""

# One launch prepares chunks only on the SMs that have a state, and two launches do so on all.
# These are the shares of the SMs from which the profile predicts that one launch is faster.
_FUSED_SHARE_BY_TOKEN = 1 / 3
_FUSED_SHARE_BY_CHANNEL = 1 / 2


class Plan(NamedTuple):
    """The arguments of `kernels.delta_net` that choose its schedule."""

    fused: bool
    columns: int
    segment_chunks: int | None


def plan_prefill(infos: Infos, sequences: int, *, is_per_channel: bool) -> Plan:
    states = sequences * infos["v"].shape[2]
    # Two launches prepare a chunk once for all the value heads that share its gates.
    preparations = sequences * infos["b" if "b" in infos else "beta"].shape[2]
    share = _FUSED_SHARE_BY_CHANNEL if is_per_channel else _FUSED_SHARE_BY_TOKEN
    fills = preparations >= share * infos["q"].device.sm_count
    if fills and infos["q"].shape[3] <= _MOST_FUSED_KEY_CHANNELS:
        return Plan(fused=True, columns=choose_columns(infos, states), segment_chunks=None)
    cut = choose_cut(infos)
    columns = choose_columns(infos, states * cut.segments)
    return Plan(fused=False, columns=columns, segment_chunks=cut.segment_chunks)
