"""The states of an mbarrier, barriers that reduce, and what a kernel can see of its launch."""

from collections.abc import Iterator

from probing.probe import CLUSTER_SYNC, Probe, store_registers

_STEPS = {
    "init": "mbarrier.init.shared.b64 [%bar], {};",
    "inval": "mbarrier.inval.shared.b64 [%bar];",
    "arrive": "mbarrier.arrive.shared.b64 %d0, [%bar], {};",
    "drop": "mbarrier.arrive_drop.shared.b64 %d0, [%bar], {};",
    "hold": "mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], {};\n"
    "mbarrier.pending_count.b64 %r3, %d0;",
    "expect": "mbarrier.expect_tx.shared.b64 [%bar], {};",
    "complete": "mbarrier.complete_tx.shared.b64 [%bar], {};",
    "arrive-expect": "mbarrier.arrive.expect_tx.shared.b64 %d0, [%bar], {};",
    "drop-expect": "mbarrier.arrive_drop.expect_tx.shared.b64 %d0, [%bar], {};",
}

_HISTORIES = """
init 1, arrive 1, arrive 1, arrive 1
init 3, arrive 1, arrive 2, arrive 2, arrive 1, arrive 3
init 5, hold 1, hold 2, arrive 2, hold 4, arrive 1
init 3, drop 1, arrive 2, arrive 1, arrive 1, drop 1, arrive 1, arrive 1
init 1, arrive-expect 64, complete 32, complete 32, arrive-expect 0
init 1, expect 16, complete 16, arrive 1
init 1, complete 48, arrive-expect 48, complete 16, arrive-expect 32, complete 16
init 1, complete 16, arrive 1, expect 16, arrive 1
init 2, expect 16, arrive 1, drop-expect 16, complete 32, arrive 1
init 1, arrive-expect 1048575, complete 1048574, complete 1
init 1048575, hold 1048574, arrive 1
init 1, arrive 1, inval 0, init 2, arrive 1, arrive 1
init 2, arrive 3, arrive 1
init 1, arrive-expect 16, arrive 1, complete 16
"""
_MISUSES = {
    "init 1, complete 16, arrive 1, expect 16, arrive 1": "bytes are expected after the last "
    "arrival, so the phase would have ended without them had they come later",
}

_SPECIAL = """%laneid %tid.x %tid.y %ntid.x %ntid.z %ctaid.x %nctaid.x %lanemask_eq %lanemask_le
%lanemask_lt %lanemask_ge %lanemask_gt %clusterid.x %nclusterid.x %cluster_ctaid.x
%cluster_nctaid.x %cluster_ctarank %cluster_nctarank %dynamic_smem_size WARP_SZ smem"""


def _follow(history: str) -> Probe:
    """After each step, records both parities' tests, the last state's, and a pending count."""
    body, has_state = "mov.u32 %r2, 0;\nmov.u32 %r3, 0;\n", False
    steps = [step.split() for step in history.split(",")]
    for index, (step, count) in enumerate(steps):
        body += _STEPS[step].format(count) + "\n"
        has_state = step not in ("init", "inval") and (has_state or "%d0" in _STEPS[step])
        if step == "inval":
            continue
        tests = [".parity.shared.b64 %p0, [%bar], 0", ".parity.shared.b64 %p0, [%bar], 1"]
        for result, test in enumerate(tests + [".shared.b64 %p0, [%bar], %d0"] * has_state):
            body += f"mbarrier.test_wait{test};\nselp.u32 %r{result}, 1, 0, %p0;\n"
        body += f"st.global.v4.b32 [%out+{16 * index}], {{%r0, %r1, %r2, %r3}};\n"
    output, misuse = bytes(16 * len(steps)), _MISUSES.get(history, "")
    return Probe(f"mbarrier {history}", body, b"", output, threads=1, misuse=misuse)


def make_probes() -> Iterator[Probe]:
    yield from map(_follow, _HISTORIES.strip().splitlines())

    body = """setp.lt.u32 %p0, %t, 37;
setp.lt.u32 %p1, %t, 96;
bar.red.popc.u32 %r0, 1, %p0;
barrier.red.popc.u32 %r1, 2, 96, !%p0;
"""
    for index, form in enumerate(
        ("and.pred %p2, 0, %p0", "and.pred %p2, 0, %p1", "or.pred %p2, 0, !%p1")
    ):
        body += f"bar.red.{form};\nselp.u32 %r{2 + index}, 1, 0, %p2;\n"
    yield Probe("bar.red", body + store_registers(0, 5), b"", bytes(96 * 20), threads=96)

    body = """setp.ge.u32 %p0, %t, 5;
mov.u32 %r0, 0;
mov.u32 %r1, 0;
elect.sync %r2|%p1, -1;
@!%p0 bra DONE;
elect.sync %r0|%p1, 0xFFFFFFE0;
selp.u32 %r1, 1, 0, %p1;
DONE:
"""
    yield Probe("elect.sync", body + store_registers(0, 3), b"", bytes(32 * 12))

    names = _SPECIAL.split()
    body = "".join(f"mov.u32 %r{index}, {name};\n" for index, name in enumerate(names))
    count = len(names) + 4
    body += f"""mapa.shared::cluster.u32 %r{count - 4}, %bar, 3;
getctarank.shared::cluster.u32 %r{count - 3}, %r{count - 4};
cvt.u64.u32 %d0, %smem;
cvta.shared.u64 %d0, %d0;
mapa.u64 %d1, %d0, 1;
getctarank.u64 %r{count - 2}, %d1;
isspacep.shared::cta %p0, %d1;
selp.u32 %r{count - 1}, 1, 0, %p0;
mad.wide.u32 %out, %rank, {4 * count * 3}, %out;
{store_registers(0, count)}{CLUSTER_SYNC}"""
    yield Probe("special registers", body, b"", bytes(4 * count * 12), threads=3, ctas=4)
