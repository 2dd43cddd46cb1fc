"""Prints the names, commands and settings of whichever Ackline runs this script, as JSON.

It reaches everything from the public names, so that private modules are free to move.
"""

import inspect
import json
from typing import Literal, get_args, get_origin, get_type_hints

import typer.main
from pydantic import BaseModel
from shapes import from_schema, limits, signature

import ackline
import ackline.testing
from ackline.cli import app
from ackline.servers import LocalServers

PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__getitem__", "__iter__", "__len__")


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def members(cls):
    """Its own methods and attributes, without those that every model, error or tuple has."""
    inherited = {
        name for base in (BaseModel, Exception, tuple) if issubclass(cls, base) for name in dir(base)
    }
    names = set(public([*dir(cls), *inspect.get_annotations(cls)]))
    shape = {name: {} for name in PROTOCOLS if hasattr(cls, name)}
    for name in names - inherited:
        member = getattr(cls, name, None)
        shape[name] = signature(member) if inspect.isroutine(member) and callable(member) else {}
    return shape


def described(thing):
    if not inspect.isclass(thing):
        return signature(thing)
    shape = {"members": members(thing)}
    if thing is ackline.Record:  # Users only read it.
        schema = thing.model_json_schema()
        return shape | from_schema(schema, schema, answer=True)
    if issubclass(thing, Exception):
        shape["caught as"] = [base.__name__ for base in thing.__mro__[:-1]]
        shape["members"] |= {name: {} for name in public(vars(thing("message")))}
    if inspect.isfunction(thing.__init__):
        shape["constructor"] = signature(thing)
    return shape


def yielded_by(function):
    return get_args(get_type_hints(inspect.unwrap(function))["return"])[0]


def command(found):
    """Options are kept under each of their spellings, and arguments under their position."""
    shape, required, arguments = {}, [], 0
    for one in found.params:
        if one.param_type_name == "argument":
            names = [f"argument {(arguments := arguments + 1)}"]
        else:
            names = [*one.opts, *one.secondary_opts]
        required += names if one.required else []
        kind = one.type_descriptor.annotation
        value = {"takes a value": not getattr(one, "is_flag", False)} | limits(
            types={int: ["integer"], float: ["number"]}.get(kind),
            choices=list(get_args(kind)) if get_origin(kind) is Literal else None,
            minimum=one.min,
            maximum=one.max,
        )
        if one.multiple or one.nargs == -1:
            value["repeats"] = True
        if isinstance(one.default, str | int | float):
            value["default"] = repr(one.default)
        shape |= dict.fromkeys(names, value)
    shape |= {name: command(one) for name, one in getattr(found, "commands", {}).items()}
    return shape | limits(required=required)


def settings():
    schema = get_type_hints(ackline.Publisher.__init__)["settings"].model_json_schema()
    shape = from_schema(schema, schema)
    del shape["fields"]["aws"]  # it holds boto3's variables, and is not one itself
    return shape | {"fields": {f"ACKLINE_{name.upper()}": one for name, one in shape["fields"].items()}}


exported = {name: getattr(module, name) for module in (ackline, ackline.testing) for name in module.__all__}
surface = {
    "names": {name: described(thing) for name, thing in (exported | {"LocalServers": LocalServers}).items()},
    "yielded": {
        "waves": members(yielded_by(ackline.read_waves)),
        "pairs": members(pairs := yielded_by(ackline.checked_join)),
        "pair": members(yielded_by(pairs.__iter__)),
    },
    "commands": command(typer.main.get_command(app)),
    "settings": settings(),
}
print(json.dumps(surface))
