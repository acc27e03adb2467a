"""Persistent work whose extents only the device knows."""

import numpy as np
import pytest
import truchet as tr


@tr.kernel
def count_visits(limits, visits, *, order="static", count=2):
    fetched_by = None if order == "static" else "visit"
    work = tr.persistent(visits.shape, cluster=(2, 1), group=2, order=order, fetched_by=fetched_by)
    tiles = work.trim(lambda: (tr.load(limits[0]), tr.load(limits[1]))[:count])
    with tr.role("visit", warps=1):
        for m, n in tiles:
            tr.atomic("add", visits[m, n], 1)


@pytest.mark.parametrize(
    ("limits", "visited"),
    [((6, 2), (6, 2)), ((3, 5), (4, 5)), ((2**31 - 1, 9), (10, 5)), ((-1, -1), (0, 0))],
)
def test_each_tile_within_the_limits_is_visited_once(limits, visited):
    """A cluster takes both its tiles, as it does at the grid's own edge."""
    visits, wanted = np.zeros((2, 10, 5), np.int32)
    wanted[: visited[0], : visited[1]] = 1
    with tr.emulate(sms=4, strict=True):
        count_visits(np.array(limits, np.int32), visits)
    assert (visits == wanted).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order": "ticket"}, "trim needs work in the static order"),
        ({"count": 1}, "return 2 extents"),
    ],
)
def test_misuse(options, words):
    with pytest.raises(tr.CompileError, match=words):
        count_visits(np.zeros(2, np.int32), np.zeros((4, 4), np.int32), **options)
