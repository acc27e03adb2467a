"""The host side of the GEMM."""

from collections.abc import Sequence
from typing import Any

from truchet import _arrays, _devices
from truchet._arrays import Array, ArrayT
from truchet._native import runtime
from truchet.kernels._matmul.activations import Activation, find_activation
from truchet.kernels._matmul.split_k import REDUCTIONS
from truchet.ops._arguments import check_dtype, check_tensor, get_integer
from truchet.ops._matmul_operands import Scale, Scales, describe_scales, list_scales
from truchet.ops._matmul_plan import MAX_CLUSTER, Launch, choose, plan_launch
from truchet.ops._matmul_problem import RESULTS, Limits, Problem, Scaling, describe_problem
from truchet.ops._matmul_recipes import Recipes, is_swizzled, list_recipes

_MAX_SPLITS = 1024
_CONTRACTIONS = ((), (1, 0), (1, -2), (-1, 0), (-1, -2))
"""The ways to say that K is the columns of a and the rows of b."""


def check_out_dtype(out_dtype: object, name: str = "out_dtype") -> str:
    dtype = _arrays.get_dtype_name(out_dtype, name)
    check_dtype(dtype, name, RESULTS)
    return dtype


def check_split(split_k: object, reduction: object) -> int | None:
    if reduction is not None and (not isinstance(reduction, str) or reduction not in REDUCTIONS):
        raise ValueError(
            f"argument 'reduction' is {reduction!r}, but must be one of {', '.join(REDUCTIONS)}"
        )
    if split_k is None:
        return None
    if reduction == "cluster":
        return get_integer(split_k, "split_k", 1, MAX_CLUSTER, ", the most CTAs in a cluster")
    return get_integer(split_k, "split_k", 1, _MAX_SPLITS)


def check_apart(out: object, a: object, b: object) -> None:
    """A CTA may store its tile while another has yet to read that part of an operand."""
    start = runtime.get_address(out)
    for name, operand in ("a", a), ("b", b):
        if start == runtime.get_address(operand) and 0 not in _arrays.describe(operand).shape:
            raise ValueError(f"argument 'out' shares its memory with '{name}', but must not")


def _plan(problem: Problem, limits: Limits, arguments: tuple[object, ...], arch: str) -> Launch:
    m, n = problem.c.shape[-2:]
    plan = choose(m, n, problem.k_bytes, arch, *limits, problem.batches, problem.recipe)
    return plan_launch(plan, problem.recipe, problem.tma_store, arguments, arch)


def run(
    a: Any,
    b: Any,
    bias: Array | None = None,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    split_k: int | None = None,
    reduction: str | None = None,
    workspace: Array | None = None,
    scale_a: Scales = None,
    scale_b: Scales = None,
    out: Any = None,
    recipes: Recipes | None = None,
) -> Any:
    """`matmul`, or `scaled_mm` if there are `recipes`. A call pays only for what it uses."""
    scaling = None
    if scale_a is not None or scale_b is not None:
        scales_a, scales_b = list_scales(scale_a, "scale_a"), list_scales(scale_b, "scale_b")
        infos = describe_scales(scales_a, "scale_a"), describe_scales(scales_b, "scale_b")
        scaling = Scaling(*infos, recipes)
    a_info = _arrays.describe(a, "a")
    device = _devices.get_device(a_info.ordinal)
    problem = describe_problem(
        a_info,
        runtime.describe(b, "b"),
        None if out is None else runtime.describe(out, "out"),
        None if out_dtype is None else check_out_dtype(out_dtype),
        scaling,
        device.arch,
    )
    if bias is not None:
        check_tensor(bias, "bias", RESULTS, problem.c.shape[-1:], a_info)
    if split_k is not None or reduction is not None:
        split_k = check_split(split_k, reduction)
    if activation is not None:
        activation = find_activation(activation)

    c = _arrays.empty(problem.shape, problem.dtype, a) if out is None else out
    if 0 in problem.shape:
        return c
    if out is not None:
        check_apart(out, a, b)
        _arrays.mark_written(out)
    arguments: tuple[object, ...]
    if problem.is_plain:
        arguments = a, runtime.Transposed(b), c, bias
    else:
        arguments = problem.a.pass_values(a), problem.b.pass_values(b), problem.c.of(c), bias
    if scaling is not None:
        arguments += problem.a.pass_scales(scales_a), problem.b.pass_scales(scales_b)
        arguments += problem.a.pass_factor(scales_a), problem.b.pass_factor(scales_b)

    limits = _devices.count_resident_clusters(device), split_k, reduction
    if (launch := problem.launches.get(limits)) is None:
        launch = problem.launches[limits] = _plan(problem, limits, arguments, device.arch)
    kernel, constants = launch
    if activation is not None:
        constants = constants | {"activation": activation}
    # Even a `with` that does nothing is a few per cent of a call.
    if workspace is None:
        kernel(*arguments, **constants)
    else:
        with _arrays.use_workspace(workspace):
            kernel(*arguments, **constants)
    return c


def matmul(
    a: ArrayT,
    b: Array,
    *,
    scale_a: Scales = None,
    scale_b: Scales = None,
    bias: Array | None = None,
    activation: str | Activation | None = None,
    out_dtype: object = None,
    out: ArrayT | None = None,
    split_k: int | None = None,
    reduction: str | None = None,
    workspace: Array | None = None,
) -> ArrayT:
    """Returns `activation(a @ b + bias)`, accumulated in f32. It takes batches as NumPy's does.

    Args:
        a: `[..., M, K]` or `[K]`, with any strides, in f16, bf16 or a quantized format.
        b: `[..., K, N]` or `[K]` in the same type, or in one that a format pairs with it.
        scale_a: What multiplies a: a scalar, or a tensor of a's rank whose shape gives the block
            that shares a scale, such as `[M, 1]` or `[M, K / 128]`. A pair is the scales of
            blocks, and then one for the tensor or for each row.
        scale_b: The same for b, such as `[1, N]` or `[K / 128, N / 128]`.
        bias: `[N]` in f16, bf16 or f32.
        activation: "relu", "silu", "gelu", "gelu_tanh", or a function from tile to tile.
        out_dtype: f16, bf16 or f32. By default that of `out`, or of a 16-bit a, or else bf16.
        out: Where to put the result, with any strides, in place of a new row-major tensor.
        split_k: Into how many parts to split K. By default the shape and the GPU decide.
        reduction: How the parts are added: "cluster", "serial", "unswizzled" or "stream".
        workspace: A contiguous tensor to use as scratch memory, in place of a new one.

    Under PyTorch it is differentiable in `a`, `b` and `bias`, with any of the named activations,
    unless it is given scales or `out`.
    """
    result: ArrayT = run(
        a, b, bias, activation, out_dtype, split_k, reduction, workspace, scale_a, scale_b, out
    )
    return result


def bind_scaled_mm(
    mat_a: Array,
    mat_b: Array,
    scale_a: Scales,
    scale_recipe_a: object,
    scale_b: Scales,
    scale_recipe_b: object,
    swizzle_a: object,
    swizzle_b: object,
    bias: Array | None,
    output_dtype: object,
    contraction_dim: Sequence[int],
    use_fast_accum: bool,
) -> dict[str, Any]:
    """The arguments of `run`."""
    if not isinstance(contraction_dim, list | tuple) or tuple(contraction_dim) not in _CONTRACTIONS:
        raise ValueError(
            f"argument 'contraction_dim' is {contraction_dim}, but must be () or (1, 0); "
            "transpose the operand instead"
        )
    if scale_a is None or scale_b is None:
        raise TypeError("scaled_mm needs both 'scale_a' and 'scale_b'; matmul takes either or none")
    recipes = Recipes(
        list_recipes(scale_recipe_a, "scale_recipe_a"),
        list_recipes(scale_recipe_b, "scale_recipe_b"),
        is_swizzled(swizzle_a, "swizzle_a"),
        is_swizzled(swizzle_b, "swizzle_b"),
        bool(use_fast_accum),
    )
    dtype = None if output_dtype is None else check_out_dtype(output_dtype, "output_dtype")
    scales = {"scale_a": scale_a, "scale_b": scale_b, "recipes": recipes}
    return {"a": mat_a, "b": mat_b, "bias": bias, "out_dtype": dtype, **scales}


def scaled_mm(
    mat_a: ArrayT,
    mat_b: Array,
    scale_a: Scale | list[Scale],
    scale_recipe_a: object,
    scale_b: Scale | list[Scale],
    scale_recipe_b: object,
    swizzle_a: object = None,
    swizzle_b: object = None,
    bias: Array | None = None,
    output_dtype: object = "bf16",
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> ArrayT:
    """`matmul` with the arguments of `torch.nn.functional.scaled_mm`, for any sizes and strides.

    Args:
        mat_a: `[M, K]`.
        mat_b: `[K, N]`.
        scale_a: Its scales, in the shape that PyTorch has for the recipe. For NVFP4 it may be a
            list of those of the blocks and that of the tensor.
        scale_recipe_a: A member of `torch.nn.functional.ScalingType`, or its name, for each scale.
        scale_b: The same for `mat_b`.
        scale_recipe_b: The same for `mat_b`.
        swizzle_a: A member of `SwizzleType`, or its name: the layout of the blocks' scales.
        swizzle_b: The same for `mat_b`.
        bias: `[N]` in f16, bf16 or f32.
        output_dtype: f16, bf16 or f32.
        contraction_dim: Empty, or `(1, 0)`.
        use_fast_accum: Whether Hopper may keep the sums in its tensor cores, with fewer bits than
            f32 has. It changes nothing where there are scales for blocks.
    """
    scales = scale_a, scale_recipe_a, scale_b, scale_recipe_b, swizzle_a, swizzle_b
    options = bias, output_dtype, contraction_dim, use_fast_accum
    result: ArrayT = run(**bind_scaled_mm(mat_a, mat_b, *scales, *options))
    return result
