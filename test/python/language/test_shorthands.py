"""What the language spells out for an author: shapes, whole stages and the names of buffers."""

import numpy as np
import pytest
import truchet as tr


def zeros(*shape):
    return np.zeros(shape, np.float32)


@tr.kernel(static={"x": [1], "fixed": [0]})
def shaped(x, y=None, fixed=None):
    tr.require_shape(y, (x.shape[0], None))
    tr.require_shape(fixed, x.shape[1:])
    with tr.role("main"):
        x[0, 0] = 1


def test_shapes_that_agree():
    for others in (), (zeros(3, 9), zeros(4)):
        x = zeros(3, 4)
        shaped(x, *others)
        assert x[0, 0] == 1


@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ({"y": zeros(2, 4)}, ValueError, r"'y' .* mode 0: y.shape\[0\] is 2, .* which is 3"),
        ({"y": zeros(3)}, tr.CompileError, "'y' has rank 1, but must have rank 2"),
        ({"fixed": zeros(5)}, tr.CompileError, "'fixed' has the wrong extent in mode 0: 5, not 4"),
        ({"y": 1.0}, tr.CompileError, "tr.require_shape needs a tensor"),
    ],
)
def test_shapes_that_do_not(others, error, message):
    with pytest.raises(error, match=f"test_shorthands.py:.*{message}"):
        shaped(zeros(3, 4), **others)


@tr.kernel
def relay(x, y, *, sources=2):
    x, y = x.tiled(128), y.tiled(128)
    pairs, sums = tr.ring(2, x=x.tile, n=x.tile), tr.ring(1, x=x.tile)
    with tr.role("load", warps=1):
        for n in range(x.grid[0]):
            pairs.send(*[x[n], tr.f32(n)][:sources])
    with tr.role("add"):
        for _ in range(x.grid[0]):
            first, second = pairs.receive()
            sums.send(first * 2 + second)
    with tr.role("store"):
        for n in range(x.grid[0]):
            tr.copy(sums.receive(), y[n])


def test_send_and_receive():
    x, y = np.arange(640, dtype=np.float32), zeros(640)
    relay(x, y)
    np.testing.assert_array_equal(y, 2 * x + x // 128)
    with pytest.raises(tr.CompileError, match=r"each field of the ring 'pairs' \(x, n\), not 1"):
        relay(x, y, sources=1)


def test_attributes_name_their_storage():
    class Rings:
        def __init__(self, wanted):
            self._private, self.optional = tr.ring(1), tr.ring(1) if wanted else None

    names = []

    @tr.kernel
    def declare(x):
        names.extend(map(repr, vars(Rings(True)).values()))
        raise ValueError("declared")

    with pytest.raises(tr.CompileError, match="declared"):
        declare(zeros(1))
    assert names == ["the ring 'private'", "the ring 'optional'"]


def test_item_gives_the_only_element_as_a_scalar():
    @tr.kernel
    def count(lengths, y):
        with tr.role("main", warps=1):
            first = tr.load(lengths[0]).item()
            total = tr.load(lengths[:32]).sum(keepdims=True)[None].item()
            for i in range(first, total):
                y[i] = 1

    lengths, y = np.zeros(32, np.int32), zeros(8)
    lengths[[0, 31]] = 2, 3
    count(lengths, y)
    assert y.tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
