"""Generated programs match NumPy and pass the strict checker. `--programs N` runs more of them."""

import random
import runpy

import numpy as np
import pytest
import truchet as tr
from programs import FAMILIES, TILE_FAMILIES, TILE_TARGETS, generate


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("programs")
    # Programs of tiles come in two families, and take longer to compile.
    is_of_tiles = "family" in metafunc.fixturenames
    metafunc.parametrize("seed", range(count // 4 if is_of_tiles else count))


def check(text, arch, seed, tmp_path):
    path = tmp_path / f"program{seed}.py"
    path.write_text(text)
    print(f"the program is in {path}")
    module = runpy.run_path(str(path))
    arguments = module["arguments"]
    expected = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    module["reference"](*expected)
    with tr.emulate(arch, sms=4, seed=seed, strict=True):
        module["program"](*arguments)
    for actual, wanted in zip(arguments, expected, strict=True):
        np.testing.assert_array_equal(np.float64(actual), np.float64(wanted))


@pytest.mark.slow
@pytest.mark.parametrize("arch", FAMILIES)
def test_program(arch, seed, tmp_path):
    check(generate(seed, arch), arch, seed, tmp_path)


@pytest.mark.parametrize("family", TILE_FAMILIES)
def test_no_layout_is_refused(family, seed, tmp_path):
    arch = TILE_TARGETS[seed % len(TILE_TARGETS)]
    check(TILE_FAMILIES[family](random.Random(seed)), arch, seed, tmp_path)
