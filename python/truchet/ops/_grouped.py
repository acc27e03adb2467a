"""The host side of the grouped GEMM."""

from truchet import _arrays, _devices, kernels
from truchet._arrays import Array, ArrayT
from truchet.kernels._matmul.activations import Activation, find_activation
from truchet.kernels._matmul.gated import GATES, Gate
from truchet.ops._grouped_problem import Tensors, describe_problem
from truchet.ops._matmul import check_apart, check_out_dtype
from truchet.ops._matmul_operands import Scales, describe_scales, list_scales
from truchet.ops._matmul_plan import Launch, add_stages
from truchet.ops._matmul_problem import Scaling


def check_gate(gate: object, activation: object) -> None:
    if gate is not None and (not isinstance(gate, str) or gate not in GATES):
        raise ValueError(f"argument 'gate' is {gate!r}, but must be one of {', '.join(GATES)}")
    if gate is not None and activation is None:
        raise ValueError("argument 'gate' needs an 'activation'; for SwiGLU that is \"silu\"")


def grouped_mm(
    a: ArrayT,
    b: Array,
    *,
    offs: Array | None = None,
    bias: Array | None = None,
    out_dtype: object = None,
    scale_a: Scales = None,
    scale_b: Scales = None,
    index: Array | None = None,
    activation: str | Activation | Gate | None = None,
    gate: str | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """One `matmul` for each group, in the forms of `torch.nn.functional.grouped_mm`.

    The groups divide the rows of `a[M, K] @ b[G, K, N]`, the columns of `a[G, M, K] @ b[K, N]`, or
    the K of `a[M, K] @ b[K, N]`, whose result is `[G, M, N]`. `a[G, M, K] @ b[G, K, N]` is a batch.

    Args:
        a: With any strides, in f16, bf16 or a quantized format.
        b: In the same type, or in one that a format pairs with it.
        offs: `[G]` in i32 or i64: where each group ends. Each is clamped between the one before and
            the size of the mode. Rows or columns of the result that no group has are zero.
        bias: `[N]` or `[G, N]`. Where the groups divide N, it is `[M, 1]` or `[G, M, 1]`.
        out_dtype: f16, bf16 or f32. By default that of `out`, or of a 16-bit a, or else bf16.
        scale_a: What multiplies a, as in `matmul`. Blocks count from the start of the whole tensor.
        scale_b: The same for b.
        index: A vector in i32 or i64, which makes the product that of `a[index]`. An index that is
            negative or too large gives a row of zeros.
        activation: "relu", "silu", "gelu", "gelu_tanh", or a function from tile to tile. With a
            `gate`, a function takes the gate's tile and the up projection's.
        gate: Gives `activation(gate) * up`, with half as many columns. The gates are the first
            half of b's columns with "halves", and the even ones with "interleaved".
        out: Where to put the result, with any strides, in place of a new row-major tensor.

    Under PyTorch it is differentiable in `a`, `b` and `bias`, with any of the named activations,
    unless it is given scales or `out`.
    """
    check_gate(gate, activation)
    if not callable(activation) and activation is not None:
        find_activation(activation)
    optional = {"offs": offs, "bias": bias, "index": index, "out": out}
    tensors = Tensors(
        _arrays.describe(a, "a"),
        _arrays.describe(b, "b"),
        *(None if x is None else _arrays.describe(x, name) for name, x in optional.items()),
    )
    scales_a, scales_b = list_scales(scale_a, "scale_a"), list_scales(scale_b, "scale_b")
    scaling = Scaling(describe_scales(scales_a, "scale_a"), describe_scales(scales_b, "scale_b"))
    dtype = None if out_dtype is None else check_out_dtype(out_dtype)
    arch = _devices.get_device(tensors.a.ordinal).arch
    problem = describe_problem(tensors, scaling, dtype, gate, arch)

    c: ArrayT = _arrays.empty(problem.shape, problem.dtype, a) if out is None else out
    if 0 in problem.shape:
        return c
    if out is not None:
        check_apart(out, a, b)
        _arrays.mark_written(out)
    left, right = (b, a) if problem.is_turned else (a, b)
    if problem.is_turned:
        scales_a, scales_b = scales_b, scales_a
    arguments = (
        problem.a.pass_values(left),
        problem.b.pass_values(right),
        problem.c.of(c),
        offs,
        None if problem.bias is None else problem.bias.of(bias),
        index,
        problem.a.pass_scales(scales_a),
        problem.b.pass_scales(scales_b),
        problem.a.pass_factor(scales_a),
        problem.b.pass_factor(scales_b),
    )
    if (launch := problem.launches.get(activation)) is None:
        launch = Launch(kernels.grouped_gemm, problem.constants | {"activation": activation})
        launch = problem.launches[activation] = add_stages(
            launch, arguments, arch, problem.most_stages
        )
    launch.kernel(*arguments, **launch.constants)
    return c
