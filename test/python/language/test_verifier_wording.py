"""An op that the front end should not have made is still reported in the author's words."""

import truchet as tr
from elementwise import get_refusal
from truchet._language.context import emit


def test_a_broken_constraint(monkeypatch):
    monkeypatch.delenv("TRUCHET_VERIFY_EACH")
    message = get_refusal(lambda x: emit("truchet.inline_ptx", [x], text=""), tr.e4m3)
    assert message.startswith(
        "the inline ptx on this line cannot be compiled with a tile e4m3[8, 32];"
    )


def test_the_compiler_calls_a_type_by_its_name_in_the_language():
    assert "'e4m3'" in get_refusal(lambda x: tr.mma(x[:, :8], x[:, :8].T), tr.e4m3, shape=(16, 32))
