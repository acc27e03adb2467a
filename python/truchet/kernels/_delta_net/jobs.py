"""Shares out the states of a batch among persistent CTAs."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Tokens
from truchet.kernels._delta_net.problem import Problem
from truchet.library import find_head

RANKED = 32
"""So many neighbouring sequences of a packed batch start in the order of their lengths."""
MOST_RANKED_LENGTH = 2**31 // RANKED - 1
"""Longer ones count as equal, so that a length and a place fit in one i32."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run of a state's columns, through all the chunks of its sequence."""

    sequence: Tokens
    head: tr.Int
    """That of v, o and the state."""
    key_head: tr.Int
    gate_head: tr.Int
    part: tr.Int
    chunks: tr.Int


def list_jobs(problem: Problem, columns: int) -> tr.Work[Job]:
    """Neighbouring jobs share their keys, so they find them in L2. The role "load" draws them."""
    parts = problem.count_parts(columns)
    heads = problem.value_heads
    offsets = problem.batch.cu_seqlens

    def locate(number: tr.Int) -> Job:
        state, part = divmod(number, parts)
        place, head = divmod(state, heads)
        sequence = problem.batch.get(place if offsets is None else find_by_length(offsets, place))
        return Job(
            sequence=sequence,
            head=head,
            key_head=find_head(head, heads, problem.key_heads),
            gate_head=find_head(head, heads, problem.gate_heads),
            part=part,
            chunks=tr.cdiv(sequence.length, CHUNK),
        )

    count = problem.batch.sequences * heads * parts
    if offsets is None:
        return tr.persistent(count).map(locate)
    tickets = tr.persistent(count, order="ticket", fetched_by="load")
    return tickets.select(lambda number: (True, locate(number)))


def find_by_length(offsets: tr.Tensor, place: tr.Int) -> tr.Int:
    """The sequence that starts in this place. A long one that started last would end alone."""
    first = place // RANKED * RANKED
    numbers = first + tr.arange(RANKED)
    starts, ends = (tr.load(offsets[at : at + RANKED]) for at in (first, first + 1))
    lengths = tr.clamp(ends - starts, 0, MOST_RANKED_LENGTH).to(tr.i32)

    # Each key is unique, and of equal lengths the first is greater.
    keys = lengths * RANKED + RANKED - 1 - tr.arange(RANKED)
    keys = tr.where(numbers < offsets.shape[0] - 1, keys, -1)
    for _ in range(place - first):
        keys = tr.where(keys == keys.max(), -1, keys)
    return first + RANKED - 1 - keys.max() % RANKED
