"""Turns a job type's JSON Schema into a form's fields, and what was typed in them into parameters."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from starlette.datastructures import FormData, UploadFile

from ackline_core.errors import InvalidJob

Kind = Literal["file", "text", "number", "flag", "choice", "choices", "list", "json"]
Schema = Mapping[str, Any]

_FILE_PARAMS = ("key", "truth")  # Other parameters ask for a file with `"format": "s3-key"`.


@dataclass(frozen=True)
class Field:
    param: str
    kind: Kind
    label: str
    hint: str = ""
    required: bool = False
    default: Any = None
    choices: Sequence[Any] = ()
    takes_others: bool = False  # Its choices are only examples, and more can be typed.
    takes_one: bool = False  # A list of one item is given as that item.

    @property
    def name(self) -> str:
        """The input's name, which no parameter can share with the form's own inputs."""
        return f"params.{self.param}"

    @property
    def upload_name(self) -> str:
        return {"key": "file", "truth": "truth"}.get(self.param, f"files.{self.param}")

    @property
    def inputs(self) -> list[str]:
        return [self.name, self.upload_name] if self.kind == "file" else [self.name]

    def texts(self, value: Any) -> list[str]:
        """Write a value as the form holds it. `read` gives it back."""
        if value is None:
            return []
        if self.kind == "choices" and isinstance(value, list):
            return [text_of(item) for item in value]
        if self.kind == "list" and (isinstance(value, list) or self.takes_one):
            csv.writer(line := io.StringIO()).writerow(value if isinstance(value, list) else [value])
            return [line.getvalue().removesuffix("\r\n")]
        return [json.dumps(value, ensure_ascii=False) if self.kind == "json" else text_of(value)]

    def read_from(self, form: FormData) -> Any:
        return self.read([text for text in form.getlist(self.name) if isinstance(text, str)])

    def read(self, texts: Sequence[str]) -> Any:
        """Return the value, or None if the field was left empty. The schema checks it at the submit."""
        if self.takes_others and texts:
            texts = [*texts[:-1], *filter(None, map(str.strip, texts[-1].split(",")))]
        text = texts[-1].replace("\r\n", "\n") if texts else ""
        by_text = {text_of(choice): choice for choice in self.choices}
        if not text.strip():
            # The form showed a list's default, so an empty field means that its items were taken out.
            return [] if self.kind in ("choices", "list") and self.default else None
        if self.kind == "choices":
            return [by_text.get(one, one) for one in texts]
        if self.kind == "choice":
            return by_text.get(text, text)
        if self.kind in ("file", "text"):
            return text
        try:
            if self.kind == "list":
                lines = csv.reader(io.StringIO(text), skipinitialspace=True)
                items = [item.strip() for line in lines for item in line if item.strip()]
                return items[0] if self.takes_one and len(items) == 1 else items
            return json.loads(text)
        except (ValueError, RecursionError, csv.Error):
            wanted = {"number": "a number, such as 2.5", "list": "a list with commas"}.get(self.kind, "JSON")
            raise InvalidJob(f"“{self.label}” must be {wanted}.", self.name) from None


# A type that declares no parameters takes any, so its form has this one field.
ALL_PARAMS = Field("", "json", "Parameters", 'A JSON object, such as {"size": 3}.')


def fields_of(schema: Schema) -> list[Field]:
    top = _resolve(schema, schema)
    if "properties" not in top:
        return [ALL_PARAMS]
    return [
        _field(param, own, schema, param in top.get("required", ()))
        for param, own in top["properties"].items()
    ]


def name_fields(message: str, schema: Schema) -> str:
    """Rewrite a message's flags and parameters, such as --positive, as the form's fields."""
    labels = {field.param: field.label for field in fields_of(schema)}

    def as_field(match: re.Match[str]) -> str:
        label = labels.get(match[1]) or labels.get(match[1].replace("-", "_"))
        return f"the field “{label}”" if label else match[0]

    return re.sub(r"(?<![\w-])(?:--|params\.)(\w[\w-]*)(?:\.\d+)?", as_field, message)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _field(param: str, declared: Any, root: Schema, required: bool) -> Field:
    schema = _resolve(declared, root)
    items = _resolve(schema.get("items"), root)
    examples = items.get("examples", ()) if items.get("type") == "string" and "enum" not in items else ()
    choices = schema.get("enum") or items.get("enum") or examples
    types = [
        (one.get("type"), _resolve(one.get("items"), root).get("type"))
        for one in schema.get("anyOf", ())
        if isinstance(one, Mapping)
    ]
    takes_one = types[:2] == [("string", None), ("array", "string")] and types[2:] in ([], [("null", None)])
    kind: Kind
    match schema.get("type"):
        case _ if "enum" in schema:
            kind = "choice"
        case "boolean" if isinstance(schema.get("default"), bool):
            kind = "flag"
        case "boolean":
            kind, choices = "choice", (True, False)
        case "string":
            kind = "file" if param in _FILE_PARAMS or schema.get("format") == "s3-key" else "text"
        case "integer" | "number":
            kind = "number"
        case "array" if choices:
            kind = "choices"
        case "array" if items.get("type") == "string":
            kind = "list"
        case _:
            kind = "list" if takes_one else "json"
    # The title behind a `$ref` names a class, so only the parameter's own is used.
    label = (isinstance(declared, Mapping) and declared.get("title")) or param.replace("_", " ").capitalize()
    hint, default = schema.get("description", ""), schema.get("default")
    return Field(param, kind, label, hint, required, default, choices, bool(examples), takes_one)


def _resolve(schema: Any, root: Schema) -> dict[str, Any]:
    """Look through `X | None`, and through a reference to a definition."""
    if not isinstance(schema, Mapping):
        return {}
    branches = [one for one in schema.get("anyOf") or schema.get("allOf", ()) if one != {"type": "null"}]
    inner = branches[0] if len(branches) == 1 and isinstance(branches[0], Mapping) else {}
    reference = (inner.get("$ref") or schema.get("$ref", "")).rpartition("/")[2]
    return {**root.get("$defs", {}).get(reference, {}), **inner, **schema}


def files_in(form: FormData, name: str) -> list[UploadFile]:
    return [one for one in form.getlist(name) if isinstance(one, UploadFile) and one.filename]


def typed_in(form: FormData, name: str) -> str:
    return value.strip() if isinstance(value := form.get(name), str) else ""
