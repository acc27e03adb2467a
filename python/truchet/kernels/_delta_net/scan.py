"""Prefill's second launch, which carries the state through a sequence's prepared chunks."""

from functools import partial

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Tokens
from truchet.kernels._delta_net.prepared import ERASE, QUERY, SQUARES, Prepared, count_operands
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.states import StateStrip
from truchet.kernels._delta_net.step import advance, load_written, view_prepared
from truchet.kernels._delta_net.storage import choose_storage, divide_registers, is_wide
from truchet.library import find_head


def count_stages(problem: Problem) -> int:
    """As many as fit in 227 KiB of shared memory beside the values and the output, but at most 3.

    A stage takes 25 KiB, and for each 64 key channels 32 with a decay by channel, or else 16.
    """
    most = 2 if problem.gates.is_per_channel else 3
    return most - 1 if is_wide(problem.dk) else most


def scan(problem: Problem, prepared: Prepared, *, columns: int, stages: int) -> None:
    """A CTA has so many `columns` of the state of one sequence and value head."""
    dtype = problem.q.dtype
    dk = problem.dk
    values = [x for x in (problem.v, problem.gates.w) if x is not None]
    cta = problem.divide_states(columns)
    storage = choose_storage(dtype, columns, dk)
    warpgroups = columns // storage.rows
    chunks = tr.ring(
        stages,
        operands=tr.tile(dtype, count_operands(problem), CHUNK, dk),
        squares=tr.tile(dtype, SQUARES, CHUNK, CHUNK),
        factors=tr.tile(tr.f32, prepared.factors.shape[1:]),
    )
    # A chunk is soon done with its values, so they need a stage less.
    value_tile = tr.tile(problem.v.dtype, len(values), CHUNK, columns)
    value_ring = tr.ring(max(stages - 1, 1), values=value_tile)
    outputs = tr.shared(tr.tile(problem.o.dtype, warpgroups, CHUNK, storage.rows))

    def load(stage: tr.Stage, sequence: Tokens, n: tr.Int) -> None:
        """Fills a stage with chunk `n`."""
        first_row = (sequence.first_slot + n) * problem.gate_heads
        row = first_row + find_head(cta.head, problem.value_heads, problem.gate_heads)
        if prepared.operands is not None:
            tr.copy(prepared.operands[row], stage.operands)
        else:
            key_head = find_head(cta.head, problem.value_heads, problem.key_heads)
            q = sequence.select_chunk(problem.q, key_head, n, dk)
            tr.copy(q, stage.operands[QUERY])
            k = sequence.select_chunk(problem.k, key_head, n, dk)
            tr.copy(k if prepared.keys is None else prepared.keys[row], stage.operands[ERASE])
        tr.copy(prepared.squares[row], stage.squares)
        tr.copy(prepared.factors[row], stage.factors)

    def send_values(sequence: Tokens, n: tr.Int) -> None:
        with value_ring.produce() as stage:
            for index, x in enumerate(values):
                source = sequence.select_chunk(x, cta.head, n, columns, cta.part)
                tr.copy(source, stage.values[index])

    def receive_written(part: tr.Int) -> tr.Tile:
        with value_ring.consume() as stage:
            return load_written(stage.values, storage.rows, part)

    registers = divide_registers(dk, storage.warps * warpgroups)
    with tr.role("load", warps=1, registers=registers.load):
        sequence = problem.batch.get(cta.sequence)
        for n in range(tr.cdiv(sequence.length, CHUNK)):
            with chunks.produce() as stage:
                load(stage, sequence, n)
            send_values(sequence, n)
        tr.launch_dependents()

    with tr.role("state", warps=storage.warps, copies=warpgroups, registers=registers.state) as me:
        sequence = problem.batch.get(cta.sequence)
        state = storage.get_state()
        part = cta.part * warpgroups + me
        strip = StateStrip(problem, sequence, cta.head, storage.rows, part)
        strip.load_initial(state)
        for n in range(tr.cdiv(sequence.length, CHUNK)):
            strip.store_entry(state, n)
            with chunks.consume() as stage:
                get_written = partial(receive_written, me)
                o = advance(problem, storage, state, view_prepared(stage), get_written)
                tr.copy(strip.hide_padding(o), outputs[me])
                target = sequence.select_chunk(problem.o, cta.head, n, storage.rows, part)
                tr.copy(outputs[me], target)
        strip.store_final(state)
