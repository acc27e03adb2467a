"""The indexer's backward pass, over the keys that each query has selected, or over all."""

import truchet as tr
from truchet.kernels._indexer import backward_blackwell, backward_hopper
from truchet.kernels._indexer.backward_parts import Problem
from truchet.kernels._indexer.backward_slots import InRange, Selected, Slots
from truchet.kernels._indexer.backward_sums import DkSums
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._indexer.sizes import MOST_TRAINED_ELEMENTS, check_heads, pad_heads
from truchet.kernels._targets import TARGETS

SCHEDULES = {"wgmma": backward_hopper.differentiate, "tcgen05": backward_blackwell.differentiate}
KEY_STAGES = {64: 3, 128: 3, 256: 2}
"""By the padded head dim."""
STATIC = {"q": [2, 3], "dq": [2, 3], "k": [2], "dk": [2], "w": [2], "dw": [2]}
EXAMPLE = {
    **dict.fromkeys(("q", "dq"), "bf16[1,6,64,128]"),
    **dict.fromkeys(("k", "dk"), "bf16[1,300,128]"),
    **dict.fromkeys(("w", "dw"), "f32[1,6,64]"),
    "indices": "i32[1,6,256]",
    "grad": "f32[1,6,256]",
    "scale": "f32:1",
}


@tr.kernel(static=STATIC, example=EXAMPLE, targets=TARGETS, dependent_launch=True)
def indexer_backward(
    q: tr.Tensor,
    k: tr.Tensor,
    w: tr.Tensor,
    indices: tr.Tensor | None,
    grad: tr.Tensor,
    dq: tr.Tensor,
    dk: tr.Tensor,
    dw: tr.Tensor,
    scale: float,
    starts: tr.Tensor | None = None,
    ends: tr.Tensor | None = None,
    ratio: int = 1,
    offset: int = 0,
    *,
    deterministic: bool = False,
    stages: int | None = None,
) -> None:
    """dq, dk, dw = the gradients of the scores of k[indices], given theirs in `grad`

    `truchet.ops.indexer_backward` gives the shapes. A launch adds dK up in a workspace and the next
    converts it. With `deterministic`, one before them chooses the units of its fixed point. A CTA
    holds `stages` blocks of keys.

    Without `indices`, `grad` is that of all the scores of `indexer`, with the same ranges.
    """
    check_heads(q)
    batches, queries, heads, head_dim = q.shape
    tile = pad_heads(int(heads), int(head_dim))
    most_heads = MOST_TRAINED_ELEMENTS // tile.depth
    assert heads <= most_heads, f"with a head dim of {head_dim}, {most_heads} heads are the most"
    assert q.dtype == k.dtype == tr.bf16, "q and k must be bf16"
    tr.require_shape(k, (batches, None, head_dim))
    tr.require_shape(w, (batches, queries, heads))
    tr.require_shape(dq, q.shape)
    tr.require_shape(dk, k.shape)
    tr.require_shape(dw, w.shape)

    keys = k.shape[1]
    slots: Slots
    if indices is None:
        tr.require_shape(grad, (batches, queries, keys))
        slots = InRange(KeyRanges(batches, queries, keys, starts, ends, ratio, offset))
    else:
        assert indices.dtype in (tr.i32, tr.i64), "indices must be i32 or i64"
        assert starts is None and ends is None, "indices take the place of ranges"
        tr.require_shape(indices, (batches, queries, None))
        tr.require_shape(grad, indices.shape)
        slots = Selected(indices, keys)

    dk_sums = DkSums(k, grad, tile, is_fixed_point=deterministic)
    problem = Problem(q, k, w, slots, grad, dq, dw, dk_sums, scale, tile)
    key_stages = KEY_STAGES[tile.depth] if stages is None else stages
    differentiate = SCHEDULES[tr.target().mma]
    launches = [lambda: differentiate(problem, key_stages), lambda: dk_sums.convert(dk, scale)]
    if deterministic:
        launches.insert(0, lambda: dk_sums.find_bounds(q, w, slots))
    tr.launches(*launches)
