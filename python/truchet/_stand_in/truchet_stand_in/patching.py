"""Replaces a function of another library by one that may call it."""

import functools
from collections.abc import Callable
from typing import TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., object])


def wrap(owner: object, name: str) -> Callable[[Wrapper], Wrapper]:
    """Decorates the replacement of `owner.name`, which takes the original as its first argument."""

    def install(wrapper: Wrapper) -> Wrapper:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: object, **kwargs: object) -> object:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, replacement)
        return wrapper

    return install
