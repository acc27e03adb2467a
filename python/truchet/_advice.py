"""What to write in the place of a name that is misspelt, or comes from another language."""

from collections.abc import Iterable

_TYPES = {
    "f16": ("float16", "fp16", "half"),
    "bf16": ("bfloat16",),
    "f32": ("float32", "fp32", "float"),
    "f64": ("float64", "fp64", "double"),
    "e4m3": ("float8_e4m3fn", "float8e4nv", "float8e4m3fn"),
    "e5m2": ("float8_e5m2", "float8e5", "float8e5m2"),
    "e2m1": ("float4_e2m1fn_x2", "float4_e2m1fn", "float4e2m1fn"),
    "e8m0": ("float8_e8m0fnu", "float8e8m0fnu", "ue8m0"),
    "i1": ("int1", "bool", "boolean"),
    "i8": ("int8",),
    "i16": ("int16",),
    "i32": ("int32", "int"),
    "i64": ("int64", "long"),
    "u8": ("uint8",),
    "u16": ("uint16",),
    "u32": ("uint32",),
    "u64": ("uint64",),
}

# Each stands for the same thing as a function, a method or a keyword.
_HABITS = {
    ("dot", "matmul", "gemm"): "multiply with tr.mma(a, b, acc)",
    ("program_id", "block_idx"): "tr.grid(...) declares the grid, and gives this CTA's position",
    ("num_programs", "grid_dim"): "loop over tr.persistent(...), or read tr.raw.grid_size(axis)",
    ("thread_idx",): "a role's threads share its tiles; tr.raw.thread_id() tells them apart",
    ("store",): "store with tr.copy(tile, view), or x[i] = tile",
    ("jit",): "decorate a kernel with @tr.kernel; its helpers need no decorator",
    ("constexpr",): "a compile-time parameter is one that follows a *, as in def f(x, *, bm=128)",
    ("static_range", "range_constexpr"): "Python's range unrolls if its bounds are constants",
    ("static_assert", "device_assert"): "use Python's assert",
    ("mask", "other", "boundary_check"): (
        "edges need no mask: beyond a tensor or a slice, loads give zero and stores are dropped"
    ),
    ("make_block_ptr", "make_tensor_descriptor", "local_tile"): (
        "cut a tensor with x.tiled(rows, columns), and move a tile with tr.copy"
    ),
    ("sync_threads", "syncthreads", "barrier", "debug_barrier"): (
        "the compiler places a role's barriers, and a ring orders two roles"
    ),
    ("atomic_add", "atomic_max", "atomic_min"): 'use tr.atomic, as in tr.atomic("add", view, x)',
    ("astype", "cast", "type"): "convert with x.to(dtype)",
    ("trans", "transpose", "t"): "write x.T, or x.permute(...)",
    ("maximum", "minimum"): "tr.max(a, b) and tr.min(a, b) are elementwise",
    ("rint", "nearbyint"): "write tr.round",
    ("umulhi",): "write tr.mulhi, of unsigned operands",
    ("inline_asm", "inline_asm_elementwise"): "write tr.raw.ptx",
    ("rand", "rand4x", "randint", "randint4x"): "import uniform or philox from truchet.library",
    (
        "philox",
        "uniform",
        "sigmoid",
        "silu",
        "relu",
        "gelu",
        "softplus",
    ): "import it from truchet.library",
}
_ADVICE = {name: advice for names, advice in _HABITS.items() for name in names}
_ADVICE |= {name: f"write x.{name}(axis)" for name in ("sum", "cumsum", "any", "all")}


def translate_type(name: str) -> str | None:
    return next((ours for ours, names in _TYPES.items() if name.lower() in (ours, *names)), None)


def translate(name: str) -> str | None:
    """What does here what `name` does in Triton, CuTe DSL, NumPy or PyTorch."""
    ours = translate_type(name)
    return f"write tr.{ours}" if ours else _ADVICE.get(name)


def find_close(name: str, choices: Iterable[str]) -> str | None:
    import difflib

    close = difflib.get_close_matches(name, list(choices), n=1)
    return f"did you mean '{close[0]}'?" if close else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """The end of a message about a `name` that is none of `choices`."""
    choices = list(choices)
    listed = f"there are {', '.join(choices)}" if choices else "there are none"
    return find_close(name, choices) or listed


def describe_missing(package: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that one of our packages lacks."""
    message = f"module '{package}' has no attribute '{name}'"
    if name.startswith("_"):  # Python and its tools ask for many such names.
        return message
    advice = (package == "truchet" and translate(name)) or find_close(name, choices)
    return f"{message}; {advice}" if advice else message
