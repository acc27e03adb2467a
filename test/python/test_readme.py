"""The README's kernel is right and clean."""

import re
import runpy

import numpy as np
import pytest
import truchet as tr


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_the_gemm(root, tmp_path, arch):
    source = re.search(r"```python\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "readme.py").write_text("import truchet as tr\n" + source)
    gemm = runpy.run_path(str(tmp_path / "readme.py"))["gemm"]
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (rows, 264)).astype(np.float16) for rows in (300, 520))
    c = np.empty((300, 520), np.float16)
    with tr.emulate(arch, strict=True, sms=2):
        gemm(a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64).T)
