"""The indexer in float64, from its formulas. Arguments are NumPy arrays of any float type."""

import ml_dtypes
import numpy as np

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def widen(*arrays):
    return [np.asarray(x).astype(np.float64) for x in arrays]


def make_operands(batches, queries, keys, heads, dtype=BF16, seed=0, d=128):
    """Random q, k and w. About half of the weights are negative."""
    normal = np.random.default_rng(seed).standard_normal
    q, k = normal((batches, queries, heads, d)), normal((batches, keys, d))
    if dtype == E4M3:
        # Hopper's short sums are exact for these.
        q, k = np.round(4 * q) / 4, np.round(4 * k) / 4
    w = normal((batches, queries, heads)) / np.sqrt(d * heads)
    return q.astype(dtype), k.astype(dtype), w.astype(np.float32)


def relative_rms(actual, expected):
    actual, expected = widen(actual, expected)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-300)


def find_valid(shape, ratio=1, offset=0, starts=None, ends=None):
    """Whether each of [B, Sq, Sk] is within its query's range."""
    if ends is None:
        ends = (offset + np.arange(shape[1]) + 1) // ratio
    key, starts = np.arange(shape[2]), np.asarray(0 if starts is None else starts)
    return np.broadcast_to((key >= starts[..., None]) & (key < ends[..., None]), shape)


def scores(q, k, w, *, scale=1.0, q_scale=None, k_scale=None, **ranges):
    q, k, w = widen(q, k, w)
    q = q if q_scale is None else q * q_scale[..., None]
    k = k if k_scale is None else k * k_scale[..., None]
    z = q @ k.swapaxes(1, 2)[:, None]
    dense = scale * np.einsum("bth,bths->bts", w, np.maximum(z, 0))
    return np.where(find_valid(dense.shape, **ranges), dense, -np.inf)


def _gather(k, indices):
    """The keys [B, Sq, slots, D], zero in the empty slots, and which slots are not empty."""
    filled = (indices >= 0) & (indices < k.shape[1])
    chosen = np.zeros((*indices.shape, k.shape[2]))
    chosen[filled] = k[np.nonzero(filled)[0], indices[filled]]
    return chosen, filled


def selected_scores(q, k, w, indices, *, scale=1.0):
    q, k, w = widen(q, k, w)
    chosen, filled = _gather(k, indices)
    z = q @ chosen.swapaxes(2, 3)
    return np.where(filled, scale * np.einsum("bth,bthj->btj", w, np.maximum(z, 0)), -np.inf)


def gradients(q, k, w, indices, grad_scores, *, scale=1.0):
    """dq, dk and dw. Whatever `grad_scores` holds in an empty slot is ignored."""
    q, k, w, g = widen(q, k, w, grad_scores)
    chosen, filled = _gather(k, indices)
    g = scale * np.where(filled, g, 0)
    z = q @ chosen.swapaxes(2, 3)
    dz = g[:, :, None] * w[..., None] * (z > 0)
    dk = np.zeros_like(k)
    np.add.at(dk, (np.nonzero(filled)[0], indices[filled]), (dz.swapaxes(2, 3) @ q)[filled])
    return dz @ chosen, dk, np.einsum("btj,bthj->bth", g, np.maximum(z, 0))


def kl_loss(selected, target):
    """Each row's KL(target || softmax(selected)), and its gradient by `selected`.

    A slot whose score is -inf is empty. The target is normalized over the other slots.
    """
    selected, target = widen(selected, target)
    filled = selected != -np.inf
    a = np.where(filled, target, 0)
    total = a.sum(-1, keepdims=True)
    a = a / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifted = selected - selected.max(-1, keepdims=True, initial=-np.inf)
        log_p = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        losses = np.where(a > 0, a * (np.log(a) - log_p), 0).sum(-1)
    return losses, np.where(filled, np.exp(log_p) * a.sum(-1, keepdims=True) - a, 0)
