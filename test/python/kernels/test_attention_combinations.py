"""Attention's options in seeded combinations. `--examples N` draws N cases for each target."""

import pytest
import truchet
from attention_oracle import check_case, draw_case

CASES = {"sm_90a": 6, "sm_100a": 6, "sm_120a": 2}
SEEDS_PER_TARGET = 1000


def pytest_generate_tests(metafunc):
    wanted = metafunc.config.getoption("--examples")
    cases = [
        (arch, place * SEEDS_PER_TARGET + number)
        for place, (arch, count) in enumerate(CASES.items())
        for number in range(wanted or count)
    ]
    metafunc.parametrize(("arch", "seed"), cases)


@pytest.mark.slow
def test_a_combination(arch, seed):
    with truchet.emulate(arch=arch, sms=4):
        check_case(draw_case(seed, can_train=arch != "sm_120a"))
