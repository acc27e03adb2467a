"""The host side of MLA, and of heads that are wider than 256."""

from truchet._arrays import Array
from truchet.ops._attention_call import Call


def check(call: Call) -> None:
    raise ValueError("arguments 'qv' and 'gather_kv_indices' and heads over 256 are not supported")


def launch(call: Call, out: Array, lse: Array | None) -> None:
    check(call)
