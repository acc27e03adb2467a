"""MLA in float64, as ordinary attention on the joined channels, and the caches that it reads."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from attention_reference import BF16, assert_lse, assert_within, attend, random

E4M3 = ml_dtypes.float8_e4m3fn
SCALED_CHANNELS = 128


def i32(values):
    return np.array(values, np.int32)


@dataclass
class Batch:
    """Padded queries, and keys with NaN beyond their `lengths`. q and k, or qv, may be None."""

    q: np.ndarray | None
    qv: np.ndarray | None
    k: np.ndarray | None
    v: np.ndarray
    lengths: list[int]

    @staticmethod
    def make(lengths, queries, heads, *, kv_heads=1, d=64, dv=512, absorbed=True, dtype=BF16):
        rows, slots = (len(lengths), queries, heads), (len(lengths), max(lengths) + 3, kv_heads)
        # As in a model, k and v are views of one cache.
        cache = random(*slots, dv + d, dtype=dtype, seed=1)
        for b, length in enumerate(lengths):
            cache[b, length:] = np.nan
        q = random(*rows, d, dtype=dtype) if d else None
        qv = random(*rows, dv, dtype=dtype, seed=2) if absorbed else None
        return Batch(q, qv, cache[..., dv:] if d else None, cache[..., :dv], lengths)

    def quantize(self):
        """DeepSeek's cache as bytes, and the batch that it stands for."""
        v = self.v.astype(np.float32).reshape(*self.v.shape[:-1], -1, SCALED_CHANNELS)
        scales = np.abs(v).max(-1, keepdims=True) / np.float32(448)
        values = (v / scales).astype(E4M3)
        parts = values.reshape(self.v.shape), scales[..., 0], self.k
        tokens = np.concatenate([np.ascontiguousarray(x).view(np.uint8) for x in parts], -1)
        restored = (values.astype(np.float32) * scales).astype(self.v.dtype)
        return tokens, replace(self, v=restored.reshape(self.v.shape))

    def attend(self, b, queries, rounding, indices=None, sinks=None, **options):
        """The first `queries` of sequence b."""
        pairs = [(x, y) for x, y in ((self.qv, self.v), (self.q, self.k)) if x is not None]
        keys = self.lengths[b]
        q = np.concatenate([x[b, :queries] for x, _ in pairs], -1)
        k = np.concatenate([y[b, :keys].astype(rounding) for _, y in pairs], -1)
        v = self.v[b, :keys].astype(rounding)
        if indices is None:
            result = attend(q, k, v, rounding=rounding, **options)
        else:
            parts = [
                attend_selected(q, k, v, i, indices[b, i], rounding=rounding, **options)
                for i in range(queries)
            ]
            result = {
                "out": np.concatenate([part["out"] for part in parts]),
                "lse": np.concatenate([part["lse"] for part in parts], 1),
            }
        if sinks is None:
            return result
        lse = np.logaddexp(result["lse"], sinks.astype(np.float64)[:, None])
        with np.errstate(invalid="ignore"):
            out = result["out"] * np.nan_to_num(np.exp(result["lse"] - lse)).T[..., None]
        return {"out": out.astype(rounding).astype(np.float64), "lse": lse}

    def assert_attends(self, outs, lses, **options):
        """Judges each sequence's [queries, H, Dv] and [H, queries] by FlashAttention's rule."""
        live = [b for b, out in enumerate(outs) if len(out)]
        out = np.concatenate([outs[b] for b in live])
        exact, plain = (
            [self.attend(b, len(outs[b]), rounding, **options) for b in live]
            for rounding in (np.float64, out.dtype)
        )
        softcap = options.get("softcap", 0)
        for b, result in zip(live, exact, strict=True):
            assert_lse(lses[b], result["lse"], softcap)
        exact, plain = (np.concatenate([x["out"] for x in parts]) for parts in (exact, plain))
        error = np.abs(plain - exact.astype(out.dtype)).max()
        assert_within("out", out, exact, error, bool(softcap))


def attend_selected(q, k, v, i, indices, *, causal=False, keep=None, change=None, **options):
    """Query i alone, against a copy of each key that it has selected."""
    j = indices[(indices >= 0) & (indices < len(k))]
    if causal:
        j = j[j <= i + len(k) - len(q)]
    if keep:
        options["keep"] = lambda *_: keep(i, j[None, :])
    if change:
        options["change"] = lambda s, head, *_: change(s, head, i, j[None, :])
    return attend(q[i : i + 1], k[j], v[j], **options)


def split_tokens(tokens, d=64, dv=512):
    """The k, v and v_descale of a cache of bytes."""
    values, scales, k = np.split(tokens, [dv, tokens.shape[-1] - 2 * d], -1)
    return k.view(BF16), values.view(E4M3), scales.view(np.float32)


def paginate(x, lengths, page):
    """Shuffles the pages. The table's unused entries are wild, and unused slots hold NaN."""
    rng, width = np.random.default_rng(page), -(-x.shape[1] // page)
    table = rng.permutation(len(x) * width + 1)[1:].reshape(-1, width).astype(np.int32)
    pool = np.empty((table.size + 1, page, *x.shape[2:]), x.dtype)
    pool.view(np.uint8)[...] = 0xFF
    for b, length in enumerate(lengths):
        places = np.arange(length)
        pool[table[b, places // page], places % page] = x[b, :length]
        unused = table[b, -(-length // page) :]
        unused[:] = rng.choice([-1, -(2**31), 2**31 - 1, 0, 1], len(unused))
    return pool, table


def select(lengths, queries, topk):
    """Indices with repeats, wild values, empty slots at the end, and a row that has no key."""
    rng = np.random.default_rng(topk)
    indices = np.stack([rng.integers(-2, length + 3, (queries, topk)) for length in lengths])
    indices[rng.random(indices.shape) < 0.002] = 2**31 - 1
    indices[-1, -1] = rng.integers(0, max(lengths[-1], 1), topk)
    indices[0, 0] = -1
    indices[-1, 0, topk // 3 :] = -(2**31)
    return indices.astype(np.int32)
