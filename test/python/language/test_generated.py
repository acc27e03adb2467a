"""Generated programs match NumPy and pass the strict checker. `--programs N` runs more of them."""

import runpy

import numpy as np
import truchet as tr
from programs import generate


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("programs")))


def test_program(seed, tmp_path):
    path = tmp_path / f"program{seed}.py"
    path.write_text(generate(seed))
    print(f"the program is in {path}")
    module = runpy.run_path(str(path))
    arguments = module["arguments"]
    expected = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    module["reference"](*expected)
    with tr.emulate(sms=4, seed=seed, strict=True):
        module["program"](*arguments)
    for actual, wanted in zip(arguments, expected, strict=True):
        np.testing.assert_array_equal(np.float64(actual), np.float64(wanted))
