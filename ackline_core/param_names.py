"""The names under which a typed job's parameters travel.

A field of a pydantic model may have three names: its own, one that it is written under, and one that it is read
from. Pydantic skips a key that it does not read and takes the field's default, with no error. So a job type's
schema lists every name of each field and allows no other key, and parameters are renamed before they are read.
"""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

Model = TypeVar("Model", bound=BaseModel)
Schema = Mapping[str, Any]

# These two keywords are Ackline's own, and other readers of a schema ignore them.
_ALIASES = "x-aliases"  # This maps a field's other names to its name in the schema.
_PATHS = "x-paths"  # This gives the place that pydantic reads, for a field with an AliasPath.
_EXPONENT_FORM = r"^[+-]?\d+(\.\d+)?[eE][+-]?\d+$"


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_SchemaWithNames)


def read_params(model: type[Model], params: Any) -> Model:
    """Make the model from its JSON form, as the job gets it. Raises pydantic's ValidationError."""
    return model.model_validate_json(json.dumps(_renamer(model).rename(params)))


class Renamer:
    """Gives each parameter the name that a schema has for it, at any depth.

    With `to_paths`, it also moves a field that has an AliasPath to that place, which a schema cannot describe.
    """

    def __init__(self, schema: Schema, *, to_paths: bool = False) -> None:
        self._root = schema
        self._to_paths = to_paths
        text = json.dumps(schema, default=str)
        self._has_work = _ALIASES in text or _PATHS in text

    def rename(self, params: Any) -> Any:
        return self._rename(params, [self._root]) if self._has_work else params

    def _rename(self, value: Any, schemas: list[Any]) -> Any:
        """`schemas` are all that the value may be meant for, since it may lie within a union."""
        if not isinstance(value, dict | list):
            return value
        kind = "array" if isinstance(value, list) else "object"
        branches = [one for one in self._branches(schemas) if one.get("type", kind) == kind]
        if not branches:
            return value
        if isinstance(value, list):
            return [
                self._rename(item, [_item_schema(one, index) for one in branches])
                for index, item in enumerate(value)
            ]
        misfits = [_misfit(value, one) for one in branches]
        best = [one for one, misfit in zip(branches, misfits, strict=True) if misfit == min(misfits)]
        renamed = {
            name: self._rename(inner, [schema for one in best for schema in _field_schemas(one, name)])
            for name, inner in _with_schema_names(value, best[0]).items()
        }
        for name, path in best[0].get(_PATHS, {}).items() if self._to_paths else ():
            if name in renamed:
                renamed = _put(renamed, path, renamed.pop(name))
        return renamed

    def _branches(self, schemas: list[Any]) -> Iterator[Schema]:
        """Look through references and unions."""
        seen, found = set(), list(schemas)
        for schema in found:  # The list grows on the way.
            if not isinstance(schema, Mapping) or id(schema) in seen:
                continue
            seen.add(id(schema))
            if "$ref" in schema:
                found.append(self._root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]))
            elif inner := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
                found += inner
            else:
                yield schema


@lru_cache(maxsize=256)
def _renamer(model: type[BaseModel]) -> Renamer:
    return Renamer(model.model_json_schema(schema_generator=_AnySchemaWithNames), to_paths=True)


def _with_schema_names(value: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """A field that is given under two names keeps the second, so that the schema refuses it."""
    renamed = dict(value)
    for alias, name in schema.get(_ALIASES, {}).items():
        if alias in renamed and name not in renamed:
            renamed[name] = renamed.pop(alias)
    return renamed


def _misfit(value: dict[str, Any], schema: Schema) -> tuple[int, int, int]:
    """Rank a branch of a union by its wrong tags, then its unknown and missing keys, then the keys to rename."""
    fields, renamed = schema.get("properties", {}), _with_schema_names(value, schema)
    wrong_tags = sum(
        renamed[name] not in ([field["const"]] if "const" in field else field.get("enum", [renamed[name]]))
        for name, field in fields.items()
        if name in renamed and isinstance(field, Mapping)
    )
    unknown = renamed.keys() - fields.keys() if "properties" in schema else ()
    missing = set(schema.get("required", ())) - renamed.keys()
    return wrong_tags, len(unknown) + len(missing), len(value.keys() - renamed.keys())


def _item_schema(schema: Schema, index: int) -> Any:
    firsts = schema.get("prefixItems", ())
    return firsts[index] if index < len(firsts) else schema.get("items")


def _field_schemas(schema: Schema, name: str) -> list[Any]:
    if name in schema.get("properties", {}):
        return [schema["properties"][name]]
    return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]


def _put(place: Any, path: list[str | int], value: Any) -> Any:
    """Return a copy of `place` with the value at this path. Whatever is in the way stays."""
    if not path:
        return value if place is None else place
    step = path[0]
    if isinstance(step, str) and isinstance(place, dict | None):
        fields = place or {}
        return fields | {step: _put(fields.get(step), path[1:], value)}
    if isinstance(step, int) and isinstance(place, list | None):
        items = list(place or ())
        items += [None] * (max(step + 1, -step) - len(items))
        items[step] = _put(items[step], path[1:], value)
        return items
    return place


class _SchemaWithNames(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _add_names(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _add_names(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _add_names(super().typed_dict_schema(schema), schema)

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Pydantic 2.12 and 2.13 write 100 as "1E+2" if it was made so, but their own pattern refuses that."""
        json_schema = super().decimal_schema(schema)
        for branch in json_schema.get("anyOf", ()):
            if "pattern" in branch:
                branch["pattern"] = f"(?:{branch['pattern']})|{_EXPONENT_FORM}"
        return json_schema


class _AnySchemaWithNames(_SchemaWithNames):
    """A model that is only submitted, and is no job type's own, may have fields that no schema describes."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


def _add_names(json_schema: JsonSchemaValue, core: Schema) -> JsonSchemaValue:
    """Add the other names of a class's fields to its schema, and refuse the keys that would be skipped."""
    if "properties" not in json_schema or core.get("root_model"):
        return json_schema
    inner = core
    while "schema" in inner:
        inner = inner["schema"]
    fields = inner.get("fields", {})
    shown = json_schema["properties"]
    aliases: dict[str, str] = {}
    paths: dict[str, list[str | int]] = {}
    # These keys have no property in the schema, but belong to the model.
    unlisted = {one.get("alias", one["property_name"]) for one in inner.get("computed_fields", ())}
    unlisted |= {one["property_name"] for one in inner.get("computed_fields", ())}
    for name, field in fields.items() if isinstance(fields, dict) else ((one["name"], one) for one in fields):
        read_from = _read_from(name, field)
        keys = [str(path[0]) for path in read_from if len(path) == 1]
        names = [*keys, field.get("serialization_alias", name), name]
        unlisted |= {str(path[0]) for path in read_from if len(path) > 1}
        if (in_schema := next((one for one in (*keys, name) if one in shown), None)) is None:
            unlisted |= set(keys)
            continue
        aliases |= {other: in_schema for other in names if other not in shown}
        if not keys:
            paths[in_schema] = read_from[0]
    added: dict[str, Any] = {_ALIASES: aliases, _PATHS: paths}
    if "additionalProperties" not in json_schema and not _takes_other_keys(core):
        json_schema["additionalProperties"] = False
        added["patternProperties"] = {f"^{re.escape(key)}$": {} for key in sorted(unlisted - shown.keys())}
    return json_schema | {keyword: value for keyword, value in added.items() if value}


def _read_from(name: str, field: Schema) -> list[list[str | int]]:
    """The paths at which pydantic looks for a field. Its core schema has a name, a path or a list of paths."""
    alias: Any = field.get("validation_alias") or name
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def _takes_other_keys(core: Schema) -> bool:
    """Say whether a class sets `extra` itself, or has code of its own that sees the keys before pydantic does."""
    decorators = getattr(core.get("cls"), "__pydantic_decorators__", None)
    validators = (
        [*decorators.model_validators.values(), *decorators.root_validators.values()] if decorators else []
    )
    return bool(
        core.get("config", {}).get("extra_fields_behavior")
        or core.get("custom_init")
        or any(one.info.mode != "after" for one in validators)
    )
