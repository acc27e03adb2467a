"""The loss that the indexer learns from."""

import math
from typing import Any

import truchet as tr

WARPS = 4
"""Each has a row."""
STEP = 512
"""The slots that a warp takes at once."""
SUMMING_WARPS = 16
LOWEST = -(2.0**127)
"""An empty row's maximum. Subtracting -inf would give NaN."""
_SLOTS = "f32[1,8,1024]"
EXAMPLE = {"scores": _SLOTS, "target": f"{_SLOTS}=1", "losses": "f32[1,8]", "grad": _SLOTS}


@tr.kernel(example=EXAMPLE | {"factor": "f32:1"})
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
    tr.require_shape(scores, (None,) * 3)
    tr.require_shape(target, scores.shape)
    tr.require_shape(grad, scores.shape)
    tr.require_shape(losses, scores.shape[:2])
    if total is None:
        judge_rows(scores, target, losses, grad, factor)
    else:
        tr.launches(
            lambda: judge_rows(scores, target, losses, grad, factor), lambda: add_up(losses, total)
        )


def judge_rows(scores: Any, target: Any, losses: Any, grad: Any, factor: Any) -> None:
    """One pass over a row finds what normalizes each side, and a second has it in cache."""
    batches, queries, slots = scores.shape
    tiles = tr.cdiv(queries, WARPS)
    batch, tile = divmod(tr.grid(batches * tiles), tr.max(tiles, 1))
    scores, target, grad = (x[batch].tiled(WARPS, STEP) for x in (scores, target, grad))

    def read(n: Any) -> tuple[Any, Any]:
        x = tr.load(scores[tile, n])
        x = tr.where(tr.coords(x)[1] < slots - n * STEP, x, -math.inf)
        return x, tr.where(x == -math.inf, 0.0, tr.load(target[tile, n]).to(tr.f32))

    with tr.role("rows", warps=WARPS):
        top, weight, mass = tr.full((WARPS,), LOWEST), tr.zeros((WARPS,)), tr.zeros((WARPS,))
        for n in range(scores.grid[1]):
            x, a = read(n)
            old, top = top, tr.max(top, x.max(1))
            weight = weight * tr.exp(old - top) + tr.exp(x - top[:, None]).sum(1)
            mass += a.sum(1)
        log_weight = tr.log(tr.max(weight, 1.0))[:, None]
        # A row with no target to speak of has no loss and no gradient.
        is_idle = (mass < 2.0**-126)[:, None]
        inverse = tr.where(is_idle, 0.0, tr.rcp(mass, precise=True)[:, None])
        loss = tr.zeros((WARPS,))
        for n in range(scores.grid[1]):
            x, a = read(n)
            log_p, a = x - top[:, None] - log_weight, a * inverse
            loss += tr.where(a == 0, 0.0, a * (tr.log(a, precise=True) - log_p)).sum(1)
            grad[tile, n][:] = tr.where(is_idle, 0.0, (tr.exp(log_p) - a) * factor)
        tr.copy(loss * factor, losses[batch].tiled(WARPS)[tile])


def add_up(losses: Any, total: Any) -> None:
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
