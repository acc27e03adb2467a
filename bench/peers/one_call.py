"""Calls Truchet or its peer once, for `truchet profile --`: SIDE FAMILY SIZE..."""

import sys
from collections.abc import Callable

import torch
from truchet import ops

HEAD_DIM = 128


def allocate(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device="cuda")


def gemm(ours: bool, m: int, n: int, k: int) -> None:
    """quack takes its default tile, since its autotuner needs a GPU's times."""
    a, b = allocate(m, k), allocate(n, k).T
    if ours:
        ops.matmul(a, b)
        return
    from quack import gemm_interface

    gemm_interface.gemm(a, b, tuned=False)


def attention(ours: bool, batch: int, tokens: int, heads: int, key_heads: int) -> None:
    q, k, v = (allocate(batch, tokens, count, HEAD_DIM) for count in (heads, key_heads, key_heads))
    if ours:
        ops.flash_attn_func(q, k, v)
        return
    from flash_attn.cute import flash_attn_func

    flash_attn_func(q, k, v)


def forward(ours: bool, key_dim: int, value_dim: int, causal: int) -> None:
    """Of one sequence of 4224 tokens, with 24 heads, which make whole waves on an H100."""
    q, k, v = (allocate(1, 4224, 24, width) for width in (key_dim, key_dim, value_dim))
    if ours:
        ops.flash_attn_func(q, k, v, causal=bool(causal), return_lse=True)
        return
    from flash_attn.cute import flash_attn_func

    flash_attn_func(q, k, v, causal=bool(causal), return_lse=True)


def backward(ours: bool, key_dim: int, value_dim: int, causal: int) -> None:
    """Of 2 sequences of 4096 tokens, with 16 heads."""
    q, k = (allocate(2, 4096, 16, key_dim) for _ in range(2))
    v, out, dout = (allocate(2, 4096, 16, value_dim) for _ in range(3))
    lse = allocate(2, 16, 4096, dtype=torch.float32)
    if ours:
        ops.flash_attn_backward(dout, q, k, v, out, lse, causal=bool(causal))
        return
    from flash_attn.cute.interface import _flash_attn_bwd

    _flash_attn_bwd(q, k, v, out, dout, lse, causal=bool(causal))


def serving(ours: bool, queries: int, keys: int, decoding: int, page: int) -> None:
    """Some sequences decode, and then one prefills its last `queries` of `keys`. 32/8 heads."""
    lengths = [keys // 4 + 977 * b % keys for b in range(decoding)] + [keys]
    pages = -(-max(lengths) // page)
    q = allocate(decoding + queries, 32, HEAD_DIM)
    k, v = (allocate(len(lengths) * pages, page, 8, HEAD_DIM) for _ in "kv")
    offsets = torch.tensor([*range(decoding + 1), len(q)])
    table = torch.randperm(len(k), generator=torch.Generator().manual_seed(0)).view(-1, pages)
    offsets, used, table = (x.int().cuda() for x in (offsets, torch.tensor(lengths), table))
    attend = ops.flash_attn_varlen_func
    if not ours:
        from flash_attn.cute import flash_attn_varlen_func as attend
    attend(
        *(q, k, v),
        cu_seqlens_q=offsets,
        max_seqlen_q=queries,
        max_seqlen_k=max(lengths),
        seqused_k=used,
        page_table=table,
        causal=True,
    )


def mla(ours: bool, batch: int, queries: int, heads: int, keys: int, topk: int) -> None:
    """Causal, or with `topk` sparse. The peer has this only on Blackwell."""
    q, qv = (allocate(batch, queries, heads, width) for width in (64, 512))
    k, v = (allocate(batch, keys, 1, width) for width in (64, 512))
    indices = None
    if topk:
        draws = torch.rand(batch, queries, keys, generator=torch.Generator().manual_seed(0))
        indices = draws.topk(topk).indices.int().cuda()
    attend = ops.flash_attn_func
    if not ours:
        from flash_attn.cute import flash_attn_func as attend
    attend(q, k, v, qv=qv, gather_kv_indices=indices, causal=not topk, num_splits=int(topk > 0))


def gated_delta_rule(ours: bool, tokens: int, key_heads: int, heads: int) -> None:
    q, k, v = (allocate(1, tokens, count, HEAD_DIM) for count in (key_heads, key_heads, heads))
    g, beta = allocate(1, tokens, heads, dtype=torch.float32), allocate(1, tokens, heads)
    if ours:
        ops.chunk_gated_delta_rule(q, k, v, g=g, beta=beta, output_final_state=True)
        return
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    chunk_gated_delta_rule(q, k, v, g=g, beta=beta, output_final_state=True)


def gdn_training(ours: bool, tokens: int, key_heads: int, heads: int) -> None:
    """Gated DeltaNet's forward and backward passes."""
    q, k, v = (allocate(1, tokens, count, HEAD_DIM) for count in (key_heads, key_heads, heads))
    g, beta = allocate(1, tokens, heads, dtype=torch.float32), allocate(1, tokens, heads)
    leaves = [x.requires_grad_() for x in (q, k, v, g, beta)]
    run: Callable[..., tuple[torch.Tensor, ...]] = ops.chunk_gated_delta_rule
    if not ours:
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule

        run = chunk_gated_delta_rule
    torch.autograd.grad(run(*leaves)[0], leaves, allocate(*v.shape))


def gdn2(ours: bool, tokens: int, heads: int) -> None:
    q, k, v, b, w = (allocate(1, tokens, heads, HEAD_DIM) for _ in range(5))
    g = allocate(1, tokens, heads, HEAD_DIM, dtype=torch.float32)
    if ours:
        ops.chunk_gdn2(q, k, v, g, b, w, output_final_state=True)
        return
    from fla.ops.gdn2 import chunk_gdn2

    chunk_gdn2(q, k, v, g, b, w, output_final_state=True)


def kda_pool(ours: bool, sequences: int, tokens: int, state_bits: int) -> None:
    """A step of decoding with 32 heads, where each token has a slot in a V-first pool."""
    heads, slots = 32, sequences * tokens
    q, k, v = (allocate(sequences, tokens, heads, HEAD_DIM) for _ in range(3))
    g = allocate(sequences, tokens, heads, HEAD_DIM, dtype=torch.float32)
    dtype = torch.float32 if state_bits == 32 else torch.bfloat16
    indices = torch.arange(slots, dtype=torch.int32).view(sequences, tokens)
    step: Callable[..., object] = ops.fused_recurrent_kda
    if not ours:
        from fla.ops.kda.fused_recurrent import fused_recurrent_kda_fwd

        step = fused_recurrent_kda_fwd
    step(
        *(q, k, v, g, allocate(sequences, tokens, heads)),
        initial_state=allocate(slots, heads, HEAD_DIM, HEAD_DIM, dtype=dtype),
        ssm_state_indices=(indices if tokens > 1 else indices[:, 0]).cuda(),
        inplace_final_state=True,
        state_v_first=True,
        use_qk_l2norm_in_kernel=True,
    )


FAMILIES: dict[str, Callable[..., None]] = {
    call.__name__: call
    for call in (
        gemm,
        attention,
        forward,
        backward,
        serving,
        mla,
        gated_delta_rule,
        gdn_training,
        gdn2,
        kda_pool,
    )
}

if __name__ == "__main__":
    side, family, *sizes = sys.argv[1:]
    FAMILIES[family](side == "truchet", *map(int, sizes))
