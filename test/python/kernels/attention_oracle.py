"""Draws a call of an attention op with many options at once, and judges it against float64.

A case is drawn as separate sequences, which the reference takes one by one. They are then laid out
as the op wants them, with NaN in every slot that no sequence uses.
"""

import math
import random
from dataclasses import dataclass, field

import numpy as np
import torch
from dropout_reference import find_factors
from truchet import library, ops

E4M3 = torch.float8_e4m3fn
HEAD_DIMS = [(64, 64), (128, 128), (96, 96), (192, 128), (256, 256), (72, 72), (32, 80), (160, 160)]
SEED = 5, 9


@dataclass
class Case:
    form: str
    """"padded" or "packed", which have gradients; or "cache"."""
    dtype: torch.dtype
    heads: tuple[int, int]
    dims: tuple[int, int]
    queries: list[int]
    keys: list[int]
    features: set[str]
    options: dict = field(default_factory=dict)
    """Those that are no tensors."""
    page: int = 0

    def has(self, feature):
        return feature in self.features


def draw_case(seed, can_train=True):
    rng = random.Random(seed)

    def choose(**odds):
        return {name for name, chance in odds.items() if rng.random() < chance}

    form = rng.choice(["padded", "packed", "cache", "cache"])
    features = choose(sinks=0.3, alibi=0.15, key_padding=0.15, used_q=0.25)
    options = {"causal": rng.random() < 0.6, "num_splits": rng.choice([0, 0, 1, 3])}
    for name, values in {
        "window_size": [(37, 0), (150, 20), (-1, 9)],
        "attention_chunk": [48, 200],
        "softcap": [15.0],
        "softmax_scale": [0.05],
    }.items():
        if rng.random() < 0.2:
            options[name] = rng.choice(values)

    dims = rng.choice(HEAD_DIMS)
    if form == "cache":
        features |= choose(packed_q=0.5, left_pads=0.25, rows=0.2, append=0.4, out=0.2)
        features |= choose(rotary=0.6, interleaved=0.5) if "append" in features else set()
    else:
        features |= choose(used_k=0.3, dropout=0.25, gradients=0.8 * can_train)
        options["deterministic"] = rng.random() < 0.3
    if not features & {"gradients", "dropout", "rotary"} and dims[0] % 16 == 0:
        features |= rng.choice([set(), set(), {"fp8_kv"}, {"fp8_kv", "fp8_q"}])

    count = rng.randint(1, 3)
    most = rng.choice([1, 4, 16, 70, 200] if form == "cache" else [3, 70, 200, 300])
    is_ragged = form == "packed" or features & {"packed_q", "used_q"}
    queries = [rng.randint(0, most) if is_ragged and b else most for b in range(count)]
    longest = rng.choice([5, 130, 420])
    is_ragged = form != "padded" or "used_k" in features
    keys = [rng.randint(0, longest) if is_ragged and b else longest for b in range(count)]
    return Case(
        form=form,
        dtype=torch.bfloat16 if "fp8_q" in features else rng.choice([torch.bfloat16, torch.half]),
        heads=rng.choice([(2, 2), (4, 1), (6, 2)]),
        dims=dims,
        queries=queries,
        keys=keys,
        features=features,
        options=options,
        page=rng.choice([0, 1, 5, 16, 256]) if form == "cache" else 0,
    )


def _find_visible(case, queries, keys):
    j = torch.arange(keys)
    own = torch.arange(queries)[:, None] + keys - queries
    left, right = case.options.get("window_size", (-1, -1))
    right = 0 if case.options["causal"] else right
    visible = ((j <= own + right) | (right < 0)) & ((j >= own - left) | (left < 0))
    if chunk := case.options.get("attention_chunk"):
        visible &= j // chunk == own // chunk
    return visible, (j - own).abs()


def _attend(case, b, q, k, v, extras, dtype):
    """One sequence, with every intermediate in `dtype`, as plain PyTorch code would have it."""
    (queries, heads, d), keys = q.shape, len(k)
    q, k, v = (x.to(dtype).repeat_interleave(heads // x.shape[1], 1) for x in (q, k, v))
    s = torch.einsum("ihd,jhd->hij", q, k * case.options.get("softmax_scale", d**-0.5))
    if cap := case.options.get("softcap"):
        s = cap * torch.tanh(s / cap)
    visible, distance = _find_visible(case, queries, keys)
    if case.has("alibi"):
        s = s - (extras["alibi_slopes"][:, None, None] * distance).to(dtype)
    if case.has("key_padding"):
        visible = visible & extras["aux_tensors"][0][b, :keys]
    sinks = extras.get("learnable_sink", torch.full((heads,), -math.inf))
    sinks = sinks.to(dtype)[:, None, None].expand(heads, queries, 1)
    s = torch.cat([s.masked_fill(~visible, -math.inf), sinks], -1)
    is_empty = (s == -math.inf).all(-1, keepdim=True)
    p = s.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)[..., :-1]
    if case.has("fp8_q") and dtype != torch.float64:
        p = p.to(E4M3).to(dtype)
    if case.has("dropout"):
        factors = find_factors(extras["dropout_p"], SEED, b, heads, queries, keys)
        p = p * torch.from_numpy(factors).to(dtype)
    return torch.einsum("hij,jhd->ihd", p, v), s.detach().logsumexp(-1).T


def _rotate(x, positions, extras, is_interleaved):
    cos, sin = (extras[f"rotary_{name}"][positions, None].float() for name in ("cos", "sin"))
    half = cos.shape[-1]
    pair = slice(0, half), slice(half, 2 * half)
    if is_interleaved:
        pair = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    first, second = (x[..., part].float() for part in pair)
    rotated = x.clone()
    rotated[..., pair[0]] = (first * cos - second * sin).to(x.dtype)
    rotated[..., pair[1]] = (first * sin + second * cos).to(x.dtype)
    return rotated


def _i32(values):
    return torch.tensor(values, dtype=torch.int32)


class Layout:
    """Where each sequence's rows lie in a padded or a packed tensor."""

    def __init__(self, lengths, *, is_packed, spare=0):
        starts = np.cumsum([0] + [n + spare for n in lengths]).tolist()
        self.offsets = _i32(starts) if is_packed else None
        self.shape = (starts[-1],) if is_packed else (len(lengths), max(lengths) + spare)
        self.places = [
            (slice(starts[b], starts[b] + n),) if is_packed else (b, slice(n))
            for b, n in enumerate(lengths)
        ]

    def join(self, parts):
        whole = torch.full((*self.shape, *parts[0].shape[1:]), math.nan)
        for place, part in zip(self.places, parts, strict=True):
            whole[place] = part.float()
        return whole.to(parts[0].dtype)

    def split(self, whole):
        return [whole[place] for place in self.places]


def _lay_out_cache(case, ks, vs, pads, room, arguments):
    """Puts the sequences, each after its pad, in rows of a cache or in shuffled pages."""
    count = len(ks)
    page = case.page or room
    pages_per_row = -(-room // page)
    rows = torch.randperm(count + 1)[:count] if case.has("rows") else torch.arange(count)
    row_count = count + case.has("rows")
    table = torch.arange(row_count)[:, None]
    if case.page:
        table = torch.randperm(row_count * pages_per_row).view(row_count, -1)
        arguments["page_table"] = table.int()
    if case.has("rows"):
        arguments["cache_batch_idx"] = rows.int()
    for name, parts in ("k_cache", ks), ("v_cache", vs):
        cache = torch.full((table.numel(), page, *parts[0].shape[1:]), math.nan)
        for row, pad, part in zip(rows, pads, parts, strict=True):
            slots = torch.arange(len(part)) + pad
            cache[table[row, slots // page], slots % page] = part.float()
        arguments[name] = cache.to(parts[0].dtype)


def _draw_extras(case):
    (heads, key_heads), count = case.heads, len(case.keys)
    extras = {}
    if case.has("sinks"):
        extras["learnable_sink"] = 2 * torch.randn(heads)
    if case.has("alibi"):
        extras["alibi_slopes"] = torch.rand(heads) / 64
    if case.has("key_padding"):
        extras["aux_tensors"] = [torch.rand(count, max(case.keys) + max(case.queries)) < 0.7]
    if case.has("dropout"):
        extras |= {"dropout_p": 0.25, "dropout_seed": torch.tensor(SEED)}
    for name in "q" * case.has("fp8_q") + "kv" * case.has("fp8_kv"):
        extras[f"{name}_descale"] = 0.5 + torch.rand(count, key_heads)
    if case.has("rotary"):
        angles = 6 * torch.rand(1024, case.dims[0] // 32 * 8)
        extras |= {
            "rotary_cos": angles.cos().to(case.dtype),
            "rotary_sin": angles.sin().to(case.dtype),
        }
    return extras


def _describe_mask(case):
    """The op's options, where a mask of the library takes the place of the window."""
    options = dict(case.options)
    if case.has("key_padding"):
        left, right = (None if x < 0 else x for x in options.pop("window_size", (-1, -1)))
        window = library.Window(left, 0 if options.pop("causal") else right)
        options["mask"] = window & library.KeyPadding()
    return options


def _call_with_cache(case, qs, ks, vs, queries, arguments, extras):
    """Returns the op's results, and the queries, keys and values that it should have used."""
    pads = [3 * b + 2 if case.has("left_pads") else 0 for b in range(len(ks))]
    held = [pad + len(k) for pad, k in zip(pads, ks, strict=True)]
    _lay_out_cache(case, ks, vs, pads, max(held) + max(case.queries) + 3, arguments)
    arguments |= {"cache_seqlens": _i32(held), "cu_seqlens_q": queries.offsets}
    if case.has("left_pads"):
        arguments["cache_leftpad"] = _i32(pads)
    if case.has("out"):
        arguments["out"] = torch.zeros(
            *queries.shape, case.heads[0], case.dims[1], dtype=case.dtype
        )
    if case.has("append"):
        counts = case.queries if case.has("packed_q") else [max(case.queries)] * len(ks)
        new = Layout(counts, is_packed=case.has("packed_q"))
        new_ks, new_vs = (
            [torch.randn(n, *old[0].shape[1:]).to(old[0].dtype) for n in counts] for old in (ks, vs)
        )
        arguments |= {"k": new.join(new_ks), "v": new.join(new_vs), "cu_seqlens_k_new": new.offsets}
        if case.has("rotary"):
            arguments["rotary_interleaved"] = turns = case.has("interleaved")
            is_local = case.options.keys() & {"window_size", "attention_chunk"}
            step = int(bool(case.options["causal"] or is_local or case.has("key_padding")))
            pairs = zip(held, new_ks, strict=True)
            new_ks = [_rotate(k, n + torch.arange(len(k)), extras, turns) for n, k in pairs]
            pairs = zip(held, qs, strict=True)
            qs = [_rotate(q, n + step * torch.arange(len(q)), extras, turns) for n, q in pairs]
        ks, vs = (list(map(torch.cat, zip(*x, strict=True))) for x in ((ks, new_ks), (vs, new_vs)))
    return ops.flash_attn_with_kvcache(**arguments), qs, ks, vs


def _assert_within(name, result, exact, plain, case):
    """FlashAttention's rule: at most twice the error of plain code, or thrice with a softcap."""
    result, exact, plain = (torch.cat(x).detach() for x in (result, exact, plain))
    if not exact.numel():
        return
    cast = exact.to(result.dtype)
    slack = 2 * (cast + 0.3 - 0.3 - cast).abs().max().item()
    has_cap = "softcap" in case.options
    slack += 3e-4 * (has_cap and name != "out")
    limit = (3 if has_cap else 2) * (plain.double() - cast.double()).abs().max().item() + slack
    error = (result.double() - cast.double()).abs().max().item()
    assert error <= limit, f"{name} is off by {error}, where {limit} is allowed, in {case}"


def check_case(case):
    torch.manual_seed(0)
    (heads, key_heads), (d, dv) = case.heads, case.dims
    q_type = E4M3 if case.has("fp8_q") else case.dtype
    k_type = E4M3 if case.has("fp8_kv") else case.dtype
    qs = [torch.randn(n, heads, d).to(q_type) for n in case.queries]
    ks = [torch.randn(n, key_heads, d).to(k_type) for n in case.keys]
    vs = [torch.randn(n, key_heads, dv).to(k_type) for n in case.keys]
    douts = [torch.randn(n, heads, dv).to(case.dtype) for n in case.queries]
    extras = _draw_extras(case)
    is_packed = case.form == "packed" or case.has("packed_q")
    queries = Layout(case.queries, is_packed=is_packed, spare=2 * case.has("used_q"))
    keys = Layout(case.keys, is_packed=is_packed, spare=3 * case.has("used_k"))

    arguments = _describe_mask(case) | extras | {"q": queries.join(qs), "return_lse": True}
    if case.has("used_q"):
        arguments["seqused_q"] = _i32(case.queries)
    if case.has("used_k"):
        arguments["seqused_k"] = _i32(case.keys)
    leaves = ["q", "k", "v", "learnable_sink"][: 3 + case.has("sinks")] * case.has("gradients")
    if case.form == "cache":
        (out, lse), qs, ks, vs = _call_with_cache(case, qs, ks, vs, queries, arguments, extras)
    else:
        arguments |= {"k": keys.join(ks), "v": keys.join(vs)}
        arguments |= {name: arguments[name].clone().requires_grad_() for name in leaves}
        offsets = {"cu_seqlens_q": queries.offsets, "cu_seqlens_k": keys.offsets}
        out, lse = ops.flash_attn_varlen_func(**arguments, **offsets)
    results = {"out": queries.split(out)}
    if leaves:
        gradients = torch.autograd.grad(out, [arguments[x] for x in leaves], queries.join(douts))
        assert all(x.isfinite().all() for x in gradients), f"a gradient is not finite in {case}"
        results["q"] = queries.split(gradients[0])
        results["k"] = keys.split(gradients[1])
        results["v"] = keys.split(gradients[2])
        results |= {name: [gradients[3]] for name in leaves[3:]}

    def refer(dtype):
        def descale(name, b, x):
            factors = extras.get(f"{name}_descale", torch.ones(b + 1, 1))[b]
            factors = factors.repeat_interleave(x.shape[1] // len(factors))
            return (x.double() * factors[:, None]).to(dtype).requires_grad_()

        inputs = {
            name: [descale(name, b, x) for b, x in enumerate(parts)]
            for name, parts in {"q": qs, "k": ks, "v": vs}.items()
        }
        own = dict(extras)
        if case.has("sinks"):
            own["learnable_sink"] = extras["learnable_sink"].double().requires_grad_()
            inputs["learnable_sink"] = [own["learnable_sink"]]
        sequences = enumerate(zip(*[inputs[name] for name in "qkv"], strict=True))
        outs, lses = zip(*[_attend(case, b, *x, own, dtype) for b, x in sequences], strict=True)
        torch.cat(outs).backward(torch.cat(douts).to(dtype))
        return {"out": outs, "lse": lses} | {n: [x.grad for x in inputs[n]] for n in leaves}

    exact, plain = refer(torch.float64), refer(case.dtype)
    for name, result in results.items():
        _assert_within(name, result, exact[name], plain[name], case)
    # Rotated queries are rounded, and Hopper sums fp8 products with fewer bits than f32 has.
    is_coarse = case.has("rotary") or case.has("fp8_q")
    slack = 1e-4 + 5e-4 * case.options.get("softcap", 0) + 4e-3 * is_coarse
    lses = torch.cat(queries.split(lse.detach().mT)).double()
    torch.testing.assert_close(lses, torch.cat(exact["lse"]), rtol=1e-5, atol=slack, msg=str(case))
