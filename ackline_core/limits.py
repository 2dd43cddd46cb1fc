"""The limits that a job type or a single job sets: its memory, its time, its cores and its GPUs."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ackline_core.errors import InvalidJob

_MOST_MIB = 2**31
_MOST_UNITS = 1024  # A worker has at most this many slots.
_LONGEST_S = 366 * 86400
_ADVICE = {
    "memory_mib": "a number of MiB from 1 up, or a pair such as (256, 8192) with the smaller first",
    "timeout_s": "a number of seconds, from 1 to a year",
    "cpus": f"a whole number from 1 to {_MOST_UNITS}",
    "gpus": f"a whole number from 1 to {_MOST_UNITS}, or be left out",
}


def _number(value: Any, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1 <= value <= most:  # type: ignore[operator]
        raise ValueError("it is not a number in the allowed range")
    return float(value)


def _memory(value: Any) -> int | tuple[int, ...]:
    if not isinstance(value, list | tuple):
        return math.ceil(_number(value, _MOST_MIB))
    first, most = (math.ceil(_number(one, _MOST_MIB)) for one in value)
    if first > most:
        raise ValueError("the pair is out of order")
    return first, most


Units = Annotated[int, BeforeValidator(lambda value: _number(value, _MOST_UNITS))]


class Limits(BaseModel):
    """A limit that a job leaves out is its type's.

    One number of MiB is set aside for the job, and is also its hard limit. With a pair, the job starts with the
    first and may grow to the second. With none, Ackline sizes it, and it may grow to a worker's whole budget.
    """

    model_config = ConfigDict(frozen=True)

    memory_mib: Annotated[int | tuple[int, int], BeforeValidator(_memory)] | None = None
    timeout_s: Annotated[float, BeforeValidator(lambda value: _number(value, _LONGEST_S))] | None = None
    cpus: Units | None = None
    gpus: Units | None = None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self | None:
        """Pick the limits out of a caller's arguments, or return None if it gave none. Raises InvalidJob."""
        if not (given := {name: values[name] for name in _ADVICE if values.get(name) is not None}):
            return None
        try:
            return cls(**given)
        except ValidationError as error:
            field = str(error.errors()[0]["loc"][0])
            raise InvalidJob(f"{field} must be {_ADVICE[field]}.", field) from None

    def over(self, others: "Limits | None") -> "Limits":
        """Fill the gaps in these limits from the others."""
        return others.model_copy(update={name: value for name, value in self if value}) if others else self

    @property
    def least_mib(self) -> int:
        """A job never starts with less than this."""
        return self.memory_mib[0] if isinstance(self.memory_mib, tuple) else self.memory_mib or 1

    @property
    def most_mib(self) -> int:
        return self.memory_mib[1] if isinstance(self.memory_mib, tuple) else self.memory_mib or _MOST_MIB

    @property
    def may_grow(self) -> bool:
        return self.least_mib < self.most_mib


class Rerun(NamedTuple):
    """What a retry or a replay changes."""

    limits: Limits | None = None  # These are laid over the job's own, and stay for its later runs.
    from_start: bool = False

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> "Rerun":
        if not isinstance(from_start := values.get("from_start") or False, bool):
            raise InvalidJob("from_start must be true or false.", "from_start")
        return cls(Limits.among(values), from_start)


AS_IT_WAS = Rerun()
