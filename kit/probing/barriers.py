"""Uses of barriers that the ISA leaves open, or that no other compiler is known to emit."""

from collections.abc import Iterator

from probing.probe import CLUSTER_SYNC, Probe, store_registers

_TURNS = 4


def _arrive_then_sync(threads: int) -> Probe:
    """Each thread counts twice towards the barrier, and then reads what another warp wrote."""
    body = f"""mad.lo.u32 %r1, %t, 4, %smem;
st.shared.b32 [%r1], %t;
bar.arrive 2, {2 * threads};
bar.sync 2, {2 * threads};
xor.b32 %r2, %t, {threads - 1};
mad.lo.u32 %r2, %r2, 4, %smem;
ld.shared.b32 %r0, [%r2];
{store_registers(0, 1)}"""
    name = f"bar.arrive then bar.sync by {threads} threads"
    return Probe(name, body, b"", bytes(4 * threads), threads)


def _take_turns() -> Probe:
    """Two warpgroups alternate, as in FlashAttention 3, and the first lets itself through.

    In each turn a thread records how many turns it and its twin in the other warpgroup have had.
    """
    body = """shr.u32 %r8, %t, 7;
add.u32 %r9, %r8, 2;
xor.b32 %r10, %r9, 1;
and.b32 %r11, %t, 127;
mad.lo.u32 %r11, %r11, 4, %smem;
setp.eq.u32 %p0, %r8, 0;
@%p0 st.shared.b32 [%r11], 0;
bar.sync 0;
@%p0 bar.arrive 2, 256;
"""
    for turn in range(_TURNS):
        # Nobody would wait for the second warpgroup's last arrival.
        guard = "@%p0 " if turn == _TURNS - 1 else ""
        body += f"""bar.sync %r9, 256;
atom.shared.add.u32 %r{turn}, [%r11], 1;
{guard}bar.arrive %r10, 256;
"""
    body += store_registers(0, _TURNS)
    name = "bar.arrive then bar.sync to start taking turns"
    return Probe(name, body, b"", bytes(4 * _TURNS * 256), 256)


def _expect_remotely(scope: str) -> Probe:
    """CTA 1 tells CTA 0's barrier to expect 48 bytes. Both record when their own phase ends."""
    body = f"""mbarrier.init.shared.b64 [%bar], 1;
fence.mbarrier_init.release.cluster;
{CLUSTER_SYNC}mapa.shared::cluster.u32 %r8, %bar, 0;
setp.eq.u32 %p1, %rank, 1;
@%p1 mbarrier.expect_tx.relaxed.{scope}.shared::cluster.b64 [%r8], 48;
{CLUSTER_SYNC}"""
    steps = (
        "",
        "mbarrier.arrive.shared.b64 _, [%bar];",
        "@!%p1 mbarrier.complete_tx.shared.b64 [%bar], 32;",
        "@!%p1 mbarrier.complete_tx.shared.b64 [%bar], 16;",
    )
    for index, step in enumerate(steps):
        body += f"""{step}
mbarrier.test_wait.parity.shared.b64 %p0, [%bar], 0;
selp.u32 %r{index}, 1, 0, %p0;
"""
    size = 4 * len(steps)
    body += f"mad.wide.u32 %out, %rank, {size}, %out;\n{store_registers(0, len(steps))}"
    name = f"mbarrier.expect_tx.{scope} at a peer"
    return Probe(name, body + CLUSTER_SYNC, b"", bytes(2 * size), threads=1, ctas=2)


def make_probes() -> Iterator[Probe]:
    yield from map(_expect_remotely, ("cta", "cluster"))
    yield from map(_arrive_then_sync, (32, 128))
    yield _take_turns()
