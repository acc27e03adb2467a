"""Copies the tensors that the chunked delta-net kernels cannot take as they are, and copies back.

The kernels need operands of one 16-bit type, in rows that are a multiple of 16 bytes long.

- Other rows are padded with zeros, which add nothing to any product.
- Other types become f16, which has as many digits as the tensor cores keep of an f32. It lacks the
  range, so values and gradients are first scaled by powers of two that a kernel finds.
"""

from collections.abc import Mapping

from truchet import _arrays, kernels
from truchet._arrays import Array, TensorInfo
from truchet.kernels._hardware import VECTOR_OF_16_BITS
from truchet.kernels._sizes import round_up
from truchet.ops import _views

_OPERANDS = ("q", "k", "v", "b", "w", "dout")
"""What the tensor cores multiply, if it has channels."""
_VALUES = ("v", "initial_state", "o", "final_state")
_GRADIENTS = ("dout", "dfinal")
_STATES = ("initial_state", "final_state", "dfinal")
_PARAMETERS = ("A_log", "dt_bias")
"""These come in any shape."""


def needs_conversion(infos: Mapping[str, TensorInfo]) -> bool:
    return (
        _needs_narrowing(infos)
        or any(infos[name].shape[3] % VECTOR_OF_16_BITS for name in "qv")
        or any(info.dtype == "f64" for info in infos.values())
    )


def _is_operand(name: str, info: TensorInfo) -> bool:
    return name in _OPERANDS and len(info.shape) == 4


def _needs_narrowing(infos: Mapping[str, TensorInfo]) -> bool:
    dtypes = {info.dtype for name, info in infos.items() if _is_operand(name, info)}
    return dtypes not in ({"f16"}, {"bf16"})


class Conversion:
    """Of one call's tensors, by the ops' names. A backward call also has `dout` and `dfinal`."""

    def __init__(self, tensors: Mapping[str, Array], infos: Mapping[str, TensorInfo]) -> None:
        self._tensors = tensors
        self._infos = infos
        self._narrows = _needs_narrowing(infos)
        self._value_scale: Array | None = None
        self._gradient_scale: Array | None = None
        self._joint_scale: Array | None = None
        if self._narrows:
            self._find_scales()

    def convert(self) -> dict[str, Array]:
        """The tensors for the kernels. Those that suit them already are not copied."""
        return {
            name: x if name == "cu_seqlens" else self._convert(name)
            for name, x in self._tensors.items()
        }

    def restore(self, name: str, result: Array, shape: tuple[int, ...], dtype: str) -> Array:
        """A result of the forward pass, "o" or "final_state", as the caller expects it."""
        return self._restore(name, result, shape, dtype, self._value_scale)

    def restore_intermediate(self, states: Array, target: Array) -> None:
        """Copies the forward pass's intermediate states into the caller's."""
        part = _views.cut(states, *map(slice, _arrays.describe(target).shape))
        kernels.repack(part, target, self._value_scale, divides=True)

    def restore_gradient(self, name: str, gradient: Array) -> Array:
        """The gradient of a converted tensor, as that of the caller's."""
        info = self._infos[name]
        scale = self._gradient_scale if name in _VALUES else self._joint_scale
        if name not in _PARAMETERS:
            return self._restore(name, gradient, info.shape, info.dtype, scale)
        shape = self._get_rows(name)
        rows = _views.reshape(gradient, shape[0], -1)
        return _views.reshape(self._restore(name, rows, shape, info.dtype, scale), *info.shape)

    def _has_channels(self, parameter: str) -> bool:
        return parameter == "dt_bias" and len(self._infos["g"].shape) == 4

    def _get_rows(self, parameter: str) -> tuple[int, ...]:
        """Its shape with a row for each head."""
        _, _, heads, *channels = self._infos["g"].shape
        return heads, channels[0] if self._has_channels(parameter) else 1

    def _find_scales(self) -> None:
        def allocate() -> Array:
            scale: Array = _arrays.empty((1,), "f32", like=self._tensors["q"])
            return scale

        get = self._tensors.get
        self._value_scale = allocate()
        if "dout" in self._tensors:
            self._gradient_scale = allocate()
            self._joint_scale = allocate()
        kernels.delta_net_scales(
            get("v"),
            get("initial_state"),
            self._value_scale,
            get("cu_seqlens"),
            get("dout"),
            get("dfinal"),
            self._gradient_scale,
            self._joint_scale,
        )

    def _choose_dtype(self, name: str) -> str:
        info = self._infos[name]
        if self._narrows:
            # A gate's gradient has the gate's type, and only f32 is sure to hold it while scaled.
            return "f16" if _is_operand(name, info) else "f32"
        return "f32" if info.dtype == "f64" else info.dtype

    def _convert(self, name: str) -> Array:
        x, shape = self._tensors[name], self._infos[name].shape
        if name in _PARAMETERS:
            shape = self._get_rows(name)
            x, channel_modes = _views.reshape(x, *shape), int(self._has_channels(name))
        elif name in _STATES:
            channel_modes = 2
        else:
            channel_modes = int(len(shape) == 4)
        return self._pad_channels(name, x, shape, channel_modes)

    def _pad_channels(self, name: str, x: Array, shape: tuple[int, ...], modes: int) -> Array:
        """`x` in its new type and scale, with so many of its last modes padded."""
        kept = len(shape) - modes
        padded = (*shape[:kept], *(round_up(n, VECTOR_OF_16_BITS) for n in shape[kept:]))
        dtype = self._choose_dtype(name)
        scale = self._value_scale if name in _VALUES else None
        scale = self._gradient_scale if name in _GRADIENTS else scale
        if (padded, dtype) == (shape, self._infos[name].dtype) and scale is None:
            return x
        allocate = _arrays.empty if padded == shape else _arrays.zeros
        copy: Array = allocate(padded, dtype, like=self._tensors["q"])
        kernels.repack(_view_rows(name, x, shape), _view_rows(name, copy, shape), scale)
        return copy

    def _restore(
        self, name: str, x: Array, shape: tuple[int, ...], dtype: str, scale: Array | None
    ) -> Array:
        info = _arrays.describe(x)
        if (info.shape, info.dtype) == (shape, dtype) and scale is None:
            return x
        copy: Array = _arrays.empty(shape, dtype, like=self._tensors["q"])
        kernels.repack(
            _view_rows(name, x, shape), _view_rows(name, copy, shape), scale, divides=True
        )
        return copy


def _view_rows(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    """That much of `x`, with two long modes last, since `repack` cuts those into tiles."""
    part = _views.cut(x, *map(slice, shape))
    return _views.swap(part, 1, 2) if len(shape) == 4 and name not in _STATES else part
