"""Kernels written by hand in the dialect, run on the emulator against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import truchet

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}

# Thread-value layouts of a 64 x 64 tile over 128 threads.
ACCUMULATOR = "((4,8,4),(2,2,8)):((128,1,16),(64,8,512))"
TRANSPOSED_ACCUMULATOR = "((4,8,4),(2,2,8)):((2,64,1024),(1,512,8))"
BYTE_OPERAND = "((4,8,4),(4,2,4)):((256,1,16),(64,8,1024))"
WORD_OPERAND = "((4,8,4),(2,16)):((64,1,16),(8,256))"
ROWS = "((8,16),(8,4)):((512,1),(64,16))"
COLUMNS = "((64,2),32):((1,2048),64)"
REPLICATED = "((2,64),64):((0,1),64)"


def aligned(array):
    """A copy whose address is a multiple of 16."""
    raw = np.empty(array.nbytes + 16, np.uint8)
    start = -raw.ctypes.data % 16
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def random(shape, element):
    generator = np.random.default_rng(0)
    if element.startswith("i"):
        return aligned(generator.integers(-100, 100, shape).astype(TYPES[element]))
    return aligned(generator.standard_normal(shape).astype(TYPES[element]))


def filled(shape, element, value=0):
    return aligned(np.full(shape, value, TYPES[element]))


def declare(name, value):
    if not isinstance(value, np.ndarray):
        return f"%{name}: {NAMES[value.dtype]}"
    promises = ""
    if value.ndim and value.strides[-1] == value.itemsize:
        alignment = np.gcd.reduce([16, value.ctypes.data, *value.strides[:-1]])
        promises = f"{{truchet.unit_stride = {value.ndim - 1}, truchet.align = {alignment}}}"
    return f"%{name}: !{name} {promises}"


@pytest.fixture
def run(command, tmp_path):
    """Runs `body` as a role, and returns the PTX. `!x` is the type of tensor `%x`."""

    def run(body, top="", role="warps 4", **arguments):
        aliases = "".join(
            f"!{name} = !truchet.view<{'?x' * value.ndim}{NAMES[value.dtype]}, global>\n"
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        )
        parameters = ", ".join(declare(*argument) for argument in arguments.items())
        (tmp_path / "k.mlir").write_text(
            f'{aliases}truchet.kernel @k({parameters}) {{\n{top}\ntruchet.role "all" {role} {{\n'
            f"{body}\n}}\n}}\n"
        )
        command("compile", "k.mlir", "--emit", "bundle", "-o", "k.bundle")
        kernel = truchet.load_bundle(tmp_path / "k.bundle")
        with truchet.emulate():
            kernel(*(x if isinstance(x, np.ndarray) else x.item() for x in arguments.values()))
        return kernel.ptx

    return run


def tile(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def view(shape, element, space="global"):
    return f"<{'x'.join(map(str, shape))}x{element}, {space}>"


def load(result, tensor, shape, element, at=None, layout=None):
    """Ops that load a tile of a tensor as `%result`."""
    at = at or ", ".join("0" * len(shape))
    loaded = f"{result}_free" if layout else result
    text = f"""
      %{result}_view = truchet.slice %{tensor}[{at}] {list(shape)} : !{tensor}
      %{loaded} = truchet.load %{result}_view : {view(shape, element)} -> {tile(shape, element)}"""
    if layout:
        text += (
            f'\n%{result} = truchet.with_layout %{loaded}, <"{layout}"> : {tile(shape, element)}'
        )
    return text + "\n"


def store(value, tensor, shape, element, at=None):
    at = at or ", ".join("0" * len(shape))
    return f"""
      %{value}_to = truchet.slice %{tensor}[{at}] {list(shape)} : !{tensor}
      truchet.store %{value}, %{value}_to : {tile(shape, element)}, {view(shape, element)}
    """


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


@pytest.mark.parametrize("m, n, k", [(128, 128, 64), (200, 264, 136), (1, 8, 8)])
def test_gemm_written_by_hand(command, root, tmp_path, m, n, k):
    command("compile", root / "examples/gemm.mlir", "--emit", "bundle", "-o", "gemm.bundle")
    a, b, c = random((m, k), "bf16"), random((n + 1, k), "bf16")[1:], filled((m, n), "bf16")
    with truchet.emulate():
        truchet.load_bundle(tmp_path / "gemm.bundle")(a, b, c)
    exact = a.astype(np.float64) @ b.astype(np.float64).T
    np.testing.assert_allclose(c.astype(np.float64), exact, rtol=2**-8, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "element, layout",
    [
        ("i8", ROWS),
        ("bf16", ROWS),
        ("f16", ACCUMULATOR),
        ("f32", ROWS),
        ("f64", ROWS),
        ("f8E5M2", ACCUMULATOR),
        ("i16", COLUMNS),
        ("i32", REPLICATED),
    ],
)
@pytest.mark.parametrize("row, column", [(8, 1), (50, 2), (-3, -1), (200, 0)])
def test_global_copies_stop_at_edges(run, element, layout, row, column):
    """A tile is loaded from anywhere, and also stored back there in another tensor."""
    padded = random((82, 112), element)
    x, whole, back = padded[1:81, :91], filled((64, 64), element, 1), filled((82, 112), element, 1)
    at = "%row, %column"
    run(
        "%c16 = arith.constant 16 : i32\n%column = arith.muli %step, %c16 : i32"
        + load("t", "x", (64, 64), element, at, layout)
        + store("t", "whole", (64, 64), element)
        + store("t_free", "back", (64, 64), element, at),
        x=x,
        whole=whole,
        back=back[1:81, :91],
        row=np.int32(row),
        step=np.int32(column),
    )
    window = np.s_[300 + row : 364 + row, 300 + 16 * column : 364 + 16 * column]
    plane = np.zeros((700, 700))
    plane[300:380, 300:391] = x
    assert_same(whole, plane[window])
    touched = np.zeros((700, 700), bool)
    touched[window] = True
    expected = np.ones((82, 112))
    expected[1:81, :91] = np.where(touched[300:380, 300:391], x.astype(np.float64), 1)
    assert_same(back, expected)


@pytest.mark.parametrize("start, length", [(3, 64), (3, 20), (70, 40), (5, 0), (5, -4)])
def test_a_slice_of_run_time_length_has_its_own_edge(run, start, length):
    x, y = random((80, 64), "f32"), filled((64, 64), "f32", 1)
    run(
        """%part = truchet.slice %x[%start, 0] [%length, 64] : !x
        %box = truchet.slice %part[0, 0] [64, 64] : <?x64xf32, global>
        %t = truchet.load %box : <64x64xf32, global> -> tensor<64x64xf32>"""
        + store("t", "y", (64, 64), "f32"),
        x=x,
        y=y,
        start=np.int32(start),
        length=np.int32(length),
    )
    rows = x[start : start + max(length, 0)]
    assert_same(y, np.pad(rows, ((0, 64 - len(rows)), (0, 0))))


def test_a_tensor_without_a_unit_stride(run):
    x, y = random((64, 190), "f16")[:, ::3], filled((64, 64), "f16")
    run(load("t", "x", (64, 64), "f16") + store("t", "y", (64, 64), "f16"), x=x, y=y)
    assert_same(y, x)


@pytest.mark.slow
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(
    "element, layout, instruction",
    [
        ("bf16", ACCUMULATOR, "matrix.sync.aligned.m8n8.x4.shared"),
        ("f16", TRANSPOSED_ACCUMULATOR, "matrix.sync.aligned.m8n8.x4.trans"),
        ("i8", BYTE_OPERAND, "matrix.sync.aligned.m8n8.x4.shared"),
        ("f32", WORD_OPERAND, "matrix.sync.aligned.m8n8.x4.shared"),
        ("f32", ACCUMULATOR, ".shared.v2.b32"),
        ("i16", COLUMNS, ".shared.v4.b32"),
    ],
)
def test_shared_copies_agree_with_tma(run, element, layout, instruction, swizzle):
    """TMA swizzles on its own, so it checks the addresses of both directions."""
    x = random((64, 64), element)
    loaded, stored = filled((64, 64), element), filled((64, 64), element)
    width = min(64, (swizzle or 256) // x.itemsize)
    if width * x.itemsize < swizzle:
        swizzle = width * x.itemsize
    shared, box = view((64, 64), element, "shared"), view((64, 64), element)
    buffer = f'layout <"(64,({width},{64 // width})):({width},(1,{64 * width}))"> swizzle {swizzle}'
    ptx = run(
        f"""%from = truchet.slice %x[0, 0] [64, 64] : !x
        %to = truchet.slice %stored[0, 0] [64, 64] : !stored
        truchet.copy %from, %in : {box}, {shared}
        %free = truchet.load %in : {shared} -> {tile((64, 64), element)}
        %t = truchet.with_layout %free, <"{layout}"> : {tile((64, 64), element)}
        truchet.store %t, %out : {tile((64, 64), element)}, {shared}
        truchet.copy %out, %to : {shared}, {box}"""
        + store("t", "loaded", (64, 64), element),
        top=f"""%in = truchet.shared "in" {buffer} : {shared}
        %out = truchet.shared "out" {buffer} : {shared}""",
        x=x,
        loaded=loaded,
        stored=stored,
    )
    assert_same(loaded, x)
    assert_same(stored, x)
    assert f"ld{instruction}" in ptx
    assert f"st{instruction}" in ptx


@pytest.mark.parametrize("row, column", [(0, 0), (3, 8), (21, 40)])
@pytest.mark.parametrize(
    "columns, layout, instruction",
    [
        (8, "((4,8,4),2):((64,1,8),32)", "x1"),
        (16, "((4,8,4),(2,2)):((64,1,8),(32,256))", "x2"),
        (24, "((4,8,4),(2,3)):((64,1,8),(32,256))", "x1"),
    ],
)
def test_shared_slices_at_run_time_offsets(run, row, column, columns, layout, instruction):
    x, y = random((64, 64), "f16"), filled((32, columns), "f16")
    ptx = run(
        f"""%from = truchet.slice %x[0, 0] [64, 64] : !x
        truchet.copy %from, %s : <64x64xf16, global>, <64x64xf16, shared>
        %c8 = arith.constant 8 : i32
        %column = arith.muli %chunk, %c8 : i32
        %part = truchet.slice %s[%row, %column] [32, {columns}] : <64x64xf16, shared>
        %free = truchet.load %part : <32x{columns}xf16, shared> -> tensor<32x{columns}xf16>
        %t = truchet.with_layout %free, <"{layout}"> : tensor<32x{columns}xf16>"""
        + store("t", "y", y.shape, "f16"),
        top='%s = truchet.shared "s" layout <"(64,64):(64,1)"> swizzle 128 : <64x64xf16, shared>',
        x=x,
        y=y,
        row=np.int32(row),
        chunk=np.int32(column // 8),
    )
    assert_same(y, x[row : row + 32, column : column + columns])
    assert f"ldmatrix.sync.aligned.m8n8.{instruction}" in ptx


@pytest.mark.parametrize("element", ["f32", "f64", "bf16", "i32", "i64", "i16"])
@pytest.mark.parametrize("kind", ["sum", "max", "min"])
def test_reductions(run, kind, element):
    # Small integers add exactly in any order and any type.
    x = aligned((random((64, 64), "i32") % 7 - 3).astype(TYPES[element]))
    if kind != "sum":
        x = random((64, 64), element)
        if "f" in element:
            x[5, 37] = np.nan
    y = filled(64, element)
    run(
        load("t", "x", (64, 64), element, layout=ACCUMULATOR)
        + f"%r = truchet.reduce {kind} %t along 1 : tensor<64x64x{element}> -> tensor<64x{element}>"
        + store("r", "y", (64,), element),
        x=x,
        y=y,
    )
    assert_same(y, getattr(np, kind)(x.astype(np.float64), axis=1))


def test_a_reduction_to_a_scalar(run):
    x, y = random(96, "i32"), filled(1, "i32")
    run(
        load("t", "x", (96,), "i32")
        + """%r = truchet.reduce sum %t along 0 : tensor<96xi32> -> i32
        %to = truchet.slice %y[0] [1] drop [0] : !y
        truchet.store %r, %to : i32, <i32, global>""",
        x=x,
        y=y,
    )
    assert y[0] == x.sum()


def test_rearrangements_and_masks(run):
    x, y = random((64, 64), "bf16"), filled((4, 8, 64), "bf16")
    run(
        load("t", "x", (64, 64), "bf16", layout=ACCUMULATOR)
        + """%i = truchet.iota : tensor<64xi32>
        %rows = truchet.broadcast %i along 1 : tensor<64xi32> -> tensor<64x64xi32>
        %columns = truchet.broadcast %i along 0 : tensor<64xi32> -> tensor<64x64xi32>
        %keep = arith.cmpi sge, %rows, %columns : tensor<64x64xi32>
        %fill = truchet.splat %other : tensor<64x64xbf16>
        %lower = arith.select %keep, %t, %fill : tensor<64x64xi1>, tensor<64x64xbf16>
        %right = truchet.extract %lower [0, 24] : tensor<64x64xbf16> -> tensor<64x32xbf16>
        %flipped = truchet.transpose %right [1, 0] : tensor<64x32xbf16> -> tensor<32x64xbf16>
        %r = truchet.reshape %flipped : tensor<32x64xbf16> -> tensor<4x8x64xbf16>"""
        + store("r", "y", y.shape, "bf16"),
        x=x,
        y=y,
        other=ml_dtypes.bfloat16(-7),
    )
    lower = np.where(np.tri(64, dtype=bool), x.astype(np.float64), -7)
    assert_same(y, lower[:, 24:56].T.reshape(4, 8, 64))


@pytest.mark.parametrize("trips", [0, 3])
def test_loops_carry_pairs(run, trips):
    x, y = random(1024, "f16"), filled(1024, "f16")
    ptx = run(
        load("t", "x", (1024,), "f16")
        + """%c0 = arith.constant 0 : i32
        %c1 = arith.constant 1 : i32
        %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %t) -> tensor<1024xf16> : i32 {
          %b = arith.addf %a, %a : tensor<1024xf16>
          scf.yield %b : tensor<1024xf16>
        }"""
        + store("r", "y", (1024,), "f16"),
        x=x,
        y=y,
        trips=np.int32(trips),
    )
    assert_same(y, x * 2**trips)
    assert "f16x2" in ptx
    assert "prmt" not in ptx


def apply(run, op, x, to):
    """The result of `%r = op` on the tile `%t`, which holds `x`."""
    y = filled(x.shape, to)
    run(
        load("t", "x", x.shape, NAMES[x.dtype]) + op + store("r", "y", x.shape, to),
        x=aligned(x),
        y=y,
    )
    return y


@pytest.mark.parametrize(
    "op, reference, element, tolerance",
    [
        ("math.exp2 %t fastmath<afn>", np.exp2, "f32", 2**-21),
        ("math.exp2 %t", np.exp2, "f32", 2**-21),
        ("math.exp2 %t", np.exp2, "bf16", 2**-8),
        ("math.log2 %t fastmath<afn>", np.log2, "f32", 2**-21),
        ("math.log2 %t", np.log2, "f32", 2**-21),
        ("math.tanh %t fastmath<afn>", np.tanh, "f32", 2**-10),
        ("math.rsqrt %t fastmath<afn>", lambda x: x**-0.5, "f32", 2**-22),
        ("math.rsqrt %t", lambda x: x**-0.5, "f64", 2**-51),
        ("math.sqrt %t fastmath<afn>", np.sqrt, "f32", 2**-22),
        ("math.sqrt %t", np.sqrt, "f32", 2**-24),
        ("math.sqrt %t", np.sqrt, "f16", 2**-11),
        ("arith.divf %one, %t fastmath<afn>", np.reciprocal, "f32", 2**-23),
        ("arith.divf %one, %t", np.reciprocal, "f32", 2**-24),
        ("math.floor %t", np.floor, "f32", 0),
        ("math.ceil %t", np.ceil, "bf16", 0),
        ("math.roundeven %t", np.rint, "f64", 0),
        ("math.fma %t, %t, %one", lambda x: x * x + 1, "f32", 2**-24),
        ("math.fma %t, %t, %one", lambda x: x * x + 1, "f16", 2**-11),
    ],
)
def test_math(run, op, reference, element, tolerance):
    x = np.linspace(2, 9, 256).astype(TYPES[element])
    ops = f"""%one = arith.constant dense<1.0> : tensor<256x{element}>
    %r = {op} : tensor<256x{element}>"""
    y = apply(run, ops, x, element).astype(np.float64)
    np.testing.assert_allclose(y, reference(x.astype(np.float64)), rtol=tolerance)


def test_only_approximate_math_flushes_subnormals(run):
    x = np.full(128, -140, np.float32)
    assert_same(apply(run, "%r = math.exp2 %t : tensor<128xf32>", x, "f32"), np.exp2(x))
    assert not apply(run, "%r = math.exp2 %t fastmath<afn> : tensor<128xf32>", x, "f32").any()


@pytest.mark.parametrize("count", [128, 1024])
@pytest.mark.parametrize(
    "source, target",
    [
        ("f32", "bf16"),
        ("f32", "f16"),
        ("f32", "f8E4M3FN"),
        ("f32", "f8E5M2"),
        ("f16", "f8E4M3FN"),
        ("bf16", "f8E5M2"),
        ("f64", "f32"),
    ],
)
def test_narrowing_rounds_to_even_and_fp8_saturates(run, source, target, count):
    x = (random(count, "f64") * np.logspace(-4, 4, count)).astype(TYPES[source])
    x[:3] = np.nan, np.inf, -np.inf
    op = f"%r = arith.truncf %t : tensor<{count}x{source}> to tensor<{count}x{target}>"
    limit = float(ml_dtypes.finfo(TYPES[target]).max) if "f8" in target else np.inf
    expected = np.clip(x.astype(np.float64), -limit, limit).astype(TYPES[target])
    assert_same(apply(run, op, x, target), expected)


@pytest.mark.parametrize("source", ["f8E4M3FN", "f8E5M2"])
@pytest.mark.parametrize("target", ["f16", "bf16", "f32", "f64"])
def test_every_fp8_value_widens_exactly(run, source, target):
    x = np.arange(256, dtype=np.uint8).view(TYPES[source])
    op = f"%r = arith.extf %t : tensor<256x{source}> to tensor<256x{target}>"
    assert_same(apply(run, op, x, target), x)


def test_copies_of_a_role_take_turns(run):
    """Each copy appends its number to a list, which only the turn protects."""
    log = filled(13, "i32")
    run(
        """%c0 = arith.constant 0 : i32
        %c1 = arith.constant 1 : i32
        %c4 = arith.constant 4 : i32
        %me = truchet.copy_id
        %count = truchet.slice %log[0] [1] drop [0] : !log
        scf.for %i = %c0 to %c4 step %c1 : i32 {
          truchet.take_turn
          %old = truchet.load %count : <i32, global> -> i32
          %new = arith.addi %old, %c1 : i32
          %slot = truchet.slice %log[%new] [1] drop [0] : !log
          truchet.sync role
          truchet.store %me, %slot : i32, <i32, global>
          truchet.store %new, %count : i32, <i32, global>
          truchet.pass_turn
        }""",
        role="warps 2 copies 3 manual",
        log=log,
    )
    assert log.tolist() == [12] + [0, 1, 2] * 4


@pytest.mark.parametrize("group, groups", [("thread", 128), ("warp", 4), ("role", 1)])
def test_arrivals_reach_each_row_and_column_of_a_cluster(run, group, groups):
    """A wrong peer leaves some barrier short, which the emulator reports as a hang."""
    done = filled((4, 2), "i32")
    run(
        f"""%c0 = arith.constant 0 : i32
        truchet.arrive %bar[%one] by {group} across [0, 1] cluster_scope
        truchet.wait_phase %bar[%one], %c0 cluster_scope
        %x = truchet.block_id 0
        %y = truchet.block_id 1
        %to = truchet.slice %done[%x, %y] [1, 1] drop [0, 1] : !done
        truchet.store %one, %to : i32, <i32, global>
        truchet.cluster_sync""",
        top=f"""%one = arith.constant 1 : i32
        %two = arith.constant 2 : i32
        %four = arith.constant 4 : i32
        truchet.grid %four, %two cluster [4, 2]
        %bar = truchet.mbarriers "bar" size 20 arrivals {5 * groups}""",
        done=done,
    )
    assert done.all()


@pytest.mark.parametrize("n", [-7, 0, 5, 12])
def test_the_host_computes_a_grid_as_the_device_would(run, n):
    seen = filled(2, "i32")
    run(
        """%size = truchet.grid_size 0
        %first = truchet.slice %seen[0] [1] drop [0] : !seen
        %second = truchet.slice %seen[1] [1] drop [0] : !seen
        %block = truchet.block_id 0
        %leads = arith.cmpi eq, %block, %c0 : i32
        scf.if %leads {
          truchet.store %size, %first : i32, <i32, global>
          truchet.store %extent, %second : i32, <i32, global>
        }""",
        top="""%c0 = arith.constant 0 : i32
        %c3 = arith.constant 3 : i32
        %c9 = arith.constant 9 : i32
        %towards_zero = arith.divsi %n, %c3 : i32
        %rest = arith.remsi %n, %c3 : i32
        %up = arith.ceildivsi %n, %c3 : i32
        %down = arith.floordivsi %n, %c3 : i32
        %small = arith.cmpi ult, %n, %c9 : i32
        %chosen = arith.select %small, %up, %down : i32
        %a = arith.addi %towards_zero, %rest : i32
        %b = arith.addi %a, %chosen : i32
        %extent = arith.addi %b, %c9 : i32
        truchet.grid %extent""",
        seen=seen,
        n=np.int32(n),
    )
    assert seen.tolist() == [{-7: 3, 0: 9, 5: 14, 12: 17}[n]] * 2
