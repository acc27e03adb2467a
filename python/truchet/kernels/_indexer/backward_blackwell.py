"""The indexer's backward pass on Blackwell, in five roles.

Beside those that load and gather, one multiplies, one makes dZ, and one adds dK to its sums.
Tensor memory holds Z for two blocks, two halves of a block of dK, and U: up to 448 of its 512
columns. dK has 64 rows at a time because four lanes then share each row, so their atomics fill
sectors.
"""

import truchet as tr
from truchet.kernels._indexer.backward_parts import Pipeline, Problem, find_dz, find_wq, get_blocks
from truchet.kernels._indexer.backward_slots import BLOCK
from truchet.kernels._indexer.backward_sums import ROWS

HALVES = BLOCK // ROWS
STORED_ELEMENTS = 32 * 128
"""So much of dQ is in registers at once."""


def differentiate(problem: Problem, stages: int) -> None:
    heads, depth = problem.tile
    width = problem.tile.strip
    strips = range(problem.tile.strips)
    stored_heads = min(heads, STORED_ELEMENTS // depth)
    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 2 * 64 for the roles that
    # load, gather and multiply, and 2 * 192 for the others.
    pipeline = Pipeline(
        problem,
        query_readers=["mma", "dz", "scatter"],
        slot_readers=["dz", "scatter"],
        key_stages=stages,
        registers=64,
    )
    wq_ring = tr.ring(1, wq=tr.tile(tr.bf16, heads, depth))
    z_ring = tr.ring(2, z=tr.tile(tr.f32, BLOCK, heads).in_tensor_memory())
    dz_ring = tr.ring(2, dz=tr.tile(tr.bf16, BLOCK, heads))
    dk_ring = tr.ring(2, dk=tr.tile(tr.f32, ROWS, width).in_tensor_memory())
    # The strips of U lie side by side.
    u_ring = tr.ring(1, transposed=tr.tile(tr.f32, width, len(strips) * heads).in_tensor_memory())
    u_buffer = tr.shared(tr.tile(tr.bf16, heads, depth))

    def start_z(query: tr.Stage) -> tr.Stage:
        """Returns the next block of keys, which stays held until U has read it."""
        keys = pipeline.keys.consume()
        with z_ring.produce() as stage:
            tr.mma(keys.k, query.q.T, stage.z, accumulate=False)
        return keys

    def start_u_dk(
        keys: tr.Stage, wq: tr.Tensor, u_transposed: tr.Tensor, accumulate: bool | tr.Scalar
    ) -> None:
        with dz_ring.consume() as stage:
            for strip in strips:
                k = keys.k.tiled(BLOCK, width)[0, strip]
                u = u_transposed.tiled(width, heads)[0, strip]
                tr.mma(k.T, stage.dz, u, accumulate=accumulate)
            keys.release()
            for half in range(HALVES):
                dz = stage.dz.tiled(ROWS, heads)[half, 0]
                for strip in strips:
                    with dk_ring.produce() as out:
                        tr.mma(dz, wq.tiled(heads, width)[0, strip], out.dk, accumulate=False)

    with tr.role("mma", warps=1, registers=64):
        for _ in pipeline.work:
            with pipeline.queries.consume() as query:
                blocks = get_blocks(query)
                # Z runs one block ahead, so that the tensor cores work while dZ is made.
                keys = start_z(query)
                with wq_ring.consume() as held, u_ring.produce() as u:
                    for n in range(blocks - 1):
                        next_keys = start_z(query)
                        start_u_dk(keys, held.wq, u.transposed, accumulate=n > 0)
                        keys = next_keys
                    start_u_dk(keys, held.wq, u.transposed, accumulate=blocks > 1)

    with tr.role("dz", warps=4, registers=192):
        for t, b in pipeline.work:
            with pipeline.queries.consume() as query:
                with wq_ring.produce() as stage:
                    tr.copy(find_wq(query.q, query.w), stage.wq)
                for _ in range(get_blocks(query)):
                    with pipeline.slots.consume() as slot, z_ring.consume() as stage:
                        dz = find_dz(tr.load(stage.z), slot.grad)
                    dz_ring.send(dz)
                with u_ring.consume() as u:
                    for strip in strips:
                        u_strip = tr.load(u.transposed.tiled(width, heads)[0, strip])
                        tr.copy(u_strip.to(tr.bf16), u_buffer.tiled(heads, width)[0, strip].T)
                for part in range(heads // stored_heads):
                    rows = tr.load(u_buffer.tiled(stored_heads, depth)[part, 0])
                    pipeline.store_dq_dw(b, t, query, part, rows.to(tr.f32))

    with tr.role("scatter", warps=4, registers=192):
        for _, b in pipeline.work:
            for _ in range(pipeline.count_blocks()):
                with pipeline.slots.consume() as slot:
                    for half in range(HALVES):
                        for strip in strips:
                            problem.dk_sums.add(b, slot, half, strip, dk_ring.receive())
