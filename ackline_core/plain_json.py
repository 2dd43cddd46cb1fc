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
from ackline_core.extent import TooLarge, check_extent
from ackline_core.messages import MAX_DEPTH, MAX_DOCUMENT_BYTES
from ackline_core.round_trip import check_comes_back

_encode = json.JSONEncoder(allow_nan=False).encode


def plain_json(value: Any, field: str, most_bytes: int = MAX_DOCUMENT_BYTES) -> Any:
    """Return a copy that holds only JSON's types, or raise InvalidJob with the place of what cannot be one.

    A model among a job's `params` must also come back from that copy as it is now.
    """
    try:
        check_extent(value, most_bytes, MAX_DEPTH)
        try:
            text = _encode(value)
        except (TypeError, ValueError):  # Most values are plain already, and are spared the walk.
            text = _encode(_convert(value, field))
        return _decode(text)
    except InvalidJob:
        raise
    except TooLarge:
        raise too_large(field, most_bytes) from None
    except ValueError as error:
        raise InvalidJob(f"{field} must be plain JSON: {error}.", field) from None


def too_large(field: str, most_bytes: int) -> InvalidJob:
    return InvalidJob(
        f"{field} is larger than {most_bytes // 1024} KiB of JSON; put large data in S3.", field
    )


def _without_clashes(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) < len(pairs):
        raise ValueError('two keys of one dict become the same text, as 1 and "1" do')
    return plain


_decode = json.JSONDecoder(object_pairs_hook=_without_clashes).decode


def _convert(value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return _without_clashes(
            [(_key(key, place), _convert(inner, _within(place, key))) for key, inner in value.items()]
        )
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


def _within(place: str, key: Any) -> str:
    return f"{place}.{str(key)[:60]}"


def _key(key: Any, place: str) -> Any:
    plain = _convert(key, _within(place, key))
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
            yield from _leaves(inner, _within(place, key))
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
