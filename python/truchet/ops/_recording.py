"""Watches an op run on PyTorch's tensors, and writes down a `Replay` of it.

Only allocations and launches can be repeated. A call that has PyTorch do anything else, such as
copy a tensor or draw a seed, gets no replay.

A recording keeps no tensor alive. An op that launches in a loop to bound its scratch memory would
otherwise hold that of every launch at once.
"""

import functools
import operator
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from truchet import _arrays, _observer
from truchet._kernel import PLAIN_CALL, Kernel
from truchet._native import runtime
from truchet.ops._replay import Replay, Step

_ALLOCATE = torch.Tensor.new_empty
_QUERIES = {
    torch.Tensor.data_ptr,
    torch.Tensor.is_neg,
    *(getattr(torch.Tensor, name).__get__ for name in ("dtype", "ndim", "shape")),
}
_CONSTANTS = (type(None), bool, int, float)

_Result = TypeVar("_Result")


class _Allocation(NamedTuple):
    allocate: Callable[[object], object]
    like: int
    """The slot of the tensor that it is made like."""


def _pack(*items: object) -> tuple[object, ...]:
    return items


def _view_like(view: runtime.Strided) -> Callable[[object], runtime.Strided]:
    shape, strides = view.shape, view.strides
    return lambda tensor: runtime.Strided(tensor, shape, strides)


def _pick(slots: Sequence[int]) -> Callable[[list[object]], Sequence[object]]:
    """Given one index, `itemgetter` would not make a sequence."""
    if len(slots) == 1:
        return operator.itemgetter(slice(slots[0], slots[0] + 1))
    return operator.itemgetter(*slots)


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Sequence[object]) -> None:
        super().__init__()
        self.is_faithful = True
        self._first_later_slot = len(inputs)
        self._later_slots: list[object] = []
        self._steps: list[Step] = []
        self._has_launched = False
        self._slots: MutableMapping[object, int] = WeakIdKeyDictionary()
        for slot, value in enumerate(inputs):
            if isinstance(value, torch.Tensor):
                self._slots[value] = slot
        self._allocations: MutableMapping[object, _Allocation] = WeakIdKeyDictionary()
        self._workspace = _arrays.get_workspace()

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        if func is _ALLOCATE:
            like, *extents = args
            allocate = operator.methodcaller("new_empty", *extents, **kwargs or {})
            self._allocations[result] = _Allocation(allocate, self._find_slot(like))
        elif func not in _QUERIES:
            self.is_faithful = False
        return result

    def note_launch(
        self, kernel: Kernel, arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> None:
        bound, constants = kernel._bind(arguments, keywords)
        has_tuples = not constants.keys() <= kernel._constants.keys()
        if has_tuples or _arrays.get_workspace() is not self._workspace:
            self.is_faithful = False
        self._add_step(functools.partial(kernel, **constants), *bound)
        self._has_launched = True

    def note_written(self, tensor: object) -> None:
        self._add_step(_arrays.mark_written, tensor)

    def finish(self, result: object) -> Replay | None:
        slot = self._add_step(_pack, *result) if type(result) is tuple else self._find_slot(result)
        is_whole = self.is_faithful and self._has_launched
        return Replay(self._later_slots, self._steps, slot) if is_whole else None

    def _add_slot(self, constant: object = None) -> int:
        self._later_slots.append(constant)
        return self._first_later_slot + len(self._later_slots) - 1

    def _add_step(self, function: Callable[..., object], *operands: object) -> int:
        return self._add_step_on(function, [self._find_slot(operand) for operand in operands])

    def _add_step_on(self, function: Callable[..., object], slots: Sequence[int]) -> int:
        self._steps.append(Step(function, _pick(slots), slot := self._add_slot()))
        return slot

    def _find_slot(self, value: object) -> int:
        """An allocation is made at its first use. So those that a launch makes itself drop out."""
        if type(value) in _CONSTANTS:
            return self._add_slot(value)
        if value in self._slots:
            return self._slots[value]
        if value in self._allocations:
            allocate, like = self._allocations[value]
            return self._slots.setdefault(value, self._add_step_on(allocate, [like]))
        if isinstance(value, runtime.Transposed):
            return self._add_step(runtime.Transposed, value.matrix)
        if isinstance(value, runtime.Strided):
            return self._add_step(_view_like(value), value.tensor)
        self.is_faithful = False
        return self._add_slot()


def record(
    function: Callable[..., _Result], arguments: tuple[object, ...], keywords: dict[str, object]
) -> tuple[_Result, Replay | None]:
    """Makes the call."""
    recorder = _Recorder([*arguments, *keywords.values()])
    token = _observer.current.set(recorder)
    try:
        with recorder:
            # A tool that wraps kernels' calls, as the GPU kit does, may change or drop them.
            is_direct = Kernel.__call__ is PLAIN_CALL
            recorder.is_faithful = is_direct and torch._C._is_torch_function_mode_enabled()
            result = function(*arguments, **keywords)
    finally:
        _observer.current.reset(token)
    return result, recorder.finish(result)
