"""No shipped kernel makes the compiler convert or reload a tile, unless it says `tr.convert`."""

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
WRITTEN = {
    # Each lane gets 16 bytes of a row of O, once for each job.
    "latent_attention": 1,
}
"""How many `tr.convert` move data in each kernel's example."""


def find_moves(kernel, arch, monkeypatch):
    """The messages of those remarks. They come from the bundle, since a report would run it."""
    monkeypatch.setattr(_kernel, "get_site_packages", lambda: None)  # Leaves ptxas out.
    with tr.emulate(arch):
        bundle = kernel.compile()._bundle.serialize()
    return re.findall(rb'"kind":\s*"(?:conversion|reload)"[^{}]*?"message":\s*"([^"]*)', bundle)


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
    moves = find_moves(getattr(kernels, name), arch, monkeypatch)
    assert [b"because convert stands here" in x for x in moves] == [True] * WRITTEN.get(name, 0)
