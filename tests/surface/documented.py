"""Cuts an installation's whole surface down to what its user docs show.

The docs show a name by writing it as code, in a span or in a block. A name that they write anywhere counts
wherever it occurs, so the cut errs on the side of keeping too much.
"""

import re

NOT_FOR_USERS = ("architecture.md", "benchmarks.md", "compatibility.md")
# The docs show how to make these, and never read anything from them.
ONLY_MADE = ("JobSpec", "WholeGroup")
# The docs use these through `with`, `for`, `len` and brackets.
SHOWN_BY_SYNTAX = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__getitem__", "__iter__", "__len__")


def code_in_docs(source):
    """All that the user docs of a source tree write as code, with each span on a line of its own."""
    pages = [source / "README.md", source / "examples/README.md", *sorted(source.glob("docs/*.md"))]
    text = "\n".join(page.read_text() for page in pages if page.name not in NOT_FOR_USERS)
    return "\n".join(block or span for block, span in re.findall(r"(?s)```\w*\n(.*?)```|`([^`]+)`", text))


class Docs:
    def __init__(self, code):
        self._code = code

    def _has(self, pattern):
        return re.search(pattern, self._code, re.MULTILINE) is not None

    def show(self, word):
        return self._has(rf"(?<![\w-]){re.escape(word)}(?![\w-])")

    def surface(self, whole):
        return {
            "names": {
                name: self.python(name, one) for name, one in whole["names"].items() if self.show(name)
            },
            "yielded": {name: self.members(one) for name, one in whole["yielded"].items()},
            "job attributes": list(filter(self.show, whole["job attributes"])),
            "commands": self.command(whole["commands"]),
            "settings": self.schema(whole["settings"]),
            "routes": {name: self.route(one) for name, one in whole["routes"].items() if self.show(name)},
            "recorder metrics": self.metrics(whole["recorder metrics"]),
            "web metrics": self.metrics(whole["web metrics"]),
            "units": {
                name: {key: list(filter(self.show, words)) for key, words in lines.items()}
                for name, lines in whole["units"].items()
                if self.show(name)
            },
        }

    def python(self, name, shape):
        if "parameters" in shape:
            return self.signature(name, shape)
        kept = self.schema({key: one for key, one in shape.items() if key in ("fields", "caught as")})
        if name not in ONLY_MADE:
            kept["members"] = self.members(shape["members"])
        if "constructor" in shape and self._has(rf"\b{name}\("):
            kept["constructor"] = self.signature(name, shape["constructor"])
        return kept

    def members(self, members):
        return {
            name: self.signature(name, one) if one else {}
            for name, one in members.items()
            if name in SHOWN_BY_SYNTAX or self._has(rf"\.{name}\b|^{name}(\(|$)")
        }

    def signature(self, function, shape):
        """A parameter is shown as a keyword, alone as in a table of options, or in a call of its function."""
        required = shape.get("(limits)", {}).get("required", ())
        parameters = {
            name: one
            for name, one in shape["parameters"].items()
            if name.isidentifier()
            and (name in required or self._has(rf"\b{name}=|^{name}$|\b{function}\(.*\b{name}\b"))
        }
        return shape | {"parameters": parameters}

    def command(self, shape):
        kept = {}
        for name, one in shape.items():
            if name == "(limits)" or name.startswith("argument "):
                kept[name] = one
            elif self.show(name):
                kept[name] = one if name.startswith("-") else self.command(one)
        return kept

    def schema(self, shape):
        kept = dict(shape)
        if "fields" in shape:
            kept["fields"] = {
                name: self.schema(one) for name, one in shape["fields"].items() if self.show(name)
            }
        if "items" in shape:
            kept["items"] = self.schema(shape["items"])
        return kept

    def route(self, shape):
        """A parameter's key is its place and its name, such as `query wait`."""
        return {
            key: one if key == "(limits)" else self.schema(one)
            for key, one in shape.items()
            if not key.startswith(("query ", "header ")) or self.show(key.split()[1])
        }

    def metrics(self, samples):
        return {
            name: one for name, one in samples.items() if self.show(re.sub(r"_(bucket|count|sum)$", "", name))
        }
