"""Tells DTensor along which modes a custom op can run on shards.

An op names its tensors' modes by letters, as `einsum` does. Sharding a letter shards every tensor
that has it and replicates the other arguments. A result without the letter is a partial sum.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch._library.custom_ops import CustomOpDef
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import (
    OpSchema,
    OpSpec,
    OpStrategy,
    RuntimeSchemaInfo,
    TupleStrategy,
)
from torch.distributed.tensor._ops.utils import generate_redistribute_costs

Letters = tuple[str | None, ...]
"""For each dimension of a mesh, the letter that it shards, or None."""


class Modes(NamedTuple):
    """A letter for each mode of an op's tensors, or "." for one that is never sharded."""

    arguments: dict[str, str]
    """Those that are left out are replicated."""
    results: tuple[str, ...]
    shardable: str
    """The letters that may be sharded in this call."""


class _Input(NamedTuple):
    name: str
    strategy: OpStrategy

    @property
    def spec(self) -> DTensorSpec:
        return self.strategy.strategies[0].output_spec


def _place(modes: str, letters: Letters, absent: Placement) -> tuple[Placement, ...]:
    def place(letter: str | None) -> Placement:
        if letter is None:
            return Replicate()
        return Shard(modes.index(letter)) if letter in modes else absent

    return tuple(map(place, letters))


def _is_even(x: _Input, modes: str, letters: Letters, mesh: DeviceMesh) -> bool:
    """Uneven shards would part a group of query heads from its head of keys."""

    def count_shards(mode: str) -> int:
        return math.prod(mesh.size(dim) for dim, letter in enumerate(letters) if letter == mode)

    pairs = zip(x.spec.shape, modes, strict=False)
    return all(extent % count_shards(mode) == 0 for extent, mode in pairs)


def _list_inputs(arguments: dict[str, object]) -> list[_Input]:
    inputs = []
    for name, value in arguments.items():
        parts: Sequence[object] = [value]
        if isinstance(value, TupleStrategy):
            parts = value.children
        inputs += [_Input(name, part) for part in parts if isinstance(part, OpStrategy)]
    return inputs


def register_sharding(op: CustomOpDef, name_modes: Callable[..., Modes]) -> None:
    """`name_modes` gets the op's arguments, with each tensor's spec, which has its `shape`."""
    declared = op._opoverload._schema.arguments
    names = [argument.name for argument in declared]
    written = {argument.name for argument in declared if argument.is_write}
    returns_one_tensor = [str(x.type) for x in op._opoverload._schema.returns] == ["Tensor"]

    def list_strategies(call: OpSchema) -> OpStrategy:
        arguments = dict(zip(names, call.args_schema, strict=False)) | call.kwargs_schema
        inputs = _list_inputs(arguments)
        mesh = inputs[0].spec.mesh
        modes = name_modes(**arguments | {x.name: x.spec for x in inputs})

        def plan(letters: Letters) -> OpSpec | None:
            specs = []
            for x in inputs:
                own = modes.arguments.get(x.name, "")
                placements = _place(own, letters, absent=Replicate())
                # What is written to a redistributed copy would be lost.
                is_moved = x.name in written and placements != x.spec.placements
                if is_moved or not _is_even(x, own, letters, mesh):
                    return None
                specs.append(DTensorSpec(mesh, placements, x.spec.tensor_meta))
            results = tuple(
                DTensorSpec(mesh, _place(own, letters, absent=Partial())) for own in modes.results
            )
            costs = list(map(generate_redistribute_costs, [x.strategy for x in inputs], specs))
            return OpSpec(results[0] if returns_one_tensor else results, specs, costs)

        choices = itertools.product((None, *modes.shardable), repeat=mesh.ndim)
        plans = [x for letters in choices if (x := plan(letters)) is not None]
        if not plans:
            raise ValueError(
                f"{op._name} writes {' and '.join(sorted(written))} in place, and cannot run with "
                "their placements; replicate them, or shard their heads evenly"
            )
        return OpStrategy(plans)

    keywords = [argument.name for argument in declared if argument.kwarg_only]
    every_argument = RuntimeSchemaInfo(0, keywords or None, needs_pytree=True)
    propagator = DTensor._op_dispatcher.sharding_propagator
    propagator.register_op_strategy(op._opoverload, list_strategies, every_argument)
