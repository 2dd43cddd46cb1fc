"""Parse ACKLINE_MYSQL_URL. No message from here quotes the URL, because it holds a password."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from ackline_core.errors import AcklineError

_SHAPE = "it should look like mysql://user:password@host:3306/database, with the password percent-encoded"
_FILE_OPTIONS = ("ssl_ca", "ssl_cert", "ssl_key")
_OPTIONS = (*_FILE_OPTIONS, "ssl_verify_identity", "ssl_disabled")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class TlsOptions:
    """The URL's query. By default, TLS is used if the server offers it, and no certificate is checked."""

    disabled: bool
    ca: str | None
    verify_identity: bool
    cert: str | None
    key: str | None

    @classmethod
    def parse(cls, query: str) -> Self:
        """Refuse whatever seems to ask for a check that would not happen."""
        pairs = parse_qsl(query, keep_blank_values=True)
        options = dict(pairs)
        if options.keys() - _OPTIONS:
            raise _wrong(f"its options are {', '.join(_OPTIONS)}")
        if len(set(pairs)) > len(options):
            raise _wrong("it gives one option two values")
        for name in _FILE_OPTIONS:
            if options.get(name) == "":
                raise _wrong(f"{name} is empty. Name its file, or remove the option")
            if name in options and ("\0" in options[name] or not os.access(options[name], os.R_OK)):
                raise _wrong(f"the file that {name} names cannot be read")
        if ("ssl_cert" in options) != ("ssl_key" in options):
            raise _wrong("ssl_cert and ssl_key go together, and they may name the same file")
        if "ssl_verify_identity" in options and "ssl_ca" not in options:
            raise _wrong("ssl_verify_identity needs ssl_ca")
        disabled = _boolean(options, "ssl_disabled", default=False)
        if disabled and (unused := options.keys() & _FILE_OPTIONS):
            raise _wrong(f"ssl_disabled=true leaves {min(unused)} unused. Remove one of them")
        return cls(
            disabled=disabled,
            ca=options.get("ssl_ca"),
            verify_identity=_boolean(options, "ssl_verify_identity", default=True),
            cert=options.get("ssl_cert"),
            key=options.get("ssl_key"),
        )


@dataclass(frozen=True)
class MySQLUrl:
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    tls: TlsOptions

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            port = parts.port or 3306
        except ValueError:
            raise _wrong(_SHAPE) from None
        database = unquote(parts.path[1:])
        if (
            parts.scheme.partition("+")[0] != "mysql"
            or not parts.hostname
            or not re.fullmatch(r"[\w$-]+", database)
        ):
            raise _wrong(_SHAPE)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        return cls(parts.hostname, port, user, password, database, TlsOptions.parse(parts.query))

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def _boolean(options: dict[str, str], name: str, *, default: bool) -> bool:
    if (value := _BOOLEANS.get(options.get(name, str(default)).lower())) is None:
        raise _wrong(f"{name} is either true or false")
    return value


def _wrong(cause: str) -> AcklineError:
    return AcklineError(f"ACKLINE_MYSQL_URL is wrong: {cause}.")
