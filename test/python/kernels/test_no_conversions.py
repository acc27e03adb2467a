"""No shipped kernel makes the compiler convert or reload a tile."""

import re

import pytest
import truchet as tr
from truchet import _kernel, kernels

CASES = [
    (name, arch)
    for name in kernels.__all__
    for arch in ("sm_90a", "sm_100a", "sm_120a")
    if arch in getattr(kernels, name).targets
]


def find_moves(kernel, arch, monkeypatch):
    """The kinds of those remarks. They are read from the bundle, since a report would run it."""
    monkeypatch.setattr(_kernel, "get_site_packages", lambda: None)  # Leaves ptxas out.
    with tr.emulate(arch):
        bundle = kernel.compile()._bundle.serialize()
    return re.findall(rb'"kind":\s*"(conversion|reload)"', bundle)


def test_a_conversion_would_be_seen(monkeypatch):
    @tr.kernel(example={"x": "f32[64,64]"})
    def symmetric(x):
        with tr.role("all"):
            tile = tr.load(x[:64, :64])
            x[:64, :64] = tile + tile.T

    assert find_moves(symmetric, "sm_90a", monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arch"), CASES)
def test_every_tile_keeps_its_layout(name, arch, monkeypatch):
    assert not find_moves(getattr(kernels, name), arch, monkeypatch)
