"""Layouts never refuse: the compiler avoids a conversion if it can, and else takes the cheapest."""

import numpy as np
import pytest
import truchet as tr

ARCHES = ["sm_90a", "sm_100a", "sm_120a"]


def integers(shape, dtype, most=3):
    return np.random.default_rng(0).integers(-most, most + 1, shape).astype(dtype)


def whole(shape):
    return tuple(slice(0, extent) for extent in shape)


def join(parts, axis):
    return (np.concatenate if isinstance(parts[0], np.ndarray) else tr.concat)(parts, axis)


def product(a, b):
    return a.astype(np.float32) @ b if isinstance(a, np.ndarray) else tr.mma(a, b)[:]


def rotate(x):
    """Rotary embedding of the first half of each row."""
    first, second, rest = x[:, :32], x[:, 32:64], x[:, 64:]
    return join([first - second, first + second, rest], 1)


def apply(function, x, warps=4, **options):
    """Checks a function of one tile against NumPy, and returns its kernel and examples of f32."""
    expected = function(x).astype(np.float32)

    @tr.kernel(**options)
    def kernel(source, out):
        with tr.role("all", warps=warps):
            out[whole(expected.shape)] = function(tr.load(source[whole(x.shape)])).to(tr.f32)

    out = np.zeros_like(expected)
    kernel(x, out)
    np.testing.assert_array_equal(out, expected)
    return kernel, [f"f32[{','.join(map(str, each.shape))}]" for each in (x, out)]


def remarks(report, *kinds):
    return [each for each in report["remarks"] if each["kind"] in kinds]


TWO_LAYOUTS = {
    "symmetric": ((64, 64), lambda x: x + x.T),
    "outer difference": ((64, 64), lambda x: x.sum(1)[:, None] - x.sum(1)[None, :]),
    "gram": ((64, 64), lambda x: product(x, x.T)),
    "square": ((64, 64), lambda x: product(x, x)),
    "rows of a product": ((64, 64), lambda x: product(x, x)[8:24]),
    "shifted product": ((64, 64), lambda x: product(x, x)[:, 3:35]),
    "differences": ((1024,), lambda x: x[1:] - x[:-1]),
    "rolled": ((1024,), lambda x: join([x[1:], x[:1]], 0)),
    "unequal parts": ((16, 64), lambda x: join([x[:, :5], x, x[:, 7:34]], 1)),
    "conditions": ((32, 64), lambda x: join([(x > 0)[:, 1:], (x < 0)[:, :1]], 1)),
    "reshaped": ((96, 64), lambda x: x + x.reshape(64, 96).T),
    "uneven steps": ((16, 64), lambda x: x[1::3, ::5]),
    "reversed": ((32, 64), lambda x: x[::-1] - x[:, ::-1]),
    "reversed steps": ((100,), lambda x: x[90:2:-7]),
}


@pytest.mark.parametrize("form", TWO_LAYOUTS)
def test_what_numpy_allows_compiles(form):
    shape, function = TWO_LAYOUTS[form]
    apply(function, integers(shape, np.float16))


ONE_LAYOUT = {
    "partial rotation": ((32, 128), rotate),
    "halves": ((64, 256), lambda x: x[:, :128] * x[:, 128:]),
    "a part of a part": ((64, 128), lambda x: x[:, 32:][:, 16:32] + x[:, :16]),
    "rows": ((96, 64), lambda x: join([x[64:], x[:64]], 0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", ONE_LAYOUT)
def test_slices_move_nothing_if_a_layout_allows(form):
    shape, function = ONE_LAYOUT[form]
    kernel, arguments = apply(function, integers(shape, np.float32))
    report = kernel.report(*arguments)
    assert not remarks(report, "conversion", "reload", "padding")
    assert min(line["sector_use"] for line in report["launches"][0]["lines"]) == 1


def test_the_option_makes_a_conversion_an_error():
    x = integers((64, 64), np.float16)
    apply(rotate, integers((32, 128), np.float32), convert_layouts=False)
    with pytest.raises(tr.CompileError, match=r"(?s)to have layout \(.* but it has layout .*note"):
        apply(TWO_LAYOUTS["symmetric"][1], x, convert_layouts=False)
    with pytest.raises(tr.CompileError, match="a negative step moves elements between threads"):
        apply(TWO_LAYOUTS["reversed"][1], x, convert_layouts=False)
    with pytest.raises(TypeError, match="convert_layouts= takes True or False, not 'no'"):
        apply(rotate, x, convert_layouts="no")


@pytest.mark.parametrize("first", [0, 1])
def test_all_the_accesses_choose_the_layout(first):
    """The weights would allow vectors, but rows of 999 start anywhere."""

    @tr.kernel(example={"x": "f16[4,999]", "w": "f16[999]", "y": "f16[4,999]"})
    def scale(x, w, y):
        row = tr.grid(x.shape[0])
        with tr.role("all"):
            views = [x[row, :1024], w[:1024]]
            y[row, :1024] = tr.load(views[first]) * tr.load(views[1 - first])

    assert min(line["sector_use"] for line in scale.report()["launches"][0]["lines"]) > 0.6


def test_a_transposition_uses_whole_sectors_on_both_sides():
    kernel, arguments = apply(lambda x: x.T, integers((64, 64), np.float32))
    report = kernel.report(*arguments)
    assert min(line["sector_use"] for line in report["launches"][0]["lines"]) == 1


def test_a_tile_in_shared_memory_is_loaded_again():
    @tr.kernel
    def symmetric(x, out):
        buffer = tr.shared(tr.tile(tr.f16, 64, 64))
        with tr.role("all"):
            tr.copy(x[:64, :64], buffer)
            tile = tr.load(buffer)
            out[:64, :64] = tile + tile.T

    x, out = integers((64, 64), np.float16), np.zeros((64, 64), np.float16)
    report = symmetric.report(x, out)
    np.testing.assert_array_equal(out, x + x.T)
    assert [each["kind"] for each in remarks(report, "reload", "conversion")] == ["reload"]


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("rows", "columns", "halves"), [(128, 128, True), (128, 192, False)])
def test_warpgroups_share_an_epilogue_with_no_conversion(arch, rows, columns, halves):
    def epilogue(sums):
        return sums[:, : columns // 2] - sums[:, columns // 2 :] if halves else sums

    a, b = integers((rows, 64), np.float16), integers((columns, 64), np.float16)
    expected = epilogue(a @ b.T)

    @tr.kernel(convert_layouts=False)
    def gemm(a, b, y):
        left, right = tr.shared(tr.tile(tr.f16, rows, 64)), tr.shared(tr.tile(tr.f16, columns, 64))
        staged = tr.shared(tr.tile(tr.f16, *expected.shape))
        with tr.role("all", warps=8):
            tr.copy(a[:rows, :64], left)
            tr.copy(b[:columns, :64], right)
            tr.copy(epilogue(tr.mma(left, right.T)[:]).to(tr.f16), staged)
            tr.copy(staged, y[whole(expected.shape)])

    y = np.zeros_like(expected)
    with tr.emulate(arch, strict=True):
        gemm(a, b, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("arch", ARCHES[:2])
@pytest.mark.parametrize("columns", [96, 112, 192])
def test_the_swizzle_suits_warpgroups_that_halve_the_columns(arch, columns):
    @tr.kernel(convert_layouts=False)
    def gemm(a, b, y):
        left, right = tr.shared(tr.tile(tr.f16, 64, 64)), tr.shared(tr.tile(tr.f16, columns, 64))
        staged = tr.shared(tr.tile(tr.f16, 64, columns))
        with tr.role("all", warps=8):
            tr.copy(a[:64, :64], left)
            tr.copy(b[:columns, :64], right)
            tr.copy(tr.mma(left, right.T).to(tr.f16), staged)
            tr.copy(staged, y[:64, :columns])

    a, b = integers((64, 64), np.float16), integers((columns, 64), np.float16)
    y = np.zeros((64, columns), np.float16)
    with tr.emulate(arch, strict=True):
        gemm(a, b, y)
    np.testing.assert_array_equal(y, a @ b.T)


def test_warpgroups_divide_the_rows_of_tensor_memory_to_reduce_them():
    @tr.kernel
    def centred(a, b, y):
        left, right = tr.shared(tr.tile(tr.f16, 256, 64)), tr.shared(tr.tile(tr.f16, 64, 64))
        with tr.role("all", warps=8):
            tr.copy(a[:256, :64], left)
            tr.copy(b[:64, :64], right)
            sums = tr.mma(left, right)[:]
            y[:256, :64] = sums - sums.max(1)[:, None]

    a, b = integers((256, 64), np.float16), integers((64, 64), np.float16)
    y = np.zeros((256, 64), np.float32)
    with tr.emulate("sm_100a", strict=True):
        centred(a, b, y)
        ptx = centred.compile(a, b, y).ptx
    np.testing.assert_array_equal(y, a @ b - (a @ b).max(1)[:, None])
    assert "tcgen05.mma" in ptx
    assert "st.shared" not in ptx


@pytest.mark.parametrize("arch", ARCHES)
def test_warpgroups_repeat_a_product_that_the_next_needs_whole(arch):
    @tr.kernel(convert_layouts=False)
    def attend(q, k, o):
        queries, keys = tr.shared(tr.tile(tr.f16, 64, 64)), tr.shared(tr.tile(tr.f16, 64, 512))
        with tr.role("all", warps=8):
            tr.copy(q[:64, :64], queries)
            tr.copy(k[:64, :512], keys)
            scores = tr.mma(queries, keys[:, :64].T)[:]
            o[:64, :512] = tr.mma((scores - scores.max(1)[:, None]).to(tr.f16), keys)

    q, k = integers((64, 64), np.float16, 1), integers((64, 512), np.float16, 1)
    o = np.zeros((64, 512), np.float32)
    with tr.emulate(arch, strict=True):
        attend(q, k, o)
    scores = product(q, k[:, :64].T)
    np.testing.assert_array_equal(o, (scores - scores.max(1)[:, None]) @ k)


def test_rows_are_padded_only_for_tma():
    @tr.kernel
    def by_rows(x, n, *, copied):
        table = tr.shared(tr.tile(tr.f32, 16 if copied else 8192, 4))
        with tr.role("all", warps=1):
            for i in range(n):
                tr.copy(x[i, :4] if copied else tr.load(x[i, :4]), table[i])
            x[0, :4] = tr.load(table[n - 1])

    for copied in False, True:
        x = integers((9, 4), np.float32)
        report = by_rows.report(x, 9, copied=copied)
        np.testing.assert_array_equal(x[0], x[8])
        assert any("'table' takes" in each["message"] for each in report["remarks"]) == copied


def test_vectors_narrow_rather_than_leave_threads_nothing_of_their_own():
    @tr.kernel
    def fill(out):
        buffer = tr.shared(tr.tile(tr.i16, 5003))
        with tr.role("all", warps=1):
            buffer[:] = 7
            out[:64] = tr.load(buffer[-64:])

    out = np.zeros(64, np.int16)
    fill(out)
    assert (out == 7).all()


def test_a_slice_through_memory_takes_no_room_for_what_follows_it():
    # All of this tile would not fit in that target's shared memory.
    with tr.emulate(arch="sm_120a"):
        apply(lambda x: x[:, 1:38] + x.max(), integers((128, 256), np.float32), warps=8)
