"""Cross-entropy and its gradient over a large vocabulary, reading each logit once.

A row of 128,256 logits is too long for one SM's registers, so a cluster of CTAs shares it.

Try: truchet check --strict examples/cross_entropy.py
"""

import math

import truchet as tr

LOGITS = "bf16[2,128256]"
PARTS = 8
"""The CTAs of a cluster, each of which takes a part of the row."""
LOWEST = -3e38
"""Stands for the maximum of a part that is all -inf, from which it could not be subtracted."""


@tr.kernel(
    static={"logits": [-1]},  # A row stays in registers, so each vocabulary is a compilation.
    example={"logits": LOGITS, "labels": "i32[2]", "loss": "f32[2]", "grad": LOGITS},
)
def cross_entropy(logits: tr.Tensor, labels: tr.Tensor, loss: tr.Tensor, grad: tr.Tensor) -> None:
    """loss = logsumexp(logits) - logits[label]; grad = softmax(logits) - onehot(label)

    A row whose label is negative is ignored: both are zero.
    """
    rows, classes = logits.shape
    tr.require_shape(labels, (rows,))
    tr.require_shape(loss, (rows,))
    tr.require_shape(grad, logits.shape)
    row, part = divmod(tr.grid(rows * PARTS, cluster=PARTS), PARTS)
    width = tr.cdiv(classes, PARTS * 16) * 16  # Each part starts on a sector.
    first = part * width
    summaries = tr.ring(1, top=tr.tile(tr.f32, 1), total=tr.tile(tr.f32, 1))

    with tr.role("part", warps=4 if width <= 16384 else 8):
        x = tr.load(logits[row, first : first + width]).to(tr.f32)
        label = tr.load(labels[row]).to(tr.i32)
        chosen = tr.load(logits[row, label]).to(tr.f32)
        if PARTS * width > classes:  # Beyond the row's end, loads give zero.
            x = tr.where(tr.arange(width) < classes - first, x, -math.inf)
        top = tr.max(x.max(), LOWEST)
        weights = tr.exp(x - top)
        total = weights.sum()
        with summaries.produce() as mine:
            mine.top[0], mine.total[0] = top, total
        with summaries.consume() as theirs:
            tops = [tr.load(theirs.top.in_peer(z, 0)[0]) for z in range(PARTS)]
            totals = [tr.load(theirs.total.in_peer(z, 0)[0]) for z in range(PARTS)]
        highest = tr.max(*tops)
        scaled = [tr.exp(t - highest) * s for t, s in zip(tops, totals, strict=True)]
        logsumexp = highest + tr.log(sum(scaled[1:], start=scaled[0]))

        softmax = weights * tr.where(label >= 0, tr.exp(top - logsumexp), 0)
        grad[row, first : first + width] = softmax.to(grad.dtype)
        if first <= label < first + width:
            grad[row, label] = (tr.exp(chosen - logsumexp) - 1).to(grad.dtype)
        if part == 0:
            loss[row] = tr.where(label >= 0, logsumexp - chosen, 0).to(loss.dtype)
