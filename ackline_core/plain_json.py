"""Turns a caller's values into JSON's, in the form from which pydantic makes them again."""

import json
import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from ackline_core.errors import InvalidJob
from ackline_core.messages import check_depth
from ackline_core.round_trip import check_comes_back

_encode = json.JSONEncoder(allow_nan=False).encode


def plain_json(value: Any, field: str) -> Any:
    """Return a copy that holds only JSON's types, or raise InvalidJob with the place of what cannot be one.

    A model among a job's `params` must also come back from that copy as it is now.
    """
    try:
        check_depth(value)
        try:
            text = _encode(value)
        except (TypeError, ValueError):  # Most values are plain already, and are spared the walk.
            text = _encode(_convert(value, field))
        return json.loads(text)
    except InvalidJob:
        raise
    except ValueError as error:
        raise InvalidJob(f"{field} must be plain JSON: {error}.", field) from None


def _convert(value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return {_key(key, place): _convert(inner, f"{place}.{key}") for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(inner, f"{place}.{index}") for index, inner in enumerate(value)]
    if isinstance(value, Enum):
        return _convert(value.value, place)
    if isinstance(value, BaseModel):
        return _convert_model(value, place)
    if isinstance(value, UUID | date | time | timedelta | Decimal):
        return to_jsonable_python(value)
    _check_survives(value, place)
    if isinstance(value, str | int | float | None):
        return value
    raise InvalidJob(
        f"{place} must be plain JSON, a UUID, a date, a time, a decimal, an enum or a pydantic model, "
        f"not {type(value).__name__}.",
        place,
    )


def _key(key: Any, place: str) -> Any:
    plain = _convert(key, f"{place}.{key}")
    if isinstance(plain, dict | list):
        raise InvalidJob(f"{place} must be plain JSON, whose keys cannot be a {type(key).__name__}.", place)
    return plain


def _convert_model(model: BaseModel, place: str) -> Any:
    try:
        plain = model.model_dump(mode="json", by_alias=True, round_trip=True)
    except ValueError as error:
        raise InvalidJob(f"{place} cannot be written as JSON: {error}.", place) from None
    for inner_place, value in _leaves(model.model_dump(by_alias=True, round_trip=True), place):
        _check_survives(value, inner_place)
    if place.partition(".")[0] == "params":  # Nothing makes a model from metadata again.
        check_comes_back(model, plain, place)
    return plain


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{place}.{key}")
    else:
        yield place, value


def _check_survives(value: Any, place: str) -> None:
    """Refuse the values that pydantic would replace in silence, with null or with asterisks."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidJob(f"{place} must be plain JSON, which has no number {value}.", place)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        raise InvalidJob(
            f"{place} is a secret, and a job's record shows all that it was given. "
            "Let the job read it from the worker's environment.",
            place,
        )
