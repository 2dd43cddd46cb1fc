"""Measures a caller's value before it is written as JSON.

Unlike JSON, a Python value may hold itself, or hold one list in a billion places. Writing it would then fill
the memory. The measuring looks into each large container once, and stops as soon as a limit is passed.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from pydantic import BaseModel

_SCALARS = frozenset({int, float, bool, type(None)})
_SMALL_BYTES = 256  # Measuring so small a container again costs less than remembering a million of them.


class TooLarge(ValueError):
    """The value's JSON would have more bytes than were allowed."""


def check_extent(value: Any, most_bytes: int, most_depth: int) -> None:
    """Raise ValueError if the value holds itself or is too deep, and TooLarge if its JSON must be too large.

    It counts the fewest bytes that each part can take, so the text of a value that passes may still be larger.
    """
    _Measure(most_bytes, most_depth).add(value)


class _Measure:
    def __init__(self, most_bytes: int, most_depth: int) -> None:
        self._most_bytes = most_bytes
        self._most_depth = most_depth
        self._bytes = 0
        self._around: set[int] = set()  # These are the ids of the containers around the current part.
        # This has a container's bytes and levels. It keeps the container too, so that no other gets its id.
        self._known: dict[int, tuple[int, int, Any]] = {}

    def add(self, part: Any) -> int:
        """Count the part's bytes, and return how many levels it has."""
        levels = 0
        if type(part) in _SCALARS:
            self._bytes += 2
        elif isinstance(part, str | bytes | bytearray):
            self._bytes += len(part) + 2
        elif id(part) in self._known:
            size, levels, _ = self._known[id(part)]
            self._check_depth(levels)
            self._bytes += size
        elif (inner := _inner(part)) is None:
            self._bytes += 1
        elif id(part) in self._around:
            raise ValueError("it holds itself, as a tree does whose nodes link to their parent")
        else:
            self._check_depth(1)
            self._around.add(id(part))
            before = self._bytes
            self._bytes += 1
            levels = 1 + max(map(self.add, inner), default=0)
            self._around.remove(id(part))
            if self._bytes - before > _SMALL_BYTES:
                self._known[id(part)] = (self._bytes - before, levels, part)
        if self._bytes > self._most_bytes:
            raise TooLarge
        return levels

    def _check_depth(self, levels: int) -> None:
        if len(self._around) + levels > self._most_depth:
            raise ValueError(f"it is nested more than {self._most_depth} levels deep")


def _inner(value: Any) -> Iterable[Any] | None:
    """The parts that are written for a container. For any other value, None."""
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, Mapping):
        return chain.from_iterable(value.items())
    if isinstance(value, BaseModel):
        written = (name for name, field in type(value).model_fields.items() if not field.exclude)
        return chain((getattr(value, name, None) for name in written), (value.model_extra or {}).values())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return (getattr(value, field.name, None) for field in dataclasses.fields(value))
    return None
