"""What a turn holds once ptxas has scheduled the code."""

import re

import truchet as tr


@tr.kernel(example={"x": "f32[1024,64]", "y": "f32[1024]"})
def sum_exponentials(x: tr.Tensor, y: tr.Tensor):
    x, y = x.tiled(128, 64), y.tiled(128)
    sums = tr.shared(tr.tile(tr.f32, 2, 128))
    with tr.role("math", warps=4, copies=2) as me:
        for n in range(me, x.grid[0], 2):
            scores = tr.load(x[n, 0])
            with tr.turn():
                total = tr.exp2(scores).sum(1)
                sums[me] = total
            y[n] = total


def test_a_store_keeps_arithmetic_before_the_turns_end():
    order = " ".join(re.findall(r"BAR\.ARV|MUFU\.EX2|STS", sum_exponentials.compile().sass))
    assert re.search(r"(MUFU.EX2 |STS ){64,}BAR.ARV", order)
    assert "MUFU.EX2" not in order.rpartition("BAR.ARV")[2]
