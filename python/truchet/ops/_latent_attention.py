"""The host side of MLA, and of heads that are wider than 256."""

from truchet import kernels
from truchet._arrays import Array
from truchet._language.functions import cdiv
from truchet.kernels._latent.problem import ROWS, STRIP, WIDEST_SCORE, WIDEST_VALUE
from truchet.kernels._sizes import ceil_power_of_two
from truchet.ops._arguments import check_tensor
from truchet.ops._attention_arguments import WIDE_TYPES
from truchet.ops._attention_call import Call

_SUBJECT = "with 'qv', 'gather_kv_indices' or a head dim over 256"
_SMALL_TEAM = 32
"""With so many tiles for a sequence and a head of v, whole teams of CTAs still fill a GPU."""
_FEW_TILES = 64
"""These leave half a GPU idle, unless their keys are split."""


def check(call: Call) -> None:
    q, k, v, weighing = call.q, call.k, call.v, call.weighing
    if v.dim > WIDEST_VALUE:
        raise ValueError(
            f"the head dim of '{v.name}' is {v.dim}, but may be {WIDEST_VALUE} at most"
        )
    most = WIDEST_SCORE - (0 if call.qv is None else v.dim)
    if q.dim > most:
        beside = "" if call.qv is None else f" beside the {v.dim} of 'qv'"
        raise ValueError(f"the head dim of 'q' is {q.dim}, but{beside} may be {most} at most")
    for x in q, k:
        if x.info.dtype not in WIDE_TYPES:
            raise TypeError(f"argument '{x.name}' in {x.info.dtype} is not supported {_SUBJECT}")
    refused = {"dropout_p": weighing.seed, "q_descale": weighing.q_descale}
    for name, value in (refused | {"k_descale": weighing.k_descale}).items():
        if value is not None:
            raise ValueError(f"argument '{name}' is not supported {_SUBJECT}")
    _check_scales(call)


def _check_scales(call: Call) -> None:
    """Those of a quantized latent, which has one for each strip of each token."""
    v, scales = call.v, call.weighing.v_descale
    if v.info.dtype in WIDE_TYPES:
        if scales is not None:
            raise ValueError(f"argument 'v_descale' needs '{v.name}' in e4m3 {_SUBJECT}")
        return
    if v.dim % STRIP:
        raise ValueError(
            f"the head dim of '{v.name}' is {v.dim}, but in e4m3 it must be a multiple of {STRIP} "
            f"{_SUBJECT}"
        )
    if scales is None:
        raise ValueError(f"argument '{v.name}' in e4m3 needs 'v_descale' {_SUBJECT}")
    check_tensor(scales, "v_descale", ("f32",), (*v.info.shape[:-1], v.dim // STRIP), call.q.info)


def _count_queries(call: Call) -> int:
    """Of the longest sequence, as far as the host can tell."""
    length = call.q.info.shape[-3]
    if call.sequences.cu_q is None:
        return length
    return max(min(call.longest_queries or length - call.sequences.count + 1, length), 1)


def _choose_schedule(call: Call) -> dict[str, int]:
    group = call.q.count // call.v.count
    pack = min(ceil_power_of_two(group), ROWS) if call.indices is None else ROWS
    queries = _count_queries(call)
    head_tiles = cdiv(group, pack)
    schedule = {"pack": pack}
    is_whole_latent = call.qv is not None and call.v.dim == WIDEST_VALUE
    if head_tiles % 2 == 0 and is_whole_latent and call.v.info.dtype in WIDE_TYPES:
        schedule["ctas"] = 2
    team = head_tiles * cdiv(queries * pack, ROWS)
    is_few = team <= _SMALL_TEAM or team * call.v.count * call.sequences.count <= _FEW_TILES
    if is_few and call.splits != 1 and call.sequences.cu_k is None:
        schedule |= {"splits": call.splits, "usual_queries": queries}
    return schedule


def launch(call: Call, out: Array, lse: Array | None) -> None:
    q, k = (x.make_addressable() if x.dim else None for x in (call.q, call.k))
    qv = None if call.qv is None else call.qv.make_addressable()
    scale, mask, score = call.scores
    options = call.sequences.list_arguments() | call.weighing.list_arguments()
    options |= {"indices": call.indices, "mask": mask, "score": score, **_choose_schedule(call)}
    kernels.latent_attention(q, qv, k, call.v.make_addressable(), out, lse, scale, **options)
