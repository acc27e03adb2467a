"""What the custom ops check before PyTorch's dispatcher does, whose errors are hard to read."""

from typing import Any

from torch import Tensor


def check_kinds(**tensors: Any) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise TypeError(
                f"argument '{name}' is a {type(x).__name__}, but must be a torch.Tensor"
            )
