"""How a job's options are kept in its row. lifecycle.py adds the job's state."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from ackline_core.record import Time

if TYPE_CHECKING:
    from ackline_core.job_spec import NewJob


class Options(BaseModel):
    """The options of a submit that no query reads."""

    even_if_failed: bool | None = None
    webhook: str | None = None
    url_query: str | None = None
    expires_at: Time | None = None
    trace_context: dict[str, str] | None = None


def columns(job: "NewJob") -> dict[str, Any]:
    """The values of a new job's row, by column. A column that is left out is NULL."""
    message = job.message
    options = Options(
        even_if_failed=job.even_if_failed,
        webhook=job.webhook,
        url_query=message.url_query,
        expires_at=message.expires_at,
        trace_context=message.trace_context,
    )
    given = {
        **{name: getattr(message, name) for name in ("id", "type", "params", "owner", "group", "metadata")},
        "priority": message.priority or "normal",
        **{name: getattr(job, name) for name in ("idempotency", "depends_on", "parent")},
        "options": options.model_dump(exclude_none=True) or None,
    }
    return {name: value for name, value in given.items() if value is not None}
