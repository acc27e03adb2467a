"""What the custom ops do with f32 operands under `torch.autocast`."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

_KEYS = {"cpu": torch.DispatchKey.AutocastCPU, "cuda": torch.DispatchKey.AutocastCUDA}
_ALL_KEYS = torch.DispatchKeySet(_KEYS["cpu"]) | torch.DispatchKeySet(_KEYS["cuda"])
_NARROW = (torch.float16, torch.bfloat16)


def _list_types(arguments: dict[str, object], names: Iterable[str]) -> list[torch.dtype]:
    return [x.dtype for name in names if isinstance(x := arguments.get(name), Tensor)]


def register_autocast(op: CustomOpDef, operands: tuple[str, ...], caches: tuple[str, ...]) -> None:
    """If one of the `operands` is f32, they all get the type of the `caches`, or else autocast's.

    PyTorch's own rule for custom ops has one fixed type, and would also cast scales and states.
    """
    names = [argument.name for argument in op._opoverload._schema.arguments]

    def register(device: str) -> None:
        def run(*values: object, **options: object) -> object:
            arguments = dict(zip(names, values, strict=False))
            with torch._C._ExcludeDispatchKeyGuard(_ALL_KEYS):
                if torch.float32 in _list_types(arguments, operands):
                    choices = *_list_types(arguments, caches), torch.get_autocast_dtype(device)
                    dtype = next((x for x in choices if x in _NARROW), choices[-1])
                    for name in operands:
                        x = arguments.get(name)
                        if isinstance(x, Tensor) and x.dtype in (*_NARROW, torch.float32):
                            arguments[name] = x.to(dtype)
                return op._opoverload(*arguments.values(), **options)

        op._lib.impl(op._name, run, _KEYS[device].name)

    for device in _KEYS:
        register(device)
