"""The register budgets that the compiler derives."""

import re

import numpy as np
import pytest
import truchet as tr

pytestmark = pytest.mark.filterwarnings("error")


@tr.kernel(example={"a": "f16[256,128]", "c": "f32[256,192]"})
def product(a: tr.Tensor, c: tr.Tensor, *, columns=192, load=None, math=None):
    a = a.tiled(256, 32)
    ring = tr.ring(2, a=a.tile)
    with tr.role("load", warps=1, registers=load):
        for k in range(a.grid[1]):
            ring.send(a[0, k])
    with tr.role("math", warps=8, registers=math):
        acc = tr.accumulator(tr.f32, (256, columns))
        for _ in range(a.grid[1]):
            with ring.consume() as stage:
                tr.mma(stage.a, stage.a[:columns].T, acc)
        c[:256, :columns] = acc


def find_budgets(**options):
    ptx = product.compile(**options).ptx
    return sorted(int(count) for count in re.findall(r"setmaxnreg\S+\s+(\d+)", ptx))


@pytest.mark.slow
def test_a_role_gets_what_its_accumulator_needs():
    assert find_budgets() == [40, 232]
    said = [each["message"] for each in product.report()["remarks"] if each["kind"] == "registers"]
    assert [re.match(r"role '(\w+)' gets (\d+)", text).groups() for text in sorted(said)] == [
        ("load", "40"),
        ("math", "232"),
    ]
    assert "its largest tile takes 192, and the most tiles are live at line" in max(said)
    a = np.random.default_rng(0).integers(-2, 3, (256, 64)).astype(np.float16)
    c = np.zeros((256, 192), np.float32)
    product(a, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ a[:192].T)


def test_roles_that_fit_keep_the_launchs_registers():
    assert find_budgets(columns=64) == []
    assert ".maxnreg" not in product.compile(columns=64).ptx


@pytest.mark.slow
@pytest.mark.parametrize("given", [{"load": 24}, {"math": 240}])
def test_the_other_roles_share_what_the_author_leaves(given):
    assert find_budgets(**given) == [24, 240]
