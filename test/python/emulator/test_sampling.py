"""What a profile rests on: each warp's way through the SASS, and the sample of the grid."""

import json
import re
import runpy
import shutil

import numpy as np
import pytest
import truchet as tr
from truchet import ops

SMS, SCHEDULERS = 132, 4

KERNEL = """
.version 8.7
.target sm_90a
.address_size 64
.visible .entry kernel(.param .u64 x, .param .u32 n) {
  .reg .pred %p<4>; .reg .b32 %r<8>, %n, %thread, %cta; .reg .f32 %f<4>;
  .reg .b64 %rd<8>, %x, %own;
  .shared .align 4 .b32 box;
  ld.param.u64 %x, [x]; cvta.to.global.u64 %x, %x; ld.param.u32 %n, [n];
  mov.u32 %thread, %tid.x; mov.u32 %cta, %ctaid.x; mov.u32 %r0, 0;
  mad.wide.u32 %own, %thread, 4, %x;
  cvt.rn.f32.u32 %f0, %thread; cvt.rn.f32.u32 %f1, %n;
  BODY
  ret;
}
"""
COUNT = "add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, %n; @%p0 bra again;"
CHAIN = "fma.rn.f32 %f0, %f0, %f1, %f1;" * 3
KEEP = "st.global.f32 [%own+128], %f0;"
LOOPS = {
    "arithmetic": f"again: {CHAIN} {COUNT} {KEEP}",
    "one operation": f"again: fma.rn.f32 %f0, %f0, %f1, %f1; {COUNT} {KEEP}",
    "loads": f"""again: ld.global.f32 %f2, [%own]; add.u64 %own, %own, 128;
                 fma.rn.f32 %f0, %f0, %f1, %f2; {COUNT} {KEEP}""",
    "barriers": f"again: {CHAIN} bar.sync 0; {COUNT} {KEEP}",
    "predicated": f"""again: and.b32 %r1, %r0, %n; setp.eq.u32 %p1, %r1, 0; @%p1 bra next;
                      st.global.f32 [%own], %f0; next: {CHAIN} bar.sync 0; {COUNT} {KEEP}""",
}


@pytest.fixture
def profile(command, tmp_path):
    """Profiles a kernel of two warps a CTA, and gives its launch."""

    def run(body, n, grid=1, x="i32[65536]=0", **options):
        (tmp_path / "kernel.ptx").write_text(KERNEL.replace("BODY", body))
        arguments = f"--grid={grid}", "--block=64", f"--arg=x={x}", f"--arg=n={n}"
        result = command("profile", "kernel.ptx", "--gpu=h100", "--json", *arguments, **options)
        (launch,) = json.loads(result.stdout)["launches"]
        return launch

    return run


def count_instructions(launch):
    """Of all the launch's warps, from how busy they keep the schedulers."""
    cycles = launch["microseconds"] * launch["megahertz"]
    return launch["units"]["schedulers"] * cycles * SCHEDULERS * SMS


# The way through the SASS


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_costs_what_its_sass_is_long(profile, command, root, name):
    trips, warps = 1024, 2
    counted = count_instructions(profile(LOOPS[name], trips)) / warps
    find_loops = runpy.run_path(str(root / "bench/_sass.py"))["find_loops"]
    loop = max(find_loops(command("compile", "kernel.ptx", "--emit=sass").stdout), key=len)
    unrolled = sum("FFMA" in line for line in loop) / LOOPS[name].count("fma")
    outside_the_loop = counted - trips / unrolled * len(loop)
    assert 0 < outside_the_loop < 60


@pytest.mark.slow
def test_a_diverged_warp_runs_both_arms(profile):
    length = 100
    arms = [f"{op}.rn.f32 %f0, %f0, %f1;" * length + KEEP for op in ("add", "mul")]
    body = f"""and.b32 %r1, %thread, %n; setp.eq.u32 %p1, %r1, 0; @%p1 bra other;
               {arms[0]} bra.uni done; other: {arms[1]} done: bar.sync 0;"""
    together, apart = (count_instructions(profile(body, bit)) / 2 for bit in (32, 1))
    assert length < together < 1.4 * length
    assert apart - together == pytest.approx(length, abs=8)


@pytest.mark.slow
def test_a_division_passes_by_its_slow_path(profile):
    body = f'again: .pragma "nounroll"; div.rn.f32 %f0, %f1, %f0; {COUNT} {KEEP}'
    # A reciprocal, five FFMAs, a check and a branch; the subroutine has over 100.
    assert 10 < count_instructions(profile(body, 1000)) / 2000 < 20


@pytest.mark.slow
def test_sass_that_lacks_a_barrier_is_refused(profile, tmp_path):
    tool = tmp_path / "nvdisasm"
    tool.write_text(f'#!/bin/sh\n"{shutil.which("nvdisasm")}" "$@" | sed "s/BAR.SYNC/NOP/"\n')
    tool.chmod(0o755)
    launch = profile(LOOPS["barriers"], 8, status=3, TRUCHET_NVDISASM=str(tool))
    assert re.match(r"no path through the SASS reaches 'bar.sync' at .*ptx:13", launch["refused"])


@pytest.mark.slow
def test_a_fault_of_the_kernel_is_refused(profile):
    launch = profile(LOOPS["loads"], 1024, x="i32[64]=0", status=3)
    assert "kernel.ptx:13" in launch["refused"] and "out of bounds" in launch["refused"]


# The sample of the grid


@pytest.mark.slow
@pytest.mark.parametrize("place", ["shared.u32 [box]", "global.u32 [%x]"])
def test_a_trip_count_is_followed_through_memory(profile, place):
    kind, address = place.split()
    passes_on = f"""mul.f32 %f2, %f1, 2.0; cvt.rzi.u32.f32 %r1, %f2; st.{kind} {address}, %r1;
                    bar.sync 0; ld.{kind} %n, {address};"""
    direct = count_instructions(profile(LOOPS["arithmetic"], 2048))
    passed = count_instructions(profile(passes_on + LOOPS["arithmetic"], 1024))
    assert passed == pytest.approx(direct, rel=0.01)


def test_a_tensor_map_that_the_kernel_makes_is_followed(profile):
    fields = {"rank": 0, "box_dim": "0, 64", "global_dim": "0, 4096", "element_stride": "0, 1"}
    edits = [f"{name}.shared::cta.b1024.b32 [map], {value};" for name, value in fields.items()]
    edits.append("global_address.shared::cta.b1024.b64 [map], %rd1;")
    body = f""".shared .align 128 .b8 map[256]; .shared .align 128 .b8 tile[64];
               mov.u32 %r1, map; mad.lo.u32 %r1, %thread, 4, %r1; st.shared.u32 [%r1], 0;
               bar.sync 0; add.u64 %rd1, %x, 1024;
               {"".join("tensormap.replace.tile." + edit for edit in edits)}
               tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
                 [%x], [map], 128;
               cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%x, {{%r0}}], [tile];"""
    assert profile(body, 0)["dram_bytes"] > 0


@pytest.mark.slow
def test_tickets_are_shared_among_the_ctas(profile):
    body = f"""setp.eq.u32 %p1, %thread, 0;
               again: @%p1 atom.global.add.u32 %r1, [%x], 1; @%p1 st.shared.u32 [box], %r1;
               bar.sync 0; ld.shared.u32 %r2, [box]; bar.sync 0;
               setp.ge.u32 %p0, %r2, %n; @%p0 bra done; {CHAIN * 100} bra.uni again;
               done: {KEEP}"""
    items = 50 * SMS
    launch = profile(body, items, grid=SMS)
    assert count_instructions(launch) / (2 * items) == pytest.approx(310, rel=0.05)
    assert launch["idle_share"] < 0.05


@pytest.mark.slow
def test_a_sample_takes_tickets_from_the_whole_grid(profile):
    """A CTA loops once for each thousand in its ticket."""
    body = f"""setp.eq.u32 %p1, %thread, 0;
               @%p1 atom.global.add.u32 %r1, [%x], 1; @%p1 st.shared.u32 [box], %r1;
               bar.sync 0; ld.shared.u32 %r2, [box]; div.u32 %n, %r2, 1000;
               again: .pragma "nounroll"; {CHAIN * 20} {COUNT} {KEEP}"""
    grid, mean_trips = 40_000, 19.5
    counted = count_instructions(profile(body, 0, grid=grid)) / (2 * grid)
    assert counted == pytest.approx(63 * mean_trips, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("grid", "is_whole"), [(100, True), (100_000, False)])
def test_ctas_may_wait_for_each_other(profile, grid, is_whole):
    """Each waits for the next of its pair, which has not started."""
    body = """shr.u32 %r1, %cta, 1; mad.wide.u32 %rd0, %r1, 4, %x;
              and.b32 %r2, %cta, 1; setp.eq.u32 %p1, %r2, 0; @%p1 bra wait;
              st.release.gpu.global.u32 [%rd0], %n; ret;
              wait: ld.acquire.gpu.global.u32 %r3, [%rd0]; setp.ne.u32 %p0, %r3, %n;
              @%p0 bra wait;"""
    launch = profile(body, 7, grid=grid, x=f"i32[{grid}]=0")
    assert any("taken to be on time" in note for note in launch["notes"]) != is_whole
    assert count_instructions(launch) / (2 * grid) < 30


@pytest.mark.slow
def test_a_small_launch_runs_once_and_a_large_one_not_at_all():
    @tr.kernel
    def double(x, repeats: int):
        x = x.tiled(32, 256)
        m = tr.grid(x.grid[0])
        with tr.role("all", warps=4):
            tile = tr.load(x[m, 0]) * 2
            for _ in range(repeats):
                tile = tr.max(tile, tile * 0.5)
            tr.copy(tile, x[m, 0])

    small, large = np.ones((64, 256), np.float32), np.ones((4096, 256), np.float32)
    with tr.profile("h100", progress=False) as result:
        double(small, 1)
        double(large, 4000)
    assert (small == 2).all() and (large == 1).all()
    assert result.launches[1]["microseconds"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_a_sample_of_causal_attention_has_its_share_of_the_flops(gpu):
    tokens, heads, depth, tile = 4096, 48, 128, 128
    q = np.zeros((1, tokens, heads, depth), np.float16)
    with tr.profile(gpu, progress=False) as result:
        ops.flash_attn_func(q, q, q, causal=True)
    (launch,) = result.launches
    # Whole tiles along the diagonal, which are at most two high.
    least, most = (2 * tokens * (tokens + k * tile) * heads * depth for k in (1, 2))
    assert 0.97 * least < launch["tensor_flops"] < 1.03 * most


@pytest.mark.slow
def test_a_sample_grows_until_uneven_jobs_even_out():
    """Each CTA gets only a few jobs, so some have several times the work of others."""
    tokens, heads, depth, tile, products = 2048, 64, 128, 128, 5
    q, k = (np.zeros((1, tokens, n, depth), np.float16) for n in (heads, heads // 8))
    lse = np.zeros((1, heads, tokens), np.float32)
    with tr.profile("h100", progress=False) as result:
        ops.flash_attn_backward(q, q, k, k, q, lse, causal=True)
    launch = max(result.launches, key=lambda each: each["tensor_flops"])
    flops = products * tokens * (tokens + tile) * heads * depth
    flops_per_microsecond = SMS * 4096 * 1980
    assert launch["tensor_flops"] == pytest.approx(flops, rel=0.03)
    floor = launch["floor_microseconds"]["flops"]
    assert floor == pytest.approx(flops / flops_per_microsecond, rel=0.03)
