"""Attention in float64, and FlashAttention's rule for how far a 16-bit kernel may be from it."""

import itertools

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16


def random(*shape, dtype=BF16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def attend(q, k, v, *, dout=None, rounding=np.float64, **options):
    """One sequence of [L, H, D]. Gives `out` and `lse`, and with `dout` the gradients as well.

    With a 16-bit `rounding`, every intermediate is rounded as plain PyTorch code would round it.
    `keep(i, j)` and `change(s, head, i, j)` stand for a user's mask and change of scores.
    `sinks` is [H], and `dropout` is what the weights [H, Lq, Lk] are multiplied by. `dlse` is the
    gradient of the LSE.
    """

    def rounded(x):
        return x.astype(rounding).astype(np.float64)

    (lq, heads, d), (lk, key_heads, _) = q.shape, k.shape
    scale, cap = options.get("softmax_scale"), options.get("softcap")
    scale = d**-0.5 if scale is None else scale
    q, k, v = (x.astype(np.float64).transpose(1, 0, 2) for x in (q, k, v))
    k, v = (np.repeat(x, heads // key_heads, axis=0) for x in (k, v))
    i, j = np.ogrid[:lq, :lk]
    left, right = options.get("window_size", (-1, -1))
    right, r = 0 if options.get("causal") else right, j - i - (lk - lq)
    keep = ((r <= right) | (right < 0)) & ((r >= -left) | (left < 0))
    keep = keep & options.get("keep", lambda i, j: True)(i, j)

    s, slope = rounded(q @ rounded(k * scale).transpose(0, 2, 1)), 1
    if cap:
        s, slope = rounded(cap * np.tanh(s / cap)), 1 - np.tanh(s / cap) ** 2
    if change := options.get("change"):
        s = rounded(change(s, np.arange(heads)[:, None, None], i, j))
    s = np.where(keep, s, -np.inf)
    sinks = np.asarray(options.get("sinks", -np.inf), np.float64).reshape(-1, 1, 1)
    top = np.nan_to_num(np.maximum(s.max(-1, keepdims=True, initial=-np.inf), sinks), neginf=0)
    total = np.exp(s - top).sum(-1, keepdims=True) + np.exp(sinks - top)
    p = rounded(np.exp(s - top) / np.maximum(total, 1e-300))
    dropout = options.get("dropout", 1)
    kept = rounded(p * dropout)
    with np.errstate(divide="ignore"):
        results = {"out": kept @ v, "lse": (top + np.log(total))[..., 0]}
    if dout is not None:
        dout = dout.astype(np.float64).transpose(1, 0, 2)
        dp = rounded(rounded(dout @ v.transpose(0, 2, 1)) * dropout)
        delta = (p * dp).sum(-1, keepdims=True) - np.asarray(options.get("dlse", 0))[..., None]
        ds = rounded(p * (dp - delta) * slope)
        grouped = key_heads, heads // key_heads, lk
        results["dq"] = ds @ rounded(k * scale)
        results["dk"] = rounded(ds.transpose(0, 2, 1) @ q * scale).reshape(*grouped, d).sum(1)
        dv = rounded(kept.transpose(0, 2, 1) @ dout)
        results["dv"] = dv.reshape(*grouped, v.shape[-1]).sum(1)
    return {n: x if n == "lse" else rounded(x).transpose(1, 0, 2) for n, x in results.items()}


def attend_batch(q, k, v, cu_q=None, cu_k=None, *, dout=None, **options):
    """A padded batch, or with offsets a packed one."""
    if cu_q is None:
        spans = [(b, b) for b in range(len(q))]
    else:
        spans = zip(
            *(itertools.starmap(slice, itertools.pairwise(cu)) for cu in (cu_q, cu_k)), strict=True
        )
    parts = [
        attend(q[a], k[b], v[b], dout=None if dout is None else dout[a], **options)
        for a, b in spans
    ]
    if cu_q is None:
        return {name: np.stack([part[name] for part in parts]) for name in parts[0]}
    return {n: np.concatenate([part[n] for part in parts], axis=int(n == "lse")) for n in parts[0]}


def assert_within(name, result, exact, plain_error, softcap=False):
    """At most twice the error of plain 16-bit attention, or three times with a softcap."""
    cast = exact.astype(result.dtype)
    third = result.dtype.type(0.3)
    slack = 2 * np.abs((cast + third - third - cast).astype(np.float64)).max(initial=0)
    limit = (3 if softcap else 2) * plain_error + slack + 3e-4 * (softcap and name != "out")
    assert result.shape == exact.shape, name
    error = np.abs(result.astype(np.float64) - cast.astype(np.float64)).max(initial=0)
    assert error <= limit, f"{name} is off by {error}, where {limit} is allowed"


def assert_lse(result, exact, softcap=0):
    """The hardware's tanh is good to 5e-4 of the cap."""
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, exact, rtol=1e-5, atol=1e-4 + 5e-4 * softcap)


def assert_attends(results, q, k, v, cu_q=None, cu_k=None, **options):
    """`results` maps some of out, lse, dq, dk and dv to what a kernel gave."""
    exact = attend_batch(q, k, v, cu_q, cu_k, **options)
    plain = attend_batch(q, k, v, cu_q, cu_k, rounding=q.dtype, **options)
    for name, result in results.items():
        if name == "lse":
            assert_lse(result, exact[name], options.get("softcap", 0))
            continue
        error = np.abs(plain[name] - exact[name].astype(q.dtype)).max(initial=0)
        assert_within(name, result, exact[name], error, bool(options.get("softcap")))
