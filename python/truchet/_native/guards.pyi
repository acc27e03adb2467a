import enum
from typing import Any

MISSING: object
"""Stands for what is not there, or cannot be read."""

class Read(enum.Enum):
    KEY = 0
    """The key itself, whatever the source."""
    ITEM = 1
    """Of a dictionary."""
    ELEMENT = 2
    """Of a list or a tuple."""
    LENGTH = 3
    ATTRIBUTE = 4
    NAMESPACE = 5
    """The dictionary of an object's attributes."""
    CALL = 6
    """What the key returns for the source."""

class Match(enum.Enum):
    IDENTITY = 0
    VALUE = 1
    TYPE = 2
    """Later guards compare the contents."""
    ALIAS = 3
    """It is what the source with the expected number is."""

class Guards:
    def __init__(
        self,
        guards: tuple[tuple[int, Read, object, Match, object], ...],
        constants: dict[str, object],
        /,
    ) -> None: ...
    def hold(self, constants: dict[str, object], /) -> bool: ...

def read_from(source: object, read: Read, key: object, /) -> Any: ...
def is_same_value(left: object, right: object, /) -> bool: ...
