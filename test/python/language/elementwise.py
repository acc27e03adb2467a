"""Runs a function of tiles on arrays."""

import numpy as np
import truchet as tr


def compute(function, arrays, results, warps=1):
    """Gives arrays like those of `results`, which are NumPy's answers."""
    outputs = [np.zeros_like(result) for result in results]
    assert len(arrays) <= 2

    # The results have one kernel, and so one compilation, between them.
    rows = [output.reshape(-1).view(np.uint8) for output in outputs]
    starts = np.cumsum([0, *(-(-len(row) // 16) * 16 for row in rows)]).tolist()
    sizes = [len(row) for row in rows]
    expected = [(result.dtype.name, result.shape) for result in results]

    @tr.kernel(static={"a": list(range(arrays[0].ndim)), "b": list(range(arrays[-1].ndim))})
    def apply(a, b, out):
        with tr.role("main", warps=warps):
            values = function(*(tr.load(x) for x in (a, b)[: len(arrays)]))
            assert [(NUMPY_NAMES[x.dtype], x.shape) for x in values] == expected
            for x, start, size in zip(values, starts, sizes, strict=False):
                flat = (x.to(tr.u8) if x.dtype is tr.i1 else x).reshape(-1)
                out[start : start + size] = flat.bits(tr.u8)

    out = np.zeros(starts[-1], np.uint8)
    apply(arrays[0], arrays[-1], out)
    for row, start in zip(rows, starts, strict=False):
        row[:] = out[start : start + len(row)]
    return outputs


NUMPY_NAMES = {
    tr.i1: "bool",
    tr.bf16: "bfloat16",
    tr.e4m3: "float8_e4m3fn",
    **{getattr(tr, f"f{bits}"): f"float{bits}" for bits in (16, 32, 64)},
    **{getattr(tr, f"i{bits}"): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(tr, f"u{bits}"): f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def assert_computes(function, arrays, results, warps=1):
    results = [np.ascontiguousarray(result) for result in results]
    for position, actual in enumerate(compute(function, arrays, results, warps)):
        np.testing.assert_array_equal(actual, results[position], f"result {position}")


def get_refusal(function, *types, shape=(8, 32)):
    """The one message for a function of tiles of these types, which must blame its line."""

    @tr.kernel
    def apply():
        with tr.role("main", warps=1):
            function(*(tr.zeros(shape, dtype) for dtype in types))

    try:
        apply()
    except tr.CompileError as error:
        place, _, rest = str(error).partition(": error: ")
        code = function.__code__
        assert place.startswith(f"{code.co_filename}:{code.co_firstlineno}:")
        assert ": error: " not in rest
        return rest.partition("\n")[0]
    raise AssertionError("it was not refused")
