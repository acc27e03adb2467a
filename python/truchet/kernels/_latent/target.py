"""The target of the indexer's loss: the attention that each key gets, summed over the heads."""

import truchet as tr
from truchet.kernels._attention.jobs import pair_offsets
from truchet.kernels._attention.scoring import NO_MASK
from truchet.kernels._floats import SMALLEST_NORMAL
from truchet.kernels._latent.recompute import (
    CHUNK,
    MOST_WIDTH,
    STRIP,
    Operands,
    Products,
    Recomputation,
    Term,
    to_exponent,
)
from truchet.kernels._latent.slots import BLOCK, Selection, Slots
from truchet.kernels._selection import NO_KEY
from truchet.kernels._sizes import round_up
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

STAGES = {"wgmma": 3, "tcgen05": 5}
"""Each has warps of its own, for which Hopper has fewer registers to spare."""
STEP = 512
"""The slots that are normalized at once."""

EXAMPLE = {
    "q": "bf16[1,3,128,64]",
    "qv": "bf16[1,3,128,512]",
    "k": "bf16[1,300,1,64]",
    "v": "bf16[1,300,1,512]",
    "lse": "f32[1,128,3]=9",
    "target": "f32[1,3,256]",
    "scale": "f32:0.04",
    "indices": "i32[1,3,256]",
}


@tr.kernel(
    static={name: [-2, -1] for name in ("q", "qv", "k", "v")},
    example=EXAMPLE,
    targets=TARGETS,
    dependent_launch=True,
)
def indexer_target(
    q: tr.Tensor | None,
    qv: tr.Tensor | None,
    k: tr.Tensor | None,
    v: tr.Tensor,
    lse: tr.Tensor,
    target: tr.Tensor,
    scale: float,
    indices: tr.Tensor | None = None,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    lengths: tr.Tensor | None = None,
    *,
    mask: Mask = NO_MASK,
    stages: int = 0,
) -> None:
    """target[B,Lq,slots] = the sum over heads of exp(scores - lse), divided by its row's sum

    The other arguments are those of `latent_attention`, with one head of keys. A slot is one of
    the `indices`, or without them a row of v. One that has no key gets zero. A CTA holds
    `stages` chunks of keys, or as many as suit the target.
    """
    operands = Operands(q, qv, k, v)
    offsets = pair_offsets(cu_q, cu_k)
    operands.check(lse, is_packed=offsets is not None)
    assert v.shape[-2] == 1, f"v has {v.shape[-2]} heads, but must have one"
    queries = operands.get_queries()
    slots = Slots(queries, v, Selection(indices, mask, offsets, lengths, query_lengths=None))
    tr.require_shape(target, (*queries.shape[:-2], slots.count))

    heads = round_up(slots.heads, STRIP)
    exponents = tr.workspace(tr.f32, slots.queries, 1, 1, heads)
    terms = [Term(x, (y,)) for x, y in ((v, qv), (k, q)) if x is not None and y is not None]
    width = sum(term.chunks for term in terms) * CHUNK
    assert width <= MOST_WIDTH, f"the scores sum {width} channels, but the most is {MOST_WIDTH}"
    summation = Summation(slots, terms, exponents, target, scale)
    tr.launches(
        lambda: prepare(slots, lse, exponents),
        lambda: summation.launch(stages or STAGES[tr.target().mma]),
        lambda: normalize(slots, target),
    )


def prepare(slots: Slots, lse: tr.Tensor, exponents: tr.Tensor) -> None:
    heads = exponents.shape[3]
    group = slots.locate(tr.grid(slots.groups))
    with tr.role("list", warps=4):
        tr.launch_dependents()
        slots.fill(group, slots.find_place(group))
        head_lse = tr.load(group.select_stats(lse, slots.heads).tiled(heads)[0])
        exponents[group.index, 0, 0] = to_exponent(head_lse, tr.arange(heads) < slots.heads)


class Summation(Recomputation):
    def __init__(
        self,
        slots: Slots,
        terms: list[Term],
        exponents: tr.Tensor,
        target: tr.Tensor,
        scale: tr.Float,
    ) -> None:
        heads = int(exponents.shape[3])
        super().__init__(slots, terms, exponents, heads=heads, scale=scale, score=None)
        self.target = target

    def finish(self, products: Products, stats: tr.Tensor, me: tr.Int) -> None:
        p = tr.zeros((self.rows, STRIP))
        for first in range(0, self.heads, STRIP):
            p += self.find_p(products, stats, first)[0]
        tiles = products.group.select_slots(self.target).tiled(self.rows)
        tr.copy(p.sum(1), tiles[products.tile])


def normalize(slots: Slots, target: tr.Tensor) -> None:
    """Also clears the empty slots, which so far hold anything."""
    group = slots.locate(tr.grid(slots.groups))
    steps = group.select_slots(target).tiled(STEP)

    def read(n: tr.Int) -> tr.Tile:
        rows = tr.load(slots.select_rows(group).tiled(STEP // BLOCK, BLOCK)[n, 0])
        return tr.where(rows.reshape(STEP) == NO_KEY, 0, tr.load(steps[n]))

    with tr.role("normalize", warps=4):
        tr.launch_dependents()
        sums = tr.zeros((STEP,))
        for n in range(steps.grid[0]):
            sums += read(n)
        total = sums.sum()
        factor = tr.where(total < SMALLEST_NORMAL, 0.0, tr.rcp(total, precise=True))
        for n in range(steps.grid[0]):
            steps[n] = read(n) * factor
