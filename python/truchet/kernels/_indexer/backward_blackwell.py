"""The indexer's backward pass on Blackwell, in five roles.

Beside those that load and gather, one multiplies, one makes dZ, and one adds dK to its sums.
Tensor memory holds Z for two blocks, two halves of a block of dK, and U: up to 448 of its 512
columns. dK has 64 rows at a time because four lanes then share each row, so their atomics fill
sectors.
"""

import truchet as tr
from truchet.kernels._indexer.backward_parts import Pipeline, Problem, find_dz, find_wq, get_blocks
from truchet.kernels._indexer.backward_sums import BLOCK, ROWS
from truchet.kernels._indexer.sizes import HEAD_DIM

HALVES = BLOCK // ROWS
STORED_HEADS = 32
"""Those whose dQ is in registers at once."""


def differentiate(problem: Problem, stages: int) -> None:
    heads = problem.heads
    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 2 * 64 for the roles that
    # load, gather and multiply, and 2 * 192 for the others.
    pipeline = Pipeline(
        problem,
        query_readers=["mma", "dz", "scatter"],
        slot_readers=["dz", "scatter"],
        key_stages=stages,
        registers=64,
    )
    wq_ring = tr.ring(1, wq=tr.tile(tr.bf16, heads, HEAD_DIM))
    z_ring = tr.ring(2, z=tr.tile(tr.f32, BLOCK, heads).in_tensor_memory())
    dz_ring = tr.ring(2, dz=tr.tile(tr.bf16, BLOCK, heads))
    dk_ring = tr.ring(2, dk=tr.tile(tr.f32, ROWS, HEAD_DIM).in_tensor_memory())
    u_ring = tr.ring(1, transposed=tr.tile(tr.f32, HEAD_DIM, heads).in_tensor_memory())
    u_buffer = tr.shared(tr.tile(tr.bf16, heads, HEAD_DIM))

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
            tr.mma(keys.k.T, stage.dz, u_transposed, accumulate=accumulate)
            keys.release()
            for half in range(HALVES):
                with dk_ring.produce() as out:
                    tr.mma(stage.dz.tiled(ROWS, heads)[half, 0], wq, out.dk, accumulate=False)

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
                    tr.copy(tr.load(u.transposed).to(tr.bf16), u_buffer.T)
                for part in range(heads // STORED_HEADS):
                    rows = tr.load(u_buffer.tiled(STORED_HEADS, HEAD_DIM)[part, 0])
                    pipeline.store_dq_dw(b, t, query, part, rows.to(tr.f32))

    with tr.role("scatter", warps=4, registers=192):
        for _, b in pipeline.work:
            for _ in range(pipeline.count_blocks()):
                with pipeline.slots.consume() as slot:
                    for half in range(HALVES):
                        problem.dk_sums.add(b, slot, half, dk_ring.receive())
