"""What ACKLINE_BACKEND_TOKEN opens. A route that is not listed here is closed to it."""

import re

from starlette.requests import Request

_ALLOWED = re.compile(
    "|".join(
        route.replace("*", "[^/]+")
        for route in (
            "POST /v1/uploads",
            "POST /v1/jobs",
            "POST /v1/batches",
            "GET /v1/jobs",
            "GET /v1/jobs/*",
            "GET /v1/jobs/*/result",
            "GET /v1/jobs/*/outputs",
            "GET /v1/jobs/*/logs",
            "POST /v1/jobs/*/cancel",
            "GET /v1/groups/*",
            "GET /v1/groups/*/leaderboard",
        )
    )
)
_FALSE = {"false", "f", "no", "n", "off", "0"}


def why_refused(request: Request) -> str | None:
    """The path must still be percent-encoded, as it is when the routes match it."""
    if not _ALLOWED.fullmatch(f"{request.method} {request.scope['path']}"):
        return "ACKLINE_BACKEND_TOKEN does not open this route. Use ACKLINE_API_TOKEN."
    if {value.lower() for value in request.query_params.getlist("private")} - _FALSE:
        return "ACKLINE_BACKEND_TOKEN does not open private scores or outputs. Use ACKLINE_API_TOKEN."
    return None
