"""Reads each SM's clock beside the GPU's timer, to learn the frequency that a call ran at."""

from collections.abc import Iterable

import torch
import truchet as tr
from truchet import raw


@tr.kernel
def stamp(rows: tr.Tensor) -> None:
    """Each CTA writes a row: its SM's number, that SM's cycles, and the time in nanoseconds."""
    (cta,) = tr.grid((rows.shape[0],))
    with tr.role("stamp", warps=1):
        sm = raw.ptx("mov.u32 $0, %smid;", results=tr.i32)
        cycles = raw.ptx("mov.u64 $0, %clock64;", results=tr.i64)
        nanoseconds = raw.ptx("mov.u64 $0, %globaltimer;", results=tr.i64)
        if raw.elect():
            raw.store(sm.to(tr.i64), rows[cta, 0])
            raw.store(cycles, rows[cta, 1])
            raw.store(nanoseconds, rows[cta, 2])


def allocate_stamps(count: int, sms: int, device: str) -> torch.Tensor:
    """Room for so many pairs of stamps, one before a call and one after it."""
    return torch.zeros(count, 2, sms, 3, dtype=torch.int64, device=device)


def get_megahertz(pairs: Iterable[torch.Tensor]) -> float | None:
    """Each SM counts from its own start, so only those that both stamps reached are used."""
    cycles = nanoseconds = 0
    for pair in pairs:
        before, after = ({sm: reading for sm, *reading in rows} for rows in pair.tolist())
        for sm in before.keys() & after.keys():
            cycles += after[sm][0] - before[sm][0]
            nanoseconds += after[sm][1] - before[sm][1]
    return 1000 * cycles / nanoseconds if nanoseconds > 0 else None
