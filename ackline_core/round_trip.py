"""Checks that a submitted model reaches its job as it was sent."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from ackline_core.errors import InvalidJob
from ackline_core.messages import explain
from ackline_core.param_names import read_params

_SEQUENCES = (list, tuple, deque)  # JSON has one form for these, so a job may get one for another.


def check_comes_back(model: BaseModel, plain: Any, place: str) -> None:
    """Read the model from its JSON form as a worker will, and raise InvalidJob at the first value that differs."""
    try:
        back = read_params(type(model), plain)
    except ValidationError as error:
        field, cause = explain(error)
        place = f"{place}.{field}" if field else place
        raise InvalidJob(
            f"{place} cannot be read back from the model's JSON: {cause[:200]}. "
            "Check the field's serializer, and that it is not excluded.",
            place,
        ) from None
    _compare(model, back, place, set())


def _compare(sent: Any, back: Any, place: str, seen: set[tuple[int, int]]) -> None:
    sent_parts, back_parts = _parts(sent), _parts(back)
    if sent_parts is None or back_parts is None:
        if not _are_equal(sent, back):
            raise _changed(sent, back, place)
        return
    if _kind(sent) is not _kind(back) or sent_parts.keys() != back_parts.keys():
        raise _changed(sent, back, place)
    if (id(sent), id(back)) in seen:  # A validator may link a model back to its parent.
        return
    seen.add((id(sent), id(back)))
    for key, inner in sent_parts.items():
        if not _is_own_default(sent, key):
            _compare(inner, back_parts[key], f"{place}.{str(key)[:60]}", seen)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """The values within a container, by name or position. For any other value, None."""
    if isinstance(value, BaseModel):
        return {name: getattr(value, name, None) for name in type(value).model_fields} | (
            value.model_extra or {}
        )
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _kind(container: Any) -> type:
    if isinstance(container, _SEQUENCES):
        return list
    if isinstance(container, BaseModel):  # `Page` and `Page[int]` are two classes, but one model.
        return container.__pydantic_generic_metadata__["origin"] or type(container)
    return dict if isinstance(container, Mapping) else type(container)


def _is_own_default(container: Any, name: Any) -> bool:
    """Pydantic does not validate a default, so `folder: Path = "out"` is a text here and a Path in the job."""
    if not isinstance(container, BaseModel) or name in container.model_fields_set:
        return False
    field = type(container).model_fields.get(name)
    return field is not None and _are_equal(getattr(container, name, None), field.default)


def _are_equal(sent: Any, back: Any) -> bool:
    with suppress(TypeError, ValueError):  # The `==` of an array has no single answer.
        if isinstance(sent, datetime) and isinstance(back, datetime):
            return not sent - back  # `==` is always false in an hour that the clocks repeat.
        if hasattr(sent, "tolist") and hasattr(back, "tolist"):
            return bool(sent.tolist() == back.tolist())
        if sent == back:
            return True
    return type(sent) is type(back) and repr(sent) == repr(back)  # NaN, for one, is not equal to itself.


def _changed(sent: Any, back: Any, place: str) -> InvalidJob:
    if type(sent) is type(back):
        how = "with another value. Check that it is not excluded, and that no serializer or validator changes it"
    else:
        how = (
            f"as {type(back).__name__}, not {type(sent).__name__}. "
            "Check that it is not excluded, and that the model declares its exact type"
        )
    return InvalidJob(f"{place} would reach the job {how}.", place)
