"""Keeps the results of tuning on disk, one JSON file for each question."""

import contextlib
import hashlib
import json
import math
import os
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

VERSION = 1
"""Part of each file's name, so that releases can share a store without losing each other's work."""


class Record(NamedTuple):
    """For each configuration, a time or the reason why it has none."""

    seconds: list[float | None]
    dropped: list[str | None]
    code: str
    """The hash of the best one's PTX."""

    @property
    def best(self) -> int:
        return self.seconds.index(min(time for time in self.seconds if time is not None))


def _get_default_folder() -> Path:
    if chosen := os.environ.get("TRUCHET_CACHE_DIR"):
        return Path(chosen, "tuning")
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "truchet/tuning"
    )


def _is_sound(record: Record, count: int) -> bool:
    outcomes = list(zip(record.seconds, record.dropped, strict=True))
    timed = sum(isinstance(t, float) and math.isfinite(t) and why is None for t, why in outcomes)
    dropped = sum(t is None and isinstance(why, str) for t, why in outcomes)
    return timed > 0 and timed + dropped == len(outcomes) == count


class Entry:
    """The place of one question's answer."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, question: Mapping[str, object]
    ) -> None:
        self._question = dict(question)
        name = hashlib.sha256(json.dumps(self._question).encode()).hexdigest()[:40]
        self._path = Path(_get_default_folder() if folder is None else folder)
        self._path /= f"{name}.v{VERSION}.json"

    def load(self, count: int) -> Record | None:
        """The answer for so many configurations, unless it is missing or damaged."""
        try:
            content = json.loads(self._path.read_bytes())
            record = Record(**content["answer"])
            is_ours = content["version"] == VERSION and content["question"] == self._question
            return record if is_ours and _is_sound(record, count) else None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def save(self, record: Record) -> None:
        """Replaces the file whole. A failure costs only a warning."""
        content = {"version": VERSION, "question": self._question, "answer": record._asdict()}
        temporary = self._path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_text(json.dumps(content, indent=1) + "\n")
            temporary.replace(self._path)
        except OSError as error:
            with contextlib.suppress(OSError):
                temporary.unlink()
            warnings.warn(f"cannot store the tuning: {error}", RuntimeWarning, stacklevel=3)
