"""Decoding beside PyTorch's attention. It is bound by bandwidth, so the floor is what to watch."""

from functools import partial

import torch
from cases import Case, Problem
from torch.nn.functional import scaled_dot_product_attention
from truchet import ops

KERNELS = ("attention_decode", "append_to_cache")


def attend(q, k, v, lengths):
    """Causally and in float64, a sequence at a time."""
    out = torch.zeros_like(q, dtype=torch.float64)
    for b, length in enumerate(lengths):
        rows = q[b].double().unflatten(1, (k.shape[2], -1))
        s = torch.einsum("ihgd,jhd->hgij", rows, k[b, :length].double()) * q.shape[3] ** -0.5
        seen = torch.ones(s.shape[2:], dtype=torch.bool, device=q.device).tril(length - q.shape[1])
        p = s.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num()
        out[b] = torch.einsum("hgij,jhd->ihgd", p, v[b, :length].double()).flatten(1, 2)
    return out


def paginate(k, v, page):
    order = torch.randperm(k.shape[0] * k.shape[1] // page, device=k.device)
    pools = [x.view(-1, page, *x.shape[2:])[order] for x in (k, v)]
    return *pools, order.argsort().int().view(k.shape[0], -1)


def make(device, *, lengths, heads=(32, 8), d=128, queries=1, page=None, new=0, group=""):
    draw = partial(torch.randn, dtype=torch.bfloat16, device=device)
    q = draw(len(lengths), queries, heads[0], d)
    k, v = draw(2, len(lengths), -(-max(lengths) // 256) * 256, heads[1], d)
    *cache, table = paginate(k, v, page) if page else (k, v, None)
    held = torch.tensor(lengths, dtype=torch.int32, device=device)
    seen = torch.arange(k.shape[1], device=device) < held[:, None, None, None]
    peer = partial(
        scaled_dot_product_attention,
        # With a group's heads as its queries, the peer too reads each key once.
        q.view(len(lengths), heads[1], -1, d),
        *(x.transpose(1, 2) for x in (k, v)),
        attn_mask=None if seen.all() else seen,
    )
    if new:
        cache += draw(2, len(lengths), new, heads[1], d)
        k, v, held = k.clone(), v.clone(), held - new
        for b, length in enumerate(lengths):
            k[b, length - new : length], v[b, length - new : length] = cache[2][b], cache[3][b]
    options = {"cache_seqlens": held, "block_table": table, "causal": True}
    return Problem(
        ours=lambda: ops.flash_attn_with_kvcache(q, *cache, **options),
        reference=lambda: attend(q, k, v, lengths),
        tolerance=2**-6,
        peer=(lambda: peer().reshape(q.shape)) if queries == 1 and not new else None,
        peer_name="SDPA",
        flops=4 * sum(lengths) * queries * heads[0] * d,
        floor_bytes=4 * sum(lengths) * heads[1] * d + 4 * q.numel(),
        group=group,
    )


def get_cases(small):
    def case(name, lengths, **options):
        return Case(f"decode {name}", partial(make, lengths=lengths, **options))

    if small:
        yield case("2x256", [256] * 2, heads=(8, 1), d=64, group="decode")
        yield case("paged, appending", [300, 2], heads=(6, 2), d=64, queries=2, page=16, new=2)
        return
    for batch, length in (1, 8192), (1, 131072), (8, 32768), (64, 1024), (64, 8192), (256, 2048):
        yield case(f"{batch}x{length}", [length] * batch, group="decode")
    for d, heads in (64, (64, 8)), (256, (16, 8)), (128, (32, 32)), (128, (28, 4)), (128, (64, 1)):
        name = f"32x8192, {heads[0]}/{heads[1]} heads of {d}"
        yield case(name, [8192] * 32, heads=heads, d=d, group="decode")
    ragged = [32768, *(1 + 977 * b % 4096 for b in range(47))]
    for page in 16, 256:
        yield case(f"ragged, pages of {page}", ragged, page=page)
    yield case("appending 4", [n + 4 for n in ragged], queries=4, page=16, new=4)
    yield case("chunk of 300", [5000, 0, 300], queries=300, page=256)
