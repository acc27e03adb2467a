"""The line budgets, which measure the language."""

import pytest
from kernel_lines import count_kernel

BUDGETS = {
    "gemm": (80, 110),
    "split_k": (160, 160),
    "attention": (260, 320),
    "delta_net": (450, 450),
    "indexer_backward": (250, 250),
}


@pytest.mark.parametrize("kernel", BUDGETS)
def test_is_short(kernel):
    for lines, budget in zip(count_kernel(kernel), BUDGETS[kernel], strict=True):
        assert budget // 2 < lines <= budget
