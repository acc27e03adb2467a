"""Global accesses are as wide as their tensors allow, or a remark says why they are not."""

import re

import numpy as np
import pytest
import truchet as tr
from truchet.layout import Layout

ROWS, WIDTH = 8, 1024


@tr.kernel(static={"x": [1], "table": [0, 1], "y": [1]})
def scale(x: tr.Tensor, table: tr.Tensor, y: tr.Tensor, *, nested):
    with tr.role("all", warps=4):
        factors = tr.load(table.reshape(-1)).reshape((WIDTH, 2, 2) if nested else (WIDTH, 4))
        for i in range(ROWS):
            y[i] = tr.load(x[i]) * (factors[:, i // 2 % 2, i % 2] if nested else factors[:, i % 4])


def get_remarks(kernel, *arguments, **constants):
    remarks = kernel.report(*arguments, **constants)["remarks"]
    return [each["message"] for each in remarks if each["kind"] == "narrow_access"]


@pytest.mark.parametrize("nested", [False, True])
def test_the_columns_of_a_table_do_not_narrow_the_rows_that_they_scale(nested):
    random = np.random.default_rng(0)
    x, table = (random.integers(-9, 9, s).astype(np.float16) for s in [(ROWS, WIDTH), (WIDTH, 4)])
    y = np.zeros_like(x)
    scale(x, table, y, nested=nested)
    np.testing.assert_array_equal(y, x * np.tile(table.T, (2, 1)))
    ptx = scale.compile(x, table, y, nested=nested).ptx
    assert re.findall(r"st\.global\S*", ptx) == ["st.global.v4.b32"] * ROWS
    assert get_remarks(scale, x, table, y, nested=nested) == [
        "this load moves 8 bytes at a time and not 16, because the rows of 'table' are aligned "
        "to only 8 bytes; pad its row stride to a multiple of 16 bytes, or pass it flattened"
    ]


@tr.kernel(static={"short": [1]})
def move(odd: tr.Tensor, short: tr.Tensor, x: tr.Tensor, y: tr.Tensor, start: int, *, cured):
    if cured:
        tr.require(start % 8 == 0, "start must be a multiple of 8")
    layout = Layout((32, 8), (8, 1)) if cured else Layout((32, 8), (1, 32))
    with tr.role("all", warps=1):
        y[0, :256] = tr.load(odd[1, :256])
        y[1, :256] = tr.load(short[:256] if cured else short[:64, :4]).reshape(256)
        y[2, :256] = tr.load(x[start : start + 256])
        y[3, :256] = tr.full((256,), 1, tr.f16).with_layout(layout)


def test_each_cause_is_named():
    said = get_remarks(move, "f16[2,258]", "f16[64,4]", "f16[512]", "f16[4,256]", 8, cured=False)
    for cause in [
        "load moves 4 bytes .* rows of 'odd' are aligned to only 4 bytes; pad",
        "load moves 8 bytes .* rows of 'short' are no longer; .* pass it flattened",
        "load moves 2 bytes .* may not lie at a multiple of 8; .* tr.require",
        "store moves 2 bytes .* layout gives a thread no longer runs of 'y'; state a layout",
    ]:
        assert any(re.search(cause, message) for message in said), cause


def test_each_cure_removes_its_remark():
    cured = tr.kernel(move.function)
    assert not get_remarks(cured, "f16[2,264]", "f16[256]", "f16[512]", "f16[4,256]", 8, cured=True)
