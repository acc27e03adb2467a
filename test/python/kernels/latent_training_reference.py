"""Latent attention over selected keys, its gradients and the indexer's target, in NumPy."""

from dataclasses import dataclass, replace

import numpy as np
from indexer_reference import BF16

OPERANDS = ("q", "qv", "k", "v")


@dataclass
class Call:
    """A padded batch. `indices` None is every key."""

    q: np.ndarray | None
    qv: np.ndarray | None
    k: np.ndarray | None
    v: np.ndarray
    dout: np.ndarray
    dlse: np.ndarray
    sinks: np.ndarray | None
    indices: np.ndarray | None
    lengths: np.ndarray
    query_lengths: np.ndarray
    scale: float
    causal: bool
    softcap: float = 0.0
    keep: np.ndarray | None = None
    """[B, H, Lq, Lk]"""


def draw(
    queries=(3,),
    keys=(150,),
    heads=128,
    key_heads=1,
    dims=(64, 512),
    slots=200,
    dtype=BF16,
    causal=False,
    has_sinks=False,
    has_qv=True,
):
    """Indices have duplicates, and a few on either side of the keys."""
    rng = np.random.default_rng(sum(keys))

    def normal(*shape):
        return rng.standard_normal(shape).astype(dtype)

    (d, dv), like_q = dims, (len(keys), max(queries), heads)
    like_k = len(keys), max(keys), key_heads
    return Call(
        q=normal(*like_q, d) if d else None,
        qv=normal(*like_q, dv) if has_qv else None,
        k=normal(*like_k, d) if d else None,
        v=normal(*like_k, dv),
        dout=normal(*like_q, dv),
        dlse=rng.standard_normal(like_q, "f4").transpose(0, 2, 1).copy(),
        sinks=rng.standard_normal(heads, "f4") + 3 if has_sinks else None,
        indices=None
        if slots is None
        else rng.integers(-3, max(keys) + 3, (*like_q[:2], slots), "i4"),
        lengths=np.array(keys, "i4"),
        query_lengths=np.array(queries, "i4"),
        scale=1.5 * (d + dv * has_qv) ** -0.5,
        causal=causal,
    )


def evaluate(x: Call, dtype="f8") -> dict[str, np.ndarray]:
    """Every intermediate value is rounded to `dtype`, as in an eager program of that type."""

    def rounded(y):
        return np.asarray(y).astype(dtype).astype("f8")

    x = replace(
        x,
        **{n: getattr(x, n).astype("f8") for n in (*OPERANDS, "dout") if getattr(x, n) is not None},
    )
    batch, length, heads, _ = x.dout.shape
    group = heads // x.v.shape[2]
    names = [n for n in (*OPERANDS, "sinks") if getattr(x, n) is not None]
    results = {f"d{n}": np.zeros(getattr(x, n).shape) for n in names}
    slots = x.v.shape[1] if x.indices is None else x.indices.shape[2]
    results["out"] = np.zeros(x.dout.shape)
    results["lse"] = np.full((batch, heads, length), -np.inf)
    results["target"] = np.zeros((batch, length, slots))
    pairs = [(a, b) for a, b in (("q", "k"), ("qv", "v")) if a in names]

    for b, t, head in np.ndindex(batch, length, x.v.shape[2]):
        if t >= x.query_lengths[b]:
            continue
        own = slice(head * group, (head + 1) * group)
        j = np.arange(slots) if x.indices is None else x.indices[b, t]
        end = x.lengths[b] - x.causal * (x.query_lengths[b] - 1 - t)
        is_seen = (j >= 0) & (j < end)
        j = j[is_seen]
        v = x.v[b, j, head]
        s = rounded(sum(getattr(x, a)[b, t, own] @ getattr(x, c)[b, j, head].T for a, c in pairs))
        s = rounded(s * x.scale)
        slope = 1.0
        if x.softcap:
            s = rounded(x.softcap * np.tanh(s / x.softcap))
            slope = 1 - (s / x.softcap) ** 2
        if x.keep is not None:
            s = np.where(x.keep[b, own, t][:, j], s, -np.inf)
        sinks = np.full(group, -np.inf) if x.sinks is None else x.sinks[own].astype("f8")
        lse = np.logaddexp.reduce(np.c_[s, sinks], 1)
        results["lse"][b, own, t] = lse
        if np.isinf(lse).all():
            continue
        p = rounded(np.exp(s - lse[:, None]))
        results["out"][b, t, own] = rounded(p @ v)
        results["target"][b, t, is_seen] = p.sum(0) / (p.sum() or 1)

        dp = rounded(x.dout[b, t, own] @ v.T)
        delta = (p * dp).sum(1) - x.dlse[b, own, t]
        ds = rounded(rounded(p * (dp - delta[:, None])) * slope * x.scale)
        scatter = np.eye(x.v.shape[1])[:, j]
        results["dv"][b, :, head] += scatter @ p.T @ x.dout[b, t, own]
        for a, c in pairs:
            results[f"d{a}"][b, t, own] = ds @ getattr(x, c)[b, j, head]
            results[f"d{c}"][b, :, head] += scatter @ ds.T @ getattr(x, a)[b, t, own]
        if x.sinks is not None:
            results["dsinks"][own] -= np.exp(sinks - lse) * delta
    return {name: y if name in ("lse", "dsinks") else rounded(y) for name, y in results.items()}


def assert_accurate(results: dict[str, np.ndarray], x: Call) -> None:
    """FlashAttention's rule: at most twice the error of an eager program in the inputs' type."""
    exact, eager = evaluate(x), evaluate(x, x.v.dtype)
    for name, result in results.items():
        error = np.abs(result.astype("f8") - exact[name]).max(initial=0)
        allowed = 2 * np.abs(eager[name] - exact[name]).max(initial=0) + 1e-5
        assert error <= allowed, f"{name} is off by {error}, and may be by {allowed}"
