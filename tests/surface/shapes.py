"""The form in which a public surface is written down, and the rule for comparing two.

A surface is a tree of what users may rely on: every key and list item must stay, and every other value must
stay equal. Under the key "(limits)" it is the other way round: a limit may go or widen, but none may come.
"""

import inspect
from typing import Unpack, get_args, get_origin

LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
ALLOWED = ("types", "choices")
# A keyword of typed `**options` may be left out, but its signature does not say what it then is.
UNSTATED = "(unstated)"


def losses(old, new, path=""):
    """A sentence for each thing in `old` that has gone or narrowed in `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, limit in new.get("(limits)", {}).items():
            if _narrows(name, was := old.get("(limits)", {}).get(name), limit):
                yield f"{path} has narrowed: {name} was {was!r}, and is {limit!r}"
        for key in sorted(old.keys() - {"(limits)"}):
            if key in new:
                yield from losses(old[key], new[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} has gone"
    elif isinstance(old, list) and isinstance(new, list):
        yield from (f"{path} has lost {item!r}" for item in old if item not in new)
    elif old != new and UNSTATED not in (old, new):
        yield f"{path} was {old!r}, and is {new!r}"


def _narrows(name, old, new):
    if old is None:
        return True
    if name in LOWER:
        return new > old
    if name in UPPER:
        return new < old
    if name in ALLOWED:
        return any(item not in new for item in old)
    if name == "required":
        return any(item not in old for item in new)
    return new != old


def limits(**given):
    """The "(limits)" entry for those that are set."""
    if "number" in (given.get("types") or ()):
        given["types"] = sorted({*given["types"], "integer"})
    kept = {name: limit for name, limit in given.items() if limit not in (None, [])}
    return {"(limits)": kept} if kept else {}


def signature(function):
    """A function's or a constructor's parameters as a surface. Each key of typed `**options` is one of them."""
    shape, required = {}, []
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind == one.VAR_KEYWORD and (options := _unpacked(one.annotation, function)):
            required += sorted(options.__required_keys__)
            shape = {name: {"by name": True, "default": UNSTATED} for name in options.__annotations__} | shape
        elif one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            shape[one.name] = {} if one.kind == one.POSITIONAL_ONLY else {"by name": True}
            if one.kind != one.KEYWORD_ONLY:
                shape[one.name]["position"] = position
            if one.default is one.empty:
                required.append(one.name)
            else:
                shape[one.name]["default"] = repr(one.default)
    return {"parameters": shape, "async": inspect.iscoroutinefunction(function), **limits(required=required)}


def _unpacked(annotation, function):
    """The TypedDict in an annotation such as `Unpack[Options]`, or None."""
    if isinstance(annotation, str):
        annotation = eval(annotation, vars(inspect.getmodule(inspect.unwrap(function))))
    return get_args(annotation)[0] if get_origin(annotation) is Unpack else None


def from_schema(schema, document, *, answer=False):
    """A JSON schema as a surface. An answer promises its fields and their types, and limits nobody."""
    while "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    shape = {"default": repr(schema["default"])} if "default" in schema and not answer else {}
    if "anyOf" in schema:
        branches = [from_schema(branch, document, answer=answer) for branch in schema["anyOf"]]
        kinds = [branch.get("types") or branch.get("(limits)", {}).get("types") for branch in branches]
        types = sorted({kind for some in kinds for kind in some}) if all(kinds) else None
        found = {name: limit for branch in branches for name, limit in branch.get("(limits)", {}).items()}
        shape |= {key: value for branch in branches for key, value in branch.items() if key != "(limits)"}
    else:
        types = [schema["type"]] if "type" in schema else None
        found = {name: schema.get(name) for name in (*LOWER, *UPPER, "pattern", "required")}
        found["choices"] = schema.get("enum")
        if fields := schema.get("properties"):
            shape["fields"] = {
                name: from_schema(one, document, answer=answer) for name, one in fields.items()
            }
        for key in ("items", "additionalProperties"):
            if isinstance(inner := schema.get(key), dict) and inner:
                shape["items"] = from_schema(inner, document, answer=answer)
    if answer:
        return shape | ({"types": types} if types else {})
    return shape | limits(**found | {"types": types})
