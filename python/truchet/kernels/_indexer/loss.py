"""The loss that the indexer learns from.

With a the target divided by its sum, and p the softmax of the scores, a row has

    loss = sum(a * (log(a) - log(p)))        grad = p - a
"""

import math

import truchet as tr
from truchet.kernels._floats import SMALLEST_NORMAL

ROWS = 4
"""Those of a CTA, which has a warp for each."""
STEP = 512
"""The slots that a warp takes at once: four loads of 16 bytes in each lane."""
SUMMING_WARPS = 16
EMPTY_MAX = -(2.0**127)
"""An empty row's maximum. Subtracting -inf would give NaN."""

EXAMPLE = {
    "scores": "f32[1,8,1024]",
    "target": "f32[1,8,1024]=1",
    "losses": "f32[1,8]",
    "grad": "f32[1,8,1024]",
    "factor": "f32:1",
}


@tr.kernel(example=EXAMPLE, dependent_launch=True)
def indexer_kl_loss(
    scores: tr.Tensor,
    target: tr.Tensor,
    losses: tr.Tensor,
    grad: tr.Tensor,
    factor: float,
    total: tr.Tensor | None = None,
) -> None:
    """losses[B,Sq] = factor * KL(target[B,Sq,K] || softmax(scores)), and grad[B,Sq,K] by scores

    A slot whose score is -inf is empty, and the target is normalized over the others. `total`,
    which has no modes, gets the sum of the losses. Every sum has a fixed order.
    """
    tr.require_shape(scores, (None, None, None))
    tr.require_shape(target, scores.shape)
    tr.require_shape(grad, scores.shape)
    tr.require_shape(losses, scores.shape[:2])
    if total is None:
        find_row_losses(scores, target, losses, grad, factor)
    else:
        tr.launches(
            lambda: find_row_losses(scores, target, losses, grad, factor),
            lambda: add_up(losses, total),
        )


def find_row_losses(
    scores: tr.Tensor, target: tr.Tensor, losses: tr.Tensor, grad: tr.Tensor, factor: tr.Float
) -> None:
    """One pass over a row finds what normalizes each side, and a second has it in cache."""
    batches, queries, slots = scores.shape
    tiles = tr.cdiv(queries, ROWS)
    batch, m = divmod(tr.grid(batches * tiles), tr.max(tiles, 1))
    score_tiles = scores[batch].tiled(ROWS, STEP)
    target_tiles = target[batch].tiled(ROWS, STEP)
    grad_tiles = grad[batch].tiled(ROWS, STEP)
    steps = score_tiles.grid[1]

    def read(n: tr.Int) -> tuple[tr.Tile, tr.Tile]:
        """The scores and the target of a step, with -inf and 0 in empty slots."""
        x = tr.load(score_tiles[m, n])
        x = tr.where(tr.coords(x)[1] < slots - n * STEP, x, -math.inf)
        return x, tr.where(x == -math.inf, 0.0, tr.load(target_tiles[m, n]).to(tr.f32))

    with tr.role("rows", warps=ROWS):
        tr.launch_dependents()
        row_max = tr.full((ROWS,), EMPTY_MAX)
        row_sum = tr.zeros((ROWS,))
        target_sum = tr.zeros((ROWS,))
        for n in range(steps):
            x, a = read(n)
            old_max = row_max
            row_max = tr.max(row_max, x.max(1))
            row_sum = row_sum * tr.exp(old_max - row_max) + tr.exp(x - row_max[:, None]).sum(1)
            target_sum += a.sum(1)

        # The maximum's own term is 1, so only an empty row's sum is less.
        log_sum = tr.log(tr.max(row_sum, 1.0))[:, None]
        # A row with no target to speak of has no loss and no gradient.
        is_idle = (target_sum < SMALLEST_NORMAL)[:, None]
        target_scale = tr.where(is_idle, 0.0, tr.rcp(target_sum, precise=True)[:, None])
        loss = tr.zeros((ROWS,))
        for n in range(steps):
            x, a = read(n)
            log_p = x - row_max[:, None] - log_sum
            a *= target_scale
            loss += tr.where(a == 0, 0.0, a * (tr.log(a, precise=True) - log_p)).sum(1)
            grad_tiles[m, n] = tr.where(is_idle, 0.0, (tr.exp(log_p) - a) * factor)
        tr.copy(loss * factor, losses[batch].tiled(ROWS)[m])


def add_up(losses: tr.Tensor, total: tr.Tensor) -> None:
    """One CTA does it all, so that the order is fixed."""
    partial = tr.shared(tr.tile(tr.f32, SUMMING_WARPS))

    with tr.role("sum", warps=SUMMING_WARPS):
        with tr.each_warp() as warp:
            sums = tr.zeros((STEP,))
            for batch in range(losses.shape[0]):
                steps = losses[batch].tiled(STEP)
                for n in range(warp, steps.grid[0], SUMMING_WARPS):
                    sums += tr.load(steps[n])
            partial[warp] = sums.sum()
        tr.copy(sum([tr.load(partial[i]) for i in range(SUMMING_WARPS)]), total)
