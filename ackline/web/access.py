"""Authentication: a request carries a token, or the cookie of a browser that signed in with the API token."""

import hmac
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from starlette.requests import Request

from ackline_core.errors import AcklineError
from ackline_core.record import now
from ackline_core.settings import listed

COOKIE = "ackline_session"
SESSION_S = 12 * 3600
# ACKLINE_BACKEND_TOKEN opens these routes, and no others.
_BACKEND_ROUTES = re.compile(
    "|".join(
        route.replace("*", "[^/]+")
        for route in (
            "POST /v1/uploads",
            "POST /v1/jobs",
            "POST /v1/batches",
            "POST /v1/contests/*/entries",
            "GET /v1/jobs",
            "GET /v1/jobs/*",
            "GET /v1/jobs/*/result",
            "GET /v1/jobs/*/outputs",
            "GET /v1/jobs/*/logs",
            "POST /v1/jobs/*/cancel",
            "GET /v1/groups/*",
            "GET /v1/groups/*/leaderboard",
            "GET /metrics",
            r"(GET|HEAD) /openapi\.json",
        )
    )
)
_FALSE = {"false", "f", "no", "n", "off", "0"}


class _Grant(NamedTuple):
    """A session or a ticket is good until this time, and for as long as this token is listed."""

    token: bytes
    expiry: int


class Access:
    """Checks tokens and browser sessions.

    A session is an expiry time and a random part, signed with the token that opened it. Any server that lists that
    token can therefore verify it, and removing the token ends it. MySQL lists the ones that were ended early, by
    signing out.
    """

    def __init__(self, tokens: str, backend_tokens: str = "") -> None:
        """Each argument is a setting's value, which may list several tokens."""
        self._tokens, self._backend_tokens = (
            [token.encode(errors="surrogateescape") for token in listed(setting)]
            for setting in (tokens, backend_tokens)
        )
        if set(self._tokens) & set(self._backend_tokens):
            raise AcklineError(
                "ACKLINE_BACKEND_TOKEN must differ from ACKLINE_API_TOKEN, which opens everything. "
                "List no token in both."
            )

    def has_bearer(self, request: Request) -> bool:
        return _is_among(_bearer(request), self._tokens)

    def has_backend_bearer(self, request: Request) -> bool:
        return _is_among(_bearer(request), self._backend_tokens)

    def new_ticket(self) -> str:
        """Make the secret of a link that signs in. It is no session, so it outlasts signing out."""
        return _issue("ticket", _Grant(self._tokens[0], _new_expiry()))

    def is_session(self, given: str) -> bool:
        return self._verify("session", given) is not None

    def sign_in(self, given: str) -> str | None:
        """Return a new session for a token, or for a ticket, whose token and expiry it keeps."""
        if _is_among(token := given.encode(errors="replace"), self._tokens):
            return _issue("session", _Grant(token, _new_expiry()))
        grant = self._verify("ticket", given)
        return _issue("session", grant) if grant else None

    def _verify(self, kind: str, given: str) -> _Grant | None:
        """Return None unless it is ours and still valid."""
        match = re.fullmatch(r"(([0-9]{1,12})-[0-9a-f]{16})\.[0-9a-f]{64}", given)
        if match and int(match[2]) >= now().timestamp():
            for token in self._tokens:
                if hmac.compare_digest(given, _signed(kind, match[1], token)):
                    return _Grant(token, int(match[2]))
        return None


def _is_among(given: bytes, tokens: Iterable[bytes]) -> bool:
    return any(hmac.compare_digest(given, token) for token in tokens)


def _new_expiry() -> int:
    return int(now().timestamp()) + SESSION_S


def _issue(kind: str, grant: _Grant) -> str:
    return _signed(kind, f"{grant.expiry}-{os.urandom(8).hex()}", grant.token)


def _signed(kind: str, text: str, token: bytes) -> str:
    return f"{text}.{hmac.new(token, f'console {kind} {text}'.encode(), 'sha256').hexdigest()}"


def _bearer(request: Request) -> bytes:
    scheme, _, given = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    return given.strip() if scheme.lower() == b"bearer" else b""


def is_same_origin(request: Request) -> bool:
    """Say whether one of the console's own pages sent the request, to stop cross-site request forgery.

    A SameSite cookie is not enough, because another port or subdomain counts as the same site.
    """
    headers = request.headers
    if "sec-fetch-site" in headers:  # Browsers send this header only over HTTPS and to loopback.
        return headers["sec-fetch-site"] == "same-origin"
    return headers.get("origin", "").partition("://")[2] == headers.get("host")


def why_backend_is_refused(request: Request) -> str | None:
    """The path must still be percent-encoded, as it is when the routes match it."""
    if not _BACKEND_ROUTES.fullmatch(f"{request.method} {request.scope['path']}"):
        return "ACKLINE_BACKEND_TOKEN does not open this route. Use ACKLINE_API_TOKEN."
    if {value.lower() for value in request.query_params.getlist("private")} - _FALSE:
        return "ACKLINE_BACKEND_TOKEN does not open private scores or outputs. Use ACKLINE_API_TOKEN."
    return None
