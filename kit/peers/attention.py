"""Attention by PyTorch's back ends and by flash-attn-4. Each prepares at its first call."""

import functools
from collections.abc import Callable

import torch
from cases import Call, Results
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from peers._installed import import_peer

FA4 = "flash-attn-4"
FA4_COMPILE_SECONDS = 45
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "PyTorch flash": SDPBackend.FLASH_ATTENTION}


def choose_backend(device: str) -> str:
    """The faster on a GPU. The other also runs on a CPU."""
    return "cuDNN" if device == "cuda" else "PyTorch flash"


def defer(prepare: Callable[[], Call]) -> Call:
    prepared = functools.cache(prepare)
    return lambda: prepared()()


def _attend_by_heads(backend: str, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(BACKENDS[backend]):
        return torch.nn.functional.scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            is_causal=causal,
            enable_gqa=q.shape[2] != k.shape[2],
        )


def attend_by_sdpa(backend: str, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    return _attend_by_heads(backend, q, k, v, causal).transpose(1, 2)


def prepare_sdpa_backward(
    backend: str, dout: Tensor, q: Tensor, k: Tensor, v: Tensor, causal: bool
) -> Call:
    q, k, v = (x.detach().requires_grad_() for x in (q, k, v))
    with torch.enable_grad():
        out = _attend_by_heads(backend, q, k, v, causal)

    def run() -> Results:
        # Autograd's engine would run the node on the forward pass's stream, and not on ours.
        with torch.no_grad():
            gradients = out.grad_fn(dout.transpose(1, 2))  # type: ignore[misc, operator]
        return tuple(x.transpose(1, 2) for x in gradients[:3])

    return run


def attend_by_fa4(q: Tensor, k: Tensor, v: Tensor, /, **options: object) -> Tensor:
    out: Tensor = import_peer("flash_attn.cute.interface")._flash_attn_fwd(q, k, v, **options)[0]
    return out


def prepare_fa4_backward(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, deterministic: bool, /, **options: object
) -> Call:
    fa4 = import_peer("flash_attn.cute.interface")
    out, lse, *_ = fa4._flash_attn_fwd(q, k, v, return_lse=True, **options)
    operands = q, k, v, out, dout, lse
    return lambda: tuple(fa4._flash_attn_bwd(*operands, deterministic=deterministic, **options))


def describe_packing(offsets: Tensor | None, longest: int) -> dict[str, object]:
    """As flash-attn-4's options."""
    if offsets is None:
        return {}
    return {
        "cu_seqlens_q": offsets,
        "cu_seqlens_k": offsets,
        "max_seqlen_q": longest,
        "max_seqlen_k": longest,
    }
