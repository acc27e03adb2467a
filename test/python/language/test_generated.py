"""Generated programs match NumPy and pass the strict checker. `--programs N` runs more of them."""

import runpy

import numpy as np
import pytest
import truchet as tr
from programs import FAMILIES, generate


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("programs")))


@pytest.mark.parametrize("arch", FAMILIES)
def test_program(arch, seed, tmp_path):
    path = tmp_path / f"program{seed}.py"
    path.write_text(generate(seed, arch))
    print(f"the program is in {path}")
    module = runpy.run_path(str(path))
    arguments = module["arguments"]
    expected = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    module["reference"](*expected)
    with tr.emulate(arch, sms=4, seed=seed, strict=True):
        module["program"](*arguments)
    for actual, wanted in zip(arguments, expected, strict=True):
        np.testing.assert_array_equal(np.float64(actual), np.float64(wanted))
