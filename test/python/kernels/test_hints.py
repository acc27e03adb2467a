"""Each hint of `truchet-add-hints` earns its place: without it, a kernel's code is worse.

If a test fails under a new ptxas or LLVM because the code is good either way, its hint can go.
"""

import re

import pytest
import truchet as tr
from reading import find_loop
from truchet import kernels

OPERANDS = {"a": "f16[256,256]", "b": "f16[192,256]", "c": "f32[256,128]"}


def stream(x):
    """A ring that a role of its own fills with the tiles of `x`."""
    ring = tr.ring(2, x=x.tile)
    with tr.role("load", warps=1):
        for n in range(x.grid[0]):
            with ring.produce() as stage:
                tr.copy(x[n, 0], stage.x)
    return ring


@tr.kernel(example=OPERANDS)
def overlapping(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
    """As in attention, the exponentials of one product run under the next."""
    a, b, c = a.tiled(128, 128), b.tiled(64, 128), c.tiled(128, 128)
    ring, resident = stream(b), tr.shared(a.tile)
    with tr.role("math", warps=8):
        tr.copy(a[0, 0], resident)
        total = tr.accumulator(tr.f32, (128, 128))
        weights = tr.zeros((128, 64), tr.f16)
        for _ in range(b.grid[0]):
            with ring.consume() as stage:
                scores = tr.mma(resident, stage.x.T)
                tr.mma(weights, stage.x, total)
                following = tr.exp2(scores)
            weights = following.to(tr.f16)
        tr.copy(total, c[0, 0])


@tr.kernel(example={"a": "f16[512,32]", "c": "f16[128,128]"})
def promoting(a: tr.Tensor, c: tr.Tensor, scale: float = 2):
    """As in a blockwise fp8 GEMM, two totals and one product fill the registers."""
    a = a.tiled(256, 32)
    ring = stream(a)
    with tr.role("math", warps=8):
        upper, lower = tr.zeros((128, 128)), tr.zeros((128, 128))
        for _ in range(a.grid[0]):
            with ring.consume() as stage:
                upper += tr.mma(stage.x[:128], stage.x[:128].T) * scale
                part = tr.mma(stage.x[128:], stage.x[:128].T)
            lower += part * scale
        c[:128, :128] = (upper + lower).to(c.dtype)


@tr.kernel(example={"a": "f16[512,32]", "s": "f32[256]", "c": "f16[128,128]"})
def weighing(a: tr.Tensor, s: tr.Tensor, c: tr.Tensor):
    """The loop does not change the two tiles of weights, but there is no room to keep them."""
    a = a.tiled(256, 32)
    ring = stream(a)
    with tr.role("math", warps=8):
        rows, columns = tr.load(s[:128])[:, None], tr.load(s[128:256])[None, :]
        total = tr.zeros((128, 128))
        for _ in range(a.grid[0]):
            with ring.consume() as stage:
                total += tr.mma(stage.x[:128], stage.x[:128].T)[:] * (rows * columns)
                total += tr.mma(stage.x[128:], stage.x[:128].T)[:] * (rows + columns)
        c[:128, :128] = total.to(c.dtype)


@tr.kernel(example=OPERANDS)
def many_descriptors(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
    """A's 32 descriptors are the same in every trip, but would fill the uniform registers."""
    a, b = a.tiled(256, 256), b.tiled(32, 256)
    ring, resident = stream(b), tr.shared(a.tile)
    sums = tr.ring(1, x=tr.tile(tr.f32, (256, 32)).in_tensor_memory())
    with tr.role("mma", warps=1), sums.produce() as total:
        tr.copy(a[0, 0], resident)
        for n in range(b.grid[0]):
            with ring.consume() as stage:
                tr.mma(resident, stage.x.T, total.x, accumulate=n > 0)
    with tr.role("epilogue", warps=4), sums.consume() as total:
        tr.copy(tr.load(total.x), c.tiled(256, 32)[0, 0])


@tr.kernel(example=OPERANDS)
def skipping_a_job(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor):
    """The rings' positions are results of a branch whose arm ends in an elected commit."""
    a, c = a.tiled(128, 64), c.tiled(128, 128)
    ring = stream(a)
    sums = tr.ring(2, x=c.tile.in_tensor_memory())
    with tr.role("mma", warps=1):
        for job in range(c.grid[0]):
            if job > 0:
                with sums.produce() as total:
                    for k in range(job):
                        with ring.consume() as stage:
                            tr.mma(stage.x, stage.x.T, total.x, accumulate=k > 0)
    with tr.role("epilogue", warps=4):
        for job in range(1, c.grid[0]):
            with sums.consume() as total:
                tr.copy(tr.load(total.x), c[job, 0])


@pytest.fixture
def compile_twice(monkeypatch):
    """Compiles a kernel with a hint, and without."""

    def compile_twice(kernel, arch, hint):
        with tr.emulate(arch):
            hinted = kernel.compile()
            monkeypatch.setenv("TRUCHET_DISABLE_HINTS", hint)
            return hinted, kernel.compile()

    return compile_twice


def count(loop, instruction):
    return sum(instruction in text for text in loop)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hint", "kernel", "arch"),
    [
        ("shuffle-warp-index", overlapping, "sm_90a"),
        ("separate-joins", skipping_a_job, "sm_100a"),
    ],
)
def test_descriptors_stay_in_uniform_registers(compile_twice, hint, kernel, arch):
    hinted, plain = (find_loop(each, "MMA") for each in compile_twice(kernel, arch, hint))
    assert count(hinted, "R2UR") == 0 < count(plain, "R2UR")
    assert len(hinted) < len(plain)


@pytest.mark.slow
def test_a_short_loop_with_a_branch_is_not_unrolled(compile_twice):
    example = {"x": "f32[64,64]", "y": "bf16[64,64]", "z": "f32[64,64]", "choices": "i32[4]"}

    @tr.kernel(static={name: [-1] for name in "xyz"}, example=example)
    def route(x, y, z, choices):
        ring = tr.ring(1, x=tr.tile(tr.f32, 64, 64))
        with tr.role("store"):
            for n in range(choices.shape[0]):
                choice = tr.load(choices[n])
                with ring.consume() as stage:
                    for i in tr.range(4):
                        strip = tr.load(stage.x.tiled(16, 64)[i, 0])
                        if choice == 1:
                            y[: choice + n].tiled(16, 64)[i, 0] = strip.to(tr.bf16)
                        else:
                            z.tiled(16, 64)[i + choice, 0] = strip
        with tr.role("load", warps=1):
            for _ in range(choices.shape[0]):
                ring.send(x[:64])

    hinted, plain = compile_twice(route, "sm_90a", "keep-loops")
    assert hinted.sass.count("STG") < plain.sass.count("STG")


@pytest.mark.slow
def test_addresses_stay_in_uniform_registers(compile_twice):
    hinted, plain = compile_twice(kernels.gemm, "sm_100a", "reduce-shared-base")
    for instruction in "MMA", "UTMALDG":
        ours, theirs = find_loop(hinted, instruction), find_loop(plain, instruction)
        assert count(ours, "R2UR") == 0
        assert len(ours) <= len(theirs)
    assert count(theirs, "R2UR") > 0


@pytest.mark.slow
def test_the_place_of_a_stolen_tile_stays_in_uniform_registers(compile_twice):
    both = compile_twice(kernels.gemm, "sm_100a", "reduce-loaded-values")
    hinted, plain = (count(find_loop(each, "UTMASTG"), "R2UR") for each in both)
    assert hinted < plain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hint", "kernel", "arch"),
    [
        ("keep-whole-descriptors", kernels.attention, "sm_90a"),
        ("pin-descriptors", kernels.attention, "sm_100a"),
    ],
)
def test_a_large_loop_is_shorter(compile_twice, hint, kernel, arch):
    """ptxas compiles the small kernels above as well without these hints."""
    hinted, plain = (find_loop(each, "MMA") for each in compile_twice(kernel, arch, hint))
    assert len(hinted) < len(plain)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* spills")
@pytest.mark.parametrize("kernel", [promoting, weighing], ids=["sinking", "hoisting"])
def test_arithmetic_stays_on_its_side_of_an_mma(compile_twice, kernel):
    hinted, plain = compile_twice(kernel, "sm_90a", "keep-arithmetic")
    assert "STL" not in hinted.sass and "STL" in plain.sass


def test_ptxas_keeps_each_new_block_of_a_chain():
    with tr.emulate("sm_90a"):
        compiled = weighing.compile()
    kept = re.findall(r"(\.L_x_\d+):\n.* NOP ;\n.* BRA\S* `\(\1\)", compiled.sass)
    assert len(kept) == compiled.ptx.count("OVERLAP:") > 1


@pytest.mark.slow
def test_the_exponentials_stay_above_the_wait(compile_twice):
    def count_late(kernel):
        loop = find_loop(kernel, "HGMMA")
        last_wait = max(at for at, text in enumerate(loop) if "WARPGROUP.DEPBAR" in text)
        return count(loop[last_wait:], "MUFU.EX2")

    hinted, plain = map(count_late, compile_twice(overlapping, "sm_90a", "keep-overlap"))
    assert hinted == 0 < plain


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'split_k' spills")
@pytest.mark.filterwarnings("ignore:.* spills")
@pytest.mark.parametrize(
    ("result", "options"),
    [
        ("bf16", {"reduction": "stream", "splits": 2, "swap": True, "bn": 16}),
        ("f32", {"reduction": "cluster", "splits": 1, "swap": True, "bn": 64, "stages": 8}),
    ],
    ids=["two have room", "one has room"],
)
def test_no_register_spills_for_ctas_that_have_no_room(monkeypatch, result, options):
    operands = dict.fromkeys("ab", "bf16[256,256]") | {"c": f"{result}[256,256]"}
    with tr.emulate("sm_100a"):
        assert "STL" not in kernels.split_k.compile(**operands, **options).sass
        monkeypatch.setenv("TRUCHET_DISABLE_HINTS", "lift-register-limit")
        assert "STL" in kernels.split_k.compile(**operands, **options).sass


def test_a_descriptor_is_a_register_and_not_a_sum(compile_twice):
    """ptxas 13.0 makes the same SASS of `%rd1+2`, but the PTX ISA has no such operand here."""
    hinted, plain = compile_twice(many_descriptors, "sm_100a", "hide-descriptor-sums")
    folded = re.compile(r"tcgen05\.mma.*%rd\d+\+\d")
    assert folded.search(plain.ptx) and not folded.search(hinted.ptx)
